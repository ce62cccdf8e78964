/* Making an id's QP or SRQ, with the CQs and the protection domain that the program left out. */
#include <rdma/rdma_verbs.h>

#include "diag/misuse.h"
#include "rdmacm/destroyed.h"
#include "rdmacm/id.h"
#include "verbs/deferred.h"

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

static void destroy_cqs(struct rdma_cm_id *id)
{
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

/* Like librdmacm, this makes no CQ for a depth of 0, even with an SRQ. Returns 0 or an errno. */
static int create_cq(struct rdma_cm_id *id, uint32_t depth, struct ibv_cq **cq,
                     struct ibv_comp_channel **channel)
{
	if (*cq || !depth)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, (int)depth, id, *channel, 0) : NULL;
	return *cq ? 0 : errno;
}

static int supply_cqs(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	int error = 0;

	if (!init->recv_cq) {
		error = create_cq(id, init->cap.max_recv_wr, &id->recv_cq, &id->recv_cq_channel);
		init->recv_cq = id->recv_cq;
	}
	if (!error && !init->send_cq) {
		error = create_cq(id, init->cap.max_send_wr, &id->send_cq, &id->send_cq_channel);
		init->send_cq = id->send_cq;
	}
	return error;
}

static int create_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	int error = supply_cqs(id, init);

	if (error)
		return error;

	struct ibv_qp *qp = ibv_create_qp_ex(id->verbs, init);

	if (!qp)
		return errno;
	error = rcm_id_adopt_qp(id_of(id), qp);
	if (error)
		ibv_destroy_qp(qp);
	else
		id->pd = qp->pd;
	return error;
}

EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	struct ibv_qp_init_attr_ex full_init = *init;

	if (id->qp)
		return rcm_set_errno(REFUSAL(EINVAL, "the id has a QP already"));
	if (!(full_init.comp_mask & IBV_QP_INIT_ATTR_PD) || !full_init.pd) {
		rcm_id_crash_if_no_device(id, "rdma_create_qp");
		full_init.pd = id->pd;
	}

	int error = rcm_id_precheck(id_of(id), VERB_RDMA_CREATE_QP);

	if (error)
		return rcm_set_errno(error);
	full_init.comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (!full_init.srq)
		full_init.srq = id->srq;
	error = full_init.pd->context == id->verbs
	                ? create_qp(id, &full_init)
	                : REFUSAL(EINVAL, "the PD must be allocated from id->verbs");
	if (error)
		destroy_cqs(id);
	else
		*init = full_init;
	return rcm_set_errno(error);
}

/* struct ibv_qp_init_attr_ex begins with the members of struct ibv_qp_init_attr. */
EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	const size_t common_bytes = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	struct ibv_qp_init_attr_ex extended = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	memcpy(&extended, init, common_bytes);
	if (rdma_create_qp_ex(id, &extended))
		return -1;
	memcpy(init, &extended, common_bytes);
	return 0;
}

EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	rcm_crash_if_destroyed(id, __func__);

	struct ibv_qp *qp = id->qp;

	if (!qp)
		misuse_crash("rdma_destroy_qp was called on an id that has no QP");

	/* Skip the lock in a signal handler, since the interrupted verb may hold it. */
	bool locks = !in_signal_handler_over_data_path();

	if (locks)
		rcm_lock();
	id->qp = NULL;
	if (locks)
		rcm_unlock();
	ibv_destroy_qp(qp);
	destroy_cqs(id);
}

EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *init)
{
	if (id->srq || !(init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
		return rcm_set_errno(EINVAL);
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd) {
		rcm_id_crash_if_no_device(id, "rdma_create_srq");
		init->pd = id->pd;
	}
	init->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
	id->srq = ibv_create_srq_ex(init->pd->context, init);
	return id->srq ? 0 : -1;
}

EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq_init_attr_ex extended = {
		.srq_context = init->srq_context,
		.attr = init->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_BASIC,
		.pd = pd,
	};
	int result = rdma_create_srq_ex(id, &extended);

	init->attr = extended.attr;
	return result;
}

EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	rcm_crash_if_destroyed(id, __func__);
	if (!id->srq)
		misuse_crash("rdma_destroy_srq was called on an id that has no SRQ");
	ibv_destroy_srq(id->srq);
	id->srq = NULL;
}
