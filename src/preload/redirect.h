/* Maps the paths under which Linux shows RDMA devices to the tree that shows ours. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Whether a path, or a pattern, begins with one of the folders that we stand in for. */
bool redirect_applies(const char *path);

/*
 * Returns the path to use in place of `path`: `buffer`, or `path` itself, which may be NULL. Keeps
 * errno. For a path that is not ours it does nothing but read it, and is safe in a signal handler.
 */
const char *redirect(const char *path, char buffer[PATH_MAX]);

/* Turns a path that came from redirect() and was then resolved back into the one Linux would give.
 */
void redirect_undo(char *path);
