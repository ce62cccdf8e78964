/*
 * The child's side of a handover: a forked child takes over the devices if its parent exits without
 * using them again, as a daemon's parent does. handover.c is the parent's side.
 *
 * The child has a socket to each ancestor that has offered it the devices; a double fork gives two.
 * An ancestor sends one byte as it exits, or closes the socket to keep the devices. To decline is
 * to give up on them.
 */
#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/fork.h"
#include "os/handover_private.h"
#include "os/thread.h"
#include "util/clock.h"
#include "util/lock.h"

enum {
	MAX_ANCESTORS = 4,
	END_TIMEOUT_MS = 5000,
};

/* How long a verb waits for the parent to exit: while the parent sleeps, and in all. */
static const struct {
	uint64_t asleep_ns;
	uint64_t running_ns;
} timeouts[] = {
	[HANDOVER_WAIT_BRIEFLY] = { 20 * NS_PER_MS, NS_PER_S },
	[HANDOVER_WAIT_LONG] = { 2 * NS_PER_S, 5 * NS_PER_S },
};

struct ancestor {
	struct known_descriptor socket;
	pid_t thread;
};

atomic_bool handover_is_awaited;
static _Thread_local bool is_taking_over;

/*
 * handover_lock guards the rest. Every ancestor must exit before we take over. The last is the
 * parent.
 */
static struct ancestor ancestors[MAX_ANCESTORS];
static unsigned ancestor_count;
static struct known_descriptor
	*parent_fds; /* the parent's descriptors, open in case we take over */
static size_t parent_fd_count;
static bool lacks_a_descriptor;

static struct {
	_Atomic pid_t process; /* 0 while there is none */
	pthread_t thread;
	_Atomic pid_t id;
	bool is_stranded; /* on a socket that the program has closed, so nothing can wake it */
	sem_t may_end;
} waiter;

bool takeover_can_add_ancestor(void)
{
	return ancestor_count < MAX_ANCESTORS;
}

void close_unless_handover_pending(int fd)
{
	if (fd < 0)
		return;

	struct known_descriptor *more =
		handover_is_awaited
			? reallocarray(parent_fds, parent_fd_count + 1, sizeof(*parent_fds))
			: NULL;

	if (more) {
		parent_fds = more;
		parent_fds[parent_fd_count++] = descriptor_identify(fd);
	} else {
		lacks_a_descriptor = handover_is_awaited;
		close(fd);
	}
}

static bool has_every_descriptor(void)
{
	for (size_t i = 0; i < parent_fd_count; i++)
		if (!descriptor_is_still_ours(&parent_fds[i]))
			return false;
	return !lacks_a_descriptor;
}

/*
 * All eventfds and epolls share one inode. So one of them is known to be ours only if the program
 * has replaced none of our other descriptors.
 *
 * The upper layers' descriptors close first. A peer hears of the parent's death when a link's
 * descriptor closes, and must then find the parent's ports free.
 */
static void close_parent_fds(void)
{
	bool is_untouched = has_every_descriptor();

	for (size_t i = parent_fd_count; i-- > 0;)
		if (descriptor_is_still_ours(&parent_fds[i]) &&
		    (is_untouched || !parent_fds[i].is_anonymous))
			close(parent_fds[i].fd);
}

static void end_wait(void)
{
	for (unsigned i = 0; i < ancestor_count; i++)
		if (descriptor_is_still_ours(&ancestors[i].socket))
			close(ancestors[i].socket.fd);
	free(parent_fds);
	parent_fds = NULL;
	parent_fd_count = ancestor_count = 0;
	lacks_a_descriptor = false;
	handover_is_awaited = false;
}

static void decline(void)
{
	handover_withdraw();
	close_parent_fds();
	end_wait();
}

/*
 * Claims the devices, tells the ancestors so, and waits for them to end. Our threads start only
 * then, or both sides would read the same descriptors.
 */
