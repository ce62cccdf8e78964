#include <sys/mman.h>

#include "harness/harness.h"

enum {
	PSN_COUNT = 1 << 24
};

struct endpoint_options endpoint_defaults(enum ibv_qp_type type)
{
	return (struct endpoint_options){
		.type = type,
		.size = 64 * KIB,
		.cap = { .max_send_wr = 64,
		         .max_recv_wr = 64,
		         .max_send_sge = 15,
		         .max_recv_sge = 15,
		         .max_inline_data = 256 },
		.qp_access = REMOTE_ACCESS,
		.mtu = IBV_MTU_4096,
		.timeout = (uint8_t)setting("TEST_ACK_TIMEOUT", 14),
		.retry_cnt = 7,
		.rnr_retry = 7,
		.min_rnr_timer = 12,
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
	};
}

static uint8_t gid_index(void)
{
	return (uint8_t)setting("TEST_GID_INDEX", 0);
}

struct ibv_context *open_device(int index)
{
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);

	require(devices && index < count);

	struct ibv_context *context = ibv_open_device(devices[index]);

	require(context);
	ibv_free_device_list(devices);
	return context;
}

void *map_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(memory != MAP_FAILED);
	return memory;
}

static struct ibv_cq *create_cq(struct endpoint *endpoint, uint32_t depth)
{
	int size = endpoint->options.cq_size ? endpoint->options.cq_size : (int)depth;
	struct ibv_cq *cq = ibv_create_cq(endpoint->context, size, endpoint, endpoint->channel, 0);

	require(cq);
	return cq;
}

struct ibv_qp_init_attr endpoint_qp_attributes(const struct endpoint *endpoint)
{
	return (struct ibv_qp_init_attr){
		.send_cq = endpoint->send_cq,
		.recv_cq = endpoint->recv_cq,
		.srq = endpoint->srq,
		.cap = endpoint->options.cap,
		.qp_type = endpoint->options.type,
	};
}

struct ibv_qp *endpoint_create_qp(const struct endpoint *endpoint)
{
	struct ibv_qp_init_attr init = endpoint_qp_attributes(endpoint);
	struct ibv_qp *qp = ibv_create_qp(endpoint->pd, &init);

	require(qp);
	return qp;
}

struct ibv_qp *endpoint_create_qp_ex(const struct endpoint *endpoint, uint64_t operations)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = endpoint->send_cq,
		.recv_cq = endpoint->recv_cq,
		.cap = endpoint->options.cap,
		.qp_type = endpoint->options.type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = endpoint->pd,
		.send_ops_flags = operations,
	};

	return ibv_create_qp_ex(endpoint->context, &init);
}

static void create_queues(struct endpoint *endpoint)
{
	const struct ibv_qp_cap *cap = &endpoint->options.cap;
	struct ibv_srq_init_attr shared = { .attr = { cap->max_recv_wr, cap->max_recv_sge } };

	if (endpoint->options.with_channel) {
		endpoint->channel = ibv_create_comp_channel(endpoint->context);
		require(endpoint->channel);
	}
	if (endpoint->options.with_srq) {
		endpoint->srq = ibv_create_srq(endpoint->pd, &shared);
		require(endpoint->srq);
	}
	endpoint->send_cq = create_cq(endpoint, cap->max_send_wr);
	endpoint->recv_cq = create_cq(endpoint, cap->max_recv_wr);
	endpoint->qp = endpoint_create_qp(endpoint);
}

struct endpoint *endpoint_open(struct endpoint_options options)
{
	struct endpoint *endpoint = zeroed(1, sizeof(*endpoint));
	struct address *local = &endpoint->local;
	struct ibv_port_attr port;

	endpoint->options = options;
	endpoint->context = open_device(options.device);
	require(ibv_query_port(endpoint->context, PORT, &port) == 0);
	if (options.mtu > port.active_mtu)
		endpoint->options.mtu = port.active_mtu;
	require(ibv_query_gid(endpoint->context, PORT, gid_index(), &local->gid) == 0);
	endpoint->pd = ibv_alloc_pd(endpoint->context);
	require(endpoint->pd);
	endpoint->buffer = map_memory(options.size);
	local->iova = options.iova ? options.iova : (uintptr_t)endpoint->buffer;
	endpoint->mr = ibv_reg_mr_iova(endpoint->pd, endpoint->buffer, options.size, local->iova,
	                               FULL_ACCESS);
	require(endpoint->mr);
	create_queues(endpoint);
	local->rkey = endpoint->mr->rkey;
	local->qpn = endpoint->qp->qp_num;
	/* So that the PSNs of almost any test wrap around. */
	local->psn = PSN_COUNT - 1 - local->qpn % 13;
	return endpoint;
}

