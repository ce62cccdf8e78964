/* Mistakes that work by luck. The tests find lines by the words in the comments beside them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fixture.h"

/* The store is a race with the device, on purpose. */
__attribute__((no_sanitize("thread"))) static void store_byte(volatile char *byte, char value)
{
	*byte = value;
}

static void change_send_buffer(struct fixture *f)
{
	for (int i = 0; i < 5; i++) {
		REQUIRE(!post_receive(f->b.qp, f->b.mr, PAGE));
		post_send(f->a.qp, f->a.mr, PAGE - i, IBV_SEND_SIGNALED); /* change: post */
		f->a.buffer[PAGE - i - 1]++;
		await_completion(f->a.cq); /* change: poll */
		await_completion(f->b.cq);
	}
}

static void change_send_buffer_and_hang(struct fixture *f)
{
	change_send_buffer(f);
	pause();
}

static void deregister_under_receive(struct fixture *f)
{
	post_receive(f->a.qp, f->a.mr, 64); /* deregister: post */
	REQUIRE(!ibv_dereg_mr(f->a.mr));    /* deregister: dereg */
	f->a.mr = NULL;
}

static void deregister_under_read(struct fixture *f)
{
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, f->b.buffer, f->b.mr->rkey));
	REQUIRE(!ibv_dereg_mr(f->a.mr));
	f->a.mr = NULL;
	await_completion(f->a.cq);
}

static void deregister_under_srq(struct fixture *f)
{
	struct ibv_srq *srq =
		ibv_create_srq(f->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	struct ibv_mr *second = map_region(f, PAGE, ALL_ACCESS);

	REQUIRE(srq && !ibv_destroy_qp(f->a.qp));
	f->a.qp = create_qp(f, f->a.cq, IBV_QPT_RC, srq);
	REQUIRE(!post_receive(f->a.qp, f->a.mr, 64) && !post_receive(f->a.qp, second, 64));
	REQUIRE(!ibv_dereg_mr(f->a.mr) && !ibv_destroy_qp(f->a.qp));
	/* With no QP left, nothing can reach this one. */
	REQUIRE(!ibv_dereg_mr(second) && !ibv_destroy_srq(srq));
	f->a.qp = NULL;
	f->a.mr = NULL;
}

static void unmap_under_receive(struct fixture *f)
{
	struct ibv_mr *mr = map_region(f, PAGE, ALL_ACCESS); /* unmap: register */

	post_receive(f->b.qp, mr, 64); /* unmap: post */
	unmap_region(mr);
	REQUIRE(!post_send(f->a.qp, f->a.mr, 8, IBV_SEND_SIGNALED));
	REQUIRE(await_completion(f->b.cq) == IBV_WC_SUCCESS);
	REQUIRE(await_completion(f->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!ibv_dereg_mr(mr));
}

static void unmap_under_waiting_send(struct fixture *f)
{
	struct ibv_mr *mr = map_region(f, PAGE, ALL_ACCESS);

	move_qp(f->a.qp, IBV_QPS_SQD);
	REQUIRE(!post_send(f->a.qp, mr, 64, IBV_SEND_SIGNALED));
	unmap_region(mr);
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 64));
	move_qp(f->a.qp, IBV_QPS_RTS);
	REQUIRE(await_completion(f->a.cq) == IBV_WC_SUCCESS);
	await_completion(f->b.cq);
	REQUIRE(!ibv_dereg_mr(mr));
}

static void unmap_under_finished_send(struct fixture *f)
{
	struct ibv_mr *mr = map_region(f, PAGE, ALL_ACCESS);

	REQUIRE(!post_receive(f->b.qp, f->b.mr, 64) &&
	        !post_send(f->a.qp, mr, 64, IBV_SEND_SIGNALED));
	await_completion(f->b.cq);
	unmap_region(mr);
	REQUIRE(await_completion(f->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!ibv_dereg_mr(mr));
}

static void unmap_under_peers_write(struct fixture *f)
{
	unmap_region(f->b.mr);
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE, 8, f->b.buffer, f->b.mr->rkey));
	REQUIRE(await_completion(f->a.cq) == IBV_WC_SUCCESS);
}

static void store_to_read_buffer(struct fixture *f)
{
	uint32_t rkey = f->b.mr->rkey;

	memset(f->b.buffer, 'b', 8);
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, f->b.buffer, rkey)); /* store: read */
	store_byte(&f->a.buffer[3], 'a');
	await_completion(f->a.cq);
}

