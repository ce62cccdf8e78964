#include "nic/requester.h"

#include "nic/completer.h"
#include "nic/datagram.h"
#include "nic/dispatch.h"
#include "nic/trap.h"
#include "util/barrier.h"

enum {
	PACKETS_PER_TURN = 16
};

/* Keeps every PSN in flight comparable: a message takes at most 2^22 more. */
#define WINDOW_PSNS (1U << 22)

enum step {
	STEP_SENT,
	STEP_WAIT, /* for whatever will wake the QP */
};

static const struct {
	uint8_t opcode;
	bool immediate;
	uint8_t transports; /* bits */
} operations[32] = {
	[HW_WQE_UD_SEND] = { PACKET_SEND, false, 1 << PACKET_UD },
	[HW_WQE_UD_SEND_IMM] = { PACKET_SEND, true, 1 << PACKET_UD },
	[HW_WQE_SEND] = { PACKET_SEND, false, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_SEND_IMM] = { PACKET_SEND, true, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_WRITE] = { PACKET_WRITE, false, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_WRITE_IMM] = { PACKET_WRITE, true, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_READ] = { PACKET_READ, false, 1 << PACKET_RC },
	[HW_WQE_COMPARE_SWAP] = { PACKET_COMPARE_SWAP, false, 1 << PACKET_RC },
	[HW_WQE_FETCH_ADD] = { PACKET_FETCH_ADD, false, 1 << PACKET_RC },
};

void nic_requester_init(struct nic_requester *requester)
{
	*requester = (struct nic_requester){
		.retry_timer.expire = nic_completer_on_timer,
		.trap_timer.expire = nic_trap_on_timer,
	};
}

void nic_requester_start(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	requester->unacked_psn = requester->next_psn = requester->unsent_psn = qp->attr.sq_psn;
	requester->done_psn = requester->reported_psn = qp->attr.sq_psn;
	requester->retries_left = qp->attr.retry_cnt;
	requester->rnr_retries_left = qp->attr.rnr_retry;
}

void nic_requester_stop(struct nic_qp *qp)
{
	timer_stop(&qp->nic->timers, &qp->requester.retry_timer);
	timer_stop(&qp->nic->timers, &qp->requester.trap_timer);
}

void nic_requester_go_back(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	/* The oldest WQE starts where the last one that is done ended. */
	uint32_t acked = psn_distance(requester->done_psn, requester->unacked_psn);

	requester->next = requester->oldest;
	requester->next_offset = acked << qp->mtu_log2;
	requester->next_psn = requester->unacked_psn;
	requester->reads = 0;
	requester->attempt++;
	nic_qp_wake(qp);
}

void nic_requester_skip_to(struct nic_qp *qp, uint32_t position, uint32_t count)
{
	struct nic_requester *requester = &qp->requester;

	requester->oldest = requester->next = requester->unstarted = position;
	requester->next_offset = 0;
	requester->done = count;
	requester->trap = position;
}

void nic_requester_check_drained(struct nic_qp *qp)
{
	if (!qp->attr.sq_draining || qp->requester.oldest != qp->requester.unstarted)
		return;
	qp->attr.sq_draining = 0;
	if (qp->attr.en_sqd_async_notify)
		nic_notify(qp->nic, &qp->notifier, HW_EQE_QP_DRAINED);
}

/* Only the oldest WQE may fail, since the driver takes those before it to have succeeded. */
static enum step fail(struct nic_qp *qp, enum hw_error error)
{
	if (qp->requester.next == qp->requester.oldest)
		nic_completer_fail(qp, HW_CQE_IS_SQ | HW_SQ_REQUESTS, error);
	return STEP_WAIT;
}

static struct nic_sgl data_of(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	return (struct nic_sgl){
		.ring = &qp->requests.ring,
		.position = qp->requester.next + hw_send_data_offset(wqe->type),
		.count = wqe->header.sge_count,
		.pd = qp->pd,
	};
}

/* The unit after the WQE's first: an address vector, or atomic operands. */
static const void *extension_of(const struct nic_qp *qp)
{
	return hw_ring_at(&qp->requests.ring, qp->requester.next + HW_UNIT);
}

/* A landing buffer is checked only when the answer comes, so a bad rkey is found first. */
static enum hw_error check(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_sgl data = data_of(qp, wqe);

	if (!(operations[wqe->type].transports & 1 << qp->transport))
		return HW_ERR_TX_WQE_UNSUPPORTED;
	if (qp->transport == PACKET_RC && wqe->psn != qp->requester.next_psn)
		return HW_ERR_TX_MALFORMED_WQE_FIELD;
	if (hw_wqe_lands(wqe->type) &&
	    qp->requester.oldest_landing == load_acquire(&qp->landings.producer))
		return HW_ERR_TX_MALFORMED_WQE_FIELD;
	if (hw_wqe_is_atomic(wqe->type) && wqe->header.length != sizeof(uint64_t))
		return HW_ERR_TX_WQE_LEN;
	if (qp->transport == PACKET_UD) {
		enum hw_error error = nic_datagram_check(qp, extension_of(qp), wqe->header.length);

		if (error)
			return error;
	}
	return hw_wqe_lands(wqe->type) ? HW_OK : nic_sgl_check(&qp->nic->keys, &data);
}

