/*
 * The responder executes a connected QP's incoming requests and, on RC, responds to them in order
 * (IBA 9.7.4, 9.7.5).
 */
#pragma once

#include "hw/limits.h"
#include "hw/vendor_error.h"
#include "hw/wqe.h"
#include "ib/packet.h"
#include "nic/nak_reason.h"

struct nic_qp;

/*
 * An accepted READ, atomic, ATOMIC WRITE or FLUSH. It is kept after its response is sent, in case a
 * duplicate request arrives.
 */
struct nic_read {
	uint32_t psn;
	uint32_t sent;  /* bytes */
	uint32_t start; /* the offset at which this response began; a replay is a new response */
	uint32_t pd;    /* kept here, because an XRC receive QP's PD changes with each request */
	bool is_atomic;
	bool reads_nothing; /* an ATOMIC WRITE or a FLUSH; `range` is empty */
	bool answered;
	union {
		struct hw_sge range;
		uint64_t old_value;
	};
};

struct nic_responder {
	uint32_t expected_psn;
	uint32_t finished; /* the number of finished requests, which gives the MSN */
	/*
	 * A NAK for the expected PSN was sent, so requests with later PSNs are dropped without
	 * another.
	 */
	bool has_sent_nak;
	bool has_dropped_early; /* a request arrived before RTR */

	bool has_had_request; /* kept only by a strict device */
	bool counted;         /* the fault rules have seen the request at the expected PSN */

	/* The SEND or WRITE that is arriving. */
	bool in_message;
	uint8_t opcode;
	uint32_t received;
	struct hw_sge target; /* WRITE */

	uint32_t served_key; /* the rkey of a WRITE or READ in this round, or 0; see direct.h */

	/*
	 * The pending ACK or NAK, or 0. It is sent after the READ responses. A NAK carries the
	 * expected PSN, and an ACK the PSN before it.
	 */
	uint8_t syndrome;
	/* A fatal error. The QP accepts no more requests, and moves to ERR once the NAK is sent. */
	enum hw_error error;
	bool error_is_on_receive;
	uint8_t explained; /* bits, for what is explained only once */

	/*
	 * Free-running counts of READs and atomics: those accepted, those whose response was sent
	 * at least once, and the one being sent. A replay moves `serving` back.
	 */
	uint32_t accepted;
	uint32_t served;
	uint32_t serving;
	struct nic_read reads[HW_MAX_RD_ATOMIC];
	struct nak_reason nak_reason; /* the details of `error` */
};

void nic_responder_receive(struct nic_qp *qp, const struct packet *packet, const void *payload);

/* Sends the QP's pending responses while the path has room. Returns whether it sent them all. */
bool nic_responder_send(struct nic_qp *qp);

/*
 * Moves the QP to ERR. The error is reported on the receive in use if `is_on_receive`, and
 * otherwise by an event.
 */
void nic_responder_fail(struct nic_qp *qp, enum hw_error error, bool is_on_receive);

/* Sends the pending ACK or NAK if it can, and drops every other pending response. */
void nic_responder_stop(struct nic_qp *qp);