static void store_to_receive_buffer(struct fixture *f)
{
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 64)); /* store: receive */
	store_byte(&f->b.buffer[3], 'b');
	REQUIRE(!post_send(f->a.qp, f->a.mr, 64, IBV_SEND_SIGNALED));
	await_completion(f->a.cq);
	await_completion(f->b.cq);
}

static void share_buffers_soundly(struct fixture *f)
{
	/* Several READs fill one buffer, each with other data. */
	for (int i = 0; i < 3; i++) {
		f->b.buffer[PAGE + 8 * i] = (char)(i + 1);
		REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, &f->b.buffer[PAGE + 8 * i],
		                     f->b.mr->rkey));
	}
	for (int i = 0; i < 3; i++)
		await_completion(f->a.cq);

	/* The request is written where the reply is to come. */
	REQUIRE(!post_receive(f->a.qp, f->a.mr, 8) && !post_receive(f->b.qp, f->b.mr, 8));
	f->a.buffer[0] = 'a';
	REQUIRE(!post_send(f->a.qp, f->a.mr, 8, IBV_SEND_INLINE));
	await_completion(f->b.cq);
	REQUIRE(!post_send(f->b.qp, f->b.mr, 8, IBV_SEND_INLINE));
	await_completion(f->a.cq);

	/* A WRITE with immediate data takes a receive, and lands in that receive's buffer. */
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 8));
	f->a.buffer[0] = 'w';
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE_WITH_IMM, 8, f->b.buffer, f->b.mr->rkey));
	await_completion(f->a.cq);
	await_completion(f->b.cq);
}

static void leave_completions(struct fixture *f)
{
	for (int i = 0; i < 3; i++)
		REQUIRE(!post_receive(f->b.qp, f->b.mr, 8) &&
		        !post_send(f->a.qp, f->a.mr, 8, i == 2 ? IBV_SEND_SIGNALED : 0));
	await_completion(f->a.cq);
	await_completion(f->b.cq);
}

static void map_over_region(struct fixture *f)
{
	REQUIRE(mmap(f->b.buffer, PAGE, PROT_READ | PROT_WRITE,
	             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == f->b.buffer);
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, f->b.buffer, f->b.mr->rkey));
	await_completion(f->a.cq);
}

static void send_and_receive(struct fixture *f)
{
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 8) &&
	        !post_send(f->a.qp, f->a.mr, 8, IBV_SEND_SIGNALED));
	REQUIRE(!await_completion(f->a.cq) && !await_completion(f->b.cq));
}

static void differ_in_mtu(struct fixture *f)
{
	struct ibv_qp_attr attr = usual_attributes(f->a.qp, f->b.qp->qp_num);

	attr.path_mtu = IBV_MTU_512;
	connect_qp_with(f->a.qp, attr);
	send_and_receive(f);
}

/* The peer takes one READ at a time. */
static void read_in_batches(struct fixture *f, uint8_t depth, int batch)
{
	struct ibv_qp_attr attr = usual_attributes(f->a.qp, f->b.qp->qp_num);

	attr.max_rd_atomic = depth;
	connect_qp_with(f->a.qp, attr);
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < batch; i++)
			REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, f->b.buffer,
			                     f->b.mr->rkey));
		for (int i = 0; i < batch; i++)
			await_completion(f->a.cq);
	}
}

static void exceed_read_depth(struct fixture *f)
{
	read_in_batches(f, 4, 2);
}

static void differ_in_read_depth(struct fixture *f)
{
	read_in_batches(f, 4, 1);
}

/* The fence on the WRITE keeps the two READs apart. */
static void fence_between_reads(struct fixture *f)
{
	struct ibv_sge sge = { (uintptr_t)f->a.buffer, 8, f->a.mr->lkey };
	struct ibv_send_wr fenced = { .sg_list = &sge,
		                      .num_sge = 1,
		                      .opcode = IBV_WR_RDMA_WRITE,
		                      .send_flags = IBV_SEND_FENCE,
		                      .wr.rdma = { (uintptr_t)f->b.buffer, f->b.mr->rkey } };
	struct ibv_send_wr *bad;

	read_in_batches(f, 4, 1);
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, f->b.buffer, f->b.mr->rkey));
	REQUIRE(!ibv_post_send(f->a.qp, &fenced, &bad));
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, f->b.buffer, f->b.mr->rkey));
	REQUIRE(!await_completion(f->a.cq) && !await_completion(f->a.cq));
}

