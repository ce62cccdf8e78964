/* The fast path of the requester, the responder and the completer. See fast_path.h. */
#include "nic/fast_path.h"

#include "nic/completer.h"
#include "nic/counters.h"
#include "nic/direct.h"
#include "nic/execute.h"
#include "nic/mmq.h"

enum {
	/* A doorbell is rung under the driver's lock, so it copies only a little. */
	MAX_BYTES = LINK_SMALL_PAYLOAD,
	MAX_WQES = 64,
	WHOLE_MESSAGE = PACKET_FIRST | PACKET_LAST,
};

/* Faults stay on once there has been a rule, so no effect of one is left while they are off. */
static ALWAYS_INLINE bool is_allowed(const struct nic_qp *qp)
{
	return likely(qp->has_fast_path) && !faults_are_on(qp->engine->faults);
}

/* Returns whether the WQE's data was in one piece, and the link had room for it. */
static ALWAYS_INLINE bool send_data(struct nic_qp *qp, struct link_path *path,
                                    const struct packet *packet, const struct hw_send_wqe *wqe)
{
	struct nic_engine *engine = qp->engine;
	const struct hw_ring *ring = &qp->requests.ring;
	uint32_t position = qp->requester.next + HW_UNIT;
	const struct hw_sge *sge = hw_ring_at(ring, position);
	struct pinned memory = { 0 };

	if (wqe->header.sge_count == 0)
		return hw_ring_run(ring, position, packet->length) == packet->length &&
		       engine->link->ops->send(engine->link, path, packet, sge);
	if (unlikely(wqe->header.sge_count != 1 || sge->length != packet->length ||
	             !nic_keys_translate_plain(engine->keys, qp->pd, sge, 0, &memory)))
		return false;
	pin_enter(&engine->pin_user);

	bool is_sent = pin_is_direct(memory.pin) &&
	               engine->link->ops->send(engine->link, path, packet, memory.address);

	pin_leave(&engine->pin_user);
	return is_sent;
}

static ALWAYS_INLINE bool send_next(struct nic_qp *qp, struct link_path *path)
{
	struct nic_requester *requester = &qp->requester;
	const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, requester->next);
	uint32_t length = wqe->header.length;
	uint32_t psn = requester->next_psn;
	unsigned type = wqe->type;
	struct packet packet = nic_qp_packet(qp, PACKET_SEND, psn);

	if (unlikely(length > MAX_BYTES || wqe->psn != psn || wqe->fence ||
	             psn_distance(requester->unacked_psn, psn) >= requester->window))
		return false;
	packet.flags = WHOLE_MESSAGE | (wqe->solicited ? PACKET_SOLICITED : 0);
	if (type != HW_WQE_SEND) {
		if (type == HW_WQE_SEND_IMM || type == HW_WQE_WRITE_IMM)
			packet.flags |= PACKET_IMMEDIATE;
		else if (type != HW_WQE_WRITE || nic_direct_may_be_chosen(qp, path, wqe))
			return false;
		packet.opcode = type == HW_WQE_SEND_IMM ? PACKET_SEND : PACKET_WRITE;
		packet.immediate = wqe->immediate;
		packet.key = wqe->key;
		packet.address = wqe->remote_address;
	}
	packet.length = packet.total = length;
	if (unlikely(!send_data(qp, path, &packet, wqe)))
		return false;

	uint32_t psns = psn_count(length, qp->mtu_log2);

	requester->next = requester->unstarted = requester->next + hw_wqe_bytes(&wqe->header);
	requester->next_psn = requester->unsent_psn = psn_add(psn, psns);
	nic_count_tx(qp->counters, psns, length);
	if (unlikely(!timer_is_running(&requester->retry_timer))) {
		nic_completer_start_timer(qp);
		qp->engine->is_calm = false;
	}
	return true;
}

