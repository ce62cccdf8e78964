/* The commands that make and destroy QPs. See qp.h. */
#include "mana/qp.h"

#include <errno.h>
#include <stdlib.h>

#include "diag/stats.h"
#include "mana/command.h"
#include "mana/cq.h"
#include "mana/function.h"
#include "mana/region.h"

/* What the three commands that make a QP have in common. A region that it lacks is 0. */
struct qp_request {
	const struct mana_qp_owners *owners;
	const struct mana_qp_capacity *capacity;
	enum ibv_qp_type type;
	bool is_gsi;
	uint32_t doorbell_page;
	uint64_t sends, receives, response_buffers;
	uint64_t unused_ring; /* for responses or memory operations; never read */
};

struct mana_qp *mana_find_qp(struct mana *mana, uint32_t queue)
{
	return queue == GSI_QPN ? mana->gsi
	                        : id_table_find(&mana->qps_by_number,
	                                        (queue & HW_ID_MASK) >> HW_SUBTYPE_BITS);
}

static void release_queue(struct mana *mana, struct mana_qp_queue *queue)
{
	mana_queue_abandon(queue, OUTCOME_DISCARDED);
	mana_window_close(&mana->ram, &queue->wq.window);
	free(queue->private.ring.base);
	free(queue->works);
	if (queue->wq.cq)
		queue->wq.cq->object.users--;
}

/* The commands fail only on a device that has stopped, and then it uses none of our memory. */
static void release(struct mana *mana, void *object)
{
	struct mana_qp *qp = object;

	if (qp->qpn) {
		(void)mana_qp_command(mana, qp, &(struct hw_command){ .opcode = HW_DESTROY_QP });
		id_table_remove(&mana->qps_by_number, qp->qpn >> HW_SUBTYPE_BITS);
	}
	if (qp->cq.id) {
		(void)mana_command_device(
			mana, &(struct hw_command){ .opcode = HW_DESTROY_CQ, .id = qp->cq.id });
		id_table_remove(&mana->qps_by_private_cq, qp->cq.id);
	}
	if (mana->gsi == qp)
		mana->gsi = NULL;
	release_queue(mana, &qp->sends);
	release_queue(mana, &qp->receives);
	mana_window_close(&mana->ram, &qp->response_buffers.window);
	free(qp->private_response_buffers.ring.base);
	free(qp->cq.entries);
	if (qp->counters)
		stats_counters_destroy(qp->counters);
	if (qp->pd)
		qp->pd->object.users--;
	mana->ring_bytes -= qp->ring_bytes;
}

/* No WQE more than doubles in size when it is copied, so the private ring never fills up. */
static int open_ring(struct mana *mana, struct mana_qp *qp, uint64_t region, struct mana_wq *wq,
                     struct mana_private_ring *private)
{
	struct mana_window window;
	int error = mana_region_open(mana, region, &window);

	if (error || (error = mana_wq_init(wq, window)))
		return error;
	if (wq->ring.bytes > MANA_MAX_ALL_RING_BYTES - mana->ring_bytes)
		return REFUSAL(ENOMEM, "the guest's QPs would have more than %d bytes of rings",
		               MANA_MAX_ALL_RING_BYTES);
	mana->ring_bytes += wq->ring.bytes;
	qp->ring_bytes += wq->ring.bytes;
	private->ring = (struct hw_ring){ calloc(2, wq->ring.bytes), 2 * wq->ring.bytes };
	return private->ring.base ? 0 : ENOMEM;
}

static int open_queue(struct mana *mana, struct mana_qp *qp, struct mana_qp_queue *queue,
                      uint64_t region, uint64_t cq_handle)
{
	struct mana_cq *cq = mana_object_of(mana, MANA_CQ, cq_handle);

	if (!cq)
		return ENOENT;
	if (cq->is_private)
		return REFUSAL(EINVAL, "CQ %u is not an RDMA one", cq->object.id);
	queue->wq.cq = cq;
	cq->object.users++;

	int error = open_ring(mana, qp, region, &queue->wq, &queue->private);

	if (error)
		return error;
	/* A receive takes at least one unit. A send takes two, so a last, bad one has room too. */
	queue->mask = queue->wq.ring.bytes / HW_UNIT - 1;
	queue->works = calloc(queue->mask + 1, sizeof(*queue->works));
	return queue->works ? 0 : ENOMEM;
}

