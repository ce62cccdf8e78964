/*
 * Posting with ibv_wr_*(). The calls between ibv_wr_start() and ibv_wr_complete() only build a
 * batch of WRs, which the driver then accepts whole or not at all. So no driver lock is held while
 * the program runs, and an unfinished batch cannot delay a flush.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

struct batch {
	char *slots; /* a WR in each, and then its SGEs or inline data; NULL on a plain QP */
	char *slots_end;
	size_t slot_bytes;
	uint64_t send_ops; /* enum ibv_qp_create_send_ops_flags */
	bool is_shared;    /* threads may post at the same time */

	pthread_mutex_t lock; /* guards the rest, from the start of a batch to its end */
	atomic_bool is_posted_under_lock; /* a destroy reads it without the lock */
	char *next_slot;
	struct ibv_send_wr *wr;      /* the one being built */
	int error;                   /* the batch's first error */
	struct ibv_send_wr dummy_wr; /* stands in for a WR that has no slot */
};

bool qp_ex_supports(enum ibv_qp_type type, uint64_t send_ops);

/* For a QP that the driver has created. Returns 0 or ENOMEM. */
int qp_ex_init(struct ibv_qp_ex *qp, uint64_t send_ops, bool is_single_threaded);
void qp_ex_destroy(struct batch *batch);
