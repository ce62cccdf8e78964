/*
 * RC to another host, where packets can be lost and nothing says how much the path can take.
 *
 * The window grows and shrinks as TCP's does. A silence of a few round trips sends the oldest
 * packet again at no charge, so only a whole timeout with no progress costs a retry. A READ is
 * asked for in pieces, since nothing else would hold its responder back.
 */
#pragma once

#include "hw/wqe.h"
#include "link/link.h"

struct nic_qp;

struct nic_flow {
	uint32_t threshold; /* the window doubles each round trip up to here, and then creeps */
	uint32_t credit;    /* PSNs acknowledged towards the next step */
	uint8_t outstanding_reads; /* READ and atomic requests in flight */
	uint8_t tail_probes;       /* free repeats in this silence */

	bool is_timing;
	uint32_t timed_psn;
	uint64_t timed_since_ns;
	uint64_t round_trip_ns; /* smoothed; 0 until it is measured */
	uint64_t variation_ns;

	uint64_t unanswered_since_ns;
	uint64_t tail_probe_ns; /* when the next is due */
};

/* Finds out whether the QP's peer is remote, whenever its address is set. */
void nic_flow_locate_peer(struct nic_qp *qp);

/* The link's call: checks a packet from the network against its QP, and fills in the MTU. */
enum drop nic_admit(struct link_sink *sink, const struct gid *source, struct packet *packet);

/* Whether more follows this packet at once, so that a later ACK can stand for its own. */
bool nic_flow_can_skip_ack(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                           const struct packet *packet);

/* The rest are for a QP whose peer is remote. The packet at `psn` has just gone. */
void nic_flow_on_send(struct nic_qp *qp, uint32_t psn, bool is_read_or_atomic);
/* Before `unacked_psn` moves to `psn`. */
void nic_flow_on_progress(struct nic_qp *qp, uint32_t psn);
void nic_flow_on_loss(struct nic_qp *qp);

/* The retry timer has expired with packets in flight. Returns whether that costs a retry. */
bool nic_flow_on_timer(struct nic_qp *qp);
