#include "harness/harness.h"

struct ibv_sge sge_at(const struct endpoint *endpoint, size_t offset, size_t length)
{
	return (struct ibv_sge){
		.addr = endpoint->local.iova + offset,
		.length = (uint32_t)length,
		.lkey = endpoint->mr->lkey,
	};
}

void request_init(struct request *request, const struct endpoint *endpoint,
                  enum ibv_wr_opcode opcode, uint64_t id, size_t length)
{
	struct ibv_send_wr *wr = &request->wr;

	request->sge = sge_at(endpoint, 0, length);
	*wr = (struct ibv_send_wr){
		.wr_id = id,
		.sg_list = &request->sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
	};
	if (endpoint->options.type == IBV_QPT_UD) {
		wr->wr.ud.ah = endpoint->ah;
		wr->wr.ud.remote_qpn = endpoint->remote.qpn;
		wr->wr.ud.remote_qkey = QKEY;
		return;
	}
	request_aim(request, endpoint->remote.iova, (uint32_t)endpoint->remote.rkey);
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr->wr.atomic.compare_add = 1;
}

void request_aim(struct request *request, uint64_t address, uint32_t rkey)
{
	struct ibv_send_wr *wr = &request->wr;

	if (is_atomic(wr->opcode)) {
		wr->wr.atomic.remote_addr = address;
		wr->wr.atomic.rkey = rkey;
	} else {
		wr->wr.rdma.remote_addr = address;
		wr->wr.rdma.rkey = rkey;
	}
}

int request_try(const struct endpoint *endpoint, struct request *request)
{
	struct ibv_send_wr *bad = NULL;
	int error = ibv_post_send(endpoint->qp, &request->wr, &bad);

	require(!error || bad);
	return error;
}

int try_send(const struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint64_t id, size_t length)
{
	struct request request;

	request_init(&request, endpoint, opcode, id, length);
	return request_try(endpoint, &request);
}

int try_recv(const struct endpoint *endpoint, uint64_t id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = sges, .num_sge = count };
	struct ibv_recv_wr *bad = NULL;
	int error = endpoint->srq ? ibv_post_srq_recv(endpoint->srq, &wr, &bad)
	                          : ibv_post_recv(endpoint->qp, &wr, &bad);

	require(!error || bad == &wr);
	return error;
}

void request_post(const struct endpoint *endpoint, struct request *request)
{
	assert_int_equal(request_try(endpoint, request), 0);
}

void post_send(const struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint64_t id,
               size_t length)
{
	assert_int_equal(try_send(endpoint, opcode, id, length), 0);
}

void post_recv(const struct endpoint *endpoint, uint64_t id, size_t offset, size_t length)
{
	struct ibv_sge sge = sge_at(endpoint, offset, length);

	assert_int_equal(try_recv(endpoint, id, &sge, 1), 0);
}

void expect_delivery(const struct endpoint *from, const struct endpoint *to)
{
	const uint64_t id = 0xde11;
	const size_t length = 100;
	size_t header = to->options.type == IBV_QPT_UD ? GRH_BYTES : 0;

	pattern_fill(from->buffer, length, id);
	memset(to->buffer, 0, header + length);
	post_recv(to, id, 0, header + length);
	post_send(from, IBV_WR_SEND, id, length);
	expect_success(from->send_cq, id);
	assert_int_equal(expect_success(to->recv_cq, id).byte_len, header + length);
	expect_pattern(to->buffer + header, length, id);
}
