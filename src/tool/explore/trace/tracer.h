/*
 * Runs a command and follows all of its descendants with ptrace, which alone tells who sent a
 * signal and lets us see a stack before it is gone. Where ptrace is refused it only runs and ends
 * them. The caller has SIGCHLD blocked, and has no other child.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct traced_thread {
	pid_t tid;
	bool is_wanted; /* its next stop is to last */
	bool is_held;
	bool has_fatal_signal; /* held before a signal that will end its process */
	bool was_stepped;
	bool is_in_group_stop;
	int signal; /* to go on with */
	uint64_t delay_ns;
	uint64_t run_ns;
	uint64_t active_ns; /* when we last saw that it had run */
};

struct traced_process {
	pid_t pid;
	bool has_ended;
	int wait_status;
	uint64_t foreign_signals; /* SIGNAL_BIT() of each that another process has sent it */
};

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

/* It starts out zeroed. */
struct tracer {
	pid_t root;
	bool is_tracing;
	struct traced_thread *threads;
	unsigned thread_count;
	void *processes;
};

enum step_result {
	STEP_DONE,
	STEP_BLOCKED, /* it sleeps in a system call, and is held there */
	STEP_LOST,
};

/* The command has no input, and writes to `output`. Returns 0 or an errno. */
int tracer_start(struct tracer *tracer, char **command, int output);

/* Deals with all that has happened, without waiting. */
void tracer_serve(struct tracer *tracer);

/* The longest that any thread has waited for a CPU since the last call. */
uint64_t tracer_starvation_ns(struct tracer *tracer);

/* The first lasts until the next call of any other function here, and may be NULL. */
struct traced_thread *tracer_thread(const struct tracer *tracer, pid_t tid);
struct traced_process *tracer_process(struct tracer *tracer, pid_t pid);

/* A thread that is doomed, or 0. It waits for tracer_release(). */
pid_t tracer_fatal_signal(const struct tracer *tracer);

/* Stops a thread in a way that the program does not notice. Returns whether it could. */
bool tracer_hold(struct tracer *tracer, pid_t tid);
void tracer_release(struct tracer *tracer, pid_t tid);

/* These two are for a thread that is held. */
enum step_result tracer_step(struct tracer *tracer, pid_t tid);
bool tracer_position(pid_t tid, uint64_t *instruction, uint64_t *stack);

/* Returns once no descendant is left. */
void tracer_kill_all(struct tracer *tracer);
