/*
 * Runs a program as a child, and forwards signals and the exit status, so that our own parent
 * cannot tell us from the program.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Executes the program. If that fails, logs the error and returns the exit status to use. */
int child_exec(char **arguments);

/* A process that we have waited for. */
struct process_exit {
	pid_t pid;
	int wait_status;
	uint64_t time_ns;
};

struct child_outcome {
	int wait_status;
	bool has_started;            /* exec succeeded */
	bool was_interrupted;        /* it died of a signal that was sent to us */
	bool left_processes_running; /* processes that the child started are still running */
	/* How the child and its orphaned descendants ended, up to a limit. The caller frees it. */
	struct process_exit *exits;
	unsigned exit_count;
};

/* A function to call several times a second while the child runs. */
struct periodic_task {
	void (*run)(void *context); /* NULL if there is none */
	void *context;
};

struct child_program {
	char **arguments;
	/* If this is not NULL, the child runs it in place of exec, and exits with its result. */
	int (*function)(void *context);
	void *context;
};

/*
 * Runs the program as a child that receives our signals and is killed if we die. Fills in a zeroed
 * `outcome` and returns 0, or logs the error and returns an errno. Signals stay blocked afterwards,
 * so that the caller can clean up.
 */
int child_supervise(struct child_program program, struct periodic_task periodic_task,
                    struct child_outcome *outcome);

/* If a signal killed the child, kills this process with it. Otherwise returns its exit status. */
int child_propagate_exit(int wait_status);
