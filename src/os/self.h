/* The name, path and command line of this process. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* The path of the executable file. Returns false if /proc does not say. */
bool self_executable(char path[PATH_MAX]);

/* The name of the executable file, without its folder. */
void self_program_name(char name[NAME_MAX + 1]);

/* The arguments with a space between them, for the caller to free; NULL if they cannot be read. */
char *self_command_line(void);

/* Copies a path, with our pid for each %p and a % for each %%. Returns whether it fits. */
bool self_expand_path(const char *pattern, char path[PATH_MAX]);

uint64_t self_pid_namespace(void);
