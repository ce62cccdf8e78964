/* Finds libshadownic.so. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Gives a path that is safe in LD_PRELOAD. Returns 0, or logs the error and returns an errno. */
int library_find(char path[PATH_MAX]);

/* Whether an entry of LD_PRELOAD is this library, from this installation or another. */
bool library_is_ours(const char *path);

/* Takes this library out of LD_PRELOAD. Returns whether it was there. */
bool library_remove_from_preload(void);
