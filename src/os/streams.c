/*
 * Keeps our descriptors off the numbers 0, 1 and 2, which are free in a program that has closed its
 * standard streams. What it printed would otherwise land in one of our files. So while we open
 * something, placeholders fill the free numbers.
 *
 * System calls are raw here, since libc's wrappers are cancellation points and callers may hold
 * locks.
 */
#include "os/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	STREAM_COUNT = 3
};

/*
 * A lock: the id of the thread whose placeholders are open, or 0. Another thread must wait, or
 * those placeholders could close while it opens its own descriptor.
 */
static _Atomic pid_t holder;

/* poll() reports a placeholder, which is an O_PATH descriptor, as closed. */
static bool all_are_open(void)
{
	struct pollfd streams[STREAM_COUNT] = { { .fd = 0 }, { .fd = 1 }, { .fd = 2 } };

	return syscall(SYS_ppoll, streams, STREAM_COUNT, &(struct timespec){ 0 }, NULL, 0) >= 0 &&
	       !((streams[0].revents | streams[1].revents | streams[2].revents) & POLLNVAL);
}

/*
 * Returns false if this thread holds the lock already. After fork(), the lock is taken from a
 * holder that no longer exists.
 */
static bool take_lock(void)
{
	pid_t self = gettid();

	for (pid_t other; (other = holder) != self; sched_yield()) {
		bool is_free = !other || (tgkill(getpid(), other, 0) && errno == ESRCH);

		if (is_free && atomic_compare_exchange_strong(&holder, &other, self))
			return true;
	}
	return false;
}

unsigned streams_fill(void)
{
	unsigned placeholders = 0;

	for (;;) {
		long fd = syscall(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC);

		if (fd >= STREAM_COUNT)
			syscall(SYS_close, fd);
		if (fd < 0 || fd >= STREAM_COUNT)
			return placeholders;
		placeholders |= 1U << fd;
	}
}

struct streams_hold streams_hold(void)
{
	int saved_errno = errno;
	struct streams_hold hold = { 0 };

	if (!all_are_open()) {
		hold.has_lock = take_lock();
		hold.placeholders = streams_fill();
	}
	errno = saved_errno;
	return hold;
}

void streams_release(struct streams_hold hold)
{
	int saved_errno = errno;

	/* The program may have put a file of its own there with dup2(). */
	for (int fd = 0; fd < STREAM_COUNT; fd++)
		if (hold.placeholders & 1U << fd && fcntl(fd, F_GETFL) & O_PATH)
			syscall(SYS_close, fd);
	if (hold.has_lock)
		holder = 0;
	errno = saved_errno;
}

int streams_move_above(int fd)
{
	if (fd < 0 || fd >= STREAM_COUNT)
		return fd;

	int copy = fcntl(fd, F_DUPFD_CLOEXEC, STREAM_COUNT);

	syscall(SYS_close, fd);
	return copy;
}
