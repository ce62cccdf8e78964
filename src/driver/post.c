/*
 * Posting. Each WR becomes a WQE for the device and an entry in the driver's own record, the shadow
 * queue (see queue.h), and one doorbell announces the whole chain. The driver does not check for
 * errors that the device detects, so that such a WR fails with a completion, as on hardware.
 */
#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>

#include "driver/explain.h"
#include "driver/flush.h"
#include "driver/flush_request.h"
#include "driver/points.h"
#include "driver/wqe.h"

static const struct operation {
	uint8_t wqe_type;
	uint8_t datagram_type; /* on UD */
	uint8_t wc_opcode;
} operations[] = {
	[IBV_WR_RDMA_WRITE] = { HW_WQE_WRITE, HW_WQE_WRITE, IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { HW_WQE_WRITE_IMM, HW_WQE_WRITE_IMM, IBV_WC_RDMA_WRITE },
	[IBV_WR_SEND] = { HW_WQE_SEND, HW_WQE_UD_SEND, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { HW_WQE_SEND_IMM, HW_WQE_UD_SEND_IMM, IBV_WC_SEND },
	[IBV_WR_RDMA_READ] = { HW_WQE_READ, HW_WQE_READ, IBV_WC_RDMA_READ },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { HW_WQE_COMPARE_SWAP, HW_WQE_COMPARE_SWAP,
	                                IBV_WC_COMP_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { HW_WQE_FETCH_ADD, HW_WQE_FETCH_ADD, IBV_WC_FETCH_ADD },
	[IBV_WR_LOCAL_INV] = { HW_WQE_LOCAL_INVALIDATE, HW_WQE_LOCAL_INVALIDATE, IBV_WC_LOCAL_INV },
	[IBV_WR_BIND_MW] = { HW_WQE_BIND, HW_WQE_BIND, IBV_WC_BIND_MW },
	[IBV_WR_SEND_WITH_INV] = { HW_WQE_SEND_INVALIDATE, HW_WQE_SEND_INVALIDATE, IBV_WC_SEND },
	[IBV_WR_FLUSH] = { HW_WQE_FLUSH, HW_WQE_FLUSH, IBV_WC_FLUSH },
	[IBV_WR_ATOMIC_WRITE] = { HW_WQE_ATOMIC_WRITE, HW_WQE_ATOMIC_WRITE, IBV_WC_ATOMIC_WRITE },
};

static unsigned wqe_type_of(const struct drv_qp *qp, const struct ibv_send_wr *wr)
{
	const struct operation *operation = &operations[wr->opcode];

	return qp->type == IBV_QPT_UD ? operation->datagram_type : operation->wqe_type;
}

static int check_room(const struct drv_queue *queue)
{
	if (likely(!drv_queue_is_full(queue)))
		return 0;
	drv_explain_full_queue(queue);
	return ENOMEM;
}

/* A window of type 1 is bound by a verb of its own, and one of type 2 by a WR. */
static int check_memory_op(const struct drv_qp *qp, const struct ibv_send_wr *wr,
                           enum ibv_mw_type window_type)
{
	const unsigned window_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
	                               IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_ZERO_BASED |
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

	if (wr->opcode == IBV_WR_BIND_MW &&
	    (!wr->bind_mw.mw || wr->bind_mw.mw->type != window_type ||
	     (info->length && !info->mr) || (info->mw_access_flags & ~window_access)))
		return REFUSAL(EINVAL,
		               "a bind needs a window of type %d, a region unless its length is 0, "
		               "and only access flags that a window has",
		               window_type);
	return check_room(&qp->sends);
}

static int check_flush(const struct drv_qp *qp, const struct ibv_send_wr *wr)
{
	struct drv_flush_request flush = drv_wr_get_flush(wr);

	if (!(wr->send_flags & DRV_SEND_IS_FLUSH))
		return REFUSAL(EOPNOTSUPP, "only ibv_wr_flush can post a FLUSH");
	if (qp->type != IBV_QPT_RC || !feth_is_valid(flush.types, flush.level) ||
	    (flush.level == FETH_RANGE && flush.length > UINT32_MAX))
		return REFUSAL(EINVAL, "a FLUSH takes an RC QP, a known type and level, and a "
		                       "range of less than 4 GiB");
	return check_room(&qp->sends);
}

/* Every send WQE has room for a word of inline data, and for one SGE. */
static int check_rare_opcode(const struct drv_qp *qp, const struct ibv_send_wr *wr,
                             uint32_t *length)
{
	if (wr->opcode == IBV_WR_FLUSH)
		return check_flush(qp, wr);
	if (wr->opcode != IBV_WR_ATOMIC_WRITE)
		return REFUSAL((size_t)wr->opcode < IBV_WR_ATOMIC_WRITE ? EOPNOTSUPP : EINVAL,
		               "opcode %d is none that this device has", wr->opcode);
	*length = sizeof(uint64_t);
	if (qp->type != IBV_QPT_RC || wr->num_sge != 1 || wr->sg_list->length != *length ||
	    wr->wr.rdma.remote_addr % *length)
		return REFUSAL(EINVAL, "an atomic write takes an RC QP, one SGE of 8 bytes, and a "
		                       "remote_addr that is a multiple of 8");
	return check_room(&qp->sends);
}

static int check_send(const struct drv_qp *qp, const struct ibv_send_wr *wr,
                      enum ibv_mw_type window_type, uint32_t *length)
{
	*length = 0;
	if (unlikely((size_t)wr->opcode > IBV_WR_SEND_WITH_INV))
		return check_rare_opcode(qp, wr, length);
	if (hw_wqe_is_memory_op(operations[wr->opcode].wqe_type))
		return check_memory_op(qp, wr, window_type);
	if ((uint32_t)wr->num_sge > qp->sends.max_sge)
		return REFUSAL(EINVAL, "num_sge is %d, and QP %u has a max_send_sge of %u",
		               wr->num_sge, qp->qpn, qp->sends.max_sge);

	unsigned type = wqe_type_of(qp, wr);
	uint64_t total = drv_total_length(wr->sg_list, (uint32_t)wr->num_sge);

	if (total > HW_MAX_MESSAGE)
		return REFUSAL(EINVAL,
		               "the SGEs add up to %" PRIu64
		               " bytes, and a message holds at most %d",
		               total, HW_MAX_MESSAGE);
	if (hw_wqe_is_datagram(type) && !wr->wr.ud.ah)
		return REFUSAL(EINVAL, "wr.ud.ah is NULL, and a datagram needs an address handle");
	if ((wr->send_flags & IBV_SEND_INLINE) && hw_wqe_has_response_data(type))
		return REFUSAL(EINVAL, "a READ or an atomic cannot have IBV_SEND_INLINE");
	if ((wr->send_flags & IBV_SEND_INLINE) && total > qp->cap.max_inline_data)
		return REFUSAL(EINVAL,
		               "%" PRIu64
		               " bytes are inline, and QP %u has a max_inline_data of %u",
		               total, qp->qpn, qp->cap.max_inline_data);
	if (wr->send_flags & IBV_SEND_IP_CSUM)
		return REFUSAL(EOPNOTSUPP, "this device has no IBV_SEND_IP_CSUM");
	*length = (uint32_t)total;
	return check_room(&qp->sends);
}

/* Writes the WQE's remote address, keys and operands. `extension` is the WQE's second unit. */
static void write_target(struct hw_send_wqe *wqe, void *extension, const struct ibv_send_wr *wr)
{
	if (hw_wqe_is_datagram(wqe->type)) {
		wqe->remote_qpn = wr->wr.ud.remote_qpn & HW_ID_MASK;
		wqe->key = wr->wr.ud.remote_qkey;
		*(struct hw_address_vector *)extension =
			container_of(wr->wr.ud.ah, struct drv_ah, ibv)->vector;
	} else if (hw_wqe_is_atomic(wqe->type)) {
		bool adds = wqe->type == HW_WQE_FETCH_ADD;

		wqe->remote_address = wr->wr.atomic.remote_addr;
		wqe->key = wr->wr.atomic.rkey;
		*(struct hw_atomic_operands *)extension = (struct hw_atomic_operands){
			.swap_or_add = adds ? wr->wr.atomic.compare_add : wr->wr.atomic.swap,
			.compare = adds ? 0 : wr->wr.atomic.compare_add,
		};
	} else if (wqe->type == HW_WQE_BIND) {
		const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

		wqe->key = wr->bind_mw.mw->handle;
		*(struct hw_bind *)extension = (struct hw_bind){
			.address = info->addr,
			.length = info->length,
			.region_key = info->mr ? info->mr->lkey : 0,
			.new_key = wr->bind_mw.rkey,
			.access = info->mw_access_flags,
		};
	} else if (wqe->type == HW_WQE_FLUSH) {
		struct drv_flush_request flush = drv_wr_get_flush(wr);

		wqe->remote_address = flush.address;
		wqe->key = flush.rkey;
		wqe->flush_length = (uint32_t)flush.length;
		wqe->immediate = (uint32_t)flush.level << FETH_LEVEL_SHIFT | flush.types;
	} else if (wqe->type == HW_WQE_LOCAL_INVALIDATE) {
		wqe->key = wr->invalidate_rkey;
	} else if (wqe->type == HW_WQE_SEND_INVALIDATE) {
		wqe->immediate = wr->invalidate_rkey;
	} else if (!hw_wqe_is_send(wqe->type)) {
		wqe->remote_address = wr->wr.rdma.remote_addr;
		wqe->key = wr->wr.rdma.rkey;
	}
	if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		wqe->immediate = be32toh(wr->imm_data);
}

/* Writes the WR's SGEs or inline data. Returns how many bytes of the send ring they take. */
static uint32_t write_data(struct drv_qp *qp, struct hw_send_wqe *wqe, const struct ibv_send_wr *wr)
{
	const struct drv_ring *ring = &qp->sends.ring;
	uint32_t position = ring->position + hw_send_data_offset(wqe->type);
	uint32_t count = (uint32_t)wr->num_sge;

	if (hw_wqe_is_memory_op(wqe->type) || wqe->type == HW_WQE_FLUSH)
		return 0;
	if (hw_wqe_has_response_data(wqe->type)) {
		if (drv_qp_is_reliable(qp))
			drv_write_receive(&qp->response_buffers, wr->sg_list, count, 0);
		return 0;
	}
	if (wr->send_flags & IBV_SEND_INLINE) {
		drv_write_inline(&ring->memory, position, wr->sg_list, count);
		return wqe->header.length;
	}
	wqe->header.sge_count = drv_write_sges(&ring->memory, position, wr->sg_list, count);
	return wqe->header.sge_count * (uint32_t)sizeof(struct hw_sge);
}

static ALWAYS_INLINE void note_if_signaled(struct drv_qp *qp, bool signaled)
{
	if (signaled && likely(qp->counters))
		store_relaxed(&qp->counters->last_signaled,
		              (uint32_t)load_relaxed(&qp->counters->sends.posted));
}

static void accept_send(struct drv_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
	struct drv_queue *sends = &qp->sends;
	unsigned type = wqe_type_of(qp, wr);
	/*
	 * UD has no queue for memory operations (binds and local invalidates). They go on its
	 * request queue, where the device fails them.
	 */
	bool is_memory_op = hw_wqe_is_memory_op(type) && qp->type != IBV_QPT_UD;
	struct drv_ring *ring = is_memory_op ? &qp->memory_ops : &sends->ring;
	bool signaled = qp->signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
	struct hw_send_wqe wqe = {
		.header.length = length,
		.type = type & 0x1f,
		.fence = !!(wr->send_flags & IBV_SEND_FENCE),
		.signaled = signaled,
		.solicited = !!(wr->send_flags & IBV_SEND_SOLICITED),
		.psn = sends->next_psn & PSN_MASK,
		.before_request = is_memory_op ? sends->ring.position : 0,
	};
	struct shadow_entry entry = {
		.wr_id = wr->wr_id,
		.mark = ring->position,
		.memory_position = ring->position,
		.length = length,
		.opcode = operations[wr->opcode].wc_opcode,
		.flags = (signaled ? SHADOW_SIGNALED : 0) | (is_memory_op ? SHADOW_MEMORY_OP : 0),
	};

	if (qp->type == IBV_QPT_XRC_SEND && !is_memory_op)
		wqe.remote_srqn = wr->qp_type.xrc.remote_srqn & HW_ID_MASK;
	write_target(&wqe, hw_ring_at(&ring->memory, ring->position + HW_UNIT), wr);

	uint32_t bytes =
		align_up(hw_send_data_offset(wqe.type) + write_data(qp, &wqe, wr), HW_UNIT);

	wqe.header.units = (uint8_t)(bytes / HW_UNIT);
	/* If a fault rule picks this WR, the tag makes the device fire the rule on reaching it. */
	if (faults_have_rule_at(qp->device->faults, POINT_WR))
		wqe.header.tag = drv_count_wr(qp, wr);
	*(struct hw_send_wqe *)hw_ring_at(&ring->memory, ring->position) = wqe;
	ring->position += bytes;
	if (drv_qp_is_reliable(qp)) {
		sends->next_psn = psn_add(sends->next_psn,
		                          is_memory_op ? 0 : psn_count(length, qp->mtu_log2));
		entry.mark = psn_previous(sends->next_psn);
	}
	if (unlikely(sends->is_observed))
		drv_observe_send(sends, wr, length);
	drv_queue_push(sends, entry);
	note_if_signaled(qp, signaled);
}

/*
 * The caller holds the post lock. If the device dies, reset.c marks it failed and then takes that
 * lock, so a post is either refused or flushed.
 */
static int check_open(const struct drv_queue *queue)
{
	assert(lock_is_held(&queue->post_lock));
	if (drv_refuses_posts(queue->qp->device))
		return EIO;
	if (likely(queue->is_open))
		return 0;
	drv_explain_closed_queue(queue);
	return EINVAL;
}

/* Whether a WR would be accepted, and would reach the device. */
static ALWAYS_INLINE bool has_open_slot(const struct drv_qp *qp, const struct drv_queue *queue)
{
	return queue->is_open && !load_relaxed(&queue->flushing) &&
	       !load_relaxed(&qp->device->failed) && !drv_queue_is_full(queue);
}

static ALWAYS_INLINE void write_doorbell_record(const struct drv_ring *ring)
{
	assert(ring->position % HW_UNIT == 0);
	store_release(ring->record, ring->position);
}

/* Writes the request queue's record last, because a request may need a WQE on the other rings. */
static int accept_sends(struct drv_qp *qp, struct ibv_send_wr **wr, enum ibv_mw_type window_type)
{
	int error = check_open(&qp->sends);

	if (error)
		return error;
	while (*wr && !error) {
		uint32_t length;

		error = check_send(qp, *wr, window_type, &length);
		if (error)
			break;
		accept_send(qp, *wr, length);
		*wr = (*wr)->next;
	}
	write_doorbell_record(&qp->response_buffers);
	write_doorbell_record(&qp->memory_ops);
	write_doorbell_record(&qp->sends.ring);
	return error;
}

/*
 * While the caller holds the post lock the free room can only grow, so a chain that passes this
 * check is accepted whole.
 */
static int check_chain(const struct drv_qp *qp, const struct ibv_send_wr *wr)
{
	const struct drv_queue *sends = &qp->sends;
	uint64_t in_use = load_relaxed(&sends->producer) - load_acquire(&sends->consumer);
	int error = check_open(sends);

	for (uint32_t length; wr && !error; wr = wr->next)
		error = ++in_use > sends->depth ? (drv_explain_full_queue(sends), ENOMEM)
		                                : check_send(qp, wr, IBV_MW_TYPE_2, &length);
	return error;
}

static ALWAYS_INLINE void unlock_after_post(struct drv_queue *queue)
{
	if (unlikely(load_relaxed(&queue->flushing)))
		drv_flush_posted_and_unlock(queue);
	else
		lock_release(&queue->post_lock);
}

/*
 * Another thread may poll the completion and destroy the QP as soon as the lock is dropped, so
 * nothing here touches the QP after that.
 */
static ALWAYS_INLINE void ring_and_unlock(struct drv_qp *qp, bool has_posted)
{
	struct drv_device *device = qp->device;
	bool needs_run = has_posted && device->hw->ring_send(device->hw, qp->send_doorbell);
	unsigned engine = qp->sends.cq->engine;

	unlock_after_post(&qp->sends);
	if (unlikely(needs_run))
		drv_progress(device, 1U << engine, HW_AFTER_POST);
}

static NOINLINE int post_sends(struct drv_qp *qp, struct ibv_send_wr **wr,
                               enum ibv_mw_type window_type, bool all_or_none)
{
	const struct ibv_send_wr *first = *wr;

	if (faults_have_rule_at(qp->device->faults, POINT_WR) && !qp->is_gsi)
		faults_before_post(qp->device->faults);
	lock_acquire(&qp->sends.post_lock);

	int error = all_or_none ? check_chain(qp, *wr) : 0;

	if (!error)
		error = accept_sends(qp, wr, window_type);
	ring_and_unlock(qp, *wr != first);
	return error;
}

/* Whether the WR is a lone SEND or WRITE of one buffer on an RC QP, with no fault rule set. */
static ALWAYS_INLINE bool is_usual_send(const struct drv_qp *qp, const struct ibv_send_wr *wr)
{
	const unsigned flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

	return wr && !wr->next && wr->num_sge == 1 &&
	       (unsigned)wr->opcode <= IBV_WR_SEND_WITH_IMM && !(wr->send_flags & ~flags) &&
	       qp->type == IBV_QPT_RC && qp->sends.max_sge &&
	       wr->sg_list->length <= (wr->send_flags & IBV_SEND_INLINE ? qp->cap.max_inline_data
	                                                                : HW_MAX_MESSAGE) &&
	       !qp->sends.is_observed && !faults_are_on(qp->device->faults);
}

/* The fast path: does what accept_send() would, for a WR that passes is_usual_send(). */
static ALWAYS_INLINE void accept_usual_send(struct drv_qp *qp, const struct ibv_send_wr *wr)
{
	struct drv_queue *sends = &qp->sends;
	struct drv_ring *ring = &sends->ring;
	uint32_t length = wr->sg_list->length;
	uint32_t psn = sends->next_psn;
	bool signaled = qp->signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
	bool is_inline = wr->send_flags & IBV_SEND_INLINE;
	uint32_t bytes = HW_UNIT + (is_inline ? align_up(length, HW_UNIT) : HW_UNIT);
	struct hw_send_wqe *wqe = hw_ring_at(&ring->memory, ring->position);

	*wqe = (struct hw_send_wqe){
		.header = { .units = (uint8_t)(bytes / HW_UNIT),
		            .sge_count = !is_inline,
		            .length = length },
		.type = operations[wr->opcode].wqe_type & 0x1fU,
		.signaled = signaled,
		.solicited = !!(wr->send_flags & IBV_SEND_SOLICITED),
		.psn = psn & PSN_MASK,
	};
	if (wr->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM) {
		wqe->remote_address = wr->wr.rdma.remote_addr;
		wqe->key = wr->wr.rdma.rkey;
	}
	if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		wqe->immediate = be32toh(wr->imm_data);
	if (is_inline)
		drv_write_inline(&ring->memory, ring->position + HW_UNIT, wr->sg_list, 1);
	else
		drv_write_sges(&ring->memory, ring->position + HW_UNIT, wr->sg_list, 1);
	ring->position += bytes;
	sends->next_psn = psn_add(psn, psn_count(length, qp->mtu_log2));
	drv_queue_push(sends, (struct shadow_entry){ .wr_id = wr->wr_id,
	                                             .mark = psn_previous(sends->next_psn),
	                                             .length = length,
	                                             .opcode = operations[wr->opcode].wc_opcode,
	                                             .flags = signaled ? SHADOW_SIGNALED : 0 });
	note_if_signaled(qp, signaled);
	write_doorbell_record(ring);
}

static NOINLINE int post_chain(struct drv_qp *qp, struct ibv_send_wr *wr,
                               struct ibv_send_wr **bad_wr)
{
	int error = post_sends(qp, &wr, IBV_MW_TYPE_2, false);

	if (error)
		*bad_wr = wr;
	return error;
}

ALWAYS_INLINE int drv_qp_post_send(struct drv_qp *qp, struct ibv_send_wr *wr,
                                   struct ibv_send_wr **bad_wr)
{
	if (unlikely(!is_usual_send(qp, wr)))
		return post_chain(qp, wr, bad_wr);
	lock_acquire(&qp->sends.post_lock);
	if (unlikely(!has_open_slot(qp, &qp->sends))) {
		lock_release(&qp->sends.post_lock);
		return post_chain(qp, wr, bad_wr);
	}
	accept_usual_send(qp, wr);
	ring_and_unlock(qp, true);
	return 0;
}

int drv_qp_post_batch(struct drv_qp *qp, struct ibv_send_wr *wr)
{
	return wr->next ? post_sends(qp, &wr, IBV_MW_TYPE_2, true) : drv_qp_post_send(qp, wr, &wr);
}

int drv_qp_bind_type_1(struct drv_qp *qp, struct ibv_send_wr *bind)
{
	return post_sends(qp, &bind, IBV_MW_TYPE_1, false);
}

static ALWAYS_INLINE void accept_receive(struct drv_queue *receives, const struct ibv_recv_wr *wr,
                                         uint32_t sge_count)
{
	struct shadow_entry entry = {
		.wr_id = wr->wr_id,
		.mark = receives->ring.position,
		.opcode = IBV_WC_RECV,
		.flags = SHADOW_SIGNALED,
	};

	drv_write_receive(&receives->ring, wr->sg_list, sge_count, 0);
	drv_queue_push(receives, entry);
}

static int check_receive(const struct drv_queue *receives, const struct ibv_recv_wr *wr)
{
	if ((uint32_t)wr->num_sge > receives->max_sge)
		return REFUSAL(EINVAL, "num_sge is %d, and QP %u has a max_recv_sge of %u",
		               wr->num_sge, receives->qp->qpn, receives->max_sge);
	return check_room(receives);
}

static NOINLINE int post_receives_and_unlock(struct drv_queue *receives, struct ibv_recv_wr *wr,
                                             struct ibv_recv_wr **bad_wr)
{
	int error = check_open(receives);

	while (wr && !error && !(error = check_receive(receives, wr))) {
		if (unlikely(receives->is_observed))
			drv_observe_receive(receives, wr);
		accept_receive(receives, wr, (uint32_t)wr->num_sge);
		write_doorbell_record(&receives->ring);
		wr = wr->next;
	}
	unlock_after_post(receives);
	if (error)
		*bad_wr = wr;
	return error;
}

/* Does not run the device, which has nothing to do until a message arrives. */
ALWAYS_INLINE int drv_qp_post_recv(struct drv_qp *qp, struct ibv_recv_wr *wr,
                                   struct ibv_recv_wr **bad_wr)
{
	struct drv_queue *receives = &qp->receives;

	lock_acquire(&receives->post_lock);
	if (unlikely(!wr || wr->next || wr->num_sge != 1 || !receives->max_sge ||
	             receives->is_observed || !has_open_slot(qp, receives)))
		return post_receives_and_unlock(receives, wr, bad_wr);
	accept_receive(receives, wr, 1);
	write_doorbell_record(&receives->ring);
	lock_release(&receives->post_lock);
	return 0;
}
