/* What /proc says about a thread. Each call gives 0 or false for one that is gone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Reads /proc/TID/task/TID/NAME, as far as it fits. */
bool proc_read(pid_t tid, const char *name, char *text, size_t size);

/* A field of its status, such as "Tgid". */
uint64_t proc_status(pid_t tid, const char *field, int base);

/* As ps shows it: R, S, Z and so on. */
char proc_state(pid_t tid);

/* Fills in the ids of a process's threads, oldest first. Returns how many. */
unsigned proc_threads(pid_t pid, pid_t *tids, unsigned room);

/* Sends SIGKILL to each child of ours. */
void proc_kill_children(void);