/* The packet for the next part of the WQE. `covered` is how many of its bytes that deals with. */
static struct packet describe(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                              uint32_t *covered)
{
	uint32_t offset = qp->requester.next_offset;
	uint32_t left = wqe->header.length - offset;
	struct packet packet =
		nic_qp_packet(qp, operations[wqe->type].opcode, qp->requester.next_psn);

	packet.key = wqe->key;
	packet.address = wqe->remote_address + offset;
	packet.total = left;
	if (hw_wqe_lands(wqe->type)) {
		packet.flags = PACKET_FIRST | PACKET_LAST;
		packet.length = wqe->type == HW_WQE_READ ? 0 : sizeof(struct hw_atomic_operands);
		*covered = left;
		return packet;
	}
	*covered = packet.length = min_u32(left, qp->nic->link->max_payload);
	if (offset == 0)
		packet.flags |= PACKET_FIRST;
	if (packet.length == left) {
		packet.flags |= PACKET_LAST | (wqe->solicited ? PACKET_SOLICITED : 0) |
		                (operations[wqe->type].immediate ? PACKET_IMMEDIATE : 0);
		packet.immediate = wqe->immediate;
	}
	return packet;
}

static enum hw_error fill(struct nic_qp *qp, const struct hw_send_wqe *wqe,
                          struct link_buffer payload, uint32_t covered)
{
	struct nic_sgl data = data_of(qp, wqe);

	if (hw_wqe_is_atomic(wqe->type))
		memcpy(payload.data, extension_of(qp), sizeof(struct hw_atomic_operands));
	if (hw_wqe_lands(wqe->type))
		return HW_OK;
	if (qp->transport == PACKET_UD) {
		nic_datagram_write_header(qp, wqe, extension_of(qp), payload.data);
		payload.data += HW_GRH_BYTES;
	}
	return nic_gather(&qp->nic->keys, &data, qp->requester.next_offset, payload, covered);
}

static void advance(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t covered)
{
	struct nic_requester *requester = &qp->requester;
	uint32_t end = requester->next + hw_wqe_bytes(&wqe->header);

	if (requester->next == requester->unstarted)
		requester->unstarted = end;
	requester->next_psn = psn_add(requester->next_psn, psn_count(covered, qp->mtu_log2));
	if (psn_before(requester->unsent_psn, requester->next_psn))
		requester->unsent_psn = requester->next_psn;
	if (qp->transport == PACKET_RC)
		nic_completer_await(qp);
	requester->next_offset += covered;
	if (requester->next_offset < wqe->header.length)
		return;
	requester->next = end;
	requester->next_offset = 0;
	if (hw_wqe_lands(wqe->type))
		requester->reads++;
	if (qp->transport != PACKET_RC)
		nic_completer_finish_unreliable(qp, wqe);
}

static enum step send_packet(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	enum hw_error error = qp->requester.next_offset == 0 ? check(qp, wqe) : HW_OK;

	if (unlikely(error))
		return fail(qp, error);

	uint32_t covered;
	struct packet packet = describe(qp, wqe, &covered);
	struct link_path *path = qp->transport == PACKET_UD
	                                 ? nic_datagram_address(qp, wqe, extension_of(qp), &packet)
	                                 : nic_qp_path(qp);
	struct link_buffer payload;
	enum link_room room = nic_reserve(qp, path, &packet, &payload);

	if (room == LINK_FULL)
		return STEP_WAIT;
	if (room == LINK_READY) {
		error = fill(qp, wqe, payload, covered);
		if (unlikely(error))
			return fail(qp, error);
		nic_commit(qp, path, &packet);
	}
	advance(qp, wqe, covered);
	return STEP_SENT;
}

static bool may_send(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	const struct nic_requester *requester = &qp->requester;

	if (qp->attr.qp_state != IBV_QPS_RTS &&
	    (qp->attr.qp_state != IBV_QPS_SQD || requester->next == requester->unstarted))
		return false;
	if (qp->transport != PACKET_RC)
		return true;

	uint32_t in_flight = psn_distance(requester->unacked_psn, requester->next_psn);

	if (requester->awaits_rnr_timer || in_flight >= (requester->cautious ? 1 : WINDOW_PSNS))
		return false;
	if (wqe->fence && requester->reads)
		return false;
	return !hw_wqe_lands(wqe->type) || requester->reads < max_u32(qp->attr.max_rd_atomic, 1);
}

void nic_requester_send(struct nic_qp *qp)
{
	for (unsigned packets = 0; packets < PACKETS_PER_TURN; packets++) {
		uint32_t next = qp->requester.next;

		if (next == load_acquire(&qp->requests.producer))
			return;
		if (unlikely(qp->nic->faults->count) && !nic_trap_allows_next(qp))
			return;

		const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, next);

		if (!may_send(qp, wqe) || send_packet(qp, wqe) == STEP_WAIT)
			return;
	}
	nic_qp_wake(qp);
}
