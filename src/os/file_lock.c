/* Locks a file, with a timeout. */
#include "os/file_lock.h"

#include <errno.h>
#include <sys/file.h>

#include "util/clock.h"

#define TIMEOUT_NS (5 * NS_PER_S)

int file_lock(int fd, int operation)
{
	uint64_t deadline_ns = clock_now_ns() + TIMEOUT_NS;
	struct timespec pause = timespec_of(NS_PER_MS);

	while (flock(fd, operation | LOCK_NB)) {
		if (errno != EWOULDBLOCK)
			return -1;
		if (clock_now_ns() > deadline_ns) {
			errno = ETIMEDOUT;
			return -1;
		}
		nanosleep(&pause, NULL);
	}
	return 0;
}
