/*
 * Congestion control and loss recovery for RC to another host, where packets can be lost and the
 * path's capacity is unknown.
 *
 * The window grows and shrinks as TCP's does. After a few round trips with no response, a tail-loss
 * probe resends the oldest packet without using a retry, so only a whole timeout with no progress
 * uses one. A large READ is requested in pieces, because nothing else limits how fast its responder
 * sends.
 */
#pragma once

#include "hw/wqe.h"
#include "link/link.h"

struct nic_qp;

struct nic_flow {
	/* The window doubles each round trip up to here, then grows linearly. */
	uint32_t threshold;
	uint32_t credit;           /* PSNs acknowledged towards the next step */
	uint8_t outstanding_reads; /* READ and atomic requests in flight */
	uint8_t tail_probes;       /* tail-loss probes since the last progress */

	bool is_timing;
	uint32_t timed_psn;
	uint64_t timed_since_ns;
	uint64_t round_trip_ns; /* smoothed; 0 until it is measured */
	uint64_t variation_ns;

	uint64_t unanswered_since_ns;
	uint64_t tail_probe_ns; /* when the next tail-loss probe is due */
};

/* Finds out whether the QP's peer is remote, whenever its address is set. */
void nic_flow_locate_peer(struct nic_qp *qp);

/* Called by the link. Checks a packet from the network against its QP, and fills in the MTU. */
enum drop nic_admit(struct link_sink *sink, const struct gid *source, struct packet *packet);

/* Whether another packet follows at once, so that this one need not request an ACK. */
bool nic_flow_can_skip_ack(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                           const struct packet *packet);

/*
 * The remaining functions are for a QP with a remote peer. Call this one after sending the packet
 * at `psn`.
 */
void nic_flow_on_send(struct nic_qp *qp, uint32_t psn, bool is_read_or_atomic);
/* Call this before `unacked_psn` moves to `psn`. */
void nic_flow_on_progress(struct nic_qp *qp, uint32_t psn);
void nic_flow_on_loss(struct nic_qp *qp);

/* The retry timer has expired with packets in flight. Returns whether that costs a retry. */
bool nic_flow_on_timer(struct nic_qp *qp);
