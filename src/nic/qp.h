/* The device's side of a queue pair: its context, and the state of its requester and responder. */
#pragma once

#include "nic/completion.h"
#include "nic/receive.h"
#include "nic/reorder.h"
#include "nic/requester.h"
#include "nic/responder.h"

enum {
	NIC_TIMERS_PER_QP = 6
};

struct nic_qp {
	struct nic_engine *engine;
	struct list link; /* on the engine's list of all QPs */
	uint32_t qpn;
	uint32_t serial; /* counts the process's QPs from 1; 0 for the GSI QP */
	uint32_t pd;
	uint8_t type;      /* enum ibv_qp_type */
	uint8_t transport; /* enum packet_transport: the protocol, which for XRC is PACKET_RC */
	uint8_t packet_transport; /* the one in its packets, which may be PACKET_XRC */
	uint8_t mtu_log2;
	bool is_gsi;
	bool is_remote;          /* its peer is on another host */
	bool has_fast_path;      /* see fast_path.h */
	uint32_t max_payload;    /* of one packet for the link */
	uint32_t read_piece;     /* a power of two: no READ request crosses a multiple of it */
	struct ibv_qp_attr attr; /* with the state that a query reads */
	struct nic_cq_user send_cq;
	struct nic_cq_user recv_cq;
	struct nic_srq *srq;
	struct port_counters *counters; /* of its port, from INIT on */
	/* The path to the peer, or NULL. It holds while its address version is `path_version`. */
	struct link_path *path;
	uint32_t path_version;

	struct nic_queue requests;
	struct nic_queue memory_ops;
	struct nic_queue response_buffers;
	struct nic_queue receives;
	struct nic_pending_doorbell doorbell;
	struct list turn;      /* on the engine's ready list, or among a path's waiters */
	struct list answering; /* on the engine's list of that name */
	struct nic_notifier notifier;

	struct nic_requester requester;
	struct nic_responder responder;
	struct nic_receive receive;
	struct nic_reorder reorder;
	/* The peer that has a grant for this QP (see direct.h), or NULL. */
	struct link_path *granted_to;
	struct stall *stall; /* where to publish why sends are stuck, or NULL */

	/* The effects of fault rules on this QP. */
	const struct fault_rule *lost_to; /* the last rule that dropped a packet, or NULL */
	const struct fault_rule *stalled_by;
	struct list stalled;     /* on the engine's list of that name */
	uint32_t duplicates_due; /* duplicate CQEs to write before the next real one */
	uint32_t garbage_due;    /* garbage CQEs, likewise */
	bool has_lost_gid; /* a flap has removed the GID entry that the QP was connected from */
	bool connected_with_changed_gid; /* the port's `gid_changed` when the QP was connected */
	/* A fault with no end dropped the last packet: [0] outbound, [1] inbound. */
	bool dropped_permanently[2];
};

int nic_qp_create(struct nic *nic, struct hw_create_qp *request, uint32_t *qpn);
int nic_qp_modify(struct nic_qp *qp, const struct hw_modify_qp *request,
                  struct hw_qp_status *status);
void nic_qp_query(const struct nic_qp *qp, struct hw_qp_status *status);
void nic_qp_destroy(struct nic_qp *qp, struct hw_qp_status *status);

/* Moves the QP to ERR and tells the driver why. Does nothing if the QP is already in ERR. */
void nic_qp_fail(struct nic_qp *qp, enum hw_eqe_type event);

/* Stops the requester, and writes the CQEs of the WQEs that have finished. */
void nic_qp_stop_sending(struct nic_qp *qp);

/* Whether a fault with no end is dropping the QP's packets, in either direction. */
static inline bool nic_qp_is_cut_permanently(const struct nic_qp *qp)
{
	return qp->dropped_permanently[0] || qp->dropped_permanently[1];
}

static inline bool nic_requester_is_running(const struct nic_qp *qp)
{
	return (qp->attr.qp_state == IBV_QPS_RTS || qp->attr.qp_state == IBV_QPS_SQD) &&
	       !qp->stalled_by && !qp->engine->halted;
}

