/*
 * Posting: each WR becomes a WQE and a shadow entry, and one doorbell covers the chain. What the
 * device can find wrong with a WR is left to it, so that it fails as on hardware.
 */
#include <endian.h>
#include <errno.h>

#include "driver/flush.h"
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
};

static unsigned wqe_type_of(const struct drv_qp *qp, const struct ibv_send_wr *wr)
{
	const struct operation *operation = &operations[wr->opcode];

	return qp->type == IBV_QPT_UD ? operation->datagram_type : operation->wqe_type;
}

static int check_send(const struct drv_qp *qp, const struct ibv_send_wr *wr, uint32_t *length)
{
	if ((size_t)wr->opcode >= ARRAY_SIZE(operations))
		return (size_t)wr->opcode <= IBV_WR_ATOMIC_WRITE ? EOPNOTSUPP : EINVAL;
	if ((uint32_t)wr->num_sge > qp->sends.max_sge)
		return EINVAL;

	unsigned type = wqe_type_of(qp, wr);
	uint64_t total = drv_total_length(wr->sg_list, (uint32_t)wr->num_sge);

	if (total > HW_MAX_MESSAGE || (hw_wqe_is_datagram(type) && !wr->wr.ud.ah))
		return EINVAL;
	if ((wr->send_flags & IBV_SEND_INLINE) &&
	    (total > qp->cap.max_inline_data || hw_wqe_lands(type)))
		return EINVAL;
	if (wr->send_flags & IBV_SEND_IP_CSUM)
		return EOPNOTSUPP;
	*length = (uint32_t)total;
	return drv_queue_is_full(&qp->sends) ? ENOMEM : 0;
}

/* Where it goes. `extension` is the unit after the WQE's first. */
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
	} else if (wqe->type != HW_WQE_SEND && wqe->type != HW_WQE_SEND_IMM) {
		wqe->remote_address = wr->wr.rdma.remote_addr;
		wqe->key = wr->wr.rdma.rkey;
	}
	if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		wqe->immediate = be32toh(wr->imm_data);
}

/* Returns how many bytes of the send ring that took. */
static uint32_t write_data(struct drv_qp *qp, struct hw_send_wqe *wqe, const struct ibv_send_wr *wr)
{
	const struct drv_ring *ring = &qp->sends.ring;
	uint32_t position = ring->position + hw_send_data_offset(wqe->type);
	uint32_t count = (uint32_t)wr->num_sge;

	if (hw_wqe_lands(wqe->type)) {
		if (qp->type == IBV_QPT_RC)
			drv_write_receive(&qp->landings, wr->sg_list, count, 0);
		return 0;
	}
	if (wr->send_flags & IBV_SEND_INLINE) {
		drv_write_inline(&ring->memory, position, wr->sg_list, count);
		return wqe->header.length;
	}
	wqe->header.sge_count = drv_write_sges(&ring->memory, position, wr->sg_list, count);
	return wqe->header.sge_count * (uint32_t)sizeof(struct hw_sge);
}

static void accept_send(struct drv_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
	struct drv_queue *sends = &qp->sends;
	struct drv_ring *ring = &sends->ring;
	bool signaled = qp->signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
	struct hw_send_wqe wqe = {
		.header.length = length,
		.type = wqe_type_of(qp, wr) & 0x1f,
		.fence = !!(wr->send_flags & IBV_SEND_FENCE),
		.signaled = signaled,
		.solicited = !!(wr->send_flags & IBV_SEND_SOLICITED),
		.psn = sends->next_psn & PSN_MASK,
	};
	struct shadow_entry entry = {
		.wr_id = wr->wr_id,
		.mark = ring->position,
		.length = length,
		.opcode = operations[wr->opcode].wc_opcode,
		.flags = signaled ? SHADOW_SIGNALED : 0,
	};

	write_target(&wqe, hw_ring_at(&ring->memory, ring->position + HW_UNIT), wr);

	uint32_t bytes =
		align_up(hw_send_data_offset(wqe.type) + write_data(qp, &wqe, wr), HW_UNIT);

	wqe.header.units = (uint8_t)(bytes / HW_UNIT);
	if (unlikely(qp->device->faults->count))
		wqe.header.trap = faults_on_post(qp->device->faults);
	*(struct hw_send_wqe *)hw_ring_at(&ring->memory, ring->position) = wqe;
	ring->position += bytes;
	if (qp->type == IBV_QPT_RC) {
		sends->next_psn = psn_add(sends->next_psn, psn_count(length, qp->mtu_log2));
		entry.mark = psn_previous(sends->next_psn);
	}
	drv_queue_push(sends, entry);
}

