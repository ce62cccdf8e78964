/* Fetches send WQEs, checks them, and sends their packets. See requester.h. */
#include "nic/requester.h"

#include <assert.h>

#include "nic/completer.h"
#include "nic/datagram.h"
#include "nic/direct.h"
#include "nic/dispatch.h"
#include "nic/fault/tag.h"
#include "nic/fault/wqe_error.h"
#include "nic/mmq.h"
#include "util/barrier.h"

enum {
	PACKETS_PER_TURN = 16,
	STRICT_FETCH_NS = 250000,
	FAULTY_LINK_WINDOW = 4096, /* a fault that delays packets has to store them */
};

enum step {
	STEP_SENT,
	STEP_WAIT, /* a response, a timer or room on the path will wake the QP */
};

static const struct {
	uint8_t opcode;
	uint8_t last_flags;
	uint8_t transports; /* bits */
} operations[32] = {
	[HW_WQE_UD_SEND] = { PACKET_SEND, 0, 1 << PACKET_UD },
	[HW_WQE_UD_SEND_IMM] = { PACKET_SEND, PACKET_IMMEDIATE, 1 << PACKET_UD },
	[HW_WQE_SEND] = { PACKET_SEND, 0, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_SEND_IMM] = { PACKET_SEND, PACKET_IMMEDIATE, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_SEND_INVALIDATE] = { PACKET_SEND, PACKET_INVALIDATE, 1 << PACKET_RC },
	[HW_WQE_WRITE] = { PACKET_WRITE, 0, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_WRITE_IMM] = { PACKET_WRITE, PACKET_IMMEDIATE, 1 << PACKET_RC | 1 << PACKET_UC },
	[HW_WQE_READ] = { PACKET_READ, 0, 1 << PACKET_RC },
	[HW_WQE_COMPARE_SWAP] = { PACKET_COMPARE_SWAP, 0, 1 << PACKET_RC },
	[HW_WQE_FETCH_ADD] = { PACKET_FETCH_ADD, 0, 1 << PACKET_RC },
	[HW_WQE_FLUSH] = { PACKET_FLUSH, 0, 1 << PACKET_RC },
	[HW_WQE_ATOMIC_WRITE] = { PACKET_ATOMIC_WRITE, 0, 1 << PACKET_RC },
};

static void accept_fetched_wqes(struct nic_qp *qp)
{
	qp->requester.posted = qp->requester.fetching;
	qp->requester.memory_op_posted = qp->requester.memory_op_fetching;
	nic_qp_wake(qp);
}

/*
 * Loads the request queue's producer first. The doorbell of a memory operation (a bind or local
 * invalidate) is rung before that of any later request, so no request is fetched without the memory
 * operations before it.
 */
void nic_requester_fetch(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	if (unlikely(timer_is_running(&requester->fetch_timer)))
		return;
	requester->fetching = load_acquire(&qp->requests.producer);
	requester->memory_op_fetching = load_acquire(&qp->memory_ops.producer);
	if (likely(!qp->engine->faults->options.strict) || qp->is_gsi)
		accept_fetched_wqes(qp);
	else if (requester->fetching != requester->posted ||
	         requester->memory_op_fetching != requester->memory_op_posted)
		nic_start_timer(qp->engine, &requester->fetch_timer, STRICT_FETCH_NS);
}

static void on_fetch_timer(struct timer *timer)
{
	struct nic_qp *qp = container_of(timer, struct nic_qp, requester.fetch_timer);

	accept_fetched_wqes(qp);
	nic_requester_fetch(qp);
}

void nic_requester_init(struct nic_requester *requester)
{
	*requester = (struct nic_requester){
		.window = NIC_MAX_WINDOW,
		.fetch_timer.expire = on_fetch_timer,
		.retry_timer.expire = nic_completer_on_timer,
		.fault_timer.expire = nic_tag_on_timer,
	};
}

void nic_requester_start(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	assert(qp->attr.qp_state == IBV_QPS_RTS);
	assert(requester->unstarted == 0);
	requester->unacked_psn = requester->next_psn = requester->unsent_psn = qp->attr.sq_psn;
	requester->done_psn = requester->reported_psn = qp->attr.sq_psn;
	requester->retries_left = qp->attr.retry_cnt;
	requester->rnr_retries_left = qp->attr.rnr_retry;
}

