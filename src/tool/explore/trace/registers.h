/* The registers of a thread that ptrace has stopped. This is all that depends on the processor. */
#pragma once

#include "tool/explore/trace/proc.h"

/* Whether an interrupted call's result overwrites its first argument, so that it must be saved. */
#ifdef __x86_64__
#define REGISTERS_LOSE_FIRST_ARGUMENT false
#else
#define REGISTERS_LOSE_FIRST_ARGUMENT true
#endif

bool registers_position(pid_t tid, uint64_t *instruction, uint64_t *stack);

/*
 * Any stop makes epoll_wait() and a few other calls fail with EINTR, which they would not do
 * without a tracer. This restarts the call, unless a handler for `signal` (or 0) is about to run.
 * `last` is the system call that the thread was last seen in.
 */
void registers_hide_interruption(pid_t tid, int signal, const struct system_call *last);