/* Under the post lock, which the reset flow takes after setting the state. */
static int check_open(const struct drv_queue *queue)
{
	if (unlikely(load_relaxed(&queue->qp->device->failed)))
		return EIO;
	return likely(queue->is_open) ? 0 : EINVAL;
}

static int post_sends(struct drv_qp *qp, struct ibv_send_wr **wr)
{
	const struct ibv_send_wr *first = *wr;
	uint32_t landings_before = qp->landings.position;
	int error = check_open(&qp->sends);
	uint32_t length;

	while (*wr && !error && !(error = check_send(qp, *wr, &length))) {
		accept_send(qp, *wr, length);
		*wr = (*wr)->next;
	}
	if (qp->landings.position != landings_before)
		drv_doorbell(qp->device, HW_DOORBELL_RQ,
		             hw_work_doorbell(qp->qpn | HW_RQ_LANDINGS, 0, qp->landings.position));
	if (*wr != first)
		drv_doorbell(
			qp->device, HW_DOORBELL_SQ,
			hw_work_doorbell(qp->qpn | HW_SQ_REQUESTS, 0, qp->sends.ring.position));
	return error;
}

int drv_qp_post_send(struct drv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	pthread_mutex_lock(&qp->sends.post_lock);

	int error = post_sends(qp, &wr);
	bool flushing = load_relaxed(&qp->sends.flushing);

	pthread_mutex_unlock(&qp->sends.post_lock);
	if (unlikely(flushing))
		drv_flush_posted(&qp->sends);
	else
		drv_progress(qp->device, HW_AFTER_POST);
	if (error)
		*bad_wr = wr;
	return error;
}

static int accept_receive(struct drv_queue *receives, const struct ibv_recv_wr *wr)
{
	struct shadow_entry entry = {
		.wr_id = wr->wr_id,
		.mark = receives->ring.position,
		.opcode = IBV_WC_RECV,
		.flags = SHADOW_SIGNALED,
	};

	if ((uint32_t)wr->num_sge > receives->max_sge)
		return EINVAL;
	if (drv_queue_is_full(receives))
		return ENOMEM;
	drv_write_receive(&receives->ring, wr->sg_list, (uint32_t)wr->num_sge, 0);
	drv_queue_push(receives, entry);
	return 0;
}

/* The device has nothing to do until a message comes, so it is not run. */
int drv_qp_post_recv(struct drv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct drv_queue *receives = &qp->receives;
	const struct ibv_recv_wr *first = wr;

	pthread_mutex_lock(&receives->post_lock);

	int error = check_open(receives);

	while (wr && !error && !(error = accept_receive(receives, wr)))
		wr = wr->next;
	if (wr != first)
		drv_doorbell(
			qp->device, HW_DOORBELL_RQ,
			hw_work_doorbell(qp->qpn | HW_RQ_RECEIVES, 0, receives->ring.position));

	bool flushing = load_relaxed(&receives->flushing);

	pthread_mutex_unlock(&receives->post_lock);
	if (unlikely(flushing))
		drv_flush_posted(receives);
	if (error)
		*bad_wr = wr;
	return error;
}
