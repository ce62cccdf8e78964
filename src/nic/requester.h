/*
 * The requester turns send WQEs into packets. On RC it goes back to the oldest unacknowledged PSN
 * and sends everything again when the completer says so.
 *
 * Along the send queue: oldest <= next <= unstarted <= posted.
 */
#pragma once

#include "nic/flow.h"
#include "nic/nak_reason.h"
#include "nic/sgl.h"
#include "util/timer.h"

struct nic_qp;

/* Keeps every PSN in flight comparable: a message takes at most 2^22 more. */
#define NIC_MAX_WINDOW (1U << 22)

/* See doom.h. */
struct nic_wqe_error {
	uint16_t error; /* 0 for none */
	bool has_begun;
	bool told_peer;
	uint32_t position;
	uint32_t first_psn;
	uint32_t psns; /* to deliver */
};

struct nic_requester {
	uint32_t oldest;                 /* the oldest WQE that is not done */
	uint32_t oldest_response_buffer; /* the landing WQE of the oldest READ or atomic */
	uint32_t next;                   /* the WQE being sent */
	uint32_t next_offset;            /* how much of it has gone */
	uint32_t unstarted;              /* the first WQE of which nothing was ever sent */
	uint32_t posted;                 /* the producer, as far as we have taken notice */
	uint32_t mmq_next;
	uint32_t mmq_posted;
	uint32_t done; /* WQEs of both queues, since RESET */

	uint32_t unacked_psn;  /* the oldest that is not acknowledged */
	uint32_t next_psn;     /* the one to send next */
	uint32_t unsent_psn;   /* the first that was never sent */
	uint32_t done_psn;     /* just past the last WQE that is done */
	uint32_t reported_psn; /* just past the last that a CQE has told of */
	uint32_t unreported;   /* signaled WQEs among those */
	uint32_t window; /* PSNs that may be in flight: small after a loss, and growing again */

	uint8_t reads; /* READs and atomics from `oldest` up to `next` */
	uint8_t retries_left;
	uint8_t rnr_retries_left;
	bool awaits_rnr_timer;
	bool is_stalled; /* and the QP's holdup says so */
	bool awaits_echo;
	bool is_retransmitting; /* and no progress since, so more signs of the same gap mean nothing
	                         */

	bool was_answered;          /* ever, on this connection */
	uint32_t last_polled_count; /* the send CQ's count at the last chance to place directly */

	uint32_t attempt;       /* changes with every step forward or back */
	uint32_t timed_attempt; /* what it was when the retry timer was started */
	uint64_t timed_since_ns;
	uint8_t probes; /* sent in this attempt */
	struct timer retry_timer;

	bool peer_is_slow; /* a trapped WQE need wait no longer for those before it */
	uint32_t tag;      /* the first WQE that may hold a trap we have not dealt with */
	struct timer tag_timer;
	struct nic_wqe_error wqe_error;
	struct nic_flow flow;
	struct nak_reason nak_reason; /* the peer's, from its last NAK */

	/* A strict device reads WQEs, and so buffers, only a while after their doorbell. */
	uint32_t fetching;
	uint32_t mmq_fetching;
	struct timer fetch_timer;
};

void nic_requester_init(struct nic_requester *requester);
void nic_requester_start(struct nic_qp *qp);
void nic_requester_stop(struct nic_qp *qp);

/* A doorbell has rung. */
void nic_requester_fetch(struct nic_qp *qp);

/* The buffers of the next WQE, unless its answer lands in them. */
struct nic_sgl nic_requester_data(const struct nic_qp *qp, const struct hw_send_wqe *wqe);

/* That many more bytes of the next WQE have gone. */
void nic_requester_advance(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t covered);

/* Takes one turn: sends what the QP's state and window allow, up to a bound. */
void nic_requester_send(struct nic_qp *qp);

/* RC: sends again from the oldest unacknowledged PSN. */
void nic_requester_go_back(struct nic_qp *qp);

/* Leaves SQE. The driver flushes the WQEs before those that it names. */
void nic_requester_resume(struct nic_qp *qp, const struct hw_modify_qp *request);

void nic_requester_check_drained(struct nic_qp *qp);
