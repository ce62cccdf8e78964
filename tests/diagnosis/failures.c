/* Mistakes that end in a failed completion, a refused verb or lost WRs. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

static void fail_remotely(struct fixture *f, enum ibv_wr_opcode opcode, uint32_t length,
                          const void *address, uint32_t rkey)
{
	REQUIRE(!post_remote(&f->a, opcode, length, address, rkey));
	REQUIRE(await_completion(f->a.cq) != IBV_WC_SUCCESS);
	connect_qp(f->a.qp, f->b.qp->qp_num, 7);
	connect_qp(f->b.qp, f->a.qp->qp_num, 7);
}

/* The target is another process, which says nothing itself. */
static void write_past_the_end(struct fixture *f)
{
	struct {
		uint32_t qpn, rkey;
		void *address;
	} target;
	int from_target[2];
	int to_target[2];

	REQUIRE(!pipe(from_target) && !pipe(to_target));
	if (fork() == 0) {
		static struct fixture own;

		close(STDERR_FILENO);
		fixture_open(&own);
		connect_qp(own.b.qp, f->a.qp->qp_num, 7);

		struct ibv_mr *mr = map_region(&own, PAGE, ALL_ACCESS);

		target = (__typeof__(target)){ own.b.qp->qp_num, mr->rkey, mr->addr };
		REQUIRE(write(from_target[1], &target, sizeof(target)) > 0);
		close(to_target[1]);
		_exit((int)read(to_target[0], &target, 1));
	}
	REQUIRE(read(from_target[0], &target, sizeof(target)) == sizeof(target));
	printf("b=%u rkey=%#x address=%p\n", target.qpn, target.rkey, target.address);
	connect_qp(f->a.qp, target.qpn, 7);
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE, PAGE + 12, target.address, target.rkey));
	REQUIRE(await_completion(f->a.cq) == IBV_WC_REM_ACCESS_ERR);
	close(to_target[1]);
	wait(NULL);
}

static void bad_remote_access(struct fixture *f)
{
	struct ibv_mr *readable = map_region(f, PAGE, IBV_ACCESS_REMOTE_READ);
	struct ibv_pd *other_pd = ibv_alloc_pd(f->context);
	struct ibv_mr *foreign = ibv_reg_mr(other_pd, f->b.buffer, PAGE, ALL_ACCESS);
	uint32_t stale = readable->rkey;

	fail_remotely(f, IBV_WR_RDMA_READ, 16, f->b.buffer - 3, f->b.mr->rkey);
	fail_remotely(f, IBV_WR_RDMA_READ, 16, f->b.buffer + f->b.mr->length + 5, f->b.mr->rkey);
	fail_remotely(f, IBV_WR_RDMA_WRITE, 16, readable->addr, readable->rkey);
	fail_remotely(f, IBV_WR_RDMA_WRITE, 16, f->b.buffer, 0xabcdef);
	fail_remotely(f, IBV_WR_RDMA_WRITE, 16, f->b.buffer, foreign->rkey);
	fail_remotely(f, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, f->b.buffer + 4, f->b.mr->rkey);
	REQUIRE(!ibv_dereg_mr(readable) && !ibv_dereg_mr(foreign) && !ibv_dealloc_pd(other_pd));
	fail_remotely(f, IBV_WR_RDMA_READ, 16, f->b.buffer, stale);
	REQUIRE(!ibv_modify_qp(f->b.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_ACCESS_FLAGS));
	fail_remotely(f, IBV_WR_RDMA_READ, 16, f->b.buffer, f->b.mr->rkey);
}

static void bad_local_buffers(struct fixture *f)
{
	struct ibv_mr *unwritable = map_region(f, PAGE, 0);

	fail_remotely(f, IBV_WR_SEND, 2 * PAGE + 1, NULL, 0);
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 100));
	fail_remotely(f, IBV_WR_SEND, 101, NULL, 0);
	REQUIRE(!post_receive(f->b.qp, unwritable, 100));
	fail_remotely(f, IBV_WR_SEND, 100, NULL, 0);
	REQUIRE(!ibv_dereg_mr(unwritable));
}

