/* Runs window binds and local invalidates in order with a QP's requests. See mmq.h. */
#include "nic/mmq.h"

#include "nic/completer.h"
#include "nic/explain.h"
#include "nic/fault/tag.h"
#include "nic/fault/wqe_error.h"

#define MEMORY_QUEUE (HW_CQE_IS_SQ | HW_SQ_MEMORY)

static enum hw_error execute(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_keys *keys = qp->engine->keys;

	if (wqe->type == HW_WQE_LOCAL_INVALIDATE)
		return nic_keys_invalidate(keys, qp->pd, qp->serial, wqe->key);
	if (wqe->type != HW_WQE_BIND)
		return HW_ERR_TX_ATB_CMD_ILLEGAL;
	return nic_keys_bind(
		keys, qp->pd, qp->serial, wqe->key,
		hw_ring_at(&qp->memory_ops.ring, qp->requester.memory_op_next + HW_UNIT));
}

/* Returns false if the operation failed, or if a fault stopped the QP before it ran. */
static bool run(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_requester *requester = &qp->requester;
	const struct fault_rule *cqe_error = NULL;

	if (wqe->header.tag)
		cqe_error = nic_tag_trigger(qp, wqe->header.tag);
	if (!nic_requester_is_running(qp))
		return false;

	enum hw_error error = cqe_error ? cqe_error->vendor_error : execute(qp, wqe);
	struct nic_completion completion = {
		.queue = qp->qpn | MEMORY_QUEUE,
		.body = { .type = HW_CQE_MEMORY_OP,
		          .completions = 1,
		          .wqe = requester->memory_op_next },
	};

	if (error) {
		nic_explain_memory_op(qp, wqe, error, cqe_error);
		nic_completer_fail(qp, MEMORY_QUEUE, error);
		return false;
	}
	if (wqe->signaled)
		nic_complete(&qp->send_cq, &completion);
	requester->memory_op_next += hw_wqe_bytes(&wqe->header);
	requester->done++;
	return true;
}

bool nic_memory_ops_allow_next(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	while (nic_has_memory_ops(qp)) {
		const struct hw_send_wqe *wqe =
			hw_ring_at(&qp->memory_ops.ring, requester->memory_op_next);

		/*
		 * The oldest request has an injected error. Let it go on and fail, so that this
		 * operation never runs.
		 */
		if (wqe->before_request != requester->oldest &&
		    nic_has_wqe_error(qp, requester->oldest))
			return true;
		/*
		 * The operation must wait. Meanwhile only the requests that were posted before it
		 * may be sent.
		 */
		if (wqe->before_request != requester->oldest || qp->attr.qp_state != IBV_QPS_RTS)
			return wqe->before_request != requester->next;
		if (!run(qp, wqe))
			return false;
	}
	return true;
}
