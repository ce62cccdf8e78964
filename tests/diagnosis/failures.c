/* Mistakes that end in a failed completion, a refused verb or lost WRs. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scene.h"

static void fail_remotely(struct scene *s, enum ibv_wr_opcode opcode, uint32_t length,
                          const void *address, uint32_t rkey)
{
	REQUIRE(!post_remote(&s->a, opcode, length, address, rkey));
	REQUIRE(await_completion(s->a.cq) != IBV_WC_SUCCESS);
	connect_qp(s->a.qp, s->b.qp->qp_num, 7);
	connect_qp(s->b.qp, s->a.qp->qp_num, 7);
}

/* The target is another process, which says nothing itself. */
static void write_past_the_end(struct scene *s)
{
	struct {
		uint32_t qpn, rkey;
		void *address;
	} target;
	int from_target[2];
	int to_target[2];

	REQUIRE(!pipe(from_target) && !pipe(to_target));
	if (fork() == 0) {
		static struct scene own;

		close(STDERR_FILENO);
		scene_open(&own);
		connect_qp(own.b.qp, s->a.qp->qp_num, 7);

		struct ibv_mr *mr = map_region(&own, PAGE, ALL_ACCESS);

		target = (__typeof__(target)){ own.b.qp->qp_num, mr->rkey, mr->addr };
		REQUIRE(write(from_target[1], &target, sizeof(target)) > 0);
		close(to_target[1]);
		_exit((int)read(to_target[0], &target, 1));
	}
	REQUIRE(read(from_target[0], &target, sizeof(target)) == sizeof(target));
	printf("b=%u rkey=%#x address=%p\n", target.qpn, target.rkey, target.address);
	connect_qp(s->a.qp, target.qpn, 7);
	REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_WRITE, PAGE + 12, target.address, target.rkey));
	REQUIRE(await_completion(s->a.cq) == IBV_WC_REM_ACCESS_ERR);
	close(to_target[1]);
	wait(NULL);
}

static void bad_remote_access(struct scene *s)
{
	struct ibv_mr *readable = map_region(s, PAGE, IBV_ACCESS_REMOTE_READ);
	struct ibv_pd *other_pd = ibv_alloc_pd(s->context);
	struct ibv_mr *foreign = ibv_reg_mr(other_pd, s->b.buffer, PAGE, ALL_ACCESS);
	uint32_t stale = readable->rkey;

	fail_remotely(s, IBV_WR_RDMA_READ, 16, s->b.buffer - 3, s->b.mr->rkey);
	fail_remotely(s, IBV_WR_RDMA_READ, 16, s->b.buffer + s->b.mr->length + 5, s->b.mr->rkey);
	fail_remotely(s, IBV_WR_RDMA_WRITE, 16, readable->addr, readable->rkey);
	fail_remotely(s, IBV_WR_RDMA_WRITE, 16, s->b.buffer, 0xabcdef);
	fail_remotely(s, IBV_WR_RDMA_WRITE, 16, s->b.buffer, foreign->rkey);
	fail_remotely(s, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, s->b.buffer + 4, s->b.mr->rkey);
	REQUIRE(!ibv_dereg_mr(readable) && !ibv_dereg_mr(foreign) && !ibv_dealloc_pd(other_pd));
	fail_remotely(s, IBV_WR_RDMA_READ, 16, s->b.buffer, stale);
	REQUIRE(!ibv_modify_qp(s->b.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_ACCESS_FLAGS));
	fail_remotely(s, IBV_WR_RDMA_READ, 16, s->b.buffer, s->b.mr->rkey);
}

static void bad_local_buffers(struct scene *s)
{
	struct ibv_mr *unwritable = map_region(s, PAGE, 0);

	fail_remotely(s, IBV_WR_SEND, 2 * PAGE + 1, NULL, 0);
	REQUIRE(!post_receive(s->b.qp, s->b.mr, 100));
	fail_remotely(s, IBV_WR_SEND, 101, NULL, 0);
	REQUIRE(!post_receive(s->b.qp, unwritable, 100));
	fail_remotely(s, IBV_WR_SEND, 100, NULL, 0);
	REQUIRE(!ibv_dereg_mr(unwritable));
}

static void give_up_on_the_peer(struct scene *s)
{
	connect_qp(s->a.qp, s->b.qp->qp_num, 2);
	fail_remotely(s, IBV_WR_SEND, 8, NULL, 0);
	move_qp(s->b.qp, IBV_QPS_ERR);
	fail_remotely(s, IBV_WR_SEND, 8, NULL, 0);
}