static void agree_with_the_peer(struct fixture *f)
{
	read_in_batches(f, 1, 4);
	send_and_receive(f);
}

/* The peer asks for a retry after 164 ms. */
static void receive_late(struct fixture *f, uint8_t rnr_retry)
{
	struct ibv_qp_attr attr = usual_attributes(f->b.qp, f->a.qp->qp_num);

	attr.min_rnr_timer = 28;
	connect_qp_with(f->b.qp, attr);
	connect_qp(f->a.qp, f->b.qp->qp_num, rnr_retry);
	REQUIRE(!post_send(f->a.qp, f->a.mr, 8, IBV_SEND_SIGNALED));
	usleep(50000);
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 8));
	REQUIRE(!await_completion(f->a.cq) && !await_completion(f->b.cq));
}

static void receive_late_with_few_retries(struct fixture *f)
{
	receive_late(f, 6);
}

static void receive_late_with_endless_retries(struct fixture *f)
{
	receive_late(f, 7);
}

static void connect_late(struct fixture *f)
{
	struct ibv_qp_attr attr = usual_attributes(f->a.qp, f->b.qp->qp_num);

	attr.timeout = 16;
	attr.retry_cnt = 7;
	connect_qp_with(f->a.qp, attr);
	move_qp(f->b.qp, IBV_QPS_RESET);
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE, 8, f->b.buffer, f->b.mr->rkey));
	usleep(50000);
	connect_qp(f->b.qp, f->a.qp->qp_num, 7);
	REQUIRE(!await_completion(f->a.cq));
}

static void small_cq(struct fixture *f)
{
	struct ibv_cq *cq = ibv_create_cq(f->context, 200, NULL, NULL, 0); /* small: cq */
	struct ibv_qp *fits = create_qp(f, cq, IBV_QPT_RC, NULL);

	REQUIRE(!ibv_destroy_qp(fits));
	fits = create_qp(f, cq, IBV_QPT_RC, NULL);

	struct ibv_qp *extra = create_qp(f, cq, IBV_QPT_RC, NULL); /* small: qp */

	REQUIRE(!ibv_destroy_qp(fits) && !ibv_destroy_qp(extra) && !ibv_destroy_cq(cq));
}

