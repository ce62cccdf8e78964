/* The verbs that query a device, its port, and the GID and P_Key tables. */
#include <endian.h>

#include "driver/explain.h"
#include "hw/mtu.h"
#include "ib/lid.h"
#include "os/streams.h"
#include "util/clock.h"
#include "verbs/adapter.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "verbs/route.h"

/* The macro of this name calls through the context. We define the function for older programs. */
#undef ibv_query_port

enum {
	DEFAULT_PKEY = 0xffff,
	WIDTH_4X = 2,
	SPEED_EDR = 32,
	PORT_SPEED = 1000, /* four EDR lanes, in units of 100 Mb/s */
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
	ACK_DELAY = 15,
	CLOCK_KHZ = 1000000, /* it counts nanoseconds */
	SYSFS_GID_TYPE_IB = 0,
	SYSFS_GID_TYPE_ROCE_V2 = 1,
};

/* An on-demand region serves every operation of each transport. */
enum {
	ODP_FLUSH = 1 << 6, /* older headers lack these two */
	ODP_ATOMIC_WRITE = 1 << 7,
	ODP_ON_UD = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
	ODP_ON_UC = ODP_ON_UD | IBV_ODP_SUPPORT_WRITE,
	ODP_ON_XRC = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV | IBV_ODP_SUPPORT_WRITE |
	             IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC,
	ODP_ON_RC = ODP_ON_UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | ODP_FLUSH |
	            ODP_ATOMIC_WRITE,
};

/* The caller's struct may differ in size from ours. Fields that we do not know of are zeroed. */
static void copy_out(void *to, size_t size, const void *from, size_t known)
{
	memset(to, 0, size);
	memcpy(to, from, size < known ? size : known);
}

/* Unlike other verbs, a query works on a context that was inherited through a fork. */
static int precheck_query(struct ibv_context *context, enum fault_verb verb)
{
	return context_is_inherited(context_of(context)) ? 0 : verb_precheck(context, verb);
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct adapter *adapter = &spec_of(context)->adapter;
	const uint64_t *limits = adapter->limits;

	if (precheck_query(context, VERB_QUERY_DEVICE))
		return errno;
	*attr = (struct ibv_device_attr){
		.fw_ver = SHADOWNIC_VERSION,
		.node_guid = htobe64(spec_of(context)->guid),
		.sys_image_guid = htobe64(spec_of(context)->guid),
		.max_mr_size = limits[LIMIT_MR_SIZE],
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = DEVICE_VENDOR_ID,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
		                    IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT |
		                    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
		                    IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_SRQ_RESIZE |
		                    IBV_DEVICE_XRC,
		.max_qp = (int)limits[LIMIT_QP],
		.max_qp_wr = (int)limits[LIMIT_QP_WR],
		.max_sge = (int)limits[LIMIT_SGE],
		.max_sge_rd = (int)min_u64(limits[LIMIT_READ_SGE], limits[LIMIT_SGE]),
		.max_cq = (int)limits[LIMIT_CQ],
		.max_cqe = (int)limits[LIMIT_CQE],
		.max_mr = (int)limits[LIMIT_MR],
		.max_mw = (int)limits[LIMIT_MW],
		.max_pd = (int)limits[LIMIT_PD],
		.max_qp_rd_atom = (int)limits[LIMIT_RESPONDER_READS],
		.max_res_rd_atom = (int)(limits[LIMIT_RESPONDER_READS] * limits[LIMIT_QP]),
		.max_qp_init_rd_atom = (int)limits[LIMIT_REQUESTER_READS],
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_ah = (int)limits[LIMIT_AH],
		.max_mcast_grp = HW_MAX_ATTACHMENTS,
		.max_mcast_qp_attach = HW_MAX_ATTACHMENTS,
		.max_total_mcast_qp_attach = HW_MAX_ATTACHMENTS,
		.max_srq = (int)limits[LIMIT_SRQ],
		.max_srq_wr = (int)limits[LIMIT_SRQ_WR],
		.max_srq_sge = (int)limits[LIMIT_SRQ_SGE],
		.max_pkeys = 1,
		.local_ca_ack_delay = ACK_DELAY,
		.phys_port_cnt = adapter->port_count,
	};
	adapter_restrict_attr(adapter, attr);
	return 0;
}

int verbs_query_device_ex(struct ibv_context *context,
                          const struct ibv_query_device_ex_input *input,
                          struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex known = {
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
		.odp_caps = { .general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		              .per_transport_caps = { ODP_ON_RC, ODP_ON_UC, ODP_ON_UD } },
		.xrc_odp_caps = ODP_ON_XRC,
		.max_dm_size = HW_MAX_DM_BYTES,
	};

	if (input && input->comp_mask)
		return set_errno(EINVAL);
	if (ibv_query_device(context, &known.orig_attr))
		return errno;
	known.device_cap_flags_ex = known.orig_attr.device_cap_flags | DEVICE_FLUSH_GLOBAL_FLAG |
	                            DEVICE_ATOMIC_WRITE_FLAG;
	adapter_restrict_attr_ex(&spec_of(context)->adapter, &known);
	copy_out(attr, size, &known, sizeof(known));

	/* Older headers lack this member, so store it by its offset, if the caller has room. */
	uint32_t *phys_port_cnt_ex = MEMBER_AFTER(attr, xrc_odp_caps);

	if ((char *)(phys_port_cnt_ex + 1) <= (char *)attr + size)
		*phys_port_cnt_ex = known.orig_attr.phys_port_cnt;
	return 0;
}

