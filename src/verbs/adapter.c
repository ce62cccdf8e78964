/* The checks of control verbs, and the answers to queries. See adapter.h. */
#include "verbs/adapter.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "hw/mtu.h"
#include "ib/feth.h"
#include "ib/rdma_abi.h"
#include "util/base.h"

int adapter_refuse(int error, const char *format, ...)
{
	char reason[MESSAGE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	explain(EXPLAIN_LIMIT, "%s", reason);
	return REFUSAL(error, "%s", reason);
}

int adapter_require(const struct device_spec *spec, enum adapter_feature feature, const char *what)
{
	if (adapter_has(&spec->adapter, feature))
		return 0;
	return adapter_refuse(EOPNOTSUPP, "%s lacks %s (%s=no)", spec->name, what,
	                      adapter_keys[KEY_OF_FIRST_FEATURE + feature]);
}

int adapter_check_limit(const struct device_spec *spec, enum adapter_limit limit, const char *name,
                        uint64_t value)
{
	uint64_t most = spec->adapter.limits[limit];

	if (value <= most || most == default_adapter.limits[limit])
		return 0;
	return adapter_refuse(EINVAL, "%s is %" PRIu64 ", and %s has %s=%" PRIu64, name, value,
	                      spec->name, adapter_keys[limit], most);
}

static int check_type(const struct device_spec *spec, enum ibv_qp_type type)
{
	if (type == IBV_QPT_UC)
		return adapter_require(spec, FEATURE_UC, "UC QPs");
	if (type == IBV_QPT_UD)
		return adapter_require(spec, FEATURE_UD, "UD QPs");
	if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		return adapter_require(spec, FEATURE_XRC, "XRC");
	return 0;
}

int adapter_check_qp(const struct device_spec *spec, const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (check_type(spec, init->qp_type))
		return EOPNOTSUPP;
	if (adapter_check_limit(spec, LIMIT_QP_WR, "max_send_wr", cap->max_send_wr) ||
	    adapter_check_limit(spec, LIMIT_SGE, "max_send_sge", cap->max_send_sge) ||
	    adapter_check_limit(spec, LIMIT_INLINE, "max_inline_data", cap->max_inline_data))
		return EINVAL;
	if (!init->srq &&
	    (adapter_check_limit(spec, LIMIT_QP_WR, "max_recv_wr", cap->max_recv_wr) ||
	     adapter_check_limit(spec, LIMIT_SGE, "max_recv_sge", cap->max_recv_sge)))
		return EINVAL;
	return 0;
}

int adapter_check_operations(const struct device_spec *spec, uint64_t operations)
{
	static const struct {
		uint64_t operations;
		enum adapter_feature feature;
		const char *what;
	} needs[] = {
		{ IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
		  FEATURE_ATOMICS, "atomics" },
		{ IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV, FEATURE_INVALIDATE,
		  "invalidation" },
		{ IBV_QP_EX_WITH_BIND_MW, FEATURE_WINDOWS, "memory windows" },
		{ IBV_QP_EX_WITH_ATOMIC_WRITE, FEATURE_ATOMIC_WRITE, "ATOMIC WRITE" },
		{ IBV_QP_EX_WITH_FLUSH, FEATURE_FLUSH, "FLUSH" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
		if ((operations & needs[i].operations) &&
		    adapter_require(spec, needs[i].feature, needs[i].what))
			return EOPNOTSUPP;
	return 0;
}

int adapter_check_modify(const struct device_spec *spec, const struct ibv_qp_attr *attr, int mask)
{
	if ((mask & IBV_QP_PATH_MTU) && attr->path_mtu <= IBV_MTU_4096 &&
	    128U << attr->path_mtu > spec->adapter.mtu)
		return adapter_refuse(EINVAL, "path_mtu is IBV_MTU_%u, and %s has mtu=%u",
		                      128U << attr->path_mtu, spec->name, spec->adapter.mtu);
	if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) &&
	    adapter_check_limit(spec, LIMIT_REQUESTER_READS, "max_rd_atomic", attr->max_rd_atomic))
		return EINVAL;
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		return adapter_check_limit(spec, LIMIT_RESPONDER_READS, "max_dest_rd_atomic",
		                           attr->max_dest_rd_atomic);
	return 0;
}

int adapter_check_srq(const struct device_spec *spec, const struct ibv_srq_attr *attr)
{
	if (adapter_require(spec, FEATURE_SRQ, "SRQs"))
		return EOPNOTSUPP;
	if (adapter_check_limit(spec, LIMIT_SRQ_WR, "max_wr", attr->max_wr))
		return EINVAL;
	return adapter_check_limit(spec, LIMIT_SRQ_SGE, "max_sge", attr->max_sge);
}

int adapter_check_region(const struct device_spec *spec, size_t length, unsigned *access)
{
	/* A peer that has atomics then gets an access error. Invalid flags stay, to be refused. */
	if (!adapter_has(&spec->adapter, FEATURE_ATOMICS) && (*access & IBV_ACCESS_LOCAL_WRITE))
		*access &= ~(unsigned)IBV_ACCESS_REMOTE_ATOMIC;
	if ((*access & FETH_ANY_ACCESS) && adapter_require(spec, FEATURE_FLUSH, "FLUSH"))
		return EOPNOTSUPP;
	if (*access & IBV_ACCESS_ON_DEMAND)
		return adapter_require(spec, FEATURE_ODP, "on-demand paging");
	return adapter_check_limit(spec, LIMIT_MR_SIZE, "length", length);
}

static unsigned lacking_flags(const struct adapter *adapter)
{
	static const unsigned flags[FEATURE_COUNT] = {
		[FEATURE_XRC] = IBV_DEVICE_XRC,
		[FEATURE_SRQ] = IBV_DEVICE_SRQ_RESIZE,
		[FEATURE_SRQ_RESIZE] = IBV_DEVICE_SRQ_RESIZE,
		[FEATURE_WINDOWS] = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
		[FEATURE_INVALIDATE] = IBV_DEVICE_MEM_MGT_EXTENSIONS,
	};
	unsigned lacking = 0;

	for (enum adapter_feature feature = 0; feature < FEATURE_COUNT; feature++)
		lacking |= adapter_has(adapter, feature) ? 0 : flags[feature];
	return lacking;
}

void adapter_restrict_attr(const struct adapter *adapter, struct ibv_device_attr *attr)
{
	attr->device_cap_flags &= ~lacking_flags(adapter);
	if (!adapter_has(adapter, FEATURE_ATOMICS))
		attr->atomic_cap = IBV_ATOMIC_NONE;
	if (!adapter_has(adapter, FEATURE_WINDOWS))
		attr->max_mw = 0;
	if (!adapter_has(adapter, FEATURE_SRQ))
		attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
	if (!adapter_has(adapter, FEATURE_MULTICAST))
		attr->max_mcast_grp = attr->max_mcast_qp_attach = attr->max_total_mcast_qp_attach =
			0;
}

void adapter_restrict_attr_ex(const struct adapter *adapter, struct ibv_device_attr_ex *attr)
{
	if (!adapter_has(adapter, FEATURE_TIMESTAMPS))
		attr->completion_timestamp_mask = attr->hca_core_clock = 0;
	if (!adapter_has(adapter, FEATURE_ODP))
		attr->odp_caps = (struct ibv_odp_caps){ 0 };
	if (!adapter_has(adapter, FEATURE_ODP) || !adapter_has(adapter, FEATURE_XRC))
		attr->xrc_odp_caps = 0;
	if (!adapter_has(adapter, FEATURE_DEVICE_MEMORY))
		attr->max_dm_size = 0;
	if (!adapter_has(adapter, FEATURE_FLUSH))
		attr->device_cap_flags_ex &= ~DEVICE_FLUSH_FLAGS;
	if (!adapter_has(adapter, FEATURE_ATOMIC_WRITE))
		attr->device_cap_flags_ex &= ~DEVICE_ATOMIC_WRITE_FLAG;
}