static void give_up_on_the_peer(struct fixture *f)
{
	connect_qp(f->a.qp, f->b.qp->qp_num, 2);
	fail_remotely(f, IBV_WR_SEND, 8, NULL, 0);
	move_qp(f->b.qp, IBV_QPS_ERR);
	fail_remotely(f, IBV_WR_SEND, 8, NULL, 0);
}

static void time_out(struct fixture *f, uint32_t peer)
{
	struct ibv_qp_attr attr = usual_attributes(f->a.qp, peer);

	attr.timeout = 8;
	connect_qp_with(f->a.qp, attr);
	fail_remotely(f, IBV_WR_RDMA_WRITE, 8, f->b.buffer, f->b.mr->rkey);
}

static void time_out_in_each_way(struct fixture *f)
{
	struct ibv_qp *other = create_qp(f, f->b.cq, IBV_QPT_UC, NULL);
	struct ibv_qp_attr attr = usual_attributes(f->b.qp, f->a.qp->qp_num);
	uint32_t other_qpn = other->qp_num;

	time_out(f, 0xfffff0);
	time_out(f, other_qpn);
	connect_qp(f->b.qp, other_qpn, 7);
	time_out(f, f->b.qp->qp_num);
	REQUIRE(!ibv_destroy_qp(other));
	time_out(f, other_qpn);
	move_qp(f->b.qp, IBV_QPS_RESET);
	time_out(f, f->b.qp->qp_num);
	attr.rq_psn = 500;
	connect_qp_with(f->b.qp, attr);
	time_out(f, f->b.qp->qp_num);
	attr.rq_psn = 0;
	attr.ah_attr.grh.dgid.raw[12] ^= 0x80;
	connect_qp_with(f->b.qp, attr);
	time_out(f, f->b.qp->qp_num);
}

static void lose_datagrams(struct fixture *f)
{
	struct ibv_qp *qp = create_qp(f, f->a.cq, IBV_QPT_UD, NULL);
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1 };
	struct ibv_sge sge = { (uintptr_t)f->a.buffer, 100, f->a.mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_send_wr *bad;

	REQUIRE(!ibv_query_gid(f->context, 1, 0, &address.grh.dgid));
	connect_qp(qp, 0, 0);
	wr.wr.ud.ah = ibv_create_ah(f->pd, &address);
	wr.wr.ud.remote_qpn = qp->qp_num;
	wr.wr.ud.remote_qkey = 0x22;
	REQUIRE(!ibv_post_send(qp, &wr, &bad));
	wr.wr.ud.remote_qkey = 0x11;
	REQUIRE(!ibv_post_send(qp, &wr, &bad));
	/* Datagrams and RC share a ring, so both have arrived once this has. */
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE, 1, f->b.buffer, f->b.mr->rkey));
	REQUIRE(await_completion(f->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!post_receive(qp, f->b.mr, 100) && !ibv_post_send(qp, &wr, &bad));
	/* The receive is kept for a datagram that fits. */
	sge.length = 60;
	REQUIRE(!ibv_post_send(qp, &wr, &bad));
	REQUIRE(await_completion(f->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!ibv_destroy_qp(qp) && !ibv_destroy_ah(wr.wr.ud.ah));
}

static void bad_attributes(struct fixture *f)
{
	const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .min_rnr_timer = 40 };
	struct ibv_qp *qp = f->a.qp;

	REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_MIN_RNR_TIMER) == EINVAL);
	move_qp(qp, IBV_QPS_RESET);
	REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_STATE) == EINVAL);
	attr.qp_state = IBV_QPS_INIT;
	REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT) == EINVAL);
	REQUIRE(ibv_modify_qp(qp, &attr, to_init | IBV_QP_QKEY) == EINVAL);
	REQUIRE(ibv_modify_qp(qp, &attr, to_init) == EINVAL && errno == EINVAL);
}

