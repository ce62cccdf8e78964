/*
 * Copies a guest's WQEs into the private rings. This checks their form, and the device checks their
 * keys, PSNs and lengths. See qp.h.
 */
#include <inttypes.h>

#include "fault/points.h"
#include "mana/adapter.h"
#include "mana/qp.h"

enum {
	SMALL_OOB = 8,
	LARGE_OOB = 24,
	TYPE_THAT_FAILS = 31, /* no transport has it */
};

/* A send as the device takes it. */
struct send {
	struct hw_send_wqe wqe;
	struct hw_address_vector av; /* UD */
	struct hw_sge *sges;
	uint32_t sge_count;
};

static uint64_t total_length(const struct hw_sge *sges, uint32_t count)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < count; i++)
		length += sges[i].length;
	return length;
}

/* Writes one SGE at least, at that offset of the next WQE. Returns the sizes for its header. */
static struct hw_wqe_header write_sges(const struct mana *mana, const struct mana_qp *qp,
                                       const struct mana_private_ring *ring, uint32_t offset,
                                       const struct hw_sge *sges, uint32_t count)
{
	for (uint32_t i = 0; i < max_u32(count, 1); i++, offset += (uint32_t)sizeof(*sges)) {
		struct hw_sge *sge = hw_ring_at(&ring->ring, ring->position + offset);

		*sge = count ? sges[i] : (struct hw_sge){ 0 };
		mana_pd_check_sge(mana, qp->pd, sge);
	}
	return (struct hw_wqe_header){
		.units = (uint8_t)(align_up(offset, HW_UNIT) / HW_UNIT),
		.sge_count = (uint8_t)max_u32(count, 1),
		.length = (uint32_t)min_u64(total_length(sges, count), UINT32_MAX),
	};
}

static void write_receive(const struct mana *mana, const struct mana_qp *qp,
                          struct mana_private_ring *ring, const struct mana_wqe *from)
{
	struct hw_recv_wqe *wqe = hw_ring_at(&ring->ring, ring->position);

	*wqe = (struct hw_recv_wqe){ .header = write_sges(mana, qp, ring, sizeof(*wqe), from->sges,
		                                          from->sge_count) };
	ring->position += hw_wqe_bytes(&wqe->header);
	store_release(ring->record, ring->position);
}

static struct mana_work *add_work(struct mana_qp_queue *queue, const struct mana_wqe *wqe)
{
	struct mana_work *work = mana_work_at(queue, queue->fetched++);

	*work = (struct mana_work){ .position = wqe->position,
		                    .end = wqe->end,
		                    .private_position = queue->private.position,
		                    .is_signaled = true };
	if (queue->totals)
		counters_add(&queue->totals->posted, 1);
	return work;
}

static enum hw_error refuse(const struct mana_wq *wq, const struct mana_wqe *wqe,
                            enum hw_error error, const char *problem)
{
	explain(EXPLAIN_FAILURE, "the WQE at %u of " MANA_WQ_FORMAT " %s", wqe->position,
	        MANA_WQ_NAME(wq), problem);
	return error;
}

/* Fetches a receive, or the buffer for a READ's response. */
static enum mana_fetch fetch_buffer(struct mana_wq *wq, struct mana_wqe *wqe)
{
	enum mana_fetch fetch = mana_wq_fetch(wq, wqe);

	if (fetch != MANA_FETCHED || (wqe->oob_bytes == SMALL_OOB && wqe->sge_count <= HW_MAX_SGE))
		return fetch;
	refuse(wq, wqe, HW_OK, "has a send's OOB, or too many SGEs");
	return MANA_BAD_WQE;
}

static void fetch_receives(struct mana *mana, struct mana_qp *qp)
{
	struct mana_qp_queue *receives = &qp->receives;
	struct mana_wqe wqe;
	enum mana_fetch fetch;

	while ((fetch = fetch_buffer(&receives->wq, &wqe)) == MANA_FETCHED) {
		add_work(receives, &wqe);
		write_receive(mana, qp, &receives->private, &wqe);
	}
	if (fetch == MANA_NO_WQE)
		return;
	receives->wq.health = MANA_WQ_BROKEN;
	mana_qp_stop(mana, qp);
	mana_qp_flush(mana, qp, HW_ERR_RX_MALFORMED_WQE);
}

/* In an IPv4 vector, only the last four bytes are back to front. */
static struct gid gid_in_vector(const uint8_t field[16], bool is_ipv6)
{
	if (is_ipv6)
		return mana_gid_of(field);
	return (struct gid){
		.raw = { [10] = 0xff, 0xff, field[15], field[14], field[13], field[12] }
	};
}