static void lose_datagrams(struct scene *s)
{
	struct ibv_qp *qp = create_qp(s, s->a.cq, IBV_QPT_UD, NULL);
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1 };
	struct ibv_sge sge = { (uintptr_t)s->a.buffer, 100, s->a.mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_send_wr *bad;

	REQUIRE(!ibv_query_gid(s->context, 1, 0, &address.grh.dgid));
	connect_qp(qp, 0, 0);
	wr.wr.ud.ah = ibv_create_ah(s->pd, &address);
	wr.wr.ud.remote_qpn = qp->qp_num;
	wr.wr.ud.remote_qkey = 0x22;
	REQUIRE(!ibv_post_send(qp, &wr, &bad));
	wr.wr.ud.remote_qkey = 0x11;
	REQUIRE(!ibv_post_send(qp, &wr, &bad));
	/* Datagrams and RC share a ring, so both have arrived once this has. */
	REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_WRITE, 1, s->b.buffer, s->b.mr->rkey));
	REQUIRE(await_completion(s->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!post_receive(qp, s->b.mr, 100) && !ibv_post_send(qp, &wr, &bad));
	/* The receive is kept for a datagram that fits. */
	sge.length = 60;
	REQUIRE(!ibv_post_send(qp, &wr, &bad));
	REQUIRE(await_completion(s->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!ibv_destroy_qp(qp) && !ibv_destroy_ah(wr.wr.ud.ah));
}

static void bad_attributes(struct scene *s)
{
	const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .min_rnr_timer = 40 };
	struct ibv_qp *qp = s->a.qp;

	REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_MIN_RNR_TIMER) == EINVAL);
	move_qp(qp, IBV_QPS_RESET);
	REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_STATE) == EINVAL);
	attr.qp_state = IBV_QPS_INIT;
	REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT) == EINVAL);
	REQUIRE(ibv_modify_qp(qp, &attr, to_init | IBV_QP_QKEY) == EINVAL);
	REQUIRE(ibv_modify_qp(qp, &attr, to_init) == EINVAL && errno == EINVAL);
}

static void bad_arguments(struct scene *s)
{
	struct ibv_qp_init_attr init = { .send_cq = s->a.cq,
		                         .recv_cq = s->a.cq,
		                         .cap.max_send_sge = 99,
		                         .qp_type = IBV_QPT_RC };

	REQUIRE(!ibv_create_qp(s->pd, &init));
	REQUIRE(!ibv_create_cq(s->context, 0, NULL, NULL, 0));
	REQUIRE(!ibv_create_cq(s->context, 1, NULL, NULL, 500));
	REQUIRE(!ibv_reg_mr(s->pd, s->a.buffer, 8, IBV_ACCESS_REMOTE_WRITE));
	REQUIRE(!ibv_reg_mr(s->pd, NULL, 8, 0) && errno == EFAULT);
	REQUIRE(!ibv_create_ah(s->pd, &(struct ibv_ah_attr){ .is_global = 1, .port_num = 2 }));
	REQUIRE(post_send(s->a.qp, s->a.mr, 1000, IBV_SEND_INLINE) == EINVAL);
	for (int i = 0; i < DEPTH + 3; i++)
		REQUIRE(post_receive(s->a.qp, s->a.mr, 8) == (i < DEPTH ? 0 : ENOMEM));
	move_qp(s->b.qp, IBV_QPS_RESET);
	REQUIRE(post_send(s->b.qp, s->b.mr, 8, 0) == EINVAL);
}

static void many_refusals(struct scene *s)
{
	for (int vector = 1001; vector <= 1100; vector++)
		REQUIRE(!ibv_create_cq(s->context, 1, NULL, NULL, vector));
}

static void connect_to_nobody(struct scene *s)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id = resolve_loopback(&event);
	struct rdma_event_channel *channel = id->channel;
	struct rdma_conn_param parameters = { .qp_num = s->a.qp->qp_num, .initiator_depth = 99 };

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

static void reset_with_work_posted(struct scene *s)
{
	for (int i = 0; i < 30; i++)
		REQUIRE(!post_send(s->a.qp, s->a.mr, 8, IBV_SEND_SIGNALED));
	for (int i = 0; i < 10; i++)
		REQUIRE(!post_receive(s->a.qp, s->a.mr, 8));
	move_qp(s->a.qp, IBV_QPS_RESET);
}

/* It makes no mistake, but a fault may strike it. */
static void write_once(struct scene *s)
{
	if (!post_remote(&s->a, IBV_WR_RDMA_WRITE, 8, s->b.buffer, s->b.mr->rkey))
		await_completion(s->a.cq);
}

const struct mistake failures[] = {
	{ "write-past-the-end", write_past_the_end },
	{ "bad-remote-access", bad_remote_access },
	{ "bad-local-buffers", bad_local_buffers },
	{ "give-up-on-the-peer", give_up_on_the_peer },
	{ "lose-datagrams", lose_datagrams },
	{ "bad-attributes", bad_attributes },
	{ "bad-arguments", bad_arguments },
	{ "many-refusals", many_refusals },
	{ "connect-to-nobody", connect_to_nobody },
	{ "reset-with-work-posted", reset_with_work_posted },
	{ "write-once", write_once },
	{ 0 },
};
