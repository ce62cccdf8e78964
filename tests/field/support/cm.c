#include "support.h"

enum {
	RESOLVE_MS = 500,
	DEPTH = 4,
};

struct rdma_cm_id *cm_listen(struct rdma_event_channel *channel)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
		                       .sin_addr.s_addr = htobe32(INADDR_LOOPBACK) };
	struct rdma_cm_id *id;

	require(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	require(rdma_bind_addr(id, (struct sockaddr *)&address) == 0);
	require(rdma_listen(id, 8) == 0);
	address.sin_port = rdma_get_src_port(id);
	peer_write(&address, sizeof(address));
	return id;
}

struct rdma_cm_id *cm_expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	await_readable(channel->fd);
	require(rdma_get_cm_event(channel, &event) == 0);

	struct rdma_cm_event copy = *event;

	rdma_ack_cm_event(event);
	if (copy.event != type)
		give_up(rdma_event_str(copy.event));
	return copy.id;
}

struct rdma_cm_id *cm_resolve(struct rdma_event_channel *channel, struct sockaddr *server)
{
	struct rdma_cm_id *id;

	require(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	require(rdma_resolve_addr(id, NULL, server, RESOLVE_MS) == 0);
	cm_expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(rdma_resolve_route(id, RESOLVE_MS) == 0);
	return cm_expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

struct endpoint cm_endpoint_open(struct rdma_cm_id *id)
{
	struct endpoint endpoint = { .cq = ibv_create_cq(id->verbs, 2 * DEPTH, NULL, NULL, 0),
		                     .buffer = calloc(1, BUFFER_SIZE) };
	struct ibv_qp_init_attr attr = {
		.send_cq = endpoint.cq,
		.recv_cq = endpoint.cq,
		.cap = { DEPTH, DEPTH, 1, 1 },
		.qp_type = IBV_QPT_RC,
	};

	host_use(id->verbs);
	require(endpoint.cq && endpoint.buffer && rdma_create_qp(id, NULL, &attr) == 0);
	endpoint.qp = id->qp;
	endpoint.mr = ibv_reg_mr(id->qp->pd, endpoint.buffer, BUFFER_SIZE, FULL_ACCESS);
	require(endpoint.mr);
	return endpoint;
}

void cm_endpoint_close(struct endpoint *endpoint, struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	require(ibv_destroy_cq(endpoint->cq) == 0);
	require(ibv_dereg_mr(endpoint->mr) == 0);
	require(rdma_destroy_id(id) == 0);
	free(endpoint->buffer);
	host.context = NULL;
}

void cm_serve_one(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener = cm_listen(channel);
	struct rdma_cm_id *id = cm_expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct endpoint endpoint = cm_endpoint_open(id);

	require(post_receive(&endpoint, 0, MESSAGE_SIZE) == 0);
	require(rdma_accept(id, &(struct rdma_conn_param){ .rnr_retry_count = 7 }) == 0);
	cm_expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	peer_meet();
	cm_endpoint_close(&endpoint, id);
	require(rdma_destroy_id(listener) == 0);
	rdma_destroy_event_channel(channel);
}