ALWAYS_INLINE bool nic_fast_send(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	uint32_t posted = load_acquire(&qp->requests.producer);
	struct link_path *path;

	/* A QP that has sent all of its earlier WQEs is not waiting for anything. */
	if (is_allowed(qp) && likely(qp->attr.qp_state == IBV_QPS_RTS) &&
	    likely(requester->next == requester->posted) &&
	    likely(load_acquire(&qp->memory_ops.producer) == requester->memory_op_next) &&
	    likely(path = nic_qp_path(qp))) {
		for (unsigned count = 0;
		     requester->next != posted && count < MAX_WQES && send_next(qp, path); count++)
			requester->posted = requester->next;
		if (likely(requester->next == posted))
			return true;
	}
	nic_requester_fetch(qp);
	return false;
}

/* Finds where a request's data goes. For a SEND, the QP already holds the receive. */
static ALWAYS_INLINE bool find_target(struct nic_qp *qp, const struct packet *packet,
                                      struct pinned *memory)
{
	const struct nic_keys *keys = qp->engine->keys;
	struct hw_sge range = { .address = packet->address,
		                .key = packet->key,
		                .length = packet->length };

	if (packet->opcode == PACKET_WRITE)
		return packet->total == packet->length &&
		       (qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) &&
		       nic_keys_translate_plain(keys, qp->pd, &range, IBV_ACCESS_REMOTE_WRITE,
		                                memory);
	range.address = qp->receive.sges[0].address;
	range.key = qp->receive.sges[0].key;
	return packet->length <= qp->receive.sges[0].length && qp->receive.sge_count &&
	       nic_keys_translate_plain(keys, qp->srq ? qp->srq->pd : qp->pd, &range,
	                                IBV_ACCESS_LOCAL_WRITE, memory);
}

static ALWAYS_INLINE void complete_receive(struct nic_qp *qp, const struct packet *packet)
{
	struct hw_cqe_body *cqe = nic_cq_append(qp->recv_cq.cq, qp->qpn | HW_RQ_RECEIVES,
	                                        packet->flags & PACKET_SOLICITED);

	cqe->type = HW_CQE_SEND;
	cqe->wqe = qp->receive.wqe_id;
	cqe->length = packet->length;
	if (packet->flags & PACKET_IMMEDIATE) {
		cqe->type = packet->opcode == PACKET_SEND ? HW_CQE_SEND_IMM : HW_CQE_WRITE_IMM;
		cqe->immediate = packet->immediate;
	}
	qp->receive.held = false;
}

static ALWAYS_INLINE bool accept_message(struct nic_qp *qp, const struct link_path *from,
                                         const struct packet *packet, const void *payload)
{
	struct nic_responder *responder = &qp->responder;
	bool completes = nic_packet_needs_receive(packet);
	struct pinned memory = { 0 };

	if (unlikely((packet->flags & ~(PACKET_IMMEDIATE | PACKET_SOLICITED)) != WHOLE_MESSAGE ||
	             packet->mtu_log2 != qp->mtu_log2 || packet->psn != responder->expected_psn ||
	             responder->in_message || responder->error ||
	             responder->serving != responder->accepted))
		return false;
	if (qp->granted_to && nic_direct_must_catch_up(qp, from))
		return false;
	if (completes && unlikely(!nic_receive_take(qp) || !nic_cq_has_room(qp->recv_cq.cq, 1)))
		return false;
	if (unlikely(!find_target(qp, packet, &memory) ||
	             !pin_write(&qp->engine->pin_user, memory, payload, packet->length)))
		return false;
	if (packet->opcode == PACKET_WRITE)
		responder->served_key = packet->key;
	if (completes)
		complete_receive(qp, packet);

	uint32_t psns = psn_count(packet->length, qp->mtu_log2);

	responder->expected_psn = psn_add(packet->psn, psns);
	nic_count_rx(qp->counters, psns, packet->length);
	responder->finished++;
	responder->has_sent_nak = false;
	responder->syndrome = SYNDROME_ACK;
	list_append(&qp->engine->answering, &qp->answering);
	return true;
}

