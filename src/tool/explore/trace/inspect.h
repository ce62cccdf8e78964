/* What each thread of a traced process is doing. */
#pragma once

#include "tool/explore/trace/frames.h"
#include "tool/explore/trace/tracer.h"
#include "tool/explore/trace/waits.h"

struct thread_view {
	pid_t tid;
	struct thread_wait wait;
	/* Of a spinning thread, these start at the function that holds the loop. */
	struct frames frames;
	struct frames python; /* empty unless the thread runs Python */
	bool calls_verb;      /* the loop's own function does */
	bool reads_clock;     /* in its loop, which may therefore have a deadline */
};

/* The program's own threads, oldest first. */
struct process_view {
	struct thread_view *threads;
	unsigned count;
	struct Dwfl *session; /* owns the names of the modules */
};

/* How much time to spend on each busy thread. */
enum inspection {
	INSPECT_STACKS,  /* none: no thread is found to spin */
	INSPECT_SAMPLES, /* its loop is in the function that is found, or further out */
	INSPECT_LOOPS,   /* exact for a loop of a few thousand instructions */
	INSPECT_LONG_LOOPS,
};

/* The process then runs on. */
void inspect(struct tracer *tracer, pid_t pid, enum inspection depth, struct process_view *view);
void process_view_free(struct process_view *view);

/* NULL if the process has no such thread. */
const struct thread_view *process_view_thread(const struct process_view *view, pid_t tid);
