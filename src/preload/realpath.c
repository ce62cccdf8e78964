/*
 * Hooks on the functions that return a path. Paths under /sys/class/infiniband and the like are
 * redirected to a tree in the fabric folder, and these hooks hide that from the program.
 */
#undef _FORTIFY_SOURCE /* or the headers would define realpath() themselves */

#include <stdlib.h>
#include <string.h>

#include "preload/next.h"
#include "preload/redirect.h"
#include "util/base.h"

EXPORT char *__realpath_chk(const char *path, char *resolved, size_t room);

static char *resolve(const char *path, char *resolved)
{
	char buffer[PATH_MAX];
	char own_buffer[PATH_MAX];
	const char *actual = redirect(path, buffer);
	/*
	 * Always pass a buffer: before glibc 2.36, dlsym() finds an old realpath() that needs one.
	 */
	char *result = NEXT(realpath)(actual, resolved ? resolved : own_buffer);

	if (!result)
		return NULL;
	if (actual != path)
		redirect_undo(result);
	return resolved ? resolved : strdup(own_buffer);
}

EXPORT char *realpath(const char *path, char *resolved)
{
	return resolve(path, resolved);
}

EXPORT char *canonicalize_file_name(const char *path)
{
	return resolve(path, NULL);
}

EXPORT char *__realpath_chk(const char *path, char *resolved, size_t room)
{
	/* If the buffer is too small, let libc report the overflow. */
	return room < PATH_MAX ? NEXT(__realpath_chk)(path, resolved, room)
	                       : resolve(path, resolved);
}
