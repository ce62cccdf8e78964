/* Holds a strict responder's responses, and places relaxed WRITEs out of order. See reorder.h. */
#include "nic/reorder.h"

#include "nic/qp.h"
#include "pin/dma.h"
#include "util/random.h"

enum {
	/* Longer than a strict requester takes to fetch its next WQE. */
	HOLD_NS = 1000000
};

/* Returns false if the region's page is lost. The WRITE must then not be acknowledged. */
static bool place_late_piece(struct nic_qp *qp)
{
	struct nic_reorder *reorder = &qp->reorder;
	uint32_t length = reorder->late_length;

	reorder->late_length = 0;
	list_remove(&reorder->link);
	if (!length ||
	    pin_write(&qp->engine->pin_user, reorder->late_memory, reorder->late_bytes, length))
		return true;
	qp->responder.syndrome = 0;
	return false;
}

static bool place_or_fail(struct nic_qp *qp)
{
	if (place_late_piece(qp))
		return true;
	nic_responder_fail(qp, HW_ERR_RX_ATB_RKEY_ADDR_RIGHT, false);
	return false;
}

static void end_hold(struct nic_qp *qp)
{
	qp->reorder.holds_responses = qp->reorder.is_relaxed = false;
	timer_stop(&qp->engine->timers, &qp->reorder.timer);
}

bool nic_reorder_release(struct nic_qp *qp)
{
	if (!qp->reorder.holds_responses)
		return true;
	end_hold(qp);
	list_append(&qp->engine->answering, &qp->answering);
	return place_or_fail(qp);
}

void nic_reorder_stop(struct nic_qp *qp)
{
	end_hold(qp);
	(void)place_late_piece(qp);
}

void nic_reorder_place_all(struct nic_engine *engine)
{
	while (!list_is_empty(&engine->late_pieces))
		(void)place_or_fail(
			container_of(engine->late_pieces.next, struct nic_qp, reorder.link));
}

static void on_timer(struct timer *timer)
{
	(void)nic_reorder_release(container_of(timer, struct nic_qp, reorder.timer));
}

void nic_reorder_init(struct nic_reorder *reorder)
{
	*reorder = (struct nic_reorder){ .timer.expire = on_timer };
	list_init(&reorder->link);
}

/*
 * Sends the pending responses first, since a receive must not complete while its ACK is held.
 * Returns false if the QP has failed.
 */
static bool maybe_start_hold(struct nic_qp *qp)
{
	if (qp->reorder.holds_responses || random_below(&qp->engine->random, 2))
		return true;

	bool has_sent_all = nic_responder_send(qp);

	if (qp->responder.error || !nic_qp_accepts_packets(qp))
		return false;
	qp->reorder.holds_responses = has_sent_all;
	if (has_sent_all)
		nic_start_timer(qp->engine, &qp->reorder.timer, HOLD_NS);
	return true;
}

/* Whether a WRITE packet is for a region with relaxed ordering, and overlaps no late piece. */
static bool is_relaxed(const struct nic_qp *qp, const struct packet *packet)
{
	const struct nic_responder *responder = &qp->responder;
	const struct nic_reorder *reorder = &qp->reorder;
	bool is_first = packet->flags & PACKET_FIRST;
	const struct nic_region *region =
		nic_keys_region(qp->engine->keys, is_first ? packet->key : responder->target.key);

	if (!region || !(region->access & IBV_ACCESS_RELAXED_ORDERING) || !packet->length)
		return false;

	uint64_t iova =
		is_first ? packet->address : responder->target.address + responder->received;
	uintptr_t start = (uintptr_t)region->memory.address + (iova - region->iova);
	uintptr_t late = (uintptr_t)reorder->late_memory.address;

	return !reorder->late_length || start >= late + reorder->late_length ||
	       start + packet->length <= late;
}

bool nic_reorder_before_request(struct nic_qp *qp, const struct packet *packet)
{
	struct nic_reorder *reorder = &qp->reorder;

	reorder->is_relaxed = false;
	if (packet->opcode == PACKET_READ)
		return place_or_fail(qp) && maybe_start_hold(qp);
	if (packet->opcode != PACKET_WRITE || (packet->flags & PACKET_IMMEDIATE))
		return nic_reorder_release(qp);
	if (!is_relaxed(qp, packet))
		return place_or_fail(qp);
	if (!maybe_start_hold(qp))
		return false;
	reorder->is_relaxed = reorder->holds_responses && !reorder->late_length;
	return true;
}

/* Half of the time the first piece is the late one, since programs often check a header. */
bool nic_reorder_write(struct nic_qp *qp, struct pinned memory, const uint8_t *payload,
                       uint32_t length)
{
	struct nic_reorder *reorder = &qp->reorder;
	struct nic_engine *engine = qp->engine;
	uint32_t pieces = random_below(&engine->random, 2) ? 1 : (length - 1) / NIC_LATE_BYTES + 1;
	uint32_t start = random_below(&engine->random, pieces) * NIC_LATE_BYTES;
	uint32_t end = min_u32(start + NIC_LATE_BYTES, length);

	if ((start && !pin_write(&engine->pin_user, memory, payload, start)) ||
	    (end < length &&
	     !pin_write(&engine->pin_user, pinned_at(memory, end), payload + end, length - end)))
		return false;
	reorder->late_memory = pinned_at(memory, start);
	reorder->late_length = end - start;
	memcpy(reorder->late_bytes, payload + start, end - start);
	list_append(&engine->late_pieces, &reorder->link);
	return true;
}
