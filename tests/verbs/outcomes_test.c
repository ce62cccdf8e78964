/*
 * The device dies at each point of a short workload, under threads that post and threads that reap.
 * Every WR that a post accepted must complete once, in order, and a sleeper must be woken for it.
 */
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	DEPTH = 4,
	SENDS_EACH = 6,
	ENDS = 6,
	TRIGGERS = ENDS * SENDS_EACH,
};

struct workload {
	bool sleeps;
	uint64_t sends; /* on each QP */
};

struct counts {
	atomic_uint_fast64_t accepted;
	uint64_t completed;
	bool has_flushed;
};

struct end {
	struct endpoint *endpoint;
	const struct workload *workload;
	struct counts sends;
	struct counts receives;
	int posters_done; /* an eventfd, written once they all are */
};

static enum ibv_wr_opcode opcode_for(enum ibv_qp_type type, uint64_t id)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,      IBV_WR_SEND_WITH_IMM,        IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	return opcodes[id % (type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 3 : COUNT_OF(opcodes))];
}

/* Returns false if the post was refused because the device is dead. */
static bool count_post(struct counts *counts, int error)
{
	if (error != EIO && error != ENOMEM) {
		assert_int_equal(error, 0);
		counts->accepted++;
	}
	return error != EIO;
}

static bool offer_receive(struct end *end)
{
	struct ibv_sge sge = sge_at(end->endpoint, 4 * KIB, KIB);

	return count_post(&end->receives, try_recv(end->endpoint, end->receives.accepted, &sge, 1));
}

static bool offer_send(struct end *end)
{
	uint64_t id = end->sends.accepted;
	enum ibv_wr_opcode opcode = opcode_for(end->endpoint->options.type, id);

	return id == end->workload->sends ||
	       count_post(&end->sends, try_send(end->endpoint, opcode, id, 8));
}

/* Until the device dies, since the other end may still need receives. */
static void *post(void *argument)
{
	struct deadline deadline = deadline_start();
	struct end *end = argument;

	while (offer_receive(end) && offer_send(end))
		require(deadline_wait(&deadline));
	return NULL;
}

static unsigned reap_cq(struct ibv_cq *cq, struct counts *counts)
{
	struct ibv_wc wcs[3];
	int count = ibv_poll_cq(cq, COUNT_OF(wcs), wcs);

	require(count >= 0);
	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		assert_int_equal(wc->wr_id, counts->completed++);
		counts->has_flushed |= wc->status != IBV_WC_SUCCESS;
		assert_int_equal(wc->status,
		                 counts->has_flushed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
	}
	return (unsigned)count;
}

static void reap_all(struct end *end)
{
	while (reap_cq(end->endpoint->send_cq, &end->sends) +
	       reap_cq(end->endpoint->recv_cq, &end->receives))
		;
}

static bool is_balanced(const struct end *end)
{
	return end->sends.completed == end->sends.accepted &&
	       end->receives.completed == end->receives.accepted;
}

/* The CQs are polled again only once the channel has woken us. */
static void reap_asleep(struct end *end)
{
	struct endpoint *endpoint = end->endpoint;
	struct pollfd waits[] = { { .fd = endpoint->channel->fd, .events = POLLIN },
		                  { .fd = end->posters_done, .events = POLLIN } };
	struct ibv_cq *cq;
	void *unused;

	require(ibv_req_notify_cq(endpoint->send_cq, 0) == 0);
	require(ibv_req_notify_cq(endpoint->recv_cq, 0) == 0);
	for (;;) {
		reap_all(end);
		require(poll(waits, COUNT_OF(waits), -1) > 0);
		if (waits[1].revents && is_balanced(end))
			return;
		require(await_readable(endpoint->channel->fd));
		require(ibv_get_cq_event(endpoint->channel, &cq, &unused) == 0);
		ibv_ack_cq_events(cq, 1);
		require(ibv_req_notify_cq(cq, 0) == 0);
	}
}

static void *reap(void *argument)
{
	struct end *end = argument;

	if (end->workload->sleeps)
		reap_asleep(end);
	else
		eventually((reap_all(end), is_readable(end->posters_done) && is_balanced(end)));
	return NULL;
}

static void audit(struct end *end)
{
	struct endpoint *endpoint = end->endpoint;

	expect_event(endpoint->context, IBV_EVENT_DEVICE_FATAL, NULL);
	assert_int_equal(try_send(endpoint, IBV_WR_SEND, 0, 0), EIO);
	assert_int_equal(try_recv(endpoint, 0, NULL, 0), EIO);
	assert_int_equal(state_of(endpoint->qp), IBV_QPS_ERR);
	expect_no_wc(endpoint->send_cq);
	expect_no_wc(endpoint->recv_cq);
	expect_no_event(endpoint->context);
	endpoint_close(endpoint);
}

static void open_ends(struct end *ends, const struct workload *workload, int posters_done)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	for (int i = 0; i < ENDS; i++) {
		struct endpoint_options options = endpoint_defaults(types[i / 2]);

		options.cap.max_send_wr = options.cap.max_recv_wr = DEPTH;
		options.with_channel = workload->sleeps;
		options.min_rnr_timer = 6;
		ends[i] = (struct end){ .endpoint = endpoint_open(options),
			                .workload = workload,
			                .posters_done = posters_done };
		if (i % 2)
			endpoints_connect(ends[i - 1].endpoint, ends[i].endpoint);
	}
}

