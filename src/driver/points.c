/* Describes QPs to the fault rules, and has the rules count each send WR as it is posted. */
#include "driver/points.h"

struct fault_context drv_fault_context(struct drv_qp *qp, enum fault_point point, struct gid *peer)
{
	uint64_t halves[] = { load_relaxed(&qp->peer[0]), load_relaxed(&qp->peer[1]) };

	memcpy(peer, halves, sizeof(*peer));
	return (struct fault_context){
		.point = point,
		.device = qp->device->spec,
		.qpn = qp->qpn,
		.nth_qp = qp->serial,
		.peer = peer,
		.port = load_relaxed(&qp->port),
		.is_reliable = drv_qp_is_reliable(qp),
		.is_gsi = qp->is_gsi,
		.has_srq = qp->srq,
	};
}

static enum fault_op op_of(enum ibv_wr_opcode opcode)
{
	switch ((int)opcode) {
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_SEND_WITH_INV:
		return FAULT_OP_SEND;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
	case IBV_WR_ATOMIC_WRITE:
		return FAULT_OP_WRITE;
	case IBV_WR_RDMA_READ:
		return FAULT_OP_READ;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return FAULT_OP_ATOMIC;
	default:
		return FAULT_OP_ANY;
	}
}

uint16_t drv_count_wr(struct drv_qp *qp, const struct ibv_send_wr *wr)
{
	struct gid peer;
	struct fault_context context = drv_fault_context(qp, POINT_WR, &peer);

	/* A WR on a queue that is flushing never reaches the device. */
	if (load_relaxed(&qp->sends.flushing))
		return 0;
	context.op = op_of(wr->opcode);
	if (qp->type == IBV_QPT_UD &&
	    (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM))
		context.peer = &container_of(wr->wr.ud.ah, struct drv_ah, ibv)->vector.dgid;
	return faults_count_wr(qp->device->faults, &context);
}
