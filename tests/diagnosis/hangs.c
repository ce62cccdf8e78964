/* Mistakes that never end. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "fixture.h"

static void get_event(struct fixture *f)
{
	struct ibv_cq *cq;
	void *context;

	REQUIRE(!ibv_get_cq_event(f->channel, &cq, &context));
}

static void take_one_event(struct fixture *f)
{
	REQUIRE(!ibv_req_notify_cq(f->a.cq, 0));
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE, 8, f->b.buffer, f->b.mr->rkey));
	get_event(f);
	await_completion(f->a.cq);
}

static void *close_fixture(void *fixture)
{
	printf("thread=%d\n", gettid());
	fixture_close(fixture);
	return NULL;
}

static void never_acknowledge(struct fixture *f)
{
	pthread_t thread;

	take_one_event(f);
	REQUIRE(!pthread_create(&thread, NULL, close_fixture, f));
	pthread_join(thread, NULL);
}

static void never_acknowledge_cm_event(struct fixture *f)
{
	struct rdma_cm_event *event;

	rdma_destroy_id(resolve_loopback(&event));
}

static void poll_for_nothing(struct fixture *f)
{
	REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE, 8, f->b.buffer, f->b.mr->rkey));
	await_completion(f->a.cq);
	await_completion(f->a.cq);
}

static void poll_for_unsignaled(struct fixture *f)
{
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 8) && !post_send(f->a.qp, f->a.mr, 8, 0));
	await_completion(f->a.cq);
}

static void forget_to_rearm(struct fixture *f)
{
	REQUIRE(!ibv_destroy_qp(f->b.qp) && !ibv_destroy_cq(f->b.cq));
	connect_qp(f->a.qp, f->a.qp->qp_num, 7);
	take_one_event(f);
	ibv_ack_cq_events(f->a.cq, 1);
	get_event(f);
}

static void sleep_for_nothing(struct fixture *f)
{
	REQUIRE(!ibv_req_notify_cq(f->a.cq, 0));
	get_event(f);
}

static void sleep_for_the_peer(struct fixture *f)
{
	REQUIRE(!post_receive(f->a.qp, f->a.mr, 8));
	sleep_for_nothing(f);
}

static void send_with_no_receive(struct fixture *f)
{
	REQUIRE(!post_send(f->a.qp, f->a.mr, 8, IBV_SEND_SIGNALED));
	await_completion(f->a.cq);
}

/* The peer catches up, and one CQ is idle while the other is busy. */
static void recover_and_keep_busy(struct fixture *f)
{
	struct ibv_wc wc;

	REQUIRE(!post_send(f->a.qp, f->a.mr, 8, IBV_SEND_SIGNALED));
	usleep(50000);
	REQUIRE(!post_receive(f->b.qp, f->b.mr, 8));
	await_completion(f->a.cq);
	await_completion(f->b.cq);
	for (int i = 0; i < 2000; i++) {
		REQUIRE(!post_remote(&f->a, IBV_WR_RDMA_WRITE, 8, f->b.buffer, f->b.mr->rkey));
		await_completion(f->a.cq);
		REQUIRE(ibv_poll_cq(f->b.cq, 1, &wc) == 0);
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
