/* Many threads in the same objects at once. Most telling under TSan. */
#include <stdatomic.h>

#include "harness/harness.h"

enum {
	THREADS = 3,     /* of each kind */
	MESSAGES = 1500, /* from each thread */
	ROUNDS = 60,
};

static struct pair shared;
static atomic_uint next_id[2];
static atomic_uint completions[2];
static atomic_bool completed[2][THREADS * MESSAGES];
static atomic_bool is_over;

enum queue {
	SENDS,
	RECEIVES,
};

static int try_post(enum queue queue, uint64_t id)
{
	struct ibv_sge sge = sge_at(shared.receiver, 8 * id, 8);
	struct request request;

	if (queue == RECEIVES)
		return try_recv(shared.receiver, id, &sge, 1);
	request_init(&request, shared.sender, IBV_WR_SEND, id, 0);
	request.sge = sge_at(shared.sender, 8 * id, 8);
	memcpy(shared.sender->buffer + 8 * id, &id, 8);
	return request_try(shared.sender, &request);
}

static void *post_all(void *argument)
{
	enum queue queue = (uintptr_t)argument;

	for (int i = 0; i < MESSAGES; i++) {
		uint64_t id = next_id[queue]++;
		int error;

		eventually((error = try_post(queue, id)) != ENOMEM);
		assert_int_equal(error, 0);
	}
	return NULL;
}

static bool reap_some(enum queue queue)
{
	struct ibv_cq *cq = queue == SENDS ? shared.sender->send_cq : shared.receiver->recv_cq;
	struct ibv_wc wcs[8];
	int count = ibv_poll_cq(cq, COUNT_OF(wcs), wcs);

	require(count >= 0);
	for (int i = 0; i < count; i++) {
		assert_int_equal(wcs[i].status, IBV_WC_SUCCESS);
		require(wcs[i].wr_id < THREADS * MESSAGES);
		require(!atomic_exchange(&completed[queue][wcs[i].wr_id], true));
		completions[queue]++;
	}
	return count > 0 || completions[queue] == THREADS * MESSAGES;
}

static void *reap_all(void *argument)
{
	enum queue queue = (uintptr_t)argument;

	while (completions[queue] < THREADS * MESSAGES)
		eventually(reap_some(queue));
	return NULL;
}

/* Objects come and go in the same context and domain, and on the same CQs. */
static void *churn(void *unused)
{
	struct endpoint *endpoint = shared.receiver;

	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_mr *mr = ibv_reg_mr(endpoint->pd, endpoint->buffer, KIB, 0);
		struct ibv_cq *cq = ibv_create_cq(endpoint->context, 8, NULL, endpoint->channel, 0);
		struct ibv_qp *qp = endpoint_create_qp(endpoint);
		struct pair own = pair_open(endpoint_defaults(IBV_QPT_RC + round % 3));

		require(mr && cq);
		require(ibv_req_notify_cq(endpoint->recv_cq, 0) == 0);
		assert_int_equal(state_of(endpoint->qp), IBV_QPS_RTS);
		expect_delivery(own.sender, own.receiver);
		pair_close(own);
		require(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 &&
		        ibv_dereg_mr(mr) == 0);
	}
	return NULL;
}

static void expect_each_message_once(void)
{
	static bool arrived[THREADS * MESSAGES];

	for (size_t i = 0; i < COUNT_OF(arrived); i++) {
		uint64_t id;

		memcpy(&id, shared.receiver->buffer + 8 * i, 8);
		require(id < COUNT_OF(arrived) && !arrived[id]);
		arrived[id] = true;
	}
}

static void stress(bool with_srq)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	pthread_t threads[THREADS][5];

	options.with_channel = true;
	options.with_srq = with_srq;
	options.min_rnr_timer = 6;
	shared = pair_open(options);
	for (int i = 0; i < THREADS; i++) {
		threads[i][0] = thread_start(post_all, (void *)SENDS);
		threads[i][1] = thread_start(post_all, (void *)RECEIVES);
		threads[i][2] = thread_start(reap_all, (void *)SENDS);
		threads[i][3] = thread_start(reap_all, (void *)RECEIVES);
		threads[i][4] = thread_start(churn, NULL);
	}
	for (int i = 0; i < THREADS; i++)
		for (size_t kind = 0; kind < COUNT_OF(threads[i]); kind++)
			thread_finish(threads[i][kind]);
	expect_each_message_once();
	pair_close(shared);
}

static void threads_share_one_qp_and_its_cqs(void **state)
{
	stress(false);
}

static void threads_share_one_srq(void **state)
{
	stress(true);
}

static void *post_through_errors(void *unused)
{
	struct deadline deadline = deadline_start();

	while (!is_over) {
		int error = try_send(shared.sender, IBV_WR_RDMA_READ, next_id[SENDS], 8);

		require(error == 0 || error == ENOMEM);
		next_id[SENDS] += error == 0;
		require(!error || deadline_wait(&deadline));
	}
	return NULL;
}

static void *move_to_error(void *unused)
{
	move_qp(shared.sender->qp, IBV_QPS_ERR);
	return NULL;
}

