/* Regions on a thread's stack, which glibc discards, past every hook, when the thread ends. */
#pragma once

/* The calling thread is registering memory. */
void thread_stack_watch(void);