static int create_private_cq(struct mana *mana, struct mana_qp *qp)
{
	struct mana_private_cq *cq = &qp->cq;
	uint32_t limit = round_up_pow2(qp->sends.mask + 1 + qp->receives.mask + 1);

	cq->count = 2 * limit;
	cq->head = cq->count;
	cq->entries = calloc(cq->count, sizeof(*cq->entries));

	struct hw_command command = {
		.opcode = HW_CREATE_CQ,
		.create_cq = { .entries = cq->entries,
		               .count = cq->count,
		               .head = &cq->head,
		               .limit = limit,
		               .polled = &cq->polled },
	};
	int error = cq->entries ? mana_command_device(mana, &command) : ENOMEM;

	if (error)
		return error;
	cq->id = command.id;
	return id_table_insert(&mana->qps_by_private_cq, cq->id, qp);
}

static int create_in_device(struct mana *mana, struct mana_qp *qp)
{
	struct hw_command command = {
		.opcode = HW_CREATE_QP,
		.create_qp = {
			.type = qp->type,
			.pd = qp->pd->object.id,
			.send_cq = qp->cq.id,
			.recv_cq = qp->cq.id,
			.epoch = qp->epoch,
			.serial = qp->serial,
			.is_gsi = qp->is_gsi,
			.stall = qp->counters ? &qp->counters->stall : NULL,
			.requests = qp->sends.private.ring,
			.response_buffers = qp->private_response_buffers.ring,
			.receives = qp->receives.private.ring,
		},
	};
	const struct hw_qp_doorbells *doorbells = &command.create_qp.doorbells;
	int error = mana_command_device(mana, &command);

	if (error)
		return error;
	qp->qpn = command.id;
	qp->send_doorbell = doorbells->send;
	qp->sends.private.record = doorbells->requests;
	qp->receives.private.record = doorbells->receives;
	qp->private_response_buffers.record = doorbells->response_buffers;
	qp->sends.wq.id = qp->qpn | HW_CQE_IS_SQ;
	qp->receives.wq.id = mana_qp_number(qp);
	qp->response_buffers.id = qp->qpn | HW_RQ_RESPONSE_BUFFERS;
	qp->response_buffers.cq = qp->sends.wq.cq;
	return id_table_insert(&mana->qps_by_number, qp->qpn >> HW_SUBTYPE_BITS, qp);
}

static enum stats_kind stats_kind_of(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC ? STATS_RC : type == IBV_QPT_UC ? STATS_UC : STATS_UD;
}

static int build(struct mana *mana, struct mana_qp *qp, const struct qp_request *request)
{
	const struct mana_qp_owners *owners = request->owners;
	uint32_t sges = max_u32(request->capacity->send_sges, request->capacity->receive_sges);
	int error;

	/* Neither the driver nor the provider compares this with the adapter's limit. */
	if (sges > HW_MAX_SGE)
		return REFUSAL(EINVAL, "a WR cannot have %u SGEs, only %d", sges, HW_MAX_SGE);
	qp->pd = mana_object_of(mana, MANA_PD, owners->pd);
	if (!qp->pd)
		return ENOENT;
	qp->pd->object.users++;
	if (request->is_gsi && mana->gsi)
		return REFUSAL(EBUSY, "the adapter has a GSI QP already");
	if (request->type != IBV_QPT_UD &&
	    !mana_object_of(mana, MANA_DMA_REGION, request->unused_ring))
		return ENOENT;
	if ((error = open_queue(mana, qp, &qp->sends, request->sends, owners->send_cq)) ||
	    (error = open_queue(mana, qp, &qp->receives, request->receives, owners->receive_cq)) ||
	    (request->type == IBV_QPT_RC &&
	     (error = open_ring(mana, qp, request->response_buffers, &qp->response_buffers,
	                        &qp->private_response_buffers))) ||
	    (error = create_private_cq(mana, qp)))
		return error;
	qp->type = request->type;
	qp->is_gsi = request->is_gsi;
	qp->doorbell_page = request->doorbell_page;
	qp->epoch = ++mana->serial;
	qp->serial = qp->is_gsi ? 0 : ++mana->backend->faults->qps_created;
	if (mana->backend->keeps_stats && !qp->is_gsi)
		qp->counters = stats_counters_create(mana->backend->spec, stats_kind_of(qp->type));
	return create_in_device(mana, qp);
}