static void wrs_that_race_a_move_to_error_complete_once_and_in_order(void **state)
{
	for (unsigned round = 0; round < ROUNDS; round++) {
		struct ibv_wc wc = { .status = IBV_WC_SUCCESS };
		unsigned id = 0;

		shared = pair_open(endpoint_defaults(IBV_QPT_RC));
		next_id[SENDS] = 0;
		is_over = false;

		pthread_t poster = thread_start(post_through_errors, NULL);

		while (id < round)
			expect_success(shared.sender->send_cq, id++);

		pthread_t mover = thread_start(move_to_error, NULL);

		while (wc.status == IBV_WC_SUCCESS)
			require(await_wc(shared.sender->send_cq, &wc) && wc.wr_id == id++);
		assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		is_over = true;
		thread_finish(poster);
		thread_finish(mover);
		while (id < next_id[SENDS])
			expect_flush(shared.sender->send_cq, id++);
		expect_no_wc(shared.sender->send_cq);
		pair_close(shared);
	}
}

static void *write_with_bad_key(void *unused)
{
	struct request request;

	request_init(&request, shared.sender, IBV_WR_RDMA_WRITE, 1, 8);
	request.wr.wr.rdma.rkey++;
	is_over = true;
	assert_int_equal(request_try(shared.sender, &request), 0);
	return NULL;
}

static void a_qp_is_destroyed_as_another_thread_handles_its_error(void **state)
{
	for (unsigned round = 0; round < 5 * ROUNDS; round++) {
		shared = pair_open(endpoint_defaults(IBV_QPT_RC));
		is_over = false;

		pthread_t writer = thread_start(write_with_bad_key, NULL);

		while (!is_over)
			;
		for (volatile unsigned spins = round * 200; spins; spins--)
			;
		assert_int_equal(ibv_destroy_qp(shared.receiver->qp), 0);
		shared.receiver->qp = NULL;
		thread_finish(writer);
		pair_close(shared);
	}
}

static void *post_last_batch(void *qp)
{
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(batch);
	batch->wr_id = 1;
	batch->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(batch, (uint32_t)shared.receiver->local.rkey,
	                  shared.receiver->local.iova);
	ibv_wr_set_sge(batch, shared.sender->mr->lkey, shared.sender->local.iova, 8);
	assert_int_equal(ibv_wr_complete(batch), 0);
	return NULL;
}

static void a_qp_is_destroyed_as_its_last_batch_returns(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	for (unsigned round = 0; round < ROUNDS; round++) {
		shared = (struct pair){ endpoint_open(options), endpoint_open(options) };

		struct endpoint *sender = shared.sender;

		assert_int_equal(ibv_destroy_qp(sender->qp), 0);
		sender->qp = endpoint_create_qp_ex(sender, IBV_QP_EX_WITH_RDMA_WRITE);
		sender->local.qpn = sender->qp->qp_num;
		endpoints_connect(sender, shared.receiver);

		pthread_t poster = thread_start(post_last_batch, sender->qp);

		expect_success(sender->send_cq, 1);
		assert_int_equal(ibv_destroy_qp(sender->qp), 0);
		sender->qp = NULL;
		thread_finish(poster);
		pair_close(shared);
	}
}

static void run_side_by_side(void *(*function)(void *))
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		threads[i] = thread_start(function, NULL);
	for (int i = 0; i < THREADS; i++)
		thread_finish(threads[i]);
}

static void *open_and_close(void *unused)
{
	for (int round = 0; round < ROUNDS / 3; round++) {
		struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));

		expect_delivery(pair.sender, pair.receiver);
		pair_close(pair);
		sleep_ms((unsigned)round % 2);
	}
	return NULL;
}

static void first_open_races_last_close(void **state)
{
	run_side_by_side(open_and_close);
}

static void expect_echo(struct pair pair, unsigned round)
{
	size_t length = round % 64 ? 1 + round % 200 : pair.sender->options.size;
	uint8_t *here = pair.sender->buffer, *there = pair.receiver->buffer;

	memset(here, (int)round, length);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, round, length);
	expect_success(pair.sender->send_cq, round);
	assert_memory_equal(here, there, length);
	memset(there, (int)~round, length);
	post_send(pair.sender, IBV_WR_RDMA_READ, round, length);
	expect_success(pair.sender->send_cq, round);
	assert_memory_equal(here, there, length);
}

/* Now and then it does what the device cannot leave to the posting thread. */
static void *drive_own_pair(void *unused)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_channel = true;
	options.min_rnr_timer = 1;

	struct pair pair = pair_open(options);

	for (unsigned round = 1; round <= 10 * MESSAGES; round++) {
		expect_echo(pair, round);
		if (round % 1000 == 0)
			expect_state(pair.sender->qp, IBV_QPS_RTS);
		if (round % 100 != 50)
			continue;
		require(round % 200 != 50 || ibv_req_notify_cq(pair.receiver->recv_cq, 0) == 0);
		post_send(pair.sender, IBV_WR_SEND, round, 8);
		post_recv(pair.receiver, round, 0, 8);
		if (round % 200 == 50)
			expect_cq_event(pair.receiver->recv_cq);
		expect_success(pair.receiver->recv_cq, round);
		expect_success(pair.sender->send_cq, round);
	}
	pair_close(pair);
	return NULL;
}

static void threads_drive_pairs_of_their_own(void **state)
{
	run_side_by_side(drive_own_pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(threads_share_one_qp_and_its_cqs),
		cmocka_unit_test(threads_share_one_srq),
		cmocka_unit_test(threads_drive_pairs_of_their_own),
		cmocka_unit_test(wrs_that_race_a_move_to_error_complete_once_and_in_order),
		cmocka_unit_test(a_qp_is_destroyed_as_another_thread_handles_its_error),
		cmocka_unit_test(a_qp_is_destroyed_as_its_last_batch_returns),
		cmocka_unit_test(first_open_races_last_close),
	};

	return run_tests_apart(argc, argv, tests);
}
