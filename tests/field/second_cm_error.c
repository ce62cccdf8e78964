/*
 * Asserts that no rdma_cm error event comes once the endpoint is disconnected. Linux can raise
 * UNREACHABLE at any time, when a neighbour entry changes. After ofiwg/libfabric#12362.
 */
#undef NDEBUG
#include <assert.h>
#include <poll.h>

#include "support/support.h"

static enum {
	CONNECTING,
	CONNECTED,
	DISCONNECTED,
} state;

/* Returns whether there was an event in time. */
static bool handle_event(struct rdma_event_channel *channel, int timeout_ms)
{
	struct rdma_cm_event *event;

	if (poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, timeout_ms) < 1)
		return false;
	require(rdma_get_cm_event(channel, &event) == 0);
	switch (event->event) {
	case RDMA_CM_EVENT_ESTABLISHED:
		state = CONNECTED;
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
	case RDMA_CM_EVENT_REJECTED:
		assert(IS_FIXED || state != DISCONNECTED);
		state = DISCONNECTED;
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		state = DISCONNECTED;
		break;
	default:
		break;
	}
	rdma_ack_cm_event(event);
	return true;
}

static bool send_message(struct endpoint *endpoint)
{
	return post_send(endpoint, 0, MESSAGE_SIZE, IBV_SEND_SIGNALED) == 0 &&
	       next_status(endpoint->cq) == IBV_WC_SUCCESS;
}

int main(void)
{
	if (fork_peer()) {
		cm_serve_one();
		return 0;
	}

	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in server;

	peer_read(&server, sizeof(server));

	struct rdma_cm_id *id = cm_resolve(channel, (struct sockaddr *)&server);
	struct endpoint endpoint = cm_endpoint_open(id);

	require(rdma_connect(id, &(struct rdma_conn_param){ .retry_count = 7 }) == 0);
	while (state == CONNECTING)
		if (!handle_event(channel, 10))
			check_health();
	if (state == CONNECTED && !send_message(&endpoint))
		state = DISCONNECTED;
	while (state == DISCONNECTED && handle_event(channel, 100))
		continue;
	require(state == CONNECTED);
	peer_meet();
	cm_endpoint_close(&endpoint, id);
	rdma_destroy_event_channel(channel);
	return wait_for_child();
}
