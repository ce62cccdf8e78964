/*
 * The ibv_wr_*() calls. Each builder, such as ibv_wr_send(), fills an ordinary ibv_send_wr in a
 * preallocated slot, and the setters add its data. ibv_wr_complete() posts the whole chain.
 *
 * `dummy_wr` stands before the first WR of a batch, and takes the writes after an error.
 */
#include "verbs/qp_ex.h"

#include <stdlib.h>

#include "driver/flush_request.h"
#include "util/lock.h"
#include "verbs/adapter.h"
#include "verbs/entry.h"

enum {
	UD_OPERATIONS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	UC_OPERATIONS = UD_OPERATIONS | IBV_QP_EX_WITH_RDMA_WRITE |
	                IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV |
	                IBV_QP_EX_WITH_BIND_MW,
	XRC_OPERATIONS = UC_OPERATIONS | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND_WITH_INV |
	                 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	RC_OPERATIONS = XRC_OPERATIONS | IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_FLUSH,
};

static struct sn_qp *qp_of_ex(struct ibv_qp_ex *ex)
{
	return container_of(ex, struct sn_qp, ex);
}

/* The builders return nothing, so this keeps their error for ibv_wr_complete() to return. */
static void fail_batch(struct batch *batch, int error)
{
	if (!batch->error)
		batch->error = error;
	batch->wr = &batch->dummy_wr;
}

/* Only the setters decide whether data is inline, whatever `wr_flags` says. */
static struct ibv_send_wr *add_wr(struct ibv_qp_ex *ex, uint64_t operation,
                                  enum ibv_wr_opcode opcode)
{
	struct batch *batch = &qp_of_ex(ex)->batch;
	struct ibv_send_wr *wr = (struct ibv_send_wr *)batch->next_slot;

	if (unlikely(!(batch->send_ops & operation) || batch->next_slot == batch->slots_end)) {
		fail_batch(batch, batch->send_ops & operation ? ENOMEM : EOPNOTSUPP);
		return batch->wr;
	}
	batch->next_slot += batch->slot_bytes;
	batch->wr->next = wr;
	batch->wr = wr;
	wr->wr_id = ex->wr_id;
	wr->next = NULL;
	wr->sg_list = (struct ibv_sge *)(wr + 1);
	wr->num_sge = 0;
	wr->opcode = opcode;
	wr->send_flags = ex->wr_flags & ~(unsigned)IBV_SEND_INLINE;
	wr->wr.ud.ah = NULL;
	wr->qp_type.xrc.remote_srqn = 0; /* which no SRQ has */
	return wr;
}

/*
 * Returns the WR that a setter applies to. If there is none, or `fits` is false, fails the batch.
 */
static struct ibv_send_wr *wr_to_set(struct batch *batch, bool fits)
{
	if (likely(fits && batch->wr != &batch->dummy_wr))
		return batch->wr;
	fail_batch(batch, EINVAL);
	return NULL;
}

static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct sn_qp *qp = qp_of_ex(ex);
	struct ibv_send_wr *wr = wr_to_set(&qp->batch, count <= qp->drv.cap.max_send_sge);

	if (!wr)
		return;
	for (size_t i = 0; i < count; i++)
		wr->sg_list[i] = sges[i];
	wr->num_sge = (int)count;
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_sge_list(ex, 1, &(struct ibv_sge){ .addr = address, .length = length, .lkey = lkey });
}

/* The data is copied now, since the program may reuse its buffers before the batch ends. */
static void copy_inline(struct batch *batch, size_t count, const struct ibv_data_buf *buffers,
                        size_t limit)
{
	struct ibv_send_wr *wr = wr_to_set(batch, true);
	size_t length = 0;

	if (!wr)
		return;

	char *data = (char *)(wr->sg_list + 1);

	for (size_t i = 0; i < count; length += buffers[i++].length) {
		if (buffers[i].length > limit - length) {
			fail_batch(batch, EINVAL);
			return;
		}
		if (buffers[i].length)
			memcpy(data + length, buffers[i].addr, buffers[i].length);
	}
	*wr->sg_list = (struct ibv_sge){ .addr = (uintptr_t)data, .length = (uint32_t)length };
	wr->num_sge = length > 0;
	wr->send_flags |= IBV_SEND_INLINE;
}

static void set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
                                 const struct ibv_data_buf *buffers)
{
	copy_inline(&qp_of_ex(ex)->batch, count, buffers, qp_of_ex(ex)->drv.cap.max_inline_data);
}

