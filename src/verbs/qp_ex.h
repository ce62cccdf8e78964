/*
 * The ibv_wr_* way of posting. The calls between ibv_wr_start() and ibv_wr_complete() only build a
 * chain, which the driver then accepts whole or not at all. So no lock of the driver's is held
 * while the program runs, and an open batch cannot hold up a flush.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct batch {
	char *slots; /* a WR in each, and then its SGEs or inline data; NULL on a plain QP */
	char *slots_end;
	size_t slot_bytes;
	uint64_t operations; /* enum ibv_qp_create_send_ops_flags */
	bool is_shared;      /* between threads */

	pthread_mutex_t lock; /* guards the rest, from the start of a batch to its end */
	char *next_slot;
	struct ibv_send_wr *wr;     /* the one being built */
	int error;                  /* the first */
	struct ibv_send_wr ignored; /* stands in for a WR that has no slot */
};

bool qp_ex_supports(enum ibv_qp_type type, uint64_t operations);

/* For a QP that the driver has created. Returns 0 or ENOMEM. */
int qp_ex_init(struct ibv_qp_ex *qp, uint64_t operations, bool is_single_threaded);
void qp_ex_destroy(struct batch *batch);