/* Fills in the reply's handle. Its queue ids depend on the type. */
static int create(struct mana *mana, struct mana_call *call, const struct qp_request *request,
                  uint32_t *qpn)
{
	struct mana_qp *qp = mana_object_new(mana, MANA_QP, sizeof(*qp), release);
	int error = qp ? build(mana, qp, request) : ENOMEM;

	if (error && qp)
		mana_object_delete(mana, &qp->object);
	if (error)
		return error;
	mana_region_forget(mana, request->sends);
	mana_region_forget(mana, request->receives);
	mana_region_forget(mana, request->response_buffers);
	mana_region_forget(mana, request->unused_ring);
	if (qp->is_gsi)
		mana->gsi = qp;
	if (qp->counters) {
		qp->counters->send_cq = qp->sends.wq.cq->object.id;
		qp->counters->recv_cq = qp->receives.wq.cq->object.id;
		qp->counters->number = qp->qpn;
		qp->sends.totals = &qp->counters->sends;
		qp->receives.totals = &qp->counters->receives;
	}
	mana_qp_poll(mana, qp);
	((struct mana_create_qp_reply *)call->reply)->handle = mana_handle_of(&qp->object);
	*qpn = qp->qpn;
	return 0;
}

#define REPLY_WITH_IDS(call, ...)                                         \
	memcpy(((struct mana_create_qp_reply *)(call)->reply)->queue_ids, \
	       (uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }))

int mana_create_ud_qp(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_ud_request *ud = call->request;
	struct qp_request request = { .owners = &ud->owners,
		                      .capacity = &ud->capacity,
		                      .type = IBV_QPT_UD,
		                      .is_gsi = ud->type == MANA_UD_GSI,
		                      .doorbell_page = ud->doorbell_page,
		                      .sends = ud->sends,
		                      .receives = ud->receives };
	uint32_t qpn;

	if (!request.is_gsi && ud->type != MANA_UD_PLAIN)
		return REFUSAL(EINVAL, "QP type %u is neither GSI nor UD", ud->type);

	int error = create(mana, call, &request, &qpn);

	if (!error)
		REPLY_WITH_IDS(call, qpn, request.is_gsi ? GSI_QPN : qpn);
	return error;
}

int mana_create_uc_qp(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_uc_request *uc = call->request;
	struct qp_request request = { .owners = &uc->owners,
		                      .capacity = &uc->capacity,
		                      .type = IBV_QPT_UC,
		                      .doorbell_page = uc->doorbell_page,
		                      .sends = uc->sends,
		                      .receives = uc->receives,
		                      .unused_ring = uc->memory_ops };
	uint32_t qpn;
	int error = create(mana, call, &request, &qpn);

	if (!error)
		REPLY_WITH_IDS(call, qpn, qpn, qpn | HW_SQ_MEMORY);
	return error;
}

int mana_create_rc_qp(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_rc_request *rc = call->request;
	struct qp_request request = { .owners = &rc->owners,
		                      .capacity = &rc->capacity,
		                      .type = IBV_QPT_RC,
		                      .doorbell_page = rc->doorbell_page,
		                      .sends = rc->sends,
		                      .receives = rc->receives,
		                      .response_buffers = rc->response_buffers,
		                      .unused_ring = rc->responses };
	uint32_t qpn;

	if (rc->flags != MANA_RC_LACKS_MEMORY_OPS)
		return REFUSAL(EOPNOTSUPP, "this device has no fast registration or windows on RC");

	int error = create(mana, call, &request, &qpn);

	if (!error)
		REPLY_WITH_IDS(call, qpn, qpn | HW_SQ_RESPONSES, qpn | HW_SQ_MEMORY,
		               qpn | HW_RQ_RESPONSE_BUFFERS, qpn);
	return error;
}

int mana_destroy_qp(struct mana *mana, struct mana_call *call)
{
	const struct mana_object_request *request = call->request;

	return mana_object_destroy(mana, MANA_QP, request->handle);
}
