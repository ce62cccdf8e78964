/* Replaces those of a context's operations that a profile's adapter lacks, or does differently. */
#include "ib/feth.h"
#include "verbs/adapter.h"
#include "verbs/entry.h"
#include "verbs/operations.h"

static int refuse(struct ibv_context *context, const char *verb, enum adapter_feature feature)
{
	return set_errno_for(verb, adapter_require(spec_of(context), feature, verb));
}

#define REFUSE_TO_CREATE(type, verb, attributes, feature)                                       \
	static struct type *refuse_##verb(struct ibv_context *context, struct attributes *init) \
	{                                                                                       \
		refuse(context, "ibv_" #verb, feature);                                         \
		return NULL;                                                                    \
	}

REFUSE_TO_CREATE(ibv_qp, create_qp_ex, ibv_qp_init_attr_ex, FEATURE_QP_EX)
REFUSE_TO_CREATE(ibv_cq_ex, create_cq_ex, ibv_cq_init_attr_ex, FEATURE_CQ_EX)
REFUSE_TO_CREATE(ibv_td, alloc_td, ibv_td_init_attr, FEATURE_THREAD_DOMAINS)
REFUSE_TO_CREATE(ibv_pd, alloc_parent_domain, ibv_parent_domain_init_attr, FEATURE_PARENT_DOMAINS)
REFUSE_TO_CREATE(ibv_xrcd, open_xrcd, ibv_xrcd_init_attr, FEATURE_XRC)
REFUSE_TO_CREATE(ibv_dm, alloc_dm, ibv_alloc_dm_attr, FEATURE_DEVICE_MEMORY)

static struct ibv_mw *refuse_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	refuse(pd->context, "ibv_alloc_mw", FEATURE_WINDOWS);
	return NULL;
}

static int refuse_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                            struct ibv_sge *sges, uint32_t count)
{
	return refuse(pd->context, "ibv_advise_mr", FEATURE_ODP);
}

static int refuse_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	return refuse(context, "ibv_query_rt_values_ex", FEATURE_TIMESTAMPS);
}

/* MANA's provider, the one that lacks this, returns the errno negated. */
static int arm_unless_solicited(struct ibv_cq *cq, int solicited_only)
{
	if (!solicited_only)
		return context_of(cq->context)->req_notify_cq(cq, 0);
	return -set_errno_for("ibv_req_notify_cq",
	                      adapter_require(spec_of(cq->context), FEATURE_SOLICITED_ONLY,
	                                      "arming for solicited completions alone"));
}

/* Returns FEATURE_COUNT if every adapter has the opcode. */
static enum adapter_feature feature_of(enum ibv_wr_opcode opcode)
{
	switch ((int)opcode) {
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return FEATURE_ATOMICS;
	case IBV_WR_LOCAL_INV:
	case IBV_WR_SEND_WITH_INV:
		return FEATURE_INVALIDATE;
	case IBV_WR_BIND_MW:
		return FEATURE_WINDOWS;
	case IBV_WR_ATOMIC_WRITE:
		return FEATURE_ATOMIC_WRITE;
	case IBV_WR_FLUSH:
		return FEATURE_FLUSH;
	default:
		return FEATURE_COUNT;
	}
}

static uint64_t length_of(const struct ibv_send_wr *wr)
{
	uint64_t length = 0;

	for (int i = 0; i < wr->num_sge && i < HW_MAX_SGE; i++)
		length += wr->sg_list[i].length;
	return length;
}

/* Providers refuse an opcode that they lack with EINVAL. */
int adapter_check_wr(const struct device_spec *spec, const struct ibv_send_wr *wr)
{
	enum adapter_feature feature = feature_of(wr->opcode);

	if (feature != FEATURE_COUNT && !adapter_has(&spec->adapter, feature))
		return adapter_refuse(EINVAL, "opcode is %d, and %s has %s=no", wr->opcode,
		                      spec->name, adapter_keys[KEY_OF_FIRST_FEATURE + feature]);
	/* These have no SGEs, so num_sge may hold anything. */
	if (wr->opcode == IBV_WR_BIND_MW || wr->opcode == IBV_WR_LOCAL_INV)
		return 0;
	if (wr->opcode == IBV_WR_RDMA_READ &&
	    adapter_check_limit(spec, LIMIT_READ_SGE, "num_sge of a READ", (uint32_t)wr->num_sge))
		return EINVAL;
	if (spec->adapter.limits[LIMIT_MESSAGE] == HW_MAX_MESSAGE)
		return 0;
	return adapter_check_limit(spec, LIMIT_MESSAGE, "the message's length", length_of(wr));
}

