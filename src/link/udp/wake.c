/*
 * Decides which thread reads the socket. The progress thread sleeps on a futex, which a socket
 * cannot wake, so this link has a thread of its own, the watcher.
 *
 * While packets flow and the program polls, that thread naps (sleeps for a fixed time), which saves
 * the sender a wake-up. While no packets flow, pollers leave the socket alone and make no system
 * call. One-sided requests keep the thread waiting on the socket, since their target may only spin
 * on memory.
 */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/udp/private.h"
#include "os/streams.h"
#include "os/thread.h"

enum {
	EMPTY_READS = 256,
	POLLS_TO_NAP = 16, /* more than a program makes between arming a CQ and sleeping */
	NAP_MS = 1,
	QUIET_NAPS = 8,
	ARRIVALS_AFTER_ONE_SIDED = 64,
	POLLS_PER_YIELD = 64,
	LINGER_NS = 100000,
};

/* The counters are hints: threads that race may lose a count. */
static uint32_t add(atomic_uint *counter, int amount)
{
	uint32_t value = load_relaxed(counter) + (uint32_t)amount;

	store_relaxed(counter, value);
	return value;
}

void udp_wake_watcher(struct udp_link *udp)
{
	syscall(SYS_write, udp->watcher.wake_fd, &(uint64_t){ 1 }, sizeof(uint64_t));
}

bool udp_should_read(struct udp_link *udp)
{
	return load_relaxed(&udp->watcher.reads_left) || load_relaxed(&udp->watcher.is_napping);
}

void udp_keep_polling_socket(struct udp_link *udp)
{
	store_relaxed(&udp->watcher.reads_left, EMPTY_READS);
	store_relaxed(&udp->watcher.idle_polls, 0);
}

static _Thread_local bool is_watcher;

void udp_note_read(struct udp_link *udp, bool found_any, bool found_one_sided)
{
	struct udp_watcher *watcher = &udp->watcher;
	uint32_t reads_left = load_relaxed(&watcher->reads_left);

	if (!found_any) {
		store_relaxed(&watcher->reads_left, reads_left - (reads_left > 0));
		return;
	}
	udp_keep_polling_socket(udp);
	add(&watcher->arrivals, 1);
	if (found_one_sided && is_watcher)
		store_relaxed(&watcher->arrivals_to_watch, ARRIVALS_AFTER_ONE_SIDED);
	else if (load_relaxed(&watcher->arrivals_to_watch))
		add(&watcher->arrivals_to_watch, -1);
}

void udp_hint_activity(struct udp_link *udp, enum link_activity activity)
{
	struct udp_watcher *watcher = &udp->watcher;

	if (activity == LINK_POLLING) {
		add(&watcher->polls, 1);
	} else if (activity == LINK_SLEEPING) {
		watcher->polls = 0;
		if (atomic_exchange(&watcher->is_napping, false))
			udp_wake_watcher(udp);
	} else if (activity == LINK_IDLE && udp_should_read(udp) &&
	           add(&watcher->idle_polls, 1) % POLLS_PER_YIELD == 0) {
		/* The other host may be a container that is waiting for this CPU. */
		sched_yield();
	}
}

static bool must_end(const struct udp_watcher *watcher)
{
	return watcher->is_stopping || watcher->is_unplugged;
}

static void wait_for(struct udp_link *udp, bool wants_packets, int timeout_ms)
{
	struct pollfd fds[] = { { .fd = udp->watcher.wake_fd, .events = POLLIN },
		                { .fd = udp->socket, .events = POLLIN } };
	eventfd_t rings;

	if (poll(fds, 1U + wants_packets, timeout_ms) > 0 && fds[0].revents)
		(void)eventfd_read(fds[0].fd, &rings);
}

static bool is_polled_since(const struct udp_watcher *watcher, uint32_t polls)
{
	uint32_t now = watcher->polls;

	return now >= POLLS_TO_NAP && now - polls >= POLLS_TO_NAP;
}

static void nap_while_polled(struct udp_link *udp)
{
	struct udp_watcher *watcher = &udp->watcher;

	/*
	 * Announce the nap, and then read the poll count. A thread that arms a CQ does the reverse.
	 */
	watcher->is_napping = true;
	for (unsigned quiet = 0; quiet < QUIET_NAPS && watcher->is_napping && !must_end(watcher);) {
		uint32_t polls = watcher->polls;
		uint32_t arrivals = watcher->arrivals;

		if (polls < POLLS_TO_NAP)
			break;
		wait_for(udp, false, NAP_MS);
		if (!is_polled_since(watcher, polls))
			break;
		quiet = watcher->arrivals == arrivals ? quiet + 1 : 0;
	}
	watcher->is_napping = false;
}

/*
 * Staying awake for a moment saves a wake-up for each batch of a stream. Two batches in a row count
 * as a stream.
 */
static void serve(struct udp_link *udp)
{
	struct udp_watcher *watcher = &udp->watcher;
	uint32_t polls = watcher->polls;
	uint64_t end_ns = 0;

	udp_keep_polling_socket(udp);
	for (unsigned runs = 1; !must_end(watcher) && watcher->polls == polls; runs++) {
		if (!watcher->run(watcher->context)) {
			if (clock_now_ns() >= end_ns)
				return;
			udp_keep_polling_socket(udp);
		} else if (runs > 2) {
			end_ns = clock_now_ns() + LINGER_NS;
		}
	}
}

static void *watch_socket(void *argument)
{
	struct udp_link *udp = argument;
	struct udp_watcher *watcher = &udp->watcher;

	is_watcher = true;
	while (!must_end(watcher)) {
		uint32_t polls = watcher->polls;

		wait_for(udp, true, -1);
		serve(udp);
		if (is_polled_since(watcher, polls) && !watcher->arrivals_to_watch)
			nap_while_polled(udp);
	}
	if (watcher->is_unplugged)
		udp_leave_port(udp);
	return NULL;
}

int udp_link_start(struct link *link, bool (*run)(void *context), void *context)
{
	struct udp_link *udp = udp_link_of(link);
	struct udp_watcher *watcher = &udp->watcher;

	watcher->run = run;
	watcher->context = context;
	watcher->wake_fd = FD_AVOIDING_STDIO(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));

	int error = watcher->wake_fd < 0
	                    ? errno
	                    : thread_start(&watcher->thread, "shadownic-udp", watch_socket, udp);

	watcher->is_started = !error;
	return error;
}

int udp_link_take_over(struct link *link)
{
	struct udp_link *udp = link->network ? udp_link_of(link) : NULL;

	if (!udp || !udp->watcher.is_started)
		return 0;
	udp->watcher.is_napping = false;

	int error = thread_start(&udp->watcher.thread, "shadownic-udp", watch_socket, udp);

	udp->watcher.is_started = !error;
	return error;
}

void udp_link_stop(struct link *link)
{
	struct udp_link *udp = link->network ? udp_link_of(link) : NULL;

	if (!udp || !udp->watcher.is_started)
		return;
	udp->watcher.is_stopping = true;
	udp_wake_watcher(udp);
	pthread_join(udp->watcher.thread, NULL);
	udp->watcher.is_started = false;
}