static void set_inline_data(struct ibv_qp_ex *ex, void *address, size_t length)
{
	set_inline_data_list(ex, 1, &(struct ibv_data_buf){ .addr = address, .length = length });
}

static void set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct ibv_send_wr *wr = wr_to_set(&qp_of_ex(ex)->batch, ex->qp_base.qp_type == IBV_QPT_UD);

	if (!wr)
		return;
	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = qpn;
	wr->wr.ud.remote_qkey = qkey;
}

static void add_send(struct ibv_qp_ex *ex)
{
	add_wr(ex, IBV_QP_EX_WITH_SEND, IBV_WR_SEND);
}

static void add_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	add_wr(ex, IBV_QP_EX_WITH_SEND_WITH_IMM, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void add_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add_wr(ex, IBV_QP_EX_WITH_SEND_WITH_INV, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static struct ibv_send_wr *set_remote(struct ibv_send_wr *wr, uint32_t rkey, uint64_t address)
{
	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static void add_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	set_remote(add_wr(ex, IBV_QP_EX_WITH_RDMA_READ, IBV_WR_RDMA_READ), rkey, address);
}

static void add_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	set_remote(add_wr(ex, IBV_QP_EX_WITH_RDMA_WRITE, IBV_WR_RDMA_WRITE), rkey, address);
}

static void add_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, __be32 immediate)
{
	set_remote(add_wr(ex, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM), rkey,
	           address)
		->imm_data = immediate;
}

static void add_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
                             const void *word)
{
	struct ibv_data_buf data = { .addr = (void *)word, .length = sizeof(uint64_t) };

	set_remote(add_wr(ex, IBV_QP_EX_WITH_ATOMIC_WRITE, IBV_WR_ATOMIC_WRITE), rkey, address);
	copy_inline(&qp_of_ex(ex)->batch, 1, &data, data.length);
}

static void add_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, size_t length,
                      uint8_t types, uint8_t level)
{
	drv_wr_set_flush(add_wr(ex, IBV_QP_EX_WITH_FLUSH, IBV_WR_FLUSH),
	                 (struct drv_flush_request){ .address = address,
	                                             .length = length,
	                                             .rkey = rkey,
	                                             .types = types,
	                                             .level = level });
}

/* Older headers lack these members of ibv_qp_ex, which follow wr_abort. struct sn_qp has room. */
struct newer_operations {
	__typeof__(add_atomic_write) *wr_atomic_write;
	__typeof__(add_flush) *wr_flush;
};

static struct ibv_send_wr *set_remote_atomic(struct ibv_send_wr *wr, uint32_t rkey,
                                             uint64_t address, uint64_t operand)
{
	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.rkey = rkey;
	wr->wr.atomic.compare_add = operand;
	return wr;
}

static void add_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
                             uint64_t compare, uint64_t swap)
{
	struct ibv_send_wr *wr =
		add_wr(ex, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_CMP_AND_SWP);

	set_remote_atomic(wr, rkey, address, compare)->wr.atomic.swap = swap;
}

static void add_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t addend)
{
	set_remote_atomic(
		add_wr(ex, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_FETCH_AND_ADD), rkey,
		address, addend);
}

static void add_bind(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
                     const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = add_wr(ex, IBV_QP_EX_WITH_BIND_MW, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *info;
}

static void add_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add_wr(ex, IBV_QP_EX_WITH_LOCAL_INV, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void add_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_size, uint16_t mss)
{
	fail_batch(&qp_of_ex(ex)->batch, EOPNOTSUPP);
}

static void set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t number)
{
	struct ibv_send_wr *wr =
		wr_to_set(&qp_of_ex(ex)->batch, ex->qp_base.qp_type == IBV_QPT_XRC_SEND);

	if (wr)
		wr->qp_type.xrc.remote_srqn = number;
}

/* After a fork, the lock may be held by a thread that exists only in the parent. */
static bool needs_lock(const struct sn_qp *qp)
{
	return qp->batch.is_shared && !context_is_inherited(qp->object.context);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct batch *batch = &qp_of_ex(ex)->batch;

	if (needs_lock(qp_of_ex(ex)))
		pthread_mutex_lock(&batch->lock);
	store_relaxed(&batch->is_posted_under_lock, false);
	batch->next_slot = batch->slots;
	batch->wr = &batch->dummy_wr;
	batch->error = 0;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	if (needs_lock(qp_of_ex(ex)))
		pthread_mutex_unlock(&qp_of_ex(ex)->batch.lock);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct sn_qp *qp = qp_of_ex(ex);
	struct batch *batch = &qp->batch;
	int error = refuse_if_inherited(qp->object.context) ? EIO : batch->error;
	bool is_locked = needs_lock(qp);

	if (!error)
		error = apply_verb_faults(qp->drv.device, VERB_POST_SEND, &qp->drv);
	defer_signal_calls_begin();
	store_relaxed(&batch->is_posted_under_lock, is_locked);
	if (!error && batch->next_slot != batch->slots)
		error = drv_qp_post_batch(&qp->drv, (struct ibv_send_wr *)batch->slots);
	if (is_locked)
		pthread_mutex_unlock(&batch->lock);
	return set_errno_for("ibv_wr_complete", defer_signal_calls_end(error));
}

