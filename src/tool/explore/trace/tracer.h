/*
 * Starts commands and follows all of their descendants with ptrace, which alone tells who sent a
 * signal and shows a stack before it is gone. Where ptrace is refused, the tracer only starts and
 * ends them. The caller has SIGCHLD blocked, and the tracer reaps all of the caller's children.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "tool/explore/trace/proc.h"

struct traced_thread {
	pid_t tid;
	pid_t pid;              /* 0 until it is needed */
	bool hold_is_requested; /* the thread is to be held at its next stop */
	bool is_held;
	bool has_fatal_signal; /* held before a signal that will end its process */
	bool has_stop_request; /* held before one of STOP_SIGNALS from another process */
	bool was_stepped;
	bool is_in_group_stop;
	int signal; /* delivered when the thread resumes */
	/* The last that it was seen in. After a stop, /proc names only restart_syscall. */
	struct system_call call;
	uint64_t delay_ns;
	uint64_t run_ns;
	uint64_t active_ns; /* when we last saw that it had run */
};

struct traced_process {
	pid_t pid;
	bool has_ended;
	int wait_status;
	uint64_t signals_from_others; /* SIGNAL_BIT() of each that another process has sent it */
	bool is_timed_out;            /* the sender was timeout(1) */
	int deferred_signal;          /* see tracer_defer() */
	bool is_stopped_at_once;      /* a stop request of the test's was not deferred */
};

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
#define STOP_SIGNALS \
	(SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT))

/* It starts out zeroed. */
struct tracer {
	bool is_tracing;
	struct traced_thread *threads;
	unsigned thread_count;
	unsigned endings;     /* of threads and processes, so far */
	void *processes;      /* a tree */
	uint64_t stepping_ns; /* for which we have held a thread back: see tracer_starvation_ns() */
};

enum step_result {
	STEP_DONE,
	STEP_BLOCKED, /* it sleeps in a system call, and is held there */
	STEP_LOST,
};

/*
 * Forks a traced child, in a process group of its own and with default signals. Returns as fork()
 * does.
 */
pid_t tracer_fork(struct tracer *tracer);

/* Deals with all that has happened, without waiting. */
void tracer_serve(struct tracer *tracer);

/* The longest that any thread has waited for a CPU, or been stepped, since the last call. */
uint64_t tracer_starvation_ns(struct tracer *tracer);

/* The first lasts until the next call of any other function here, and may be NULL. */
struct traced_thread *tracer_thread(const struct tracer *tracer, pid_t tid);
struct traced_process *tracer_process(struct tracer *tracer, pid_t pid);

/* The id of the process that a thread belongs to. */
pid_t tracer_pid_of(struct traced_thread *thread);

/* A thread that is held before a fatal signal or a stop request, or NULL. Release or defer it. */
struct traced_thread *tracer_signalled_thread(const struct tracer *tracer);

/* Resumes the thread without its stop request, which is kept in `deferred_signal`. */
void tracer_defer(struct tracer *tracer, struct traced_thread *thread);
void tracer_deliver_deferred(struct traced_process *process);

/* Stops a thread in a way that the program does not notice. Returns whether it could. */
bool tracer_hold(struct tracer *tracer, pid_t tid);
void tracer_release(struct tracer *tracer, pid_t tid);

/* Runs one instruction of a thread that is held. */
enum step_result tracer_step(struct tracer *tracer, pid_t tid);

enum {
	MAX_PROCESSES = 4096
};

/* Fills in the ids of the living descendants. Returns how many. */
unsigned tracer_list_processes(struct tracer *tracer, pid_t pids[MAX_PROCESSES]);

bool tracer_has_descendants(void);

/* Returns once no descendant is left. */
void tracer_kill_all(struct tracer *tracer);
