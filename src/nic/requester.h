/*
 * The requester turns send WQEs into packets (IBA 9.7.3). On RC, when the completer detects a loss,
 * the requester goes back to the oldest unacknowledged PSN and sends everything again.
 *
 * Positions in the send queue keep this order: oldest <= next <= unstarted <= posted.
 *
 * PSNs on RC keep this order: done_psn <= unacked_psn <= next_psn <= unsent_psn.
 */
#pragma once

#include "nic/flow.h"
#include "nic/nak_reason.h"
#include "nic/sgl.h"
#include "util/timer.h"

struct nic_qp;

/* At most 2^23 PSNs may be outstanding (IBA C9-61). One message can add 2^22 to a full window. */
#define NIC_MAX_WINDOW (1U << 22)

/* An injected WQE error. See fault/wqe_error.h. */
struct nic_wqe_error {
	uint16_t error; /* 0 for none */
	bool has_begun;
	bool awaits_peer_failure; /* the peer has been asked to fail its QP too */
	uint32_t position;
	uint32_t first_psn;
	uint32_t psns_to_deliver; /* how many PSNs are delivered before the WQE fails */
};

struct nic_requester {
	uint32_t oldest;                 /* the oldest WQE that is not done */
	uint32_t oldest_response_buffer; /* the response buffer of the oldest READ or atomic */
	uint32_t next;                   /* the WQE being sent */
	uint32_t next_offset;            /* how many of its bytes have been sent */
	uint32_t unstarted;              /* the first WQE of which nothing was ever sent */
	uint32_t posted;                 /* the producer position when it was last fetched */
	/* `next` and `posted` for the queue of binds and local invalidates (see mmq.h). */
	uint32_t memory_op_next;
	uint32_t memory_op_posted;
	uint32_t done; /* WQEs of both queues, since RESET */

	uint32_t unacked_psn;  /* the oldest that is not acknowledged */
	uint32_t next_psn;     /* the one to send next */
	uint32_t unsent_psn;   /* the first that was never sent */
	uint32_t done_psn;     /* just past the last WQE that is done */
	uint32_t reported_psn; /* just past the last WQE that a CQE has reported */
	uint32_t unreported;   /* signaled WQEs that are done but not yet reported */
	uint32_t window; /* PSNs that may be in flight: small after a loss, and growing again */

	uint8_t reads; /* READs and atomics from `oldest` up to `next` */
	uint8_t retries_left;
	uint8_t rnr_retries_left;
	bool awaits_rnr_timer;
	bool is_stalled;  /* the QP's `stall` holds the reason */
	bool awaits_echo; /* a probe is unanswered (see completer.h) */
	/* No progress since going back, so further sequence errors are ignored. */
	bool is_retransmitting;

	bool has_resent; /* a packet that is not yet acknowledged may have been sent twice */
	/* Where direct placement of the oldest WQE ended. The packet there starts a new message. */
	uint32_t placed_bytes;
	bool was_answered;          /* the peer has responded at least once on this connection */
	uint32_t last_polled_count; /* the send CQ's `polled`, as direct.c last saw it */

	uint32_t progress_epoch; /* changes with every step forward or back; probes carry it */
	uint32_t timed_epoch;    /* `progress_epoch` when the retry timer was started */
	uint64_t timed_since_ns;
	uint64_t early_by_ns; /* how long before its timeout the last retry was made */
	uint8_t probes;       /* sent since the retry timer was started */
	struct timer retry_timer;

	/*
	 * The peer has been slow or silent since the last progress. A WQE with a fault tag (see
	 * fault/tag.h) then stops waiting for the WQEs before it.
	 */
	bool is_delayed;
	uint32_t next_tag_position; /* the first WQE that may have an unhandled fault tag */
	struct timer fault_timer;
	struct nic_wqe_error wqe_error;
	struct nic_flow flow;
	struct nak_reason nak_reason; /* the peer's, from its last NAK */
	uint32_t timeout_cause;       /* since the last progress; see ib/timeout_cause.h */

	/* For check.c. */
	uint32_t unpolled_reads;
	uint32_t polled_at_last_read;

	/* A strict device reads WQEs and their buffers only some time after the doorbell. */
	uint32_t fetching;
	uint32_t memory_op_fetching;
	struct timer fetch_timer;
};

void nic_requester_init(struct nic_requester *requester);
void nic_requester_start(struct nic_qp *qp);
void nic_requester_stop(struct nic_qp *qp);

/* Reads the producer positions after a doorbell, and schedules the QP. */
void nic_requester_fetch(struct nic_qp *qp);

/* The source buffers of the next WQE. A READ or atomic has response buffers instead. */
struct nic_sgl nic_requester_data(const struct nic_qp *qp, const struct hw_send_wqe *wqe);

/* Records that `covered` more bytes of the next WQE have been sent. */
void nic_requester_advance(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t covered);

/* Takes one turn: sends what the QP's state and window allow, up to a bound. */
void nic_requester_send(struct nic_qp *qp);

/* RC: sends again from the oldest unacknowledged PSN. */
void nic_requester_go_back(struct nic_qp *qp);

/* Moves from SQE to RTS, at the WQE that `request` names. The driver flushes the WQEs before it. */
void nic_requester_resume(struct nic_qp *qp, const struct hw_modify_qp *request);

void nic_requester_check_drained(struct nic_qp *qp);
