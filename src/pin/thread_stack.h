/*
 * Regions on a thread's stack, which glibc discards when the thread ends. No hook of ours sees
 * that.
 */
#pragma once

/* Call it when a thread registers memory, so that its stack's pages are kept when it ends. */
void thread_stack_watch(void);
