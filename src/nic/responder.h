/* The responder serves a connected QP's incoming requests and, on RC, answers them in order. */
#pragma once

#include "hw/limits.h"
#include "hw/vendor_error.h"
#include "hw/wqe.h"
#include "ib/packet.h"
#include "nic/nak_reason.h"

struct nic_qp;

/* A READ or an atomic that was accepted. It is kept once answered, in case it is asked again. */
struct nic_read {
	uint32_t psn;
	uint32_t sent;  /* bytes */
	uint32_t start; /* where this answer began: a replay starts as a response of its own */
	bool is_atomic;
	bool answered;
	union {
		struct hw_sge range;
		uint64_t old_value;
	};
};

struct nic_responder {
	uint32_t expected_psn;
	uint32_t finished; /* requests, for the MSN */
	bool has_sent_nak; /* a NAK has named the expected PSN, so later ones are dropped in silence
	                    */

	bool counted; /* the fault rules have seen the request at the expected PSN */

	/* The SEND or WRITE that is arriving. */
	bool in_message;
	uint8_t opcode;
	uint32_t received;
	struct hw_sge target; /* WRITE */

	uint32_t served_key; /* of a WRITE or READ in this round, or 0 */

	/* Owed after the READ responses, or 0. A NAK names the expected PSN, an ACK the one before.
	 */
	uint8_t syndrome;
	/* The QP fails once that NAK has gone. It takes no more requests meanwhile. */
	enum hw_error error;
	bool error_is_on_receive;
	uint8_t explained; /* bits, for what is explained only once */

	/* Free-running counts of READs and atomics. Replays set `serving` back. */
	uint32_t accepted;
	uint32_t served;
	uint32_t serving;
	struct nic_read reads[HW_MAX_RD_ATOMIC];
	struct nak_reason nak_reason; /* on that error */
};

void nic_responder_receive(struct nic_qp *qp, const struct packet *packet, const void *payload);

/* Sends what the QP owes, as far as there is room. Returns whether that was all of it. */
bool nic_responder_send(struct nic_qp *qp);

/* Moves the QP to ERR. The receive in use tells the program why, or else an event does. */
void nic_responder_fail(struct nic_qp *qp, enum hw_error error, bool is_on_receive);

/* Acknowledges what has been received, if it can, and forgets all else that is owed. */
void nic_responder_stop(struct nic_qp *qp);
