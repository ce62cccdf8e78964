/* The record of one WR, and what its success says about memory and about the peer. */
#pragma once

#include "objects.h"

struct work {
	unsigned id; /* its wr_id: its place among all of the run's */
	struct work *next;
	uint32_t qpn;
	uint32_t peer_qpn;
	struct drv_srq *srq;

	enum ibv_wr_opcode opcode;
	bool is_receive;
	bool is_signaled;
	bool is_solicited;
	uint32_t immediate; /* or the key to invalidate, as in the WR */
	struct buffer *local;
	struct buffer *remote;
	bool shares_target;           /* with other WRITEs of the same content */
	bool owns_source;             /* a READ of a buffer that no other WR uses */
	struct buffer *earlier_write; /* on RC, the target of the last WRITE before it */
	uint64_t old_word;            /* atomics */
	uint64_t new_word;
	struct window *window; /* that it changes, on its own QP */
	bool binds;
	bool must_fail;
	bool never_arrives;

	bool is_accepted;
	bool has_ended;
	bool has_succeeded;
	bool has_arrived; /* the peer has had its receive completion */
};

extern unsigned work_count;

struct work *work_create(const struct end *end);
/* Returns NULL if there is none. */
struct work *work_find(uint64_t id);

static inline bool work_is_atomic(const struct work *work)
{
	return work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static inline bool work_fetches(const struct work *work)
{
	return work->opcode == IBV_WR_RDMA_READ || work_is_atomic(work);
}

/* Its buffer is the program's again. */
void work_end(struct work *work);

/* `wc` is NULL if it was silent. */
void work_check_sent(struct end *end, struct work *work, const struct ibv_wc *wc);
/* Returns the peer's WR that filled the receive. */
const struct work *work_check_received(struct end *end, const struct work *receive,
                                       const struct ibv_wc *wc);

/* The peer has polled all that it has: it must have had each message that succeeded. */
void works_check_arrived(const struct end *end);
/* No device will run again. Forgets them all. */
void works_finish(void);