/* Takes the place of wr_complete() under a profile, so that others do not pay for the checks. */
static int wr_complete_checked(struct ibv_qp_ex *ex)
{
	struct batch *batch = &qp_of_ex(ex)->batch;

	for (char *slot = batch->slots; slot != batch->next_slot && !batch->error;
	     slot += batch->slot_bytes)
		batch->error =
			adapter_check_wr(spec_of(ex->qp_base.context), (struct ibv_send_wr *)slot);
	return wr_complete(ex);
}

bool qp_ex_supports(enum ibv_qp_type type, uint64_t send_ops)
{
	uint64_t supported = type == IBV_QPT_RC ? RC_OPERATIONS : UC_OPERATIONS;

	if (type == IBV_QPT_XRC_SEND)
		supported = XRC_OPERATIONS;
	return !(send_ops & ~(type == IBV_QPT_UD ? UD_OPERATIONS : supported));
}

static void fill_in_operations(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = adapter_limits_wr_size(&spec_of(qp->qp_base.context)->adapter)
	                          ? wr_complete_checked
	                          : wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_send = add_send;
	qp->wr_send_imm = add_send_imm;
	qp->wr_send_inv = add_send_inv;
	qp->wr_send_tso = add_tso;
	qp->wr_rdma_read = add_read;
	qp->wr_rdma_write = add_write;
	qp->wr_rdma_write_imm = add_write_imm;
	*(struct newer_operations *)MEMBER_AFTER(qp, wr_abort) =
		(struct newer_operations){ add_atomic_write, add_flush };
	qp->wr_atomic_cmp_swp = add_compare_swap;
	qp->wr_atomic_fetch_add = add_fetch_add;
	qp->wr_bind_mw = add_bind;
	qp->wr_local_inv = add_local_inv;
	qp->wr_set_ud_addr = set_ud_addr;
	qp->wr_set_xrc_srqn = set_xrc_srqn;
	qp->wr_set_sge = set_sge;
	qp->wr_set_sge_list = set_sge_list;
	qp->wr_set_inline_data = set_inline_data;
	qp->wr_set_inline_data_list = set_inline_data_list;
}

int qp_ex_init(struct ibv_qp_ex *qp, uint64_t send_ops, bool is_single_threaded)
{
	const uint32_t sge_bytes = sizeof(struct ibv_sge);
	const struct ibv_qp_cap *cap = &qp_of_ex(qp)->drv.cap;
	struct batch *batch = &qp_of_ex(qp)->batch;
	/*
	 * Inline data follows an SGE that points to it. Always leave 8 bytes, for an atomic write's
	 * data.
	 */
	uint32_t inline_bytes =
		sge_bytes + align_up(max_u32(cap->max_inline_data, sizeof(uint64_t)), sge_bytes);

	batch->slot_bytes =
		sizeof(struct ibv_send_wr) + max_u32(cap->max_send_sge * sge_bytes, inline_bytes);
	batch->slots = malloc(max_u32(cap->max_send_wr, 1) * batch->slot_bytes);
	if (!batch->slots)
		return ENOMEM;
	batch->slots_end = batch->slots + cap->max_send_wr * batch->slot_bytes;
	batch->send_ops = send_ops;
	batch->is_shared = !is_single_threaded;
	lock_init(&batch->lock);
	fill_in_operations(qp);
	return 0;
}

/*
 * The thread that posted the last batch may not have returned yet, although its WRs have completed.
 * The wait is bounded, since daemon() may have left that thread behind.
 */
void qp_ex_destroy(struct batch *batch)
{
	if (load_relaxed(&batch->is_posted_under_lock) && lock_within_a_second(&batch->lock))
		pthread_mutex_unlock(&batch->lock);
	free(batch->slots);
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return qp_of(qp)->batch.slots ? &qp_of(qp)->ex : null_with_errno(EOPNOTSUPP);
}