void nic_requester_stop(struct nic_qp *qp)
{
	timer_stop(&qp->engine->timers, &qp->requester.retry_timer);
	timer_stop(&qp->engine->timers, &qp->requester.fault_timer);
	timer_stop(&qp->engine->timers, &qp->requester.fetch_timer);
	qp->requester.wqe_error = (struct nic_wqe_error){ 0 };
}

void nic_requester_go_back(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	/* The oldest WQE starts where the last one that is done ended. */
	uint32_t acked = psn_distance(requester->done_psn, requester->unacked_psn);

	assert(qp->transport == PACKET_RC);
	requester->has_resent = requester->unsent_psn != requester->unacked_psn;
	requester->next = requester->oldest;
	requester->next_offset = acked << qp->mtu_log2;
	requester->next_psn = requester->unacked_psn;
	requester->reads = requester->flow.outstanding_reads = 0;
	requester->progress_epoch++;
	nic_qp_wake(qp);
}

void nic_requester_resume(struct nic_qp *qp, const struct hw_modify_qp *request)
{
	struct nic_requester *requester = &qp->requester;

	timer_stop(&qp->engine->timers, &requester->fetch_timer);
	requester->oldest = requester->next = requester->unstarted = request->resume_position;
	requester->posted = requester->next_tag_position = request->resume_position;
	requester->memory_op_next = requester->memory_op_posted = request->resume_memory_position;
	requester->next_offset = 0;
	requester->done = request->resume_count;
	requester->is_delayed = false;
	nic_requester_fetch(qp);
}

void nic_requester_check_drained(struct nic_qp *qp)
{
	if (!qp->attr.sq_draining || qp->requester.oldest != qp->requester.unstarted)
		return;
	qp->attr.sq_draining = 0;
	if (qp->attr.en_sqd_async_notify)
		nic_notify(qp->engine, &qp->notifier, HW_EQE_QP_DRAINED);
}

/* Only the oldest WQE may fail, since the driver takes those before it to have succeeded. */
static enum step fail(struct nic_qp *qp, enum hw_error error)
{
	if (qp->requester.next == qp->requester.oldest)
		nic_completer_fail(qp, REQUEST_QUEUE, error);
	return STEP_WAIT;
}