static void work_until_death(struct peer *parent)
{
	int posters_done = eventfd(0, 0);
	struct workload workload;
	struct end ends[ENDS];
	pthread_t posters[ENDS];
	pthread_t reapers[ENDS];
	uint64_t accepted = 0;

	peer_read(parent, &workload, sizeof(workload));
	open_ends(ends, &workload, posters_done);
	peer_meet(parent);
	for (int i = 0; i < ENDS; i++) {
		reapers[i] = thread_start(reap, &ends[i]);
		posters[i] = thread_start(post, &ends[i]);
	}
	for (int i = 0; i < ENDS; i++)
		thread_finish(posters[i]);
	require(eventfd_write(posters_done, 1) == 0);
	for (int i = 0; i < ENDS; i++)
		thread_finish(reapers[i]);
	for (int i = 0; i < ENDS; i++) {
		accepted += ends[i].sends.accepted;
		audit(&ends[i]);
	}
	peer_write(parent, &accepted, sizeof(accepted));
}

static void sweep(bool sleeps)
{
	const struct workload workload = { .sleeps = sleeps, .sends = SENDS_EACH };

	for (unsigned after = 0; after < TRIGGERS; after++) {
		char variable[64];
		uint64_t accepted;

		snprintf(variable, sizeof(variable), "SHADOWNIC_FAULT=device-fatal,after=%u",
		         after);

		struct peer peer = peer_start(work_until_death, variable);

		peer_write(&peer, &workload, sizeof(workload));
		peer_meet(&peer);
		peer_read(&peer, &accepted, sizeof(accepted));
		require(accepted > after);
		peer_finish(&peer);
	}
}

/* On a slow machine the device can die during the set-up, and the peer with it: then wait longer.
 */
static void kill_device_by_timer(bool sleeps)
{
	const struct workload workload = { .sleeps = sleeps, .sends = UINT64_MAX };
	unsigned ms = 50;

	for (int deaths = 0; deaths < 4;) {
		char variable[64];
		uint64_t accepted;
		char mark = 'm';

		snprintf(variable, sizeof(variable), "SHADOWNIC_FAULT=device-fatal,at=%ums", ms);

		struct peer peer = peer_start(work_until_death, variable);

		peer_write(&peer, &workload, sizeof(workload));
		if (read(peer.fd, &mark, 1) != 1) {
			peer_wait(&peer);
			ms *= 2;
			require(ms < 10000);
			continue;
		}
		peer_write(&peer, &mark, 1);
		peer_read(&peer, &accepted, sizeof(accepted));
		peer_finish(&peer);
		deaths++;
	}
}

static void pollers_reap_every_wr_wherever_the_device_dies(void **state)
{
	sweep(false);
}

static void sleepers_reap_every_wr_wherever_the_device_dies(void **state)
{
	sweep(true);
}

static void pollers_reap_every_wr_whenever_the_device_dies(void **state)
{
	kill_device_by_timer(false);
}

static void sleepers_reap_every_wr_whenever_the_device_dies(void **state)
{
	kill_device_by_timer(true);
}

/* Above, a post that is refused wakes the sleepers too. */
static void death_alone_wakes_a_sleeper(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	require(setenv("SHADOWNIC_FAULT", "device-fatal,after=1", 1) == 0);
	options.with_channel = true;

	struct pair idle = pair_open(options);
	struct pair busy = pair_open(options);

	post_recv(idle.sender, 1, 0, 8);
	post_send(idle.sender, IBV_WR_SEND, 2, 8);
	require(ibv_req_notify_cq(idle.sender->send_cq, 0) == 0);
	post_recv(busy.receiver, 3, 0, 8);
	require(ibv_req_notify_cq(busy.receiver->recv_cq, 1) == 0);
	post_send(busy.sender, IBV_WR_SEND, 4, 8);
	expect_cq_event(idle.sender->send_cq);
	expect_cq_event(busy.receiver->recv_cq);
	expect_flush(idle.sender->send_cq, 2);
	expect_flush(idle.sender->recv_cq, 1);
	expect_flush(busy.receiver->recv_cq, 3);
	expect_flush(busy.sender->send_cq, 4);
	pair_close(idle);
	pair_close(busy);
}

static void exactly_the_wrs_before_the_trigger_succeed(void **state)
{
	require(setenv("SHADOWNIC_FAULT", "device-fatal,after=3", 1) == 0);

	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct request requests[6];

	for (uint64_t id = 0; id < COUNT_OF(requests); id++) {
		request_init(&requests[id], pair.sender, IBV_WR_RDMA_WRITE, id, 8);
		requests[id].wr.next = id + 1 < COUNT_OF(requests) ? &requests[id + 1].wr : NULL;
	}
	request_post(pair.sender, requests);
	for (uint64_t id = 0; id < COUNT_OF(requests); id++)
		expect_wc(pair.sender->send_cq, id, id < 3 ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
	expect_event(pair.sender->context, IBV_EVENT_DEVICE_FATAL, NULL);
	expect_refusal(ibv_alloc_pd(pair.sender->context), EIO);
	expect_refusal(ibv_create_cq(pair.sender->context, 1, NULL, NULL, 0), EIO);
	expect_refusal(ibv_reg_mr(pair.sender->pd, pair.sender->buffer, 1, 0), EIO);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(pollers_reap_every_wr_wherever_the_device_dies),
		cmocka_unit_test(sleepers_reap_every_wr_wherever_the_device_dies),
		cmocka_unit_test(pollers_reap_every_wr_whenever_the_device_dies),
		cmocka_unit_test(sleepers_reap_every_wr_whenever_the_device_dies),
		cmocka_unit_test(death_alone_wakes_a_sleeper),
		cmocka_unit_test(exactly_the_wrs_before_the_trigger_succeed),
	};

	return run_tests_apart(argc, argv, tests);
}
