/* Where libshadownic.so is. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Gives a path that LD_PRELOAD can hold. Returns 0, or an errno after saying why. */
int library_find(char path[PATH_MAX]);

/* Whether an entry of LD_PRELOAD is this library, from this installation or another. */
bool library_is_ours(const char *path);
