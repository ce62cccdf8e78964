/* The command that changes a QP's state and attributes. The device checks both. See qp.h. */
#include <errno.h>

#include "mana/adapter.h"
#include "mana/command.h"
#include "mana/qp.h"

enum {
	VERSION_WITH_ALL_VALUES = 3,
	DEFAULT_TIMEOUT = 16, /* 268 ms, the ACK delay that the driver reports */
};

int mana_qp_command(struct mana *mana, struct mana_qp *qp, struct hw_command *command)
{
	command->id = qp->qpn;
	command->qp_status = &qp->status;

	int error = mana_command_device(mana, command);

	if (qp->counters) {
		store_relaxed(&qp->counters->state, mana_qp_state(qp));
		store_relaxed(&qp->counters->peer_qpn, qp->status.attr.dest_qp_num);
	}
	return error;
}

void mana_qp_stop(struct mana *mana, struct mana_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	(void)mana_qp_command(
		mana, qp,
		&(struct hw_command){ .opcode = HW_MODIFY_QP,
	                              .modify_qp = { .attr = &attr, .mask = IBV_QP_STATE } });
	mana_qp_poll(mana, qp);
}

/* A value that does not fit stays out of range, so that the device refuses it. */
static uint8_t narrow(uint32_t value)
{
	return (uint8_t)min_u32(value, UINT8_MAX);
}

/* Older drivers name some attributes in the mask, and do not send their values. */
static struct ibv_qp_attr attributes_of(const struct mana_call *call)
{
	const struct mana_qp_state_request *request = call->request;
	bool has_all = call->header->message.version >= VERSION_WITH_ALL_VALUES;

	return (struct ibv_qp_attr){
		.qp_state = (enum ibv_qp_state)narrow(request->state),
		.path_mtu = (enum ibv_mtu)narrow(request->path_mtu),
		.rq_psn = request->rq_psn,
		.sq_psn = request->sq_psn,
		.dest_qp_num = request->dest_qpn,
		.max_dest_rd_atomic = narrow(request->reads_in),
		.retry_cnt = narrow(request->retries),
		.rnr_retry = narrow(request->rnr_retries),
		.min_rnr_timer = narrow(request->rnr_timer),
		.port_num = HW_PORT,
		.qkey = has_all ? request->qkey : GSI_QKEY,
		.qp_access_flags = has_all ? request->access
		                           : IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.timeout = has_all ? request->timeout : DEFAULT_TIMEOUT,
		.max_rd_atomic = has_all ? request->reads_out : HW_MAX_RD_ATOMIC,
	};
}

static int read_route(const struct mana *mana, const struct mana_qp_state_request *request,
                      struct ibv_ah_attr *route)
{
	struct gid sgid = mana_gid_of(request->reversed_sgid);
	struct gid dgid = mana_gid_of(request->reversed_dgid);
	unsigned index = mana_gid_index(&mana->adapter, &sgid);

	if (index == MAX_GIDS)
		return REFUSAL(EINVAL, "the source address is none of the port's");
	if (gid_is_zero(&dgid))
		return REFUSAL(EINVAL, "the destination address is zero");
	*route = (struct ibv_ah_attr){
		.is_global = true,
		.port_num = HW_PORT,
		.grh = { .sgid_index = (uint8_t)index,
		         .hop_limit = request->hop_limit,
		         .traffic_class = (uint8_t)(request->dscp << 2),
		         .flow_label = request->flow_label },
	};
	memcpy(&route->grh.dgid, &dgid, sizeof(dgid));
	return 0;
}

/* Linux's MAD layer names no port for QP 1, and after a failed send says "from SQE" regardless. */
static uint32_t mask_for_device(const struct mana_qp *qp, uint32_t mask, enum ibv_qp_state to)
{
	if (qp->is_gsi && to == IBV_QPS_INIT)
		mask |= IBV_QP_PORT;
	return mask & ~(uint32_t)IBV_QP_CUR_STATE;
}

static void reset_queue(struct mana_qp_queue *queue)
{
	mana_queue_abandon(queue, OUTCOME_DISCARDED);
	mana_wq_reset(&queue->wq);
	queue->private.position = queue->fetched = queue->retired = 0;
	queue->has_failed = false;
}

static void reset(struct mana_qp *qp)
{
	reset_queue(&qp->sends);
	reset_queue(&qp->receives);
	mana_wq_reset(&qp->response_buffers);
	qp->private_response_buffers.position = 0;
	qp->is_psn_armed = false;
}

/* After a failed UD send, the device goes on at the next WQE. */
static struct hw_modify_qp resuming(const struct mana_qp_queue *sends, struct hw_modify_qp change)
{
	change.resumes = true;
	change.resume_count = sends->retired;
	change.resume_position = sends->retired == sends->fetched
	                                 ? sends->private.position
	                                 : mana_work_at(sends, sends->retired)->private_position;
	return change;
}

int mana_set_qp_state(struct mana *mana, struct mana_call *call)
{
	const struct mana_qp_state_request *request = call->request;
	struct mana_qp *qp = mana_object_of(mana, MANA_QP, request->qp);
	struct ibv_qp_attr attr = attributes_of(call);
	uint32_t mask = (uint32_t)request->mask;
	int error = qp ? 0 : ENOENT;

	if (error || ((mask & IBV_QP_AV) && (error = read_route(mana, request, &attr.ah_attr))))
		return error;

	enum ibv_qp_state from = mana_qp_state(qp);
	bool resets = (mask & IBV_QP_STATE) && attr.qp_state == IBV_QPS_RESET;
	struct hw_modify_qp change = { .attr = &attr,
		                       .mask = mask_for_device(qp, mask, attr.qp_state),
		                       .epoch = resets ? ++mana->serial : qp->epoch };

	if (from == IBV_QPS_SQE)
		change = resuming(&qp->sends, change);
	error = mana_qp_command(
		mana, qp, &(struct hw_command){ .opcode = HW_MODIFY_QP, .modify_qp = change });
	if (error)
		return error;
	qp->epoch = change.epoch;
	if (from == IBV_QPS_RTR && mana_qp_state(qp) == IBV_QPS_RTS)
		qp->done_psn = psn_previous(attr.sq_psn);
	mana_qp_poll(mana, qp);
	if (resets)
		reset(qp);
	mana_qp_fetch(mana, qp);
	return 0;
}
