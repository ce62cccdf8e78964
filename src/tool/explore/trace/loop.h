/* Finds the loop that a busy thread spins in: the innermost function that it never leaves. */
#pragma once

#include "tool/explore/trace/inspect.h"

/* Stepping ends at the first of these limits. With no steps allowed, the thread is only sampled. */
struct stepping {
	uint64_t cpu_ns;             /* our own */
	unsigned steps_without_news; /* in a row that bring no new instruction: it has been round */
};

/*
 * The thread is held, before and after, and `thread` has its frames. Cuts them down to the loop's.
 * Returns false if the thread has blocked instead.
 */
bool loop_find(struct tracer *tracer, struct Dwfl *session, struct thread_view *thread,
               const struct stepping *stepping);
