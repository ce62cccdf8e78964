/* rpoll() and rselect(). We have no rsockets, so every descriptor is an ordinary one. */
#include <rdma/rsocket.h>

#include "util/base.h"

EXPORT int rpoll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
	return poll(fds, count, timeout_ms);
}

/* Unlike select(), rselect() leaves the timeout as it was. */
EXPORT int rselect(int count, fd_set *readable, fd_set *writable, fd_set *exceptional,
                   struct timeval *timeout)
{
	struct timeval left = timeout ? *timeout : (struct timeval){ 0 };

	return select(count, readable, writable, exceptional, timeout ? &left : NULL);
}