static void take_over(void)
{
	is_taking_over = true;
	fork_claim();
	for (unsigned i = 0; i < ancestor_count; i++)
		(void)send(ancestors[i].socket.fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
	for (unsigned i = 0; i < ancestor_count; i++) {
		struct pollfd end = { .fd = ancestors[i].socket.fd };

		while (poll(&end, 1, END_TIMEOUT_MS) < 0 && errno == EINTR)
			continue;
	}

	bool is_paused = pause_background();

	fork_take_over();
	is_taking_over = false;
	end_wait();
	if (is_paused)
		resume_background();
}

/*
 * Reads the byte that an ancestor sends as it exits. The byte stays queued, so that a child of ours
 * finds it too.
 */
static ssize_t peek_exit_byte(const struct ancestor *ancestor, int flags)
{
	char byte;

	return recv(ancestor->socket.fd, &byte, 1, MSG_PEEK | flags);
}

/*
 * Needs handover_lock. Returns an ancestor that has neither exited nor kept the devices. If there
 * is none, takes over or declines, and returns NULL.
 */
static const struct ancestor *take_over_if_decided(void)
{
	for (unsigned i = ancestor_count; handover_is_awaited && i-- > 0;) {
		bool is_intact = descriptor_is_still_ours(&ancestors[i].socket);
		ssize_t length = is_intact ? peek_exit_byte(&ancestors[i], MSG_DONTWAIT) : 0;

		if (length < 0 && errno == EAGAIN)
			return &ancestors[i];
		waiter.is_stranded = !is_intact;
		if (length != 1)
			decline();
	}
	if (handover_is_awaited && has_every_descriptor())
		take_over();
	else if (handover_is_awaited)
		decline();
	return NULL;
}

/*
 * A thread does the waiting, since a daemon may make no verbs call until a peer's request wakes it.
 */
static void *wait_for_ancestors(void *unused)
{
	waiter.id = thread_id();
	pthread_mutex_lock(&handover_lock);
	for (const struct ancestor *undecided; (undecided = take_over_if_decided());) {
		struct ancestor awaited = *undecided;

		pthread_mutex_unlock(&handover_lock);
		(void)peek_exit_byte(&awaited, 0);
		pthread_mutex_lock(&handover_lock);
	}
	pthread_mutex_unlock(&handover_lock);
	/* The thread must not end by itself: see thread_start(). */
	while (sem_wait(&waiter.may_end))
		continue;
	return NULL;
}

void takeover_begin(int socket, pid_t parent_thread)
{
	waiter.process = 0;
	if (socket < 0 && handover_is_awaited)
		decline();
	if (socket < 0)
		return;
	ancestors[ancestor_count++] =
		(struct ancestor){ .socket = descriptor_identify(socket), .thread = parent_thread };
	handover_is_awaited = true;
}

void handover_start_waiter(void)
{
	if (!handover_is_awaited)
		return;
	waiter.is_stranded = false;
	sem_init(&waiter.may_end, 0, 0);
	if (thread_start(&waiter.thread, "shadownic-fork", wait_for_ancestors, NULL))
		decline();
	else
		waiter.process = getpid();
}

/*
 * Makes the ancestor's send fail, so that both sides agree that there is no handover. It also wakes
 * the waiter thread.
 */
static void stop_waiting_for(const struct ancestor *ancestor)
{
	shutdown(ancestor->socket.fd, SHUT_RD);
}

void handover_await(enum handover_patience patience)
{
	if (is_taking_over)
		return;

	int saved_errno = errno;
	int cancel = lock_uncancellably(&handover_lock);
	uint64_t start_ns = clock_now_ns();
	uint64_t ran_ns = start_ns;

	for (const struct ancestor *undecided; (undecided = take_over_if_decided());) {
		uint64_t now_ns = clock_now_ns();

		if (thread_is_running(undecided->thread))
			ran_ns = now_ns;
		if (now_ns - ran_ns > timeouts[patience].asleep_ns ||
		    now_ns - start_ns > timeouts[patience].running_ns)
			stop_waiting_for(undecided);
		else
			(void)poll(&(struct pollfd){ .fd = undecided->socket.fd, .events = POLLIN },
			           1, 1);
	}
	unlock_and_restore(&handover_lock, cancel);
	errno = saved_errno;
}

/* Tells the waiter thread to end, if there is one. Returns true to one caller, which joins it. */
static bool release_waiter(void)
{
	pid_t self = getpid();

	if (waiter.is_stranded || !atomic_compare_exchange_strong(&waiter.process, &self, 0))
		return false;
	sem_post(&waiter.may_end);
	return true;
}

void handover_finish(void)
{
	int saved_errno = errno;

	if (waiter.process == getpid())
		handover_wait_if_pending(HANDOVER_WAIT_BRIEFLY);
	if (release_waiter() && pthread_join(waiter.thread, NULL) == 0)
		/*
		 * The kernel counts a joined thread for a moment longer, and unshare() would fail.
		 */
		for (int ms = 0; ms < END_TIMEOUT_MS && tgkill(getpid(), waiter.id, 0) == 0; ms++)
			nanosleep(&(struct timespec){ .tv_nsec = NS_PER_MS }, NULL);
	errno = saved_errno;
}

__attribute__((destructor)) static void stop_at_exit(void)
{
	if (waiter.process != getpid() || forked_child_will_take_over() ||
	    pthread_mutex_trylock(&handover_lock))
		return;

	const struct ancestor *undecided = take_over_if_decided();

	if (undecided) {
		stop_waiting_for(undecided);
		take_over_if_decided();
	}
	pthread_mutex_unlock(&handover_lock);
	if (release_waiter())
		thread_join_at_exit(waiter.thread);
}
