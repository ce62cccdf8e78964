/* What this process is. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* The name of the executable file, without its folder. */
void self_program(char name[NAME_MAX + 1]);

/* The arguments with a space between them, for the caller to free; NULL if they cannot be read. */
char *self_command_line(void);

/* The rank that MPI, Slurm or torchrun gave it, if any did. */
bool self_rank(uint32_t *rank);

/* Copies a path, with our pid for each %p and a % for each %%. Returns whether it fits. */
bool self_expand_path(const char *pattern, char path[PATH_MAX]);

uint64_t self_pid_namespace(void);

/* A number that no other call, in any process, is likely to give. */
uint64_t self_random(void);

/*
 * A descriptor that we keep must not pass for a standard stream that the program was started
 * without. Returns `fd`, or closes it and returns a close-on-exec copy or -1.
 */
int self_move_above_streams(int fd);
