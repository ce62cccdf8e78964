/*
 * Teardown from a signal handler. A post or poll runs the device with its locks held, so a handler
 * that has interrupted one cannot destroy anything. The handler's calls are queued, and made when
 * the interrupted verb returns. If the handler exits instead, they are never needed.
 */
#pragma once

#include <stdatomic.h>

#include "util/base.h"

struct data_path_state {
	volatile unsigned depth;                 /* data path verbs in progress */
	struct deferred_call *volatile deferred; /* newest first */
	volatile bool has_end_work;              /* a deferred call, or a pause after the verb */
};

extern _Thread_local struct data_path_state data_path __attribute__((tls_model("initial-exec")));

/* Whether the caller is in a signal handler that has interrupted the data path. */
static inline bool in_signal_handler_over_data_path(void)
{
	return data_path.depth || data_path.deferred;
}

/* Queues a call until the interrupted verb returns. Returns 0 or ENOMEM. */
int defer_call(void (*call)(void *argument), void *argument);

__attribute__((cold)) void data_path_do_end_work(void);

static inline void defer_signal_calls_begin(void)
{
	data_path.depth++;
	atomic_signal_fence(memory_order_seq_cst);
}

/* Makes the deferred calls, which may destroy any object. Returns `result`. */
static inline int defer_signal_calls_end(int result)
{
	atomic_signal_fence(memory_order_seq_cst);
	data_path.depth--;
	if (unlikely(data_path.has_end_work))
		data_path_do_end_work();
	return result;
}

/* Wraps a call into the driver's data path, and gives its result. */
#define DEFERRING_SIGNAL_CALLS(call) (defer_signal_calls_begin(), defer_signal_calls_end(call))