static void destroy_in_wrong_order(struct fixture *f)
{
	struct ibv_cq *cq = ibv_create_cq(f->context, 200, NULL, NULL, 0);
	struct ibv_qp *qp = create_qp(f, cq, IBV_QPT_RC, NULL); /* busy: user */

	REQUIRE(ibv_destroy_cq(cq) == EBUSY); /* busy: destroy */
	REQUIRE(ibv_destroy_comp_channel(f->channel) == EBUSY);
	REQUIRE(ibv_dealloc_pd(f->pd) == EBUSY);
	REQUIRE(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

static void leave_objects(struct fixture *f)
{
	static struct rdma_cm_id *volatile id;
	struct rdma_cm_event *event;

	id = resolve_loopback(&event);
	rdma_ack_cm_event(event);
	for (int i = 0; i < 3; i++)
		REQUIRE(ibv_alloc_pd(id->verbs)); /* leave: create */
	fixture_close(f);
	exit(0); /* leave: exit */
}

/* Of eight connections, the first `leaking` each leave a region behind. */
static void reconnect(struct fixture *f, int leaking)
{
	for (int i = 0; i < 8; i++) {
		struct ibv_mr *mr = map_region(f, PAGE, ALL_ACCESS); /* leak: register */

		REQUIRE(!ibv_destroy_qp(f->a.qp) && (i < leaking || !ibv_dereg_mr(mr)));
		f->a.qp = create_qp(f, f->a.cq, IBV_QPT_RC, NULL);
	}
}

static void leak_with_each_connection(struct fixture *f)
{
	reconnect(f, 8);
}

static void leak_once(struct fixture *f)
{
	map_region(f, PAGE, ALL_ACCESS);
	REQUIRE(!ibv_destroy_qp(f->a.qp));
	f->a.qp = create_qp(f, f->a.cq, IBV_QPT_RC, NULL);
}

/* Each connection has another stack, as when the compiler unrolls a loop. */
static void leak_by_several_paths(struct fixture *f)
{
	leak_once(f);
	leak_once(f);
	leak_once(f);
	leak_once(f);
}

static void fill_a_cache(struct fixture *f)
{
	reconnect(f, 3);
}

static void close_over_objects(struct fixture *f)
{
	REQUIRE(ibv_alloc_pd(f->context));
}

/* Watching a buffer is a race with the device, on purpose. */
__attribute__((no_sanitize("thread"))) static void await_byte(const volatile char *byte, char value)
{
	while (*byte != value)
		usleep(100);
}

/* All that looks like a misuse here is sound. */
static void only_look_like_misuse(struct fixture *f)
{
	/* The reply is received into the request's own buffer. */
	REQUIRE(!post_receive(f->a.qp, f->a.mr, 64) && !post_receive(f->b.qp, f->b.mr, 64));
	REQUIRE(!post_send(f->a.qp, f->a.mr, 64, IBV_SEND_SIGNALED));
	await_completion(f->b.cq);
	memset(f->b.buffer, 'b', 64);
	REQUIRE(!post_send(f->b.qp, f->b.mr, 64, 0));
	await_byte(&f->a.buffer[63], 'b');
	await_completion(f->a.cq);
	await_completion(f->a.cq);

	/* The peer has answered that unsignaled send, and inline data is copied at once. */
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 8) &&
	        !post_send(f->a.qp, f->a.mr, 8, IBV_SEND_INLINE));
	memset(f->a.buffer, 'a', 64);
	await_completion(f->b.cq);
	memset(f->b.buffer, 'c', 64);
	REQUIRE(!post_remote(&f->b, IBV_WR_RDMA_READ, 8, f->a.buffer, f->a.mr->rkey));
	await_completion(f->b.cq);
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_READ, 8, f->b.buffer, f->b.mr->rkey));
	await_completion(f->a.cq);

	/* A QP in ERR has let go of its buffers. */
	REQUIRE(!post_receive(f->a.qp, f->a.mr, 64));
	move_qp(f->a.qp, IBV_QPS_ERR);
	unmap_region(f->a.mr);
	REQUIRE(!ibv_dereg_mr(f->a.mr));
	f->a.mr = NULL;
}

static struct fixture closed_late;

__attribute__((destructor)) static void close_late(void)
{
	fixture_close(&closed_late);
}

static void close_in_a_destructor(struct fixture *f)
{
	closed_late = *f;
	f->context = NULL;
}

const struct mistake misuses[] = {
	{ "change-send-buffer", change_send_buffer },
	{ "change-send-buffer-and-hang", change_send_buffer_and_hang },
	{ "deregister-under-receive", deregister_under_receive },
	{ "deregister-under-read", deregister_under_read },
	{ "deregister-under-srq", deregister_under_srq },
	{ "unmap-under-receive", unmap_under_receive },
	{ "unmap-under-waiting-send", unmap_under_waiting_send },
	{ "unmap-under-finished-send", unmap_under_finished_send },
	{ "unmap-under-peers-write", unmap_under_peers_write },
	{ "store-to-read-buffer", store_to_read_buffer },
	{ "store-to-receive-buffer", store_to_receive_buffer },
	{ "share-buffers-soundly", share_buffers_soundly },
	{ "leave-completions", leave_completions },
	{ "map-over-region", map_over_region },
	{ "differ-in-mtu", differ_in_mtu },
	{ "exceed-read-depth", exceed_read_depth },
	{ "differ-in-read-depth", differ_in_read_depth },
	{ "fence-between-reads", fence_between_reads },
	{ "agree-with-the-peer", agree_with_the_peer },
	{ "receive-late-with-few-retries", receive_late_with_few_retries },
	{ "receive-late-with-endless-retries", receive_late_with_endless_retries },
	{ "connect-late", connect_late },
	{ "small-cq", small_cq },
	{ "destroy-in-wrong-order", destroy_in_wrong_order },
	{ "leave-objects", leave_objects },
	{ "leak-with-each-connection", leak_with_each_connection },
	{ "leak-by-several-paths", leak_by_several_paths },
	{ "fill-a-cache", fill_a_cache },
	{ "close-over-objects", close_over_objects },
	{ "only-look-like-misuse", only_look_like_misuse },
	{ "close-in-a-destructor", close_in_a_destructor },
	{ 0 },
};
