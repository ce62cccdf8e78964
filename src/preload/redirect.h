/*
 * Redirects /sys/class/infiniband*, /dev/infiniband and our PCI functions to the tree that
 * describes our devices.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Whether a path, or a glob pattern, begins with one of the redirected folders. */
bool redirect_applies(const char *path);

/*
 * Returns the path to use in place of `path`: `buffer`, or `path` itself, which may be NULL. Keeps
 * errno. For a path that is not ours it does nothing but read it, and is safe in a signal handler.
 */
const char *redirect(const char *path, char buffer[PATH_MAX]);

/* The same for a file that is about to be opened. If it may be a counter, that is updated first. */
const char *redirect_for_open(const char *path, char buffer[PATH_MAX]);

/* Converts a resolved path inside our tree back to the path that Linux would give. */
void redirect_undo(char *path);
