/* What each thread of a traced process is doing. */
#pragma once

#include "tool/explore/trace/frames.h"
#include "tool/explore/trace/tracer.h"

enum activity {
	ACTIVITY_UNKNOWN,
	ACTIVITY_BLOCKED,
	ACTIVITY_SLEEPING, /* for a set time */
	ACTIVITY_JOINING,
	ACTIVITY_REAPING, /* it waits for a child */
	ACTIVITY_SPINNING,
};

struct thread_view {
	pid_t tid;
	enum activity activity;
	pid_t joins;
	/* Of a spinning thread, these start at the function that holds the loop. */
	struct frames frames;
};

/* The program's own threads, oldest first. */
struct process_view {
	struct thread_view *threads;
	unsigned count;
	struct Dwfl *session; /* which owns the names of the modules */
};

/* With `finds_loops`, it steps through each thread that is busy. The process then runs on. */
void inspect(struct tracer *tracer, pid_t pid, bool finds_loops, struct process_view *view);
void process_view_free(struct process_view *view);
