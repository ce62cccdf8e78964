/*
 * Keeps our descriptors off the numbers 0, 1 and 2, which are free in a program that has closed its
 * standard streams. What it printed there would land in a file that other processes share. Moving
 * the descriptor afterwards is too late for another thread's write, so the free numbers are filled
 * first, with placeholders on which reads and writes still fail with EBADF.
 *
 * All of this is safe in a signal handler and after fork(), and keeps errno.
 */
#pragma once

#include <stdbool.h>

/* Wraps a call that opens descriptors, such as fopen() or recvmsg(), and gives its result. */
#define AVOIDING_STDIO(call)                                \
	({                                                  \
		struct streams_hold hold_ = streams_hold(); \
		__auto_type result_ = (call);               \
		streams_release(hold_);                     \
		result_;                                    \
	})

/* The same for a call that returns a descriptor. It also covers a stream closed meanwhile. */
#define FD_AVOIDING_STDIO(call) streams_move_above((int)AVOIDING_STDIO(call))

struct streams_hold {
	unsigned placeholders; /* a bit for each number */
	bool has_lock;
};

struct streams_hold streams_hold(void);
void streams_release(struct streams_hold hold);

/* Returns `fd`, or closes it and returns a close-on-exec copy or -1. */
int streams_move_above(int fd);

/* Puts a close-on-exec placeholder on each free number, and returns a bit for each. */
unsigned streams_fill(void);
