/* What a thread that is blocked in a system call waits for, and for how long. */
#pragma once

#include "tool/explore/trace/proc.h"

enum activity {
	ACTIVITY_UNKNOWN,
	ACTIVITY_READING,   /* or blocked in any other call that is not named below */
	ACTIVITY_SELECTING, /* in poll() or the like, as an event loop is */
	ACTIVITY_LOCKED,    /* on a futex or in pause(), which no peer can end */
	ACTIVITY_SLEEPING,
	ACTIVITY_JOINING,
	ACTIVITY_REAPING, /* it waits for a child */
	ACTIVITY_SPINNING,
};

struct thread_wait {
	enum activity activity;
	pid_t joins;
	uint64_t timeout_ns; /* the wait ends within this time; 0 if it has no deadline */
};

struct thread_wait wait_of_call(pid_t pid, pid_t tid, const struct system_call *call);
