/* The folder that a fabric's processes meet in. */
#pragma once

#include <limits.h>

/*
 * Finds the folder of the fabric `name` (NULL for the default one), creating it if need be, and
 * checks that it is ours alone. Returns 0 and its absolute path, or an errno after saying why.
 */
int fabric_folder(const char *name, char path[PATH_MAX]);
