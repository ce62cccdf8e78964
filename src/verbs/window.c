/* Memory windows. */
#include "verbs/entry.h"
#include "verbs/operations.h"

struct sn_mw {
	struct sn_object object;
	struct ibv_mw ibv;
	struct drv_mr drv;
};

static int destroy_mw(void *mw)
{
	return drv_mr_destroy(&((struct sn_mw *)mw)->drv);
}

static int revoke_mw(void *mw)
{
	return drv_mr_revoke(&((struct sn_mw *)mw)->drv);
}

static const struct object_kind mw_kind = {
	.create_verb = VERB_ALLOC_MW,
	.destroy_verb = VERB_DEALLOC_MW,
	.size = sizeof(struct sn_mw),
	.destroy = destroy_mw,
	.revoke = revoke_mw,
};

struct ibv_mw *verbs_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	if (replace_inherited_pd(&pd))
		return NULL;

	struct sn_mw *mw = object_new(pd->context, &mw_kind);

	if (!mw)
		return NULL;

	int error = drv_mw_create(&pd_of(pd)->drv, &mw->drv, type);

	mw->ibv = (struct ibv_mw){
		.context = pd->context,
		.pd = pd,
		.rkey = mw->drv.key,
		.handle = mw->drv.key,
		.type = type,
	};
	return object_finish_create(&mw->object, error, &mw->ibv);
}

int verbs_dealloc_mw(struct ibv_mw *mw)
{
	return object_destroy(&container_of(mw, struct sn_mw, ibv)->object);
}

/*
 * Binds a type 1 window. mw->rkey changes at once, and if the bind later completes in error, the
 * program must restore it.
 */
int verbs_bind_mw(struct ibv_qp *ibv, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct drv_qp *qp = &qp_of(ibv)->drv;
	struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { .mw = mw,
		             .rkey = ibv_inc_rkey(mw->rkey),
		             .bind_info = bind->bind_info },
	};
	int error = refuse_if_inherited(context_of(ibv->context));

	if (!error)
		error = apply_verb_faults(qp->device, VERB_BIND_MW, qp);
	if (!error)
		error = DEFERRING_SIGNAL_CALLS(drv_qp_bind_type_1(qp, &wr));
	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return set_errno(error);
}
