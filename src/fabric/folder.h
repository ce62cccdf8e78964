/*
 * The folder that holds the files which a fabric's processes share. A fabric is the set of
 * processes on this host that can reach each other.
 */
#pragma once

#include <limits.h>

/*
 * Finds the folder of the fabric `name` (NULL for the default one), creating it if need be, and
 * checks that it is ours alone. Returns 0 and its absolute path, or an errno after saying why.
 */
int fabric_folder(const char *name, char path[PATH_MAX]);

/* The same for the folder that holds this user's fabrics. Its path has no space or colon. */
int fabric_user_folder(char path[PATH_MAX]);

/* Removes a folder and all that is in it, following no link. */
void remove_folder_tree(const char *path);

/* Formats a path. Returns 0 or ENAMETOOLONG. */
int format_path(char path[PATH_MAX], const char *format, ...) __attribute__((format(printf, 2, 3)));
