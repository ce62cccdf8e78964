/* Finds the loop that a busy thread spins in: the innermost function that it never leaves. */
#pragma once

#include "tool/explore/trace/inspect.h"

/*
 * The thread is held, before and after, and `thread` has its frames. Cuts them down to the loop's.
 * Stepping takes `cpu_ns` of our CPU time at most. Returns false if the thread has blocked instead.
 */
bool loop_find(struct tracer *tracer, struct Dwfl *session, struct thread_view *thread,
               uint64_t cpu_ns);