static bool ignores_inline(const struct adapter *adapter, const struct ibv_send_wr *wr)
{
	return (wr->send_flags & IBV_SEND_INLINE) && adapter_has(adapter, FEATURE_IGNORES_INLINE);
}

static bool sets_rkey(const struct adapter *adapter, const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_BIND_MW && adapter_has(adapter, FEATURE_BIND_SETS_RKEY);
}

/* Posts a copy, because the program's WR may be read-only or shared between threads. */
static int post_one(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	const struct device_spec *spec = spec_of(qp->context);
	struct ibv_send_wr copy = *wr;
	struct ibv_send_wr *bad_wr;

	if (set_errno_for("ibv_post_send", adapter_check_wr(spec, wr)))
		return EINVAL;
	copy.next = NULL;
	if (ignores_inline(&spec->adapter, wr)) {
		copy.send_flags &= ~(unsigned)IBV_SEND_INLINE;
		if (!atomic_exchange(&qp_of(qp)->has_ignored_inline, true))
			explain(EXPLAIN_LIMIT,
			        "%s ignores IBV_SEND_INLINE (ignores-inline=yes), so the data "
			        "needs an lkey, and must stay until the WR completes",
			        spec->name);
	}

	int error = verbs_post_send(qp, &copy, &bad_wr);

	/* A bind changes only the lowest 8 bits of a key. */
	if (!error && sets_rkey(&spec->adapter, wr))
		wr->bind_mw.mw->rkey = (wr->bind_mw.mw->rkey & ~0xffU) | (wr->bind_mw.rkey & 0xffU);
	return error;
}

/* Whether the profile refuses or changes any WR of the chain. */
static bool has_affected_wr(const struct device_spec *spec, const struct ibv_send_wr *wr)
{
	/* The bound ends a chain that is a loop, which the driver then refuses. */
	for (int i = 0; wr && i <= HW_MAX_WR; i++, wr = wr->next) {
		if (ignores_inline(&spec->adapter, wr) || sets_rkey(&spec->adapter, wr) ||
		    adapter_check_wr(spec, wr))
			return true;
	}
	return false;
}

static int post_send_checked(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	if (!has_affected_wr(spec_of(qp->context), wr))
		return verbs_post_send(qp, wr, bad_wr);
	for (; wr; wr = wr->next) {
		int error = post_one(qp, wr);

		if (error) {
			*bad_wr = wr;
			return error;
		}
	}
	return 0;
}

bool adapter_limits_wr_size(const struct adapter *adapter)
{
	return adapter->limits[LIMIT_READ_SGE] < adapter->limits[LIMIT_SGE] ||
	       adapter->limits[LIMIT_MESSAGE] < HW_MAX_MESSAGE;
}

void adapter_replace_operations(const struct adapter *adapter, struct verbs_context *verbs)
{
	struct ibv_context_ops *operations = &verbs->context.ops;

	if (adapter->features != default_adapter.features || adapter_limits_wr_size(adapter))
		operations->post_send = post_send_checked;
	if (!adapter_has(adapter, FEATURE_SOLICITED_ONLY)) {
		context_of(&verbs->context)->req_notify_cq = operations->req_notify_cq;
		operations->req_notify_cq = arm_unless_solicited;
	}
	if (!adapter_has(adapter, FEATURE_WINDOWS))
		operations->alloc_mw = refuse_alloc_mw;
	if (!adapter_has(adapter, FEATURE_QP_EX))
		verbs->create_qp_ex = refuse_create_qp_ex;
	if (!adapter_has(adapter, FEATURE_CQ_EX))
		verbs->create_cq_ex = refuse_create_cq_ex;
	if (!adapter_has(adapter, FEATURE_THREAD_DOMAINS))
		verbs->alloc_td = refuse_alloc_td;
	if (!adapter_has(adapter, FEATURE_PARENT_DOMAINS))
		verbs->alloc_parent_domain = refuse_alloc_parent_domain;
	if (!adapter_has(adapter, FEATURE_XRC))
		verbs->open_xrcd = refuse_open_xrcd;
	if (!adapter_has(adapter, FEATURE_DEVICE_MEMORY))
		verbs->alloc_dm = refuse_alloc_dm;
	if (!adapter_has(adapter, FEATURE_ODP))
		verbs->advise_mr = refuse_advise_mr;
	if (!adapter_has(adapter, FEATURE_TIMESTAMPS))
		verbs->query_rt_values = refuse_query_rt_values;
}
