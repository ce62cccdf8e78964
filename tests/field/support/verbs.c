#include <fcntl.h>
#include <poll.h>

#include "support.h"

struct host host = { .port = 1, .peer_fd = -1 };

void give_up(const char *why)
{
	(void)fprintf(stderr, "giving up: %s\n", why);
	exit(1);
}

void report_wrong_result(const char *what)
{
	(void)fprintf(stderr, "wrong result: %s\n", what);
	exit(3);
}

void host_use(struct ibv_context *context)
{
	host.context = context;
	require(fcntl(context->async_fd, F_SETFL, O_NONBLOCK) == 0);
}

void host_open(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(devices && devices[0]);

	struct ibv_context *context = ibv_open_device(devices[0]);

	ibv_free_device_list(devices);
	require(context);
	host_use(context);
	host.pd = ibv_alloc_pd(context);
	require(host.pd && ibv_query_gid(context, host.port, host.gid_index, &host.gid) == 0);
}

void host_close(void)
{
	require(ibv_dealloc_pd(host.pd) == 0 && ibv_close_device(host.context) == 0);
}

struct ibv_qp *create_qp(struct ibv_cq *send_cq, struct ibv_cq *recv_cq, uint32_t depth)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { depth, depth, 1, 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(host.pd, &attr);

	require(qp);
	return qp;
}

int connect_qp(struct ibv_qp *qp, struct address peer)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		                       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct ibv_qp_attr attr = {
		.port_num = host.port,
		.qp_access_flags = FULL_ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer.qpn,
		.ah_attr = { .is_global = 1,
		             .grh = { .dgid = peer.gid,
		                      .sgid_index = (uint8_t)host.gid_index,
		                      .hop_limit = 64 },
		             .port_num = host.port },
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int error = 0;

	for (size_t i = 0; !error && i < sizeof(steps) / sizeof(steps[0]); i++) {
		attr.qp_state = steps[i].state;
		error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask);
	}
	return error;
}

struct endpoint endpoint_open(uint32_t depth, struct ibv_comp_channel *channel)
{
	struct endpoint endpoint = { .buffer = calloc(1, BUFFER_SIZE) };

	require(endpoint.buffer);
	endpoint.mr = ibv_reg_mr(host.pd, endpoint.buffer, BUFFER_SIZE, FULL_ACCESS);
	require(endpoint.mr);
	endpoint.cq = ibv_create_cq(host.context, 2 * (int)depth, NULL, channel, 0);
	require(endpoint.cq);
	endpoint.qp = create_qp(endpoint.cq, endpoint.cq, depth);
	return endpoint;
}

void endpoint_close(struct endpoint *endpoint)
{
	require(ibv_destroy_qp(endpoint->qp) == 0);
	require(ibv_destroy_cq(endpoint->cq) == 0);
	require(ibv_dereg_mr(endpoint->mr) == 0);
	free(endpoint->buffer);
}

struct address address_of(const struct endpoint *endpoint)
{
	return (struct address){ host.gid, endpoint->qp->qp_num, endpoint->mr->rkey,
		                 (uintptr_t)endpoint->buffer };
}

void endpoints_connect(struct endpoint *one, struct endpoint *other)
{
	require(connect_qp(one->qp, address_of(other)) == 0);
	require(connect_qp(other->qp, address_of(one)) == 0);
}

int post_rdma(struct endpoint *endpoint, enum ibv_wr_opcode opcode, size_t offset, uint32_t length,
              struct address peer, unsigned flags)
{
	struct ibv_sge sge = { (uintptr_t)endpoint->buffer + offset, length, endpoint->mr->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = flags,
		.wr.rdma = { peer.buffer + offset, peer.rkey },
	};
	struct ibv_send_wr *bad;

	return ibv_post_send(endpoint->qp, &wr, &bad);
}

int post_write(struct endpoint *endpoint, size_t offset, uint32_t length, struct address peer)
{
	return post_rdma(endpoint, IBV_WR_RDMA_WRITE, offset, length, peer, IBV_SEND_SIGNALED);
}

int post_send(struct endpoint *endpoint, size_t offset, uint32_t length, unsigned flags)
{
	return post_rdma(endpoint, IBV_WR_SEND, offset, length, (struct address){ 0 }, flags);
}

int post_receive(struct endpoint *endpoint, size_t offset, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)endpoint->buffer + offset, length, endpoint->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad;

	return ibv_post_recv(endpoint->qp, &wr, &bad);
}

void check_health(void)
{
	struct pollfd peer = { .fd = host.peer_fd, .events = POLLRDHUP };
	struct ibv_async_event event;

	while (host.context && ibv_get_async_event(host.context, &event) == 0) {
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_DEVICE_FATAL ||
		    event.event_type == IBV_EVENT_CQ_ERR)
			give_up(ibv_event_type_str(event.event_type));
	}
	if (poll(&peer, 1, 0) == 1)
		give_up("the other process has gone");
}

void await_readable(int fd)
{
	struct pollfd fds[] = {
		{ .fd = fd, .events = POLLIN },
		{ .fd = host.context ? host.context->async_fd : -1, .events = POLLIN },
		{ .fd = host.peer_fd, .events = POLLRDHUP },
	};

	while (poll(fds, 3, -1) < 1 || !fds[0].revents)
		check_health();
}

enum ibv_wc_status next_status(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0) {
		check_health();
		usleep(20);
	}
	require(count == 1);
	return wc.status;
}

void await_success(struct ibv_cq *cq)
{
	enum ibv_wc_status status = next_status(cq);

	if (status != IBV_WC_SUCCESS)
		give_up(ibv_wc_status_str(status));
}

bool poll_success(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count = ibv_poll_cq(cq, 1, &wc);

	require(count >= 0);
	if (count && wc.status != IBV_WC_SUCCESS)
		give_up(ibv_wc_status_str(wc.status));
	return count;
}