/* Takes an ACK that ends a WQE, while only SENDs and WRITEs are in flight and none was resent. */
static ALWAYS_INLINE bool accept_ack(struct nic_qp *qp, const struct packet *packet)
{
	struct nic_requester *requester = &qp->requester;
	uint32_t start_psn = requester->done_psn;
	uint32_t acked = psn_distance(start_psn, packet->psn) + 1;
	uint32_t position = requester->oldest;
	uint32_t psns = 0, wqes = 0, signaled = 0;

	if (unlikely(packet->syndrome != SYNDROME_ACK || requester->reads ||
	             requester->next != requester->posted || nic_has_memory_ops(qp) ||
	             requester->is_stalled || requester->is_delayed || requester->has_resent ||
	             requester->unacked_psn != start_psn ||
	             acked > psn_distance(start_psn, requester->next_psn) ||
	             psn_distance(requester->reported_psn, packet->psn) >= HW_PROGRESS_PSNS - 1))
		return false;
	do {
		const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, position);

		psns += psn_count(wqe->header.length, qp->mtu_log2);
		signaled += wqe->signaled;
		position += hw_wqe_bytes(&wqe->header);
		wqes++;
	} while (psns < acked);
	if (unlikely(psns != acked || (signaled && !nic_cq_has_room(qp->send_cq.cq, 1))))
		return false;
	requester->oldest = requester->next_tag_position = position;
	requester->done += wqes;
	requester->done_psn = requester->unacked_psn = psn_add(packet->psn, 1);
	requester->window = min_u32(requester->window + acked, NIC_MAX_WINDOW);
	requester->was_answered = true;
	requester->progress_epoch++;
	nic_count(qp, COUNT_RX_PACKETS);
	if (!signaled)
		return true;
	requester->reported_psn = requester->done_psn;

	struct hw_cqe_body *cqe = nic_cq_append(qp->send_cq.cq, qp->qpn | REQUEST_QUEUE, false);

	cqe->type = HW_CQE_PROGRESS;
	cqe->psn = packet->psn;
	return true;
}

ALWAYS_INLINE bool nic_fast_receive(struct nic_qp *qp, const struct link_path *from,
                                    const struct packet *packet, const void *payload)
{
	if (!is_allowed(qp) || unlikely(packet->transport != PACKET_RC))
		return false;
	if (packet->opcode == PACKET_ACK)
		return accept_ack(qp, packet);
	return packet->opcode <= PACKET_WRITE && accept_message(qp, from, packet, payload);
}

static ALWAYS_INLINE bool send_ack(struct nic_qp *qp)
{
	struct nic_responder *responder = &qp->responder;
	struct link *link = qp->engine->link;

	if (responder->served_key)
		nic_direct_offer_served_key(qp);

	struct link_path *path = nic_qp_path(qp);
	struct packet ack = nic_qp_packet(qp, PACKET_ACK, psn_previous(responder->expected_psn));

	ack.syndrome = SYNDROME_ACK;
	ack.msn = responder->finished & PSN_MASK;
	if (unlikely(!path || !link->ops->send(link, path, &ack, &ack)))
		return false;
	responder->syndrome = 0;
	nic_count(qp, COUNT_TX_PACKETS);
	return true;
}

ALWAYS_INLINE bool nic_fast_acknowledge(struct nic_qp *qp)
{
	return is_allowed(qp) && qp->responder.syndrome == SYNDROME_ACK &&
	       qp->responder.serving == qp->responder.accepted && send_ack(qp);
}

/*
 * As in a round, the ACKs go out before the completions become visible. While the engine is calm,
 * only accept_message() has queued responses.
 */
ALWAYS_INLINE bool nic_fast_finish(struct nic_engine *engine)
{
	if (unlikely(!engine->is_calm))
		return false;
	while (!list_is_empty(&engine->answering)) {
		if (unlikely(!send_ack(
			    container_of(engine->answering.next, struct nic_qp, answering))))
			return false;
		list_pop(&engine->answering);
	}
	nic_publish_completions(engine);
	return engine->is_calm;
}
