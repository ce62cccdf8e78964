/*
 * A copy into or out of another process, which that process can cancel.
 *
 * An initiator may be stopped between its last check and its system call, and go on much later. So
 * the list of remote buffers lies in shared memory, where the kernel reads it as the call begins.
 * The first buffer is one byte of a guard page at a random address in the target. The call fails on
 * that byte if the target has cleared the entry, or if the target's pid now belongs to another
 * process.
 */
#pragma once

#include "link/grants.h"

/* Shared by one initiator and one target. */
struct copy_slot {
	/* The initiator's thread id, from before its last check until the call is over. */
	atomic_int thread;
	pid_t process;
	struct {
		_Atomic(void *) base;
		size_t length;
	} remote[3]; /* as struct iovec: the guard, the body and the last word */
};

/* What a copy needs to know about the process at either end. */
struct copy_party {
	pid_t pid;
	uint64_t pid_namespace;
	void *guard; /* NULL if it cannot be a target */
};

void copy_party_init(struct copy_party *self);
void copy_party_destroy(struct copy_party *self);

enum copy_result {
	COPY_DONE,
	COPY_DECLINED,  /* nothing was touched */
	COPY_FORBIDDEN, /* nothing was touched, and the kernel will never allow the copy */
	COPY_LOCAL_FAULT,
	COPY_REMOTE_FAULT,
};

/* Declines what `grants` does not allow. One thread at a time may use a slot. */
enum copy_result remote_copy(struct copy_slot *slot, const struct copy_party *self,
                             const struct copy_party *target, const struct grants *grants,
                             const struct transfer *transfer);

/* For the target, after a change of its grants. No copy that began before goes on after this. */
void remote_copy_cancel(struct copy_slot *slot);
