#include "fixture.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

_Noreturn void give_up(const char *file, int line, const char *condition)
{
	(void)fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
	_exit(99);
}

struct ibv_qp *create_qp(struct fixture *fixture, struct ibv_cq *cq, enum ibv_qp_type type,
                         struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.srq = srq,
		.cap = { DEPTH, DEPTH, 1, 1, 32 },
		.qp_type = type,
	};
	struct ibv_qp *qp = ibv_create_qp(fixture->pd, &init);

	REQUIRE(qp);
	return qp;
}

void move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	REQUIRE(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

struct ibv_qp_attr usual_attributes(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = ALL_ACCESS,
		.qkey = 0x11,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 20,
		.timeout = 14,
		.retry_cnt = 1,
		.rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1 },
	};

	REQUIRE(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	return attr;
}

void connect_qp_with(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	static const int rc_masks[] = {
		IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	static const int ud_masks[] = { IBV_QP_QKEY, 0, 0 };
	static const int masks[] = { IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0, IBV_QP_SQ_PSN };

	if (qp->state != IBV_QPS_RESET)
		move_qp(qp, IBV_QPS_RESET);
	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		REQUIRE(!ibv_modify_qp(
			qp, &attr,
			IBV_QP_STATE | masks[step] |
				(qp->qp_type == IBV_QPT_UD ? ud_masks : rc_masks)[step]));
	}
}

void connect_qp(struct ibv_qp *qp, uint32_t peer, uint8_t rnr_retry)
{
	struct ibv_qp_attr attr = usual_attributes(qp, peer);

	attr.rnr_retry = rnr_retry;
	connect_qp_with(qp, attr);
}

struct ibv_mr *map_region(struct fixture *fixture, size_t length, int access)
{
	void *memory =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(fixture->pd, memory, length, access);

	REQUIRE(mr);
	return mr;
}

void unmap_region(struct ibv_mr *mr)
{
	REQUIRE(!munmap(mr->addr, mr->length));
}

static void open_end(struct fixture *fixture, struct end *end)
{
	end->cq = ibv_create_cq(fixture->context, 2 * DEPTH, NULL, fixture->channel, 0);
	REQUIRE(end->cq);
	end->qp = create_qp(fixture, end->cq, IBV_QPT_RC, NULL);
	end->mr = map_region(fixture, (size_t)2 * PAGE, ALL_ACCESS);
	end->buffer = end->mr->addr;
}

void fixture_open(struct fixture *fixture)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	REQUIRE(devices && (fixture->context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	REQUIRE(fixture->pd = ibv_alloc_pd(fixture->context));
	REQUIRE(fixture->channel = ibv_create_comp_channel(fixture->context));
	open_end(fixture, &fixture->a);
	open_end(fixture, &fixture->b);
	connect_qp(fixture->a.qp, fixture->b.qp->qp_num, 7);
	connect_qp(fixture->b.qp, fixture->a.qp->qp_num, 7);
}

/* A fault may make any of these fail. */
static void close_end(struct end *end)
{
	if (end->qp)
		ibv_destroy_qp(end->qp);
	if (end->mr)
		ibv_dereg_mr(end->mr);
	ibv_destroy_cq(end->cq);
}

void fixture_close(struct fixture *fixture)
{
	if (!fixture->context)
		return;
	close_end(&fixture->a);
	close_end(&fixture->b);
	ibv_destroy_comp_channel(fixture->channel);
	ibv_dealloc_pd(fixture->pd);
	ibv_close_device(fixture->context);
}

int post_send(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t length, unsigned flags)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, length, mr->lkey };
	struct ibv_send_wr wr = { .wr_id = 7,
		                  .sg_list = &sge,
		                  .num_sge = 1,
		                  .opcode = IBV_WR_SEND,
		                  .send_flags = flags };
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &wr, &bad);
}

int post_remote(struct end *end, enum ibv_wr_opcode opcode, uint32_t length, const void *address,
                uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)end->buffer, length, end->mr->lkey };
	struct ibv_send_wr wr = { .wr_id = 7,
		                  .sg_list = &sge,
		                  .num_sge = 1,
		                  .opcode = opcode,
		                  .send_flags = IBV_SEND_SIGNALED,
		                  .wr.rdma = { (uintptr_t)address, rkey } };
	struct ibv_send_wr *bad;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.rkey = rkey;
	return ibv_post_send(end->qp, &wr, &bad);
}

int post_receive(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, length, mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = 9, .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad;

	return qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

enum ibv_wc_status await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
		usleep(200);
	REQUIRE(count == 1);
	return wc.status;
}

struct rdma_cm_id *resolve_loopback(struct rdma_cm_event **event)
{
	struct sockaddr_in address = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	REQUIRE(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	REQUIRE(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
	REQUIRE(!rdma_get_cm_event(channel, event));
	return id;
}