/* The clock's whole count goes in tv_nsec, where programs written for mlx5 look for it. */
int verbs_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (precheck_query(context, VERB_QUERY_DEVICE))
		return errno;
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return set_errno_for("ibv_query_rt_values_ex",
		                     REFUSAL(EINVAL, "comp_mask is %#x, which has an unknown bit",
		                             values->comp_mask));
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)clock_now_ns() };
	return 0;
}

int verbs_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                     size_t size)
{
	const struct device_spec *spec = spec_of(context);

	if (precheck_query(context, VERB_QUERY_PORT) ||
	    set_errno(route_check_port(spec, "port_num", port)))
		return errno;

	bool is_up = !(port_status_of(context).ports_down >> port & 1) &&
	             port != spec->adapter.down_port;
	struct ibv_port_attr known = {
		.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port_mtu_of(spec),
		.gid_tbl_len = (int)spec->adapter.limits[LIMIT_GID_TABLE],
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = (uint32_t)spec->adapter.limits[LIMIT_MESSAGE],
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = is_up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};

	if (spec->is_infiniband) {
		known.link_layer = IBV_LINK_LAYER_INFINIBAND;
		known.lid = known.sm_lid = lid_of_port(spec->gids);
		known.port_cap_flags = IBV_PORT_CM_SUP;
		known.flags = 0;
	}
	copy_out(attr, size, &known, sizeof(known));
	return 0;
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port,
                          struct _compat_ibv_port_attr *attr)
{
	return verbs_query_port(context, port, (struct ibv_port_attr *)attr,
	                        offsetof(struct ibv_port_attr, port_cap_flags2));
}

EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	if (precheck_query(context, VERB_QUERY_PORT_SPEED))
		return errno;
	if (route_check_port(spec_of(context), "port_num", port))
		return set_errno(EINVAL);
	*speed = PORT_SPEED;
	return 0;
}

/* As on hardware, the table has empty entries after the addresses. */
static int check_gid_index(struct ibv_context *context, uint32_t port, uint32_t index)
{
	const struct device_spec *spec = spec_of(context);
	uint32_t length = (uint32_t)spec->adapter.limits[LIMIT_GID_TABLE];

	if (route_check_port(spec, "port_num", port) ||
	    !drv_is_in_range("index", index, 0, length - 1))
		return set_errno(EINVAL);
	return 0;
}

/* NULL if the entry is empty. A fault can move the port's GIDs to other indexes. */
static const struct gid_entry *entry_at(struct ibv_context *context, uint32_t port, uint32_t index)
{
	return gid_entry_at(spec_of(context), port, index, port_status_of(context).first_gid_index);
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	if (precheck_query(context, VERB_QUERY_GID) ||
	    check_gid_index(context, port, (uint32_t)index))
		return -1;

	struct hw_port_status status = port_status_of(context);
	const struct gid_entry *entry =
		gid_entry_at(spec_of(context), port, (unsigned)index, status.first_gid_index);

	*gid = (union ibv_gid){ 0 };
	if (entry)
		memcpy(gid, &status.gids[entry->address], sizeof(*gid));
	return 0;
}

/* Private to rdma-core, whose ibv_devinfo and pyverbs import it. */
EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	if (precheck_query(context, VERB_QUERY_GID_TYPE) || check_gid_index(context, port, index))
		return -1;

	const struct gid_entry *entry = entry_at(context, port, index);

	*type = spec_of(context)->is_infiniband || (entry && entry->is_v1) ? SYSFS_GID_TYPE_IB
	                                                                   : SYSFS_GID_TYPE_ROCE_V2;
	return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                             struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	if (flags || size < sizeof(*entry) || check_gid_index(context, port, index))
		return set_errno(EINVAL);

	const struct device_spec *spec = spec_of(context);
	const struct gid_entry *found = entry_at(context, port, index);
	struct ibv_gid_entry known = { .gid_index = index,
		                       .port_num = port,
		                       .gid_type = IBV_GID_TYPE_IB };

	if (!found)
		return set_errno(ENODATA);
	if (!spec->is_infiniband) {
		known.gid_type = found->is_v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
		known.ndev_ifindex = AVOIDING_STDIO(if_nametoindex(spec->netdev));
	}
	if (ibv_query_gid(context, (uint8_t)port, (int)index, &known.gid))
		return errno;
	copy_out(entry, size, &known, sizeof(known));
	return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                    size_t max_entries, uint32_t flags, size_t size)
{
	const struct device_spec *spec = spec_of(context);
	bool has_moved = port_status_of(context).first_gid_index;
	char *next = (char *)entries;

	if (max_entries < spec->entry_count)
		return -set_errno(EINVAL);
	for (unsigned port = 1; port <= spec->adapter.port_count; port++) {
		for (unsigned i = 0; i < spec->entry_count; i++) {
			if (spec->entries[i].port != port)
				continue;
			if (_ibv_query_gid_ex(context, port,
			                      gid_entry_index(spec, &spec->entries[i], has_moved),
			                      (void *)next, flags, size))
				return -errno;
			next += size;
		}
	}
	return spec->entry_count;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (precheck_query(context, VERB_QUERY_PKEY) ||
	    set_errno(route_check_port(spec_of(context), "port_num", port)) ||
	    set_errno(drv_is_in_range("index", (uint32_t)index, 0, 0) ? 0 : EINVAL))
		return -1;
	*pkey = htobe16(DEFAULT_PKEY);
	return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	if (precheck_query(context, VERB_GET_PKEY_INDEX) ||
	    set_errno(route_check_port(spec_of(context), "port_num", port)))
		return -1;
	return set_errno(be16toh(pkey) == DEFAULT_PKEY ? 0 : ENOENT) ? -1 : 0;
}