/*
 * Under a link fault each packet holds at most one MTU, so that packets are lost one at a time as
 * on a wire.
 */
static inline uint32_t nic_qp_max_payload(const struct nic_qp *qp)
{
	return faults_have_rule_at(qp->engine->faults, POINT_PACKET) ? 1U << qp->mtu_log2
	                                                             : qp->max_payload;
}

/* How many of a READ's `left` bytes, from `offset` on, the next request packet asks for. */
static inline uint32_t nic_qp_read_extent(const struct nic_qp *qp, uint32_t offset, uint32_t left)
{
	return min_u32(left, qp->read_piece - (offset & (qp->read_piece - 1)));
}

/*
 * The low bits of a QP number are 0, since queue ids use them (see hw/wqe.h). QP 1 is the
 * exception.
 */
static inline struct nic_qp *nic_find_qp(struct nic_engine *engine, uint32_t qpn)
{
	if (unlikely(qpn & HW_SUBTYPE_MASK))
		return qpn == GSI_QPN ? engine->gsi.qp : NULL;
	return id_table_find(&engine->qps, qpn >> HW_SUBTYPE_BITS);
}

/* Gives the QP a turn to send, unless it is waiting for one or for room on its path. */
static inline void nic_qp_wake(struct nic_qp *qp)
{
	list_append(&qp->engine->ready, &qp->turn);
}

static inline bool nic_qp_accepts_packets(const struct nic_qp *qp)
{
	return qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state <= IBV_QPS_SQE;
}

/*
 * On RoCE, Linux replaces a connected QP's hop limit with the route's. Programs such as
 * ibv_rc_pingpong rely on that, and give 1. Only a higher limit is applied.
 */
static inline struct ip_fields nic_qp_ip_fields(const struct nic_qp *qp)
{
	const struct ibv_global_route *route = &qp->attr.ah_attr.grh;

	return (struct ip_fields){ route->traffic_class,
		                   route->hop_limit > 1 ? route->hop_limit : 0 };
}

/* Whether the packet is of the QP's transport. An XRC send QP has no responder. */
static inline bool nic_qp_has_transport_of(const struct nic_qp *qp, const struct packet *packet)
{
	return qp->packet_transport == packet->transport &&
	       !(qp->type == IBV_QPT_XRC_SEND && packet_is_request(packet));
}

/* Looks up the path to the peer, and keeps it if the link allows. Returns NULL if there is none. */
struct link_path *nic_qp_resolve_path(struct nic_qp *qp);

/* The path to a connected QP's peer, or NULL. */
static inline struct link_path *nic_qp_path(struct nic_qp *qp)
{
	struct link_path *path = qp->path;

	return likely(path && load_relaxed(path->address_version) == qp->path_version)
	               ? path
	               : nic_qp_resolve_path(qp);
}

static inline struct packet nic_qp_packet(const struct nic_qp *qp, enum packet_opcode opcode,
                                          uint32_t psn)
{
	return (struct packet){
		.opcode = (uint8_t)opcode,
		.transport = qp->packet_transport,
		.mtu_log2 = qp->mtu_log2,
		.dest_qpn = qp->attr.dest_qp_num,
		.source_qpn = qp->qpn,
		.psn = psn,
	};
}

/*
 * Whether a packet's payload length suits this QP's path MTU (IBA 9.7.3.4). Two ends with different
 * path MTUs work together only while their messages fit in the smaller one.
 */
static inline bool nic_qp_fits_mtu(const struct nic_qp *qp, const struct packet *packet)
{
	uint32_t mtu = 1U << min_u32(qp->mtu_log2, packet->mtu_log2);

	if (packet->mtu_log2 != qp->mtu_log2)
		return (packet->flags & PACKET_LAST) && packet->length <= mtu;
	return (packet->flags & PACKET_LAST) || (packet->length && packet->length % mtu == 0);
}
