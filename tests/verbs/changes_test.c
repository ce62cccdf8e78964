/* Objects that change while they are in use: resized CQs and SRQs, and re-registered regions. */
#include <stdatomic.h>

#include "harness/harness.h"

static void write_many(struct endpoint *sender, uint64_t first_id, uint64_t count)
{
	for (uint64_t id = first_id; id < first_id + count; id++)
		post_send(sender, IBV_WR_RDMA_WRITE, id, 8);
}

/* On UC each send has a CQE of its own, written before its message arrives. */
static void cq_keeps_its_completions_at_any_place_in_its_ring(void **state)
{
	for (uint64_t used = 0; used < 1200; used += 113) {
		struct endpoint_options options = endpoint_defaults(IBV_QPT_UC);

		options.cq_size = 64;
		options.cap.max_send_wr = 512;

		struct pair pair = pair_open(options);
		struct ibv_cq *cq = pair.sender->send_cq;

		for (uint64_t id = 0; id < used; id++) {
			write_many(pair.sender, id, 1);
			expect_success(cq, id);
		}
		write_many(pair.sender, 0, 59);
		post_recv(pair.receiver, 0, 0, 0);
		post_send(pair.sender, IBV_WR_SEND, 59, 0);
		expect_success(pair.receiver->recv_cq, 0);
		assert_int_equal(ibv_resize_cq(cq, 59), EINVAL);
		assert_int_equal(cq->cqe, 64);
		require(ibv_resize_cq(cq, 500) == 0 && cq->cqe >= 500);
		write_many(pair.sender, 60, 440);
		for (uint64_t id = 0; id < 500; id++)
			expect_success(cq, id);
		expect_no_wc(cq);
		expect_no_event(pair.sender->context);
		pair_close(pair);
	}
}

static void shrunk_cq_overruns_at_its_new_size(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_UC));
	struct ibv_cq *cq = pair.sender->send_cq;
	struct ibv_async_event event;

	assert_int_equal(ibv_resize_cq(cq, 0), EINVAL);
	assert_int_equal(ibv_resize_cq(cq, -1), EINVAL);
	require(ibv_resize_cq(cq, 4) == 0 && cq->cqe == 4);
	write_many(pair.sender, 0, 4);
	expect_no_event(pair.sender->context);
	write_many(pair.sender, 4, 1);
	require(await_event(pair.sender->context, &event));
	assert_int_equal(event.event_type, IBV_EVENT_CQ_ERR);
	ibv_ack_async_event(&event);
	assert_int_equal(ibv_resize_cq(cq, 100), EOVERFLOW);
	pair_close(pair);
}

static void cq_stays_armed_and_can_be_armed_again(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_channel = true;

	struct pair pair = pair_open(options);
	struct ibv_cq *cq = pair.sender->send_cq;

	for (uint64_t id = 0; id < 8; id++) {
		require(ibv_req_notify_cq(cq, 0) == 0 && ibv_resize_cq(cq, 64 << id) == 0);
		require(!is_readable(pair.sender->channel->fd));
		write_many(pair.sender, id, 1);
		expect_cq_event(cq);
		expect_success(cq, id);
	}
	pair_close(pair);
}

struct resizer {
	struct endpoint *endpoint;
	atomic_bool is_done;
};

static void *grow_and_shrink(void *argument)
{
	struct resizer *resizer = argument;

	for (int step = 0; step < 200; step++) {
		int size = 64 << (step % 2 ? 0 : step / 20);

		require(ibv_resize_cq(resizer->endpoint->recv_cq, size) == 0);
		require(ibv_modify_srq(resizer->endpoint->srq,
		                       &(struct ibv_srq_attr){ .max_wr = (uint32_t)size },
		                       IBV_SRQ_MAX_WR) == 0);
	}
	resizer->is_done = true;
	return NULL;
}

static void traffic_goes_on_while_another_thread_resizes(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_srq = true;

	struct pair pair = pair_open(options);
	struct resizer resizer = { .endpoint = pair.receiver };
	pthread_t thread = thread_start(grow_and_shrink, &resizer);

	do
		expect_delivery(pair.sender, pair.receiver);
	while (!resizer.is_done);
	thread_finish(thread);
	pair_close(pair);
}

static void srq_keeps_its_receives_in_order(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_srq = true;

	struct pair pair = pair_open(options);
	struct ibv_srq *srq = pair.receiver->srq;
	struct ibv_srq_attr attr = { .max_wr = 63 };

	/* So that what it holds wraps around the ring's end. */
	for (int i = 0; i < 500; i++)
		expect_delivery(pair.sender, pair.receiver);
	for (uint64_t id = 0; id < 64; id++)
		post_recv(pair.receiver, id, id * 8, 8);
	assert_int_equal(try_recv(pair.receiver, 64, NULL, 0), ENOMEM);
	assert_int_equal(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
	attr = (struct ibv_srq_attr){ .max_wr = 200, .srq_limit = 201 };
	assert_int_equal(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), EINVAL);
	require(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR) == 0 && attr.max_wr >= 200);
	for (uint64_t id = 64; id < 200; id++)
		post_recv(pair.receiver, id, id * 8, 8);
	for (uint64_t id = 0; id < 200; id++) {
		pattern_fill(pair.sender->buffer, 8, id);
		post_send(pair.sender, IBV_WR_SEND, id, 8);
		expect_success(pair.sender->send_cq, id);
		expect_success(pair.receiver->recv_cq, id);
		expect_pattern(pair.receiver->buffer + id * 8, 8, id);
	}
	attr.max_wr = 1;
	require(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR) == 0 && ibv_query_srq(srq, &attr) == 0);
	assert_int_equal(attr.max_wr, 1);
	assert_int_equal(try_recv(pair.receiver, 0, NULL, 0), 0);
	assert_int_equal(try_recv(pair.receiver, 1, NULL, 0), ENOMEM);
	pair_close(pair);
}

