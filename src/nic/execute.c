/* Executes incoming SENDs, WRITEs, READs, atomics and FLUSHes. See execute.h. */
#include "nic/execute.h"

#include "ib/feth.h"
#include "pin/dma.h"

static const enum hw_error key_errors[] = {
	[KEY_OK] = HW_OK,
	[KEY_UNKNOWN] = HW_ERR_RX_ATB_RKEY_MISCONFIG,
	[KEY_LACKS_RIGHTS] = HW_ERR_RX_ATB_RKEY_ADDR_RIGHT,
	[KEY_OUT_OF_RANGE] = HW_ERR_RX_ATB_RKEY_ADDR_RANGE,
};

enum hw_error nic_translate_remote(const struct nic_qp *qp, uint32_t pd, const struct hw_sge *range,
                                   uint32_t access, struct pinned *memory)
{
	*memory = (struct pinned){ 0 };
	if (!(qp->attr.qp_access_flags & access))
		return HW_ERR_RX_ATB_RKEY_ADDR_RIGHT;
	if (range->length == 0)
		return HW_OK;
	return key_errors[nic_keys_translate(qp->engine->keys, pd, qp->serial, range, access,
	                                     memory)];
}

static struct hw_sge range_of(const struct packet *packet)
{
	return (struct hw_sge){
		.address = packet->address,
		.key = packet->key,
		.length = packet->total,
	};
}

/* The whole range is checked for every packet, so a WRITE that would fail touches nothing. */
static enum hw_error place_write(struct nic_qp *qp, const struct packet *packet,
                                 const void *payload)
{
	struct nic_responder *responder = &qp->responder;
	struct pinned memory;

	if (packet->flags & PACKET_FIRST)
		responder->target = range_of(packet);
	responder->served_key = responder->target.key;

	uint32_t left = responder->target.length - responder->received;

	if (packet->flags & PACKET_LAST ? packet->length != left : packet->length >= left)
		return HW_ERR_RX_PKT_LEN;

	enum hw_error error = nic_translate_remote(qp, qp->pd, &responder->target,
	                                           IBV_ACCESS_REMOTE_WRITE, &memory);

	if (error || !memory.pin)
		return error;
	memory = pinned_at(memory, responder->received);

	bool is_placed =
		unlikely(qp->reorder.is_relaxed)
			? nic_reorder_write(qp, memory, payload, packet->length)
			: pin_write(&qp->engine->pin_user, memory, payload, packet->length);

	return is_placed ? HW_OK : HW_ERR_RX_ATB_RKEY_ADDR_RIGHT;
}

static void complete_message(struct nic_qp *qp, const struct packet *packet)
{
	struct hw_cqe_body cqe = {
		.type = HW_CQE_SEND,
		.length = qp->responder.received,
		.immediate = packet->immediate,
	};

	if (packet->flags & PACKET_INVALIDATE)
		cqe.type = HW_CQE_SEND_INVALIDATE;
	else if (packet->flags & PACKET_IMMEDIATE)
		cqe.type = packet->opcode == PACKET_SEND ? HW_CQE_SEND_IMM : HW_CQE_WRITE_IMM;
	nic_receive_complete(qp, &cqe, packet->flags & PACKET_SOLICITED);
}

enum hw_error nic_execute_message(struct nic_qp *qp, const struct packet *packet,
                                  const void *payload)
{
	struct nic_responder *responder = &qp->responder;
	bool completes = nic_packet_needs_receive(packet) && (packet->flags & PACKET_LAST);

	if (packet->flags & PACKET_FIRST)
		responder->received = 0;
	if (nic_packet_needs_receive(packet) && !nic_receive_take(qp))
		return HW_ERR_RX_NO_AVAIL_WQE;
	/*
	 * Check for room in the CQ first, because a message that cannot be completed must not be
	 * acknowledged.
	 */
	if (completes && !nic_cq_claim_room(qp->recv_cq.cq, 1))
		return HW_ERR_RX_MISBEHAVING_CLIENT;

	enum hw_error error =
		packet->opcode == PACKET_SEND
			? nic_receive_fill(qp, responder->received, payload, packet->length)
			: place_write(qp, packet, payload);

	if (error)
		return error;
	if (completes && (packet->flags & PACKET_INVALIDATE) &&
	    nic_keys_invalidate(qp->engine->keys, qp->pd, qp->serial, packet->immediate))
		return HW_ERR_RX_ATB_RKEY_MISCONFIG;
	responder->received += packet->length;
	responder->in_message = !(packet->flags & PACKET_LAST);
	responder->opcode = packet->opcode;
	if (completes)
		complete_message(qp, packet);
	return HW_OK;
}

static uint64_t apply_atomic(const struct packet *packet, const void *payload, void *aligned)
{
	_Atomic uint64_t *word = aligned;
	struct hw_atomic_operands operands;

	memcpy(&operands, payload, sizeof(operands));
	if (packet->opcode == PACKET_FETCH_ADD)
		return atomic_fetch_add(word, operands.swap_or_add);
	atomic_compare_exchange_strong(word, &operands.compare, operands.swap_or_add);
	return operands.compare;
}

