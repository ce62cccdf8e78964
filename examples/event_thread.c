/*
 * A thread watches the asynchronous events. Once the device has died, it waits for the call to fail
 * with an error. On Linux the queue only stays empty, so the thread is never joined.
 */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "common.h"

static int stop_pipe[2];

static void *watch_events(void *argument)
{
	struct ibv_context *context = argument;
	struct pollfd both[] = { { .fd = context->async_fd, .events = POLLIN },
		                 { .fd = stop_pipe[0], .events = POLLIN } };
	struct ibv_async_event event;

	while (poll(both, 2, -1) > 0 && both[0].revents) {
		if (ibv_get_async_event(context, &event))
			break;
		printf("event: %s\n", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
		if (event.event_type != IBV_EVENT_DEVICE_FATAL)
			continue;
#ifndef FIXED
		while (ibv_get_async_event(context, &event) && errno == EAGAIN)
			;
#endif
		break;
	}
	return NULL;
}

static int check_port(struct host *host)
{
	struct ibv_port_attr port;

	return ibv_query_port(host->context, 1, &port) ? fail("querying the port") : 0;
}

int main(void)
{
	struct host host;
	pthread_t watcher;

	if (pipe(stop_pipe) || host_open(&host) ||
	    pthread_create(&watcher, NULL, watch_events, host.context))
		return 1;

	int error = check_port(&host);

	close(stop_pipe[1]);
	pthread_join(watcher, NULL);
	host_close(&host);
	return error ? 1 : 0;
}
