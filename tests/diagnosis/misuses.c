/* Mistakes that work by luck. The tests find lines by the words in the comments beside them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scene.h"

static void change_send_buffer(struct scene *s)
{
	for (int i = 0; i < 5; i++) {
		REQUIRE(!post_receive(s->b.qp, s->b.mr, PAGE));
		post_send(s->a.qp, s->a.mr, PAGE - i, IBV_SEND_SIGNALED); /* change: post */
		s->a.buffer[PAGE - i - 1]++;
		await_completion(s->a.cq); /* change: poll */
		await_completion(s->b.cq);
	}
}

static void change_send_buffer_and_hang(struct scene *s)
{
	change_send_buffer(s);
	pause();
}

static void deregister_under_receive(struct scene *s)
{
	post_receive(s->a.qp, s->a.mr, 64); /* deregister: post */
	REQUIRE(!ibv_dereg_mr(s->a.mr));    /* deregister: dereg */
	s->a.mr = NULL;
}

static void deregister_under_read(struct scene *s)
{
	REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_READ, 8, s->b.buffer, s->b.mr->rkey));
	REQUIRE(!ibv_dereg_mr(s->a.mr));
	s->a.mr = NULL;
	await_completion(s->a.cq);
}

static void deregister_under_srq(struct scene *s)
{
	struct ibv_srq *srq =
		ibv_create_srq(s->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	struct ibv_mr *second = map_region(s, PAGE, ALL_ACCESS);

	REQUIRE(srq && !ibv_destroy_qp(s->a.qp));
	s->a.qp = create_qp(s, s->a.cq, IBV_QPT_RC, srq);
	REQUIRE(!post_receive(s->a.qp, s->a.mr, 64) && !post_receive(s->a.qp, second, 64));
	REQUIRE(!ibv_dereg_mr(s->a.mr) && !ibv_destroy_qp(s->a.qp));
	/* With no QP left, nothing can reach this one. */
	REQUIRE(!ibv_dereg_mr(second) && !ibv_destroy_srq(srq));
	s->a.qp = NULL;
	s->a.mr = NULL;
}

static void unmap_under_receive(struct scene *s)
{
	struct ibv_mr *mr = map_region(s, PAGE, ALL_ACCESS); /* unmap: register */

	post_receive(s->b.qp, mr, 64); /* unmap: post */
	unmap_region(mr);
	REQUIRE(!post_send(s->a.qp, s->a.mr, 8, IBV_SEND_SIGNALED));
	REQUIRE(await_completion(s->b.cq) == IBV_WC_SUCCESS);
	REQUIRE(await_completion(s->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!ibv_dereg_mr(mr));
}

static void unmap_under_waiting_send(struct scene *s)
{
	struct ibv_mr *mr = map_region(s, PAGE, ALL_ACCESS);

	move_qp(s->a.qp, IBV_QPS_SQD);
	REQUIRE(!post_send(s->a.qp, mr, 64, IBV_SEND_SIGNALED));
	unmap_region(mr);
	REQUIRE(!post_receive(s->b.qp, s->b.mr, 64));
	move_qp(s->a.qp, IBV_QPS_RTS);
	REQUIRE(await_completion(s->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!ibv_dereg_mr(mr));
}

static void unmap_under_finished_send(struct scene *s)
{
	struct ibv_mr *mr = map_region(s, PAGE, ALL_ACCESS);

	REQUIRE(!post_receive(s->b.qp, s->b.mr, 64) &&
	        !post_send(s->a.qp, mr, 64, IBV_SEND_SIGNALED));
	await_completion(s->b.cq);
	unmap_region(mr);
	REQUIRE(await_completion(s->a.cq) == IBV_WC_SUCCESS);
	REQUIRE(!ibv_dereg_mr(mr));
}

static void unmap_under_peers_write(struct scene *s)
{
	unmap_region(s->b.mr);
	REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_WRITE, 8, s->b.buffer, s->b.mr->rkey));
	REQUIRE(await_completion(s->a.cq) == IBV_WC_SUCCESS);
}

static void small_cq(struct scene *s)
{
	struct ibv_cq *cq = ibv_create_cq(s->context, 200, NULL, NULL, 0); /* small: cq */
	struct ibv_qp *fits = create_qp(s, cq, IBV_QPT_RC, NULL);

	REQUIRE(!ibv_destroy_qp(fits));
	fits = create_qp(s, cq, IBV_QPT_RC, NULL);

	struct ibv_qp *extra = create_qp(s, cq, IBV_QPT_RC, NULL); /* small: qp */

	REQUIRE(!ibv_destroy_qp(fits) && !ibv_destroy_qp(extra) && !ibv_destroy_cq(cq));
}

static void destroy_in_wrong_order(struct scene *s)
{
	struct ibv_cq *cq = ibv_create_cq(s->context, 200, NULL, NULL, 0);
	struct ibv_qp *qp = create_qp(s, cq, IBV_QPT_RC, NULL); /* busy: user */

	REQUIRE(ibv_destroy_cq(cq) == EBUSY); /* busy: destroy */
	REQUIRE(ibv_destroy_comp_channel(s->channel) == EBUSY);
	REQUIRE(ibv_dealloc_pd(s->pd) == EBUSY);
	REQUIRE(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

static void leave_objects(struct scene *s)
{
	static struct rdma_cm_id *volatile id;
	struct rdma_cm_event *event;

	id = resolve_loopback(&event);
	rdma_ack_cm_event(event);
	for (int i = 0; i < 3; i++)
		REQUIRE(ibv_alloc_pd(id->verbs)); /* leave: create */
	scene_close(s);
	exit(0); /* leave: exit */
}

static void close_over_objects(struct scene *s)
{
	REQUIRE(ibv_alloc_pd(s->context));
}

/* Watching a buffer is a race with the device, on purpose. */
__attribute__((no_sanitize("thread"))) static void await_byte(const volatile char *byte, char value)
{
	while (*byte != value)
		usleep(100);
}

/* All that looks like a misuse here is sound. */
static void sail_close_to_the_wind(struct scene *s)
{
	/* The answer lands in the buffer of the question. */
	REQUIRE(!post_receive(s->a.qp, s->a.mr, 64) && !post_receive(s->b.qp, s->b.mr, 64));
	REQUIRE(!post_send(s->a.qp, s->a.mr, 64, IBV_SEND_SIGNALED));
	await_completion(s->b.cq);
	memset(s->b.buffer, 'b', 64);
	REQUIRE(!post_send(s->b.qp, s->b.mr, 64, 0));
	await_byte(&s->a.buffer[63], 'b');
	await_completion(s->a.cq);
	await_completion(s->a.cq);

	/* The peer has answered that unsignaled send, and inline data is copied at once. */
	REQUIRE(!post_receive(s->b.qp, s->b.mr, 8) &&
	        !post_send(s->a.qp, s->a.mr, 8, IBV_SEND_INLINE));
	memset(s->a.buffer, 'a', 64);
	await_completion(s->b.cq);
	memset(s->b.buffer, 'c', 64);
	REQUIRE(!post_remote(&s->b, IBV_WR_RDMA_READ, 8, s->a.buffer, s->a.mr->rkey));
	await_completion(s->b.cq);
	REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_READ, 8, s->b.buffer, s->b.mr->rkey));
	await_completion(s->a.cq);

	/* A QP in ERR has let go of its buffers. */
	REQUIRE(!post_receive(s->a.qp, s->a.mr, 64));
	move_qp(s->a.qp, IBV_QPS_ERR);
	unmap_region(s->a.mr);
	REQUIRE(!ibv_dereg_mr(s->a.mr));
	s->a.mr = NULL;
}

static struct scene closed_late;

__attribute__((destructor)) static void close_late(void)
{
	scene_close(&closed_late);
}

static void close_in_a_destructor(struct scene *s)
{
	closed_late = *s;
	s->context = NULL;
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
	{ "small-cq", small_cq },
	{ "destroy-in-wrong-order", destroy_in_wrong_order },
	{ "leave-objects", leave_objects },
	{ "close-over-objects", close_over_objects },
	{ "sail-close-to-the-wind", sail_close_to_the_wind },
	{ "close-in-a-destructor", close_in_a_destructor },
	{ 0 },
};
