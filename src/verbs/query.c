/* The verbs that query a device, its port, and the GID and P_Key tables. */
#include <endian.h>

#include "driver/explain.h"
#include "hw/mtu.h"
#include "ib/lid.h"
#include "os/streams.h"
#include "util/clock.h"
#include "verbs/entry.h"
#include "verbs/operations.h"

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
	if (precheck_query(context, VERB_QUERY_DEVICE))
		return errno;
	*attr = (struct ibv_device_attr){
		.fw_ver = SHADOWNIC_VERSION,
		.node_guid = htobe64(spec_of(context)->guid),
		.sys_image_guid = htobe64(spec_of(context)->guid),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = DEVICE_VENDOR_ID,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
		                    IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT |
		                    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
		                    IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_SRQ_RESIZE,
		.max_qp = HW_MAX_QP,
		.max_qp_wr = HW_MAX_WR,
		.max_sge = HW_MAX_SGE,
		.max_sge_rd = HW_MAX_SGE,
		.max_cq = HW_MAX_CQ,
		.max_cqe = HW_MAX_CQE,
		.max_mr = HW_MAX_MR,
		.max_mw = HW_MAX_MW,
		.max_pd = HW_MAX_PD,
		.max_qp_rd_atom = HW_MAX_RD_ATOMIC,
		.max_res_rd_atom = HW_MAX_RD_ATOMIC * HW_MAX_QP,
		.max_qp_init_rd_atom = HW_MAX_RD_ATOMIC,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_ah = HW_MAX_AH,
		.max_mcast_grp = HW_MAX_ATTACHMENTS,
		.max_mcast_qp_attach = HW_MAX_ATTACHMENTS,
		.max_total_mcast_qp_attach = HW_MAX_ATTACHMENTS,
		.max_srq = HW_MAX_SRQ,
		.max_srq_wr = HW_MAX_WR,
		.max_srq_sge = HW_MAX_SGE,
		.max_pkeys = 1,
		.local_ca_ack_delay = ACK_DELAY,
		.phys_port_cnt = 1,
	};
	return 0;
}

int verbs_query_device_ex(struct ibv_context *context,
                          const struct ibv_query_device_ex_input *input,
                          struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex known = {
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
	};

	if (input && input->comp_mask)
		return set_errno(EINVAL);
	if (ibv_query_device(context, &known.orig_attr))
		return errno;
	known.device_cap_flags_ex = known.orig_attr.device_cap_flags;
	copy_out(attr, size, &known, sizeof(known));

	/* Older headers lack this member, so store it by its offset, if the caller has room. */
	uint32_t *phys_port_cnt_ex = MEMBER_AFTER(attr, xrc_odp_caps);

	if ((char *)(phys_port_cnt_ex + 1) <= (char *)attr + size)
		*phys_port_cnt_ex = 1;
	return 0;
}

/* The clock's whole count goes in tv_nsec, where programs written for mlx5 look for it. */
int verbs_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (precheck_query(context, VERB_QUERY_DEVICE))
		return errno;
	values->comp_mask &= IBV_VALUES_MASK_RAW_CLOCK;
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)clock_now_ns() };
	return 0;
}

int verbs_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                     size_t size)
{
	if (precheck_query(context, VERB_QUERY_PORT))
		return errno;

	bool is_up = port_status_of(context).is_up;
	struct ibv_port_attr known = {
		.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port_mtu_of(context_of(context)->device->spec),
		.gid_tbl_len = MAX_GIDS,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = HW_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_EDR,
		.phys_state = is_up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};

	if (!drv_check_range("port_num", port, HW_PORT, HW_PORT))
		return set_errno(EINVAL);
	if (spec_of(context)->is_infiniband) {
		known.link_layer = IBV_LINK_LAYER_INFINIBAND;
		known.lid = known.sm_lid = lid_of_port(spec_of(context)->gids);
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
	if (!drv_check_range("port_num", port, HW_PORT, HW_PORT))
		return set_errno(EINVAL);
	*speed = PORT_SPEED;
	return 0;
}

/* As on hardware, the table has empty entries after the addresses. */
static int check_gid_index(uint32_t port, uint32_t index)
{
	return set_errno(drv_check_range("port_num", port, HW_PORT, HW_PORT) &&
	                                 drv_check_range("index", index, 0, MAX_GIDS - 1)
	                         ? 0
	                         : EINVAL);
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	if (precheck_query(context, VERB_QUERY_GID) || check_gid_index(port, (uint32_t)index))
		return -1;

	struct hw_port_status status = port_status_of(context);
	/* A fault can move the port's GIDs to other indexes. This finds which GID is at `index`. */
	unsigned address = gid_table_address(status.first_gid_index, (unsigned)index);

	*gid = (union ibv_gid){ 0 };
	if (address < spec_of(context)->gid_count)
		memcpy(gid, &status.gids[address], sizeof(*gid));
	return 0;
}

/* Private to rdma-core, whose ibv_devinfo and pyverbs import it. */
EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	if (precheck_query(context, VERB_QUERY_GID_TYPE) || check_gid_index(port, index))
		return -1;
	*type = spec_of(context)->is_infiniband ? SYSFS_GID_TYPE_IB : SYSFS_GID_TYPE_ROCE_V2;
	return 0;
}

static bool has_address_at(struct ibv_context *context, unsigned index)
{
	return gid_table_address(port_status_of(context).first_gid_index, index) <
	       spec_of(context)->gid_count;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                             struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	if (flags || size < sizeof(*entry) || check_gid_index(port, index))
		return set_errno(EINVAL);
	if (!has_address_at(context, index))
		return set_errno(ENODATA);

	const struct device_spec *spec = spec_of(context);
	struct ibv_gid_entry known = {
		.gid_index = index,
		.port_num = port,
		.gid_type = spec->is_infiniband ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2,
		.ndev_ifindex =
			spec->is_infiniband ? 0 : AVOIDING_STDIO(if_nametoindex(spec->netdev)),
	};

	if (ibv_query_gid(context, HW_PORT, (int)index, &known.gid))
		return errno;
	copy_out(entry, size, &known, sizeof(known));
	return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                    size_t max_entries, uint32_t flags, size_t size)
{
	unsigned count = spec_of(context)->gid_count;
	unsigned first = port_status_of(context).first_gid_index;

	if (max_entries < count)
		return -set_errno(EINVAL);
	for (unsigned i = 0; i < count; i++)
		if (_ibv_query_gid_ex(context, HW_PORT, gid_table_index(first, i),
		                      (void *)((char *)entries + i * size), flags, size))
			return -errno;
	return count;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (precheck_query(context, VERB_QUERY_PKEY) ||
	    set_errno(drv_check_range("port_num", port, HW_PORT, HW_PORT) &&
	                              drv_check_range("index", (uint32_t)index, 0, 0)
	                      ? 0
	                      : EINVAL))
		return -1;
	*pkey = htobe16(DEFAULT_PKEY);
	return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	if (precheck_query(context, VERB_GET_PKEY_INDEX) || set_errno(port == HW_PORT ? 0 : EINVAL))
		return -1;
	return set_errno(be16toh(pkey) == DEFAULT_PKEY ? 0 : ENOENT) ? -1 : 0;
}
