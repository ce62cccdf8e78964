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

/* Fills in the ids of this process's descendants. Returns how many. It reads all of /proc. */
unsigned proc_descendants(pid_t *pids, unsigned room);

/* `target` is what the descriptor's link says, such as "socket:[123]", cut short if need be. */
void proc_visit_descriptors(pid_t pid, void (*visit)(int fd, const char *target, void *context),
                            void *context);

/* A field of the descriptor's fdinfo file. */
bool proc_descriptor_field(pid_t pid, int fd, const char *field, char *value, size_t size);

enum {
	SYSTEM_CALL_ARGUMENTS = 6
};

struct system_call {
	long number;
	uint64_t arguments[SYSTEM_CALL_ARGUMENTS];
	uint64_t stack;
	uint64_t instruction; /* where the call returns to */
};

/* Returns false if the thread is running, or is in no system call. */
bool proc_system_call(pid_t tid, struct system_call *call);

bool proc_read_memory(pid_t tid, uint64_t address, void *bytes, size_t size);
