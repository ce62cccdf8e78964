/*
 * Hooks that let a daemon's child take over its parent's devices, which is called a handover (see
 * os/handover.h). NEXT() gives libc's own function.
 */
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/handover.h"
#include "preload/next.h"

EXPORT int daemon(int keeps_folder, int keeps_streams)
{
	handover_set_daemonising(true);

	int result = NEXT(daemon)(keeps_folder, keeps_streams);

	handover_set_daemonising(false);
	return result;
}

EXPORT void _exit(int status)
{
	handover_at_exit();
	NEXT(_exit)(status);
	__builtin_unreachable();
}

EXPORT void _Exit(int status)
{
	_exit(status);
}

/*
 * Entering some namespaces needs a process with one thread, so first end the thread that waits for
 * a handover.
 */
EXPORT int unshare(int flags)
{
	handover_finish();
	return NEXT(unshare)(flags);
}

EXPORT int setns(int fd, int type)
{
	handover_finish();
	return NEXT(setns)(fd, type);
}