static void bad_arguments(struct fixture *f)
{
	struct ibv_qp_init_attr init = { .send_cq = f->a.cq,
		                         .recv_cq = f->a.cq,
		                         .cap.max_send_sge = 99,
		                         .qp_type = IBV_QPT_RC };

	REQUIRE(!ibv_create_qp(f->pd, &init));
	REQUIRE(!ibv_create_cq(f->context, 0, NULL, NULL, 0));
	REQUIRE(!ibv_create_cq(f->context, 1, NULL, NULL, 500));
	REQUIRE(!ibv_reg_mr(f->pd, f->a.buffer, 8, IBV_ACCESS_REMOTE_WRITE));
	REQUIRE(!ibv_reg_mr(f->pd, NULL, 8, 0) && errno == EFAULT);
	REQUIRE(!ibv_create_ah(f->pd, &(struct ibv_ah_attr){ .is_global = 1, .port_num = 2 }));
	REQUIRE(post_send(f->a.qp, f->a.mr, 1000, IBV_SEND_INLINE) == EINVAL);
	for (int i = 0; i < DEPTH + 3; i++)
		REQUIRE(post_receive(f->a.qp, f->a.mr, 8) == (i < DEPTH ? 0 : ENOMEM));
	move_qp(f->b.qp, IBV_QPS_RESET);
	REQUIRE(post_send(f->b.qp, f->b.mr, 8, 0) == EINVAL);
}

static void many_refusals(struct fixture *f)
{
	for (int vector = 1001; vector <= 1100; vector++)
		REQUIRE(!ibv_create_cq(f->context, 1, NULL, NULL, vector));
}

static void connect_to_nobody(struct fixture *f)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id = resolve_loopback(&event);
	struct rdma_event_channel *channel = id->channel;
	struct rdma_conn_param parameters = { .qp_num = f->a.qp->qp_num, .initiator_depth = 99 };

	rdma_ack_cm_event(event);
	REQUIRE(rdma_connect(id, &parameters) == -1);
	REQUIRE(!rdma_resolve_route(id, 1000) && !rdma_get_cm_event(channel, &event));
	rdma_ack_cm_event(event);
	REQUIRE(rdma_connect(id, &parameters) == -1);
	parameters.initiator_depth = 1;
	REQUIRE(!rdma_connect(id, &parameters) && !rdma_get_cm_event(channel, &event));
	rdma_ack_cm_event(event);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}

static void reset_with_work_posted(struct fixture *f)
{
	for (int i = 0; i < 30; i++)
		REQUIRE(!post_send(f->a.qp, f->a.mr, 8, IBV_SEND_SIGNALED));
	for (int i = 0; i < 10; i++)
		REQUIRE(!post_receive(f->a.qp, f->a.mr, 8));
	move_qp(f->a.qp, IBV_QPS_RESET);
}

/* It makes no mistake, but a fault rule may make it fail. */
static void write_once(struct fixture *f)
{
	if (!post_remote(&f->a, IBV_WR_RDMA_WRITE, 8, f->b.buffer, f->b.mr->rkey))
		await_completion(f->a.cq);
}

const struct mistake failures[] = {
	{ "write-past-the-end", write_past_the_end },
	{ "bad-remote-access", bad_remote_access },
	{ "bad-local-buffers", bad_local_buffers },
	{ "give-up-on-the-peer", give_up_on_the_peer },
	{ "time-out-in-each-way", time_out_in_each_way },
	{ "lose-datagrams", lose_datagrams },
	{ "bad-attributes", bad_attributes },
	{ "bad-arguments", bad_arguments },
	{ "many-refusals", many_refusals },
	{ "connect-to-nobody", connect_to_nobody },
	{ "reset-with-work-posted", reset_with_work_posted },
	{ "write-once", write_once },
	{ 0 },
};
