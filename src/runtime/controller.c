/*
 * The thread that answers `shadownic inject` and `heal` for this process, and a forked child's
 * requests. It listens on a Unix socket beside the process's stats file.
 */
#include "runtime/controller.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/handover.h"
#include "os/streams.h"
#include "os/thread.h"
#include "util/clock.h"

#define RETRY_NS (50 * NS_PER_MS)

static struct {
	_Atomic pid_t pid; /* 0 while there is no thread */
	atomic_bool is_stopping;
	pthread_t thread;
	int listener;
	ino_t inode;
	void (*serve)(int connection, const struct control_request *request);
} controller;

/* The program may have closed our descriptor, and opened a socket of its own in its place. */
static bool listener_is_still_ours(void)
{
	struct stat status;

	return fstat(controller.listener, &status) == 0 && status.st_ino == controller.inode;
}

static void serve_one(void)
{
	struct control_request request;
	int connection = FD_AVOIDING_STDIO(accept4(controller.listener, NULL, NULL, SOCK_CLOEXEC));

	if (connection < 0) {
		struct timespec pause = timespec_of(RETRY_NS);

		/* The program has used up its descriptors, for now. */
		nanosleep(&pause, NULL);
		return;
	}
	if (control_receive(connection, &request)) {
		/*
		 * Wait while a fork is under way. A request may change the devices, so a child can
		 * no longer take over its copy of them (see os/handover.h).
		 */
		background_work_begin();
		handover_mark_child_copy_stale();
		controller.serve(connection, &request);
		background_work_end();
	}
	close(connection);
}

/* The thread waits in poll(), since a blocked accept() would reserve the lowest free descriptor. */
static void *control_thread(void *unused)
{
	struct pollfd watched = { .fd = controller.listener, .events = POLLIN };

	for (;;) {
		int ready = poll(&watched, 1, -1);

		if (controller.is_stopping)
			return NULL;
		/*
		 * The thread must not end by itself, even if its socket is gone; thread.h says why.
		 */
		while (!listener_is_still_ours())
			pause();
		if (ready > 0)
			serve_one();
	}
}

int controller_start(const char *stats_path,
                     void (*serve)(int connection, const struct control_request *request))
{
	struct stat status;
	int error = control_listen(stats_path, &controller.listener);

	if (error)
		return error;
	controller.inode = fstat(controller.listener, &status) == 0 ? status.st_ino : 0;
	controller.serve = serve;
	error = thread_start(&controller.thread, "shadownic-ctl", control_thread, NULL);
	if (error) {
		close(controller.listener);
		return error;
	}
	controller.pid = getpid();
	return 0;
}

/* In a forked child, which has the socket but not the thread. */
void controller_disown(void)
{
	if (controller.pid && listener_is_still_ours())
		close_unless_handover_pending(controller.listener);
	controller.pid = 0;
}

/* In a child whose parent has exited: serves the parent's socket. Returns 0 or an errno. */
int controller_take_over(void)
{
	int error = thread_start(&controller.thread, "shadownic-ctl", control_thread, NULL);

	controller.pid = error ? 0 : getpid();
	return error;
}

__attribute__((destructor)) static void stop_at_exit(void)
{
	if (controller.pid != getpid() || !listener_is_still_ours() ||
	    forked_child_will_take_over())
		return;
	controller.is_stopping = true;
	shutdown(controller.listener, SHUT_RDWR);
	thread_join_at_exit(controller.thread);
	controller.pid = 0;
}