static enum hw_error read_datagram(const struct mana *mana, const struct mana_qp *qp,
                                   const struct mana_wqe *from, struct send *send)
{
	struct mana_address_vector vector;

	if (!send->sge_count || !mana_pd_read(mana, qp->pd, send->sges, &vector, sizeof(vector)))
		return refuse(&qp->sends.wq, from, HW_ERR_TX_ATB_MSG_CONFIG,
		              "does not start with an address vector");

	struct gid sgid = gid_in_vector(vector.source, vector.is_ipv6);

	send->sges++;
	send->sge_count--;
	send->wqe.remote_qpn = from->oob.send.remote_qpn;
	send->wqe.key = from->oob.send.datagram.qkey;
	send->wqe.immediate = from->oob.send.datagram.immediate;
	send->av = (struct hw_address_vector){
		.dgid = gid_in_vector(vector.destination, vector.is_ipv6),
		.pd = qp->pd->object.id,
		.sgid_index = (uint8_t)mana_gid_index(&mana->adapter, &sgid),
		.hop_limit = vector.hop_limit,
		.traffic_class = (uint8_t)(vector.dscp << 2),
	};
	if (send->av.sgid_index == MAX_GIDS)
		return refuse(&qp->sends.wq, from, HW_ERR_TX_INVALID_SGID,
		              "has a source address that is none of the port's");
	return HW_OK;
}

static bool has_operation(const struct mana_qp *qp, unsigned type)
{
	if (qp->type == IBV_QPT_UD)
		return hw_wqe_is_datagram(type);
	return type == HW_WQE_SEND || type == HW_WQE_SEND_IMM || type == HW_WQE_WRITE ||
	       type == HW_WQE_WRITE_IMM || (type == HW_WQE_READ && qp->type == IBV_QPT_RC);
}

/* A READ's SGEs are in the next WQE of the response buffer queue. */
static enum hw_error take_response_buffer(const struct mana *mana, struct mana_qp *qp,
                                          const struct mana_wqe *from, struct send *send)
{
	struct mana_wqe buffer;

	if (fetch_buffer(&qp->response_buffers, &buffer) != MANA_FETCHED)
		return refuse(&qp->sends.wq, from, HW_ERR_TX_MALFORMED_WQE_FIELD,
		              "is a READ with no response buffer");
	write_receive(mana, qp, &qp->private_response_buffers, &buffer);
	send->sge_count = 0;
	return HW_OK;
}

static enum hw_error read_send(const struct mana *mana, struct mana_qp *qp, struct mana_wqe *from,
                               struct send *send)
{
	const struct mana_send_oob *oob = &from->oob.send;
	const struct mana_wq *wq = &qp->sends.wq;
	enum hw_error error = HW_OK;

	*send = (struct send){
		.wqe = { .type = oob->type,
		         .fence = oob->fence,
		         .solicited = oob->solicited,
		         .psn = oob->psn,
		         .immediate = oob->send_immediate },
		.sges = from->sges,
		.sge_count = from->sge_count,
	};
	if (!has_operation(qp, oob->type))
		return refuse(wq, from, HW_ERR_TX_WQE_UNSUPPORTED,
		              "has an operation that the QP lacks");
	if (oob->type == HW_WQE_WRITE_IMM && from->oob_bytes == LARGE_OOB)
		return refuse(wq, from, HW_ERR_TX_MALFORMED_WQE_SIZE,
		              "has no room for its immediate");
	if (qp->type == IBV_QPT_UD && (error = read_datagram(mana, qp, from, send)))
		return error;

	uint64_t length = oob->type == HW_WQE_READ ? oob->rdma.length
	                                           : total_length(send->sges, send->sge_count);

	if (send->sge_count > HW_MAX_SGE)
		return refuse(wq, from, HW_ERR_TX_MALFORMED_WQE_SIZE, "has too many SGEs");
	if (length > MANA_MAX_MESSAGE || (!hw_wqe_is_send(oob->type) && length != oob->rdma.length))
		return refuse(wq, from, HW_ERR_TX_WQE_LEN,
		              "is too long, or not as long as it says");
	send->wqe.header.length = (uint32_t)length;
	if (!hw_wqe_is_send(oob->type)) {
		send->wqe.remote_address =
			(uint64_t)oob->rdma.address_high << 32 | oob->rdma.address_low;
		send->wqe.key = oob->rdma.key;
		send->wqe.immediate = oob->rdma.immediate;
	}
	return oob->type == HW_WQE_READ ? take_response_buffer(mana, qp, from, send) : HW_OK;
}

