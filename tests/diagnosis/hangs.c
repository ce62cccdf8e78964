/* Mistakes that never end. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "scene.h"

static void get_event(struct scene *s)
{
	struct ibv_cq *cq;
	void *context;

	REQUIRE(!ibv_get_cq_event(s->channel, &cq, &context));
}

static void take_one_event(struct scene *s)
{
	REQUIRE(!ibv_req_notify_cq(s->a.cq, 0));
	REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_WRITE, 8, s->b.buffer, s->b.mr->rkey));
	get_event(s);
	await_completion(s->a.cq);
}

static void *close_scene(void *scene)
{
	printf("thread=%d\n", gettid());
	scene_close(scene);
	return NULL;
}

static void never_acknowledge(struct scene *s)
{
	pthread_t thread;

	take_one_event(s);
	REQUIRE(!pthread_create(&thread, NULL, close_scene, s));
	pthread_join(thread, NULL);
}

static void never_acknowledge_cm_event(struct scene *s)
{
	struct rdma_cm_event *event;

	rdma_destroy_id(resolve_loopback(&event));
}

static void poll_for_nothing(struct scene *s)
{
	REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_WRITE, 8, s->b.buffer, s->b.mr->rkey));
	await_completion(s->a.cq);
	await_completion(s->a.cq);
}

static void poll_for_unsignaled(struct scene *s)
{
	REQUIRE(!post_receive(s->b.qp, s->b.mr, 8) && !post_send(s->a.qp, s->a.mr, 8, 0));
	await_completion(s->a.cq);
}

static void forget_to_rearm(struct scene *s)
{
	REQUIRE(!ibv_destroy_qp(s->b.qp) && !ibv_destroy_cq(s->b.cq));
	connect_qp(s->a.qp, s->a.qp->qp_num, 7);
	take_one_event(s);
	ibv_ack_cq_events(s->a.cq, 1);
	get_event(s);
}

static void sleep_for_nothing(struct scene *s)
{
	REQUIRE(!ibv_req_notify_cq(s->a.cq, 0));
	get_event(s);
}

static void sleep_for_the_peer(struct scene *s)
{
	REQUIRE(!post_receive(s->a.qp, s->a.mr, 8));
	sleep_for_nothing(s);
}

static void send_with_no_receive(struct scene *s)
{
	REQUIRE(!post_send(s->a.qp, s->a.mr, 8, IBV_SEND_SIGNALED));
	await_completion(s->a.cq);
}

/* The peer catches up, and one CQ is idle while the other is busy. */
static void recover_and_keep_busy(struct scene *s)
{
	struct ibv_wc wc;

	REQUIRE(!post_send(s->a.qp, s->a.mr, 8, IBV_SEND_SIGNALED));
	usleep(50000);
	REQUIRE(!post_receive(s->b.qp, s->b.mr, 8));
	await_completion(s->a.cq);
	await_completion(s->b.cq);
	for (int i = 0; i < 2000; i++) {
		REQUIRE(!post_remote(&s->a, IBV_WR_RDMA_WRITE, 8, s->b.buffer, s->b.mr->rkey));
		await_completion(s->a.cq);
		REQUIRE(ibv_poll_cq(s->b.cq, 1, &wc) == 0);
		usleep(1000);
	}
}

const struct mistake hangs[] = {
	{ "never-acknowledge", never_acknowledge },
	{ "never-acknowledge-cm-event", never_acknowledge_cm_event },
	{ "poll-for-nothing", poll_for_nothing },
	{ "poll-for-unsignaled", poll_for_unsignaled },
	{ "forget-to-rearm", forget_to_rearm },
	{ "sleep-for-nothing", sleep_for_nothing },
	{ "sleep-for-the-peer", sleep_for_the_peer },
	{ "send-with-no-receive", send_with_no_receive },
	{ "recover-and-keep-busy", recover_and_keep_busy },
	{ 0 },
};