struct nic_sgl nic_requester_data(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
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

/* A response buffer is checked only when the response arrives, so a bad rkey is reported first. */
static enum hw_error check_wqe(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_sgl data = nic_requester_data(qp, wqe);

	if (!(operations[wqe->type].transports & 1 << qp->transport))
		return HW_ERR_TX_WQE_UNSUPPORTED;
	if (qp->transport == PACKET_RC && wqe->psn != qp->requester.next_psn)
		return HW_ERR_TX_MALFORMED_WQE_FIELD;
	if (hw_wqe_has_response_data(wqe->type) &&
	    qp->requester.oldest_response_buffer == load_acquire(&qp->response_buffers.producer))
		return HW_ERR_TX_MALFORMED_WQE_FIELD;
	if (hw_wqe_is_atomic(wqe->type) && wqe->header.length != sizeof(uint64_t))
		return HW_ERR_TX_WQE_LEN;
	if (qp->transport == PACKET_UD) {
		enum hw_error error = nic_datagram_check(qp, extension_of(qp), wqe->header.length);

		if (error)
			return error;
	}
	return hw_wqe_has_response_data(wqe->type) ? HW_OK : nic_sgl_check(qp->engine->keys, &data);
}

/*
 * Builds the header of the WQE's next packet. `covered` is set to how many bytes of the message
 * that packet sends or requests.
 */
static struct packet build_packet(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                  uint32_t *covered)
{
	uint32_t offset = qp->requester.next_offset;
	uint32_t left = nic_length_to_move(qp, qp->requester.next, wqe->header.length) - offset;
	struct packet packet =
		nic_qp_packet(qp, operations[wqe->type].opcode, qp->requester.next_psn);

	if (unlikely(qp->type == IBV_QPT_XRC_SEND))
		packet.srqn = wqe->remote_srqn;
	packet.key = wqe->key;
	packet.address = wqe->remote_address + offset;
	if (hw_wqe_has_response_data(wqe->type)) {
		packet.flags = PACKET_FIRST | PACKET_LAST;
		packet.length = wqe->type == HW_WQE_READ ? 0 : sizeof(struct hw_atomic_operands);
		*covered = packet.total = nic_qp_read_extent(qp, offset, left);
		return packet;
	}
	if (unlikely(hw_wqe_has_empty_response(wqe->type))) {
		packet.flags = PACKET_FIRST | PACKET_LAST;
		*covered = packet.length = wqe->header.length;
		packet.total = wqe->type == HW_WQE_FLUSH ? wqe->flush_length : packet.length;
		packet.immediate = wqe->immediate;
		return packet;
	}
	*covered = packet.length = min_u32(left, nic_qp_max_payload(qp));
	packet.total = wqe->header.length - offset;
	if (offset == 0 ||
	    (offset == qp->requester.placed_bytes && qp->requester.next == qp->requester.oldest))
		packet.flags |= PACKET_FIRST;
	if (packet.length == packet.total) {
		packet.flags |= PACKET_LAST | (wqe->solicited ? PACKET_SOLICITED : 0) |
		                operations[wqe->type].last_flags;
		packet.immediate = wqe->immediate;
	}
	if (unlikely(qp->is_remote) && nic_flow_can_skip_ack(qp, wqe, &packet))
		packet.flags |= PACKET_NO_ACK;
	return packet;
}

static enum hw_error fill_payload(struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                  struct link_buffer payload, uint32_t covered)
{
	struct nic_sgl data = nic_requester_data(qp, wqe);

	if (hw_wqe_is_atomic(wqe->type))
		memcpy(payload.data, extension_of(qp), sizeof(struct hw_atomic_operands));
	if (hw_wqe_has_response_data(wqe->type))
		return HW_OK;
	if (qp->transport == PACKET_UD) {
		nic_datagram_write_header(qp, wqe, extension_of(qp), payload.data);
		payload.data += HW_GRH_BYTES;
	}
	return nic_gather(qp->engine, &data, qp->requester.next_offset, payload, covered);
}

void nic_requester_advance(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t covered)
{
	struct nic_requester *requester = &qp->requester;
	uint32_t end = requester->next + hw_wqe_bytes(&wqe->header);

	if (requester->next == requester->unstarted)
		requester->unstarted = end;
	requester->next_psn = psn_add(requester->next_psn, psn_count(covered, qp->mtu_log2));
	if (psn_before(requester->unsent_psn, requester->next_psn))
		requester->unsent_psn = requester->next_psn;
	requester->next_offset += covered;
	if (requester->next_offset < wqe->header.length)
		return;
	requester->next = end;
	requester->next_offset = 0;
	if (hw_wqe_needs_response(wqe->type))
		requester->reads++;
	if (qp->transport != PACKET_RC && !nic_has_wqe_error(qp, requester->oldest))
		nic_completer_finish_unreliable(qp, wqe);
}

static struct link_path *address_datagram(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                          struct packet *packet)
{
	struct nic_sgl data = nic_requester_data(qp, wqe);

	return nic_datagram_address(qp, wqe, extension_of(qp), &data, packet);
}

/* Not inlined, so that unicast packets do not pay for its stack buffer. */
__attribute__((noinline)) static enum step
send_to_group(struct nic_qp *qp, const struct hw_send_wqe *wqe, const struct packet *packet)
{
	uint8_t payload[HW_GRH_BYTES + HW_MTU];
	enum hw_error error =
		fill_payload(qp, wqe, (struct link_buffer){ .data = payload, .copy = dma_memcpy },
	                     wqe->header.length);

	if (error)
		return fail(qp, error);
	if (!nic_multicast_has_room(qp, packet, payload))
		return STEP_WAIT;
	nic_multicast_send(qp, packet, payload);
	return STEP_SENT;
}

/* Checks the order of the ring positions, and of the PSNs, that requester.h describes. */
static void assert_in_order(const struct nic_qp *qp)
{
	__attribute__((unused)) const struct nic_requester *r = &qp->requester;

	assert(r->next - r->oldest <= r->unstarted - r->oldest);
	assert(r->unstarted - r->oldest <= r->posted - r->oldest);
	assert(r->posted - r->oldest <= qp->requests.ring.bytes);
	if (qp->transport != PACKET_RC)
		return;
	assert(psn_distance(r->done_psn, r->unacked_psn) <= psn_distance(r->done_psn, r->next_psn));
	assert(psn_distance(r->done_psn, r->next_psn) <= psn_distance(r->done_psn, r->unsent_psn));
}

static enum step send_packet(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	enum hw_error error = qp->requester.next_offset == 0 ? check_wqe(qp, wqe) : HW_OK;

	assert_in_order(qp);
	if (unlikely(error))
		return fail(qp, error);
	/* Copy straight to or from the peer's memory if it has allowed that; see direct.h. */
	if (nic_direct_is_possible(qp, wqe) && nic_direct_place(qp, wqe))
		return STEP_SENT;

	uint32_t covered;
	struct packet packet = build_packet(qp, wqe, &covered);
	struct link_path *path =
		qp->transport == PACKET_UD ? address_datagram(qp, wqe, &packet) : nic_qp_path(qp);
	struct link_buffer payload;
	enum link_room room = nic_reserve(qp, path, &packet, &payload);

	if (room == LINK_FULL)
		return STEP_WAIT;
	if (room == LINK_READY) {
		error = fill_payload(qp, wqe, payload, covered);
		if (likely(!error))
			nic_commit(qp, path, &packet, payload.data);
	} else if (packet_is_multicast(&packet) && send_to_group(qp, wqe, &packet) == STEP_WAIT) {
		return STEP_WAIT;
	} else if (!packet_is_multicast(&packet)) {
		struct nic_sgl data = nic_requester_data(qp, wqe);

		error = nic_sgl_check_pages(qp->engine->keys, &data, qp->requester.next_offset,
		                            covered);
	}
	if (unlikely(error))
		return fail(qp, error);
	if (qp->transport == PACKET_RC && unlikely(qp->is_remote))
		nic_flow_on_send(qp, packet.psn, hw_wqe_needs_response(wqe->type));
	else if (qp->transport == PACKET_RC)
		nic_completer_start_timer(qp);
	if (unlikely(wqe->fence))
		qp->requester.unpolled_reads = 0;
	nic_requester_advance(qp, wqe, covered);
	return STEP_SENT;
}

static bool may_send(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	const struct nic_requester *requester = &qp->requester;

	if (qp->attr.qp_state == IBV_QPS_SQD && requester->next == requester->unstarted)
		return false;
	if (qp->transport != PACKET_RC)
		return true;

	uint32_t in_flight = psn_distance(requester->unacked_psn, requester->next_psn);

	if (requester->awaits_rnr_timer || in_flight >= requester->window)
		return false;
	if (in_flight >= FAULTY_LINK_WINDOW &&
	    faults_have_rule_at(qp->engine->faults, POINT_PACKET))
		return false;
	/* A fenced WQE waits for all earlier READs and atomics (IBA C9-31). */
	if (wqe->fence && requester->reads)
		return false;
	/* The initiator depth limits the outstanding READs and atomics (IBA 12.7.30). */
	return !hw_wqe_needs_response(wqe->type) ||
	       (qp->is_remote ? requester->flow.outstanding_reads : requester->reads) <
	               max_u32(qp->attr.max_rd_atomic, 1);
}

void nic_requester_send(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	for (unsigned packets = 0; packets < PACKETS_PER_TURN; packets++) {
		if (!nic_requester_is_running(qp) ||
		    (nic_has_memory_ops(qp) && !nic_memory_ops_allow_next(qp)))
			return;
		/* A WQE that a fault rule has tagged may have to wait; see fault/tag.h. */
		if ((faults_are_on(qp->engine->faults) && !nic_tag_allows_next(qp)) ||
		    requester->next == requester->posted)
			return;

		const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, requester->next);

		if (!may_send(qp, wqe) || send_packet(qp, wqe) == STEP_WAIT)
			return;
	}
	nic_qp_wake(qp);
}