/* Returns the WQE's fault tag, or 0. */
static uint16_t count_send(struct mana *mana, const struct mana_qp *qp, const struct send *send)
{
	struct faults *faults = mana->backend->faults;
	struct fault_context context = {
		.point = POINT_WR,
		.device = mana->backend->spec,
		.qpn = qp->qpn,
		.nth_qp = qp->serial,
		.peer = qp->type == IBV_QPT_UD
		                ? &send->av.dgid
		                : (const struct gid *)&qp->status.attr.ah_attr.grh.dgid,
		.port = HW_PORT,
		.is_reliable = qp->type == IBV_QPT_RC,
		.is_gsi = qp->is_gsi,
		.op = hw_wqe_is_send(send->wqe.type)  ? FAULT_OP_SEND
		      : send->wqe.type == HW_WQE_READ ? FAULT_OP_READ
		                                      : FAULT_OP_WRITE,
	};

	mana_count_wr(&mana->places, qp->is_gsi, context.op);
	return faults_have_rule_at(faults, POINT_WR) ? faults_count_wr(faults, &context) : 0;
}

/* A bad WQE must fail in its turn, so the device gets one that it is sure to fail. */
static void post_send(struct mana *mana, struct mana_qp *qp, struct mana_wqe *from, bool is_whole)
{
	struct mana_private_ring *ring = &qp->sends.private;
	struct mana_work *work = add_work(&qp->sends, from);
	struct send send;

	work->error =
		(uint16_t)(is_whole ? read_send(mana, qp, from, &send) : HW_ERR_TX_CORRUPTED_WQE);
	if (work->error)
		send = (struct send){ .wqe.type = TYPE_THAT_FAILS };
	else
		send.wqe.header.tag = count_send(mana, qp, &send);

	struct hw_wqe_header sizes = write_sges(mana, qp, ring, hw_send_data_offset(send.wqe.type),
	                                        send.sges, send.sge_count);

	send.wqe.header.units = sizes.units;
	send.wqe.header.sge_count = send.wqe.type == HW_WQE_READ ? 0 : sizes.sge_count;
	send.wqe.signaled = true;
	*(struct hw_send_wqe *)hw_ring_at(&ring->ring, ring->position) = send.wqe;
	if (hw_wqe_is_datagram(send.wqe.type))
		*(struct hw_address_vector *)hw_ring_at(&ring->ring, ring->position + HW_UNIT) =
			send.av;
	ring->position += hw_wqe_bytes(&sizes);
	work->is_signaled = from->oob.send.signaled;
	work->response_buffer_end = qp->response_buffers.next;
	work->last_psn = psn_add(
		send.wqe.psn,
		psn_count(send.wqe.header.length, mtu_log2_of(qp->status.attr.path_mtu)) - 1);
}

static void fetch_sends(struct mana *mana, struct mana_qp *qp)
{
	struct mana_qp_queue *sends = &qp->sends;
	uint32_t before = sends->fetched;
	struct mana_wqe wqe;

	for (enum mana_fetch fetch; (fetch = mana_wq_fetch(&sends->wq, &wqe)) != MANA_NO_WQE;) {
		if (fetch == MANA_FETCHED && wqe.oob_bytes == SMALL_OOB) {
			refuse(&sends->wq, &wqe, HW_OK, "has a receive's OOB");
			sends->wq.health = MANA_WQ_BROKEN;
		}
		post_send(mana, qp, &wqe, sends->wq.health != MANA_WQ_BROKEN);
	}
	if (sends->fetched == before)
		return;
	store_release(sends->private.record, sends->private.position);
	if (mana->hw->ring_send(mana->hw, qp->send_doorbell))
		mana->hw->progress(mana->hw, HW_ALL_ENGINES, HW_BEFORE_SLEEP);
}

void mana_qp_fetch(struct mana *mana, struct mana_qp *qp)
{
	if (!mana->hw || mana_qp_state(qp) == IBV_QPS_RESET)
		return;
	if (mana_qp_state(qp) != IBV_QPS_ERR)
		fetch_receives(mana, qp);
	if (mana_qp_state(qp) == IBV_QPS_ERR)
		mana_qp_flush(mana, qp, HW_ERR_RX_NOT_EMPTY_ON_DISABLE);
	else if (mana_qp_state(qp) >= IBV_QPS_RTS)
		fetch_sends(mana, qp);
}

bool mana_qp_ring(struct mana *mana, struct mana_qp *qp, uint32_t queue, uint32_t producer)
{
	struct mana_qp_queue *rung = queue == qp->sends.wq.id      ? &qp->sends
	                             : queue == qp->receives.wq.id ? &qp->receives
	                                                           : NULL;

	if (!rung && (qp->type != IBV_QPT_RC || queue != qp->response_buffers.id))
		return false;
	if (mana_qp_state(qp) == IBV_QPS_RESET)
		explain(EXPLAIN_FAILURE, "the guest rang QP %u, which is in RESET",
		        mana_qp_number(qp));
	else if (!rung)
		mana_wq_ring(&qp->response_buffers, producer);
	else if (!rung->has_failed)
		mana_wq_ring(&rung->wq, producer);
	mana_qp_fetch(mana, qp);
	return true;
}