static void expect_write_at(struct pair pair, size_t offset, enum ibv_wc_status status)
{
	struct request request;

	pattern_fill(pair.sender->buffer, 8, 1);
	memset(pair.receiver->buffer + offset, 0, 8);
	request_init(&request, pair.sender, IBV_WR_RDMA_WRITE, offset, 8);
	request_aim(&request, pair.receiver->local.iova + offset, pair.receiver->mr->rkey);
	request_post(pair.sender, &request);
	expect_wc(pair.sender->send_cq, offset, status);
	expect_bytes(pair.receiver->buffer + offset,
	             status ? (void *)&(uint64_t){ 0 } : pair.sender->buffer, 8);
}

static void moved_region_serves_only_its_new_memory(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_mr *mr = pair.receiver->mr;
	uint8_t *to = pair.receiver->buffer + 4 * KIB;

	require(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, to, KIB, 0) == 0);
	require(mr->addr == to && mr->length == KIB);
	expect_write_at(pair, 4 * KIB, IBV_WC_SUCCESS);
	expect_write_at(pair, 0, IBV_WC_REM_ACCESS_ERR);
	pair_close(pair);
}

static void region_loses_its_rights(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));

	require(ibv_rereg_mr(pair.receiver->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
	                     IBV_ACCESS_LOCAL_WRITE) == 0);
	expect_delivery(pair.sender, pair.receiver);
	expect_write_at(pair, 0, IBV_WC_REM_ACCESS_ERR);
	pair_close(pair);
}

static void region_changes_domain(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_mr *mr = pair.receiver->mr;
	struct ibv_pd *other = ibv_alloc_pd(pair.receiver->context);

	require(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0) == 0 &&
	        mr->pd == other);
	expect_write_at(pair, 0, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dealloc_pd(other), EBUSY);
	require(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, pair.receiver->pd, NULL, 0, 0) == 0);
	require(ibv_dealloc_pd(other) == 0);
	pair_close(pair);
}

static void refused_reregistration_changes_nothing(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	uint8_t *buffer = pair.receiver->buffer;
	const struct {
		struct ibv_pd *pd;
		void *address;
		size_t length;
		int flags;
		int access;
		int error;
		int result;
	} rows[] = {
		{ NULL, NULL, 0, 1 << 10, 0, EINVAL, IBV_REREG_MR_ERR_INPUT },
		{ NULL, buffer, 0, IBV_REREG_MR_CHANGE_TRANSLATION, 0, EINVAL,
		  IBV_REREG_MR_ERR_INPUT },
		{ NULL, NULL, KIB, IBV_REREG_MR_CHANGE_TRANSLATION, 0, EINVAL,
		  IBV_REREG_MR_ERR_INPUT },
		{ NULL, NULL, 0, 0, 0, EINVAL, IBV_REREG_MR_ERR_CMD },
		{ pair.sender->pd, NULL, 0, IBV_REREG_MR_CHANGE_PD, 0, EINVAL,
		  IBV_REREG_MR_ERR_CMD },
		{ NULL, NULL, 0, IBV_REREG_MR_CHANGE_ACCESS, IBV_ACCESS_REMOTE_WRITE, EINVAL,
		  IBV_REREG_MR_ERR_CMD },
		{ NULL, (void *)4096, KIB, IBV_REREG_MR_CHANGE_TRANSLATION, 0, EFAULT,
		  IBV_REREG_MR_ERR_CMD },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		int result = ibv_rereg_mr(pair.receiver->mr, rows[i].flags, rows[i].pd,
		                          rows[i].address, rows[i].length, rows[i].access);

		assert_int_equal(errno, rows[i].error);
		assert_int_equal(result, rows[i].result);
		expect_write_at(pair, 0, IBV_WC_SUCCESS);
	}
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(cq_keeps_its_completions_at_any_place_in_its_ring),
		cmocka_unit_test(shrunk_cq_overruns_at_its_new_size),
		cmocka_unit_test(cq_stays_armed_and_can_be_armed_again),
		cmocka_unit_test(traffic_goes_on_while_another_thread_resizes),
		cmocka_unit_test(srq_keeps_its_receives_in_order),
		cmocka_unit_test(moved_region_serves_only_its_new_memory),
		cmocka_unit_test(region_loses_its_rights),
		cmocka_unit_test(region_changes_domain),
		cmocka_unit_test(refused_reregistration_changes_nothing),
	};

	return run_tests_apart(argc, argv, tests);
}