/* Returns false if the region's page is lost. */
static bool execute_atomic(struct nic_engine *engine, const struct packet *packet,
                           const void *payload, struct pinned memory, uint64_t *old)
{
	struct pin_user *user = &engine->pin_user;
	uint64_t word;

	pin_enter(user);

	bool is_direct = pin_is_direct(memory.pin) && (uintptr_t)memory.address % sizeof(word) == 0;

	if (is_direct)
		*old = apply_atomic(packet, payload, memory.address);
	pin_leave(user);
	if (is_direct)
		return true;

	/* The word is unaligned, or can only be copied, so a lock makes the operation atomic. */
	lock_acquire(&engine->nic->atomic_lock);

	bool is_done = pin_read(user, dma_memcpy, &word, memory, sizeof(word));

	if (is_done) {
		*old = apply_atomic(packet, payload, &word);
		is_done = word == *old || pin_write(user, memory, &word, sizeof(word));
	}
	lock_release(&engine->nic->atomic_lock);
	return is_done;
}

/* pin_write() stores an aligned word in one piece. */
static enum hw_error execute_atomic_write(struct nic_qp *qp, const struct packet *packet,
                                          const void *payload)
{
	struct hw_sge range = range_of(packet);
	struct pinned memory;

	if (packet->length != sizeof(uint64_t) || range.length != sizeof(uint64_t) ||
	    range.address % sizeof(uint64_t))
		return HW_ERR_RX_OP_REQ;

	enum hw_error error =
		nic_translate_remote(qp, qp->pd, &range, IBV_ACCESS_REMOTE_WRITE, &memory);

	if (error)
		return error;
	return pin_write(&qp->engine->pin_user, memory, payload, range.length)
	               ? HW_OK
	               : HW_ERR_RX_ATB_RKEY_ADDR_RIGHT;
}

struct hw_sge nic_flush_range(const struct nic_qp *qp, const struct packet *packet)
{
	const struct nic_region *region = nic_keys_region(qp->engine->keys, packet->key);

	if (feth_level(packet->immediate) != FETH_REGION)
		return range_of(packet);
	return (struct hw_sge){ .address = region ? region->iova : 0, .key = packet->key };
}

/*
 * Every earlier WRITE has been placed by now, even one that a strict device held back (see
 * reorder.h). Unlike other requests, a FLUSH needs a valid key for an empty range too.
 */
static enum hw_error execute_flush(struct nic_qp *qp, const struct packet *packet)
{
	uint32_t feth = packet->immediate;
	uint32_t access = feth_access(feth);
	struct hw_sge range = nic_flush_range(qp, packet);
	struct pinned memory;

	if (packet->length || !feth_is_valid(feth & FETH_TYPE_MASK, feth_level(feth)))
		return HW_ERR_RX_OP_REQ;
	if ((qp->attr.qp_access_flags & access) != access)
		return HW_ERR_RX_ATB_RKEY_ADDR_RIGHT;
	return key_errors[nic_keys_translate(qp->engine->keys, qp->pd, qp->serial, &range, access,
	                                     &memory)];
}

enum hw_error nic_execute_read(struct nic_qp *qp, const struct packet *packet, const void *payload,
                               struct nic_read *read)
{
	struct hw_sge range = range_of(packet);
	struct pinned memory;

	*read = (struct nic_read){ .psn = packet->psn, .pd = qp->pd, .range = range };
	if (packet->opcode == PACKET_READ) {
		if (packet->length != 0 || range.length > HW_MAX_MESSAGE)
			return HW_ERR_RX_OP_REQ;
		qp->responder.served_key = range.key;
		return nic_translate_remote(qp, qp->pd, &range, IBV_ACCESS_REMOTE_READ, &memory);
	}
	if (packet->opcode == PACKET_ATOMIC_WRITE || packet->opcode == PACKET_FLUSH) {
		*read = (struct nic_read){ .psn = packet->psn, .reads_nothing = true };
		return packet->opcode == PACKET_FLUSH ? execute_flush(qp, packet)
		                                      : execute_atomic_write(qp, packet, payload);
	}
	if (packet->length != sizeof(struct hw_atomic_operands) || range.address % sizeof(uint64_t))
		return HW_ERR_RX_OP_REQ;
	range.length = sizeof(uint64_t);

	enum hw_error error =
		nic_translate_remote(qp, qp->pd, &range, IBV_ACCESS_REMOTE_ATOMIC, &memory);

	if (error)
		return error;
	read->is_atomic = true;
	return execute_atomic(qp->engine, packet, payload, memory, &read->old_value)
	               ? HW_OK
	               : HW_ERR_RX_ATB_RKEY_ADDR_RIGHT;
}