void endpoint_close(struct endpoint *endpoint)
{
	require(!endpoint->qp || ibv_destroy_qp(endpoint->qp) == 0);
	require(!endpoint->ah || ibv_destroy_ah(endpoint->ah) == 0);
	require(!endpoint->srq || ibv_destroy_srq(endpoint->srq) == 0);
	require(!endpoint->send_cq || ibv_destroy_cq(endpoint->send_cq) == 0);
	require(!endpoint->recv_cq || ibv_destroy_cq(endpoint->recv_cq) == 0);
	require(!endpoint->channel || ibv_destroy_comp_channel(endpoint->channel) == 0);
	require(!endpoint->mr || ibv_dereg_mr(endpoint->mr) == 0);
	require(!endpoint->pd || ibv_dealloc_pd(endpoint->pd) == 0);
	require(ibv_close_device(endpoint->context) == 0);
	require(munmap(endpoint->buffer, endpoint->options.size) == 0);
	free(endpoint);
}

static struct ibv_ah_attr route_to_remote(const struct endpoint *endpoint)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = endpoint->remote.gid, .sgid_index = gid_index(), .hop_limit = 64 },
		.is_global = 1,
		.port_num = PORT,
	};
}

/* As in ibv_modify_qp(3). */
static int required_mask(enum ibv_qp_type type, enum ibv_qp_state to)
{
	int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int retries =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	if (to == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (to == IBV_QPS_RTR)
		return (type == IBV_QPT_UD ? 0 : path) | (type == IBV_QPT_RC ? responder : 0);
	return IBV_QP_SQ_PSN | (type == IBV_QPT_RC ? retries : 0);
}

int endpoint_step(const struct endpoint *endpoint, enum ibv_qp_state to, struct ibv_qp_attr *attr)
{
	const struct endpoint_options *options = &endpoint->options;

	*attr = (struct ibv_qp_attr){
		.qp_state = to,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = options->qp_access,
		.ah_attr = route_to_remote(endpoint),
		.path_mtu = options->mtu,
		.dest_qp_num = endpoint->remote.qpn,
		.rq_psn = endpoint->remote.psn,
		.sq_psn = endpoint->local.psn,
		.timeout = options->timeout,
		.retry_cnt = options->retry_cnt,
		.rnr_retry = options->rnr_retry,
		.min_rnr_timer = options->min_rnr_timer,
		.max_rd_atomic = options->max_rd_atomic,
		.max_dest_rd_atomic = options->max_dest_rd_atomic,
	};
	return IBV_QP_STATE | required_mask(options->type, to);
}

void endpoint_bring_to(struct endpoint *endpoint, struct address remote, enum ibv_qp_state state)
{
	endpoint->remote = remote;
	for (enum ibv_qp_state to = IBV_QPS_INIT; to <= state; to++) {
		struct ibv_qp_attr attr;
		int mask = endpoint_step(endpoint, to, &attr);

		assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), 0);
	}
	if (endpoint->options.type != IBV_QPT_UD)
		return;

	struct ibv_ah_attr route = route_to_remote(endpoint);

	require(!endpoint->ah || ibv_destroy_ah(endpoint->ah) == 0);
	endpoint->ah = ibv_create_ah(endpoint->pd, &route);
	require(endpoint->ah);
}

void move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
}

void endpoints_connect(struct endpoint *one, struct endpoint *other)
{
	endpoint_bring_to(one, other->local, IBV_QPS_RTS);
	endpoint_bring_to(other, one->local, IBV_QPS_RTS);
}

void endpoint_connect_peer(struct endpoint *endpoint, struct peer *peer)
{
	struct address remote;

	peer_write(peer, &endpoint->local, sizeof(endpoint->local));
	peer_read(peer, &remote, sizeof(remote));
	endpoint_bring_to(endpoint, remote, IBV_QPS_RTS);
	peer_meet(peer);
}

struct endpoint *endpoint_open_to(struct peer *peer, struct endpoint_options options)
{
	struct endpoint *endpoint = endpoint_open(options);

	endpoint_connect_peer(endpoint, peer);
	return endpoint;
}

struct pair pair_open(struct endpoint_options options)
{
	struct pair pair = { endpoint_open(options), endpoint_open(options) };

	endpoints_connect(pair.sender, pair.receiver);
	return pair;
}

void pair_close(struct pair pair)
{
	endpoint_close(pair.sender);
	endpoint_close(pair.receiver);
}
