/* verb-fail: each call fails in its own way, and changes nothing. */
#include "support/support.h"

/* An errno that no verb gives by itself. */
#define FAIL_NEXT(verb) (inject("verb-fail,errno=EDQUOT,verb=" #verb), errno = 0)

#define expect_null(verb, ...)                             \
	do {                                               \
		FAIL_NEXT(verb);                           \
		expect_refusal(verb(__VA_ARGS__), EDQUOT); \
	} while (0)
#define expect_errno(verb, ...) (FAIL_NEXT(verb), require(verb(__VA_ARGS__) == EDQUOT))
#define expect_negative(verb, ...) \
	(FAIL_NEXT(verb), require(verb(__VA_ARGS__) < 0 && errno == EDQUOT))

static struct endpoint *open_with_everything(enum ibv_qp_type type)
{
	struct endpoint_options options = short_timeout_options(type);

	options.with_channel = options.with_srq = true;
	return endpoint_open(options);
}

static void creating_fails_with_null(void **state)
{
	struct endpoint *near = open_with_everything(IBV_QPT_RC);
	struct ibv_qp_init_attr qp = endpoint_qp_attributes(near);
	struct ibv_srq_init_attr srq = { .attr = { 1, 1 } };
	struct ibv_ah_attr route = { .grh.dgid = near->local.gid,
		                     .is_global = 1,
		                     .port_num = PORT };

	expect_null(ibv_get_device_list, NULL);
	expect_null(ibv_open_device, near->context->device);
	expect_null(ibv_alloc_pd, near->context);
	expect_null(ibv_reg_mr, near->pd, near->buffer, MTU, FULL_ACCESS);
	expect_null(ibv_reg_mr_iova2, near->pd, near->buffer, MTU, 0, FULL_ACCESS);
	expect_null(ibv_alloc_mw, near->pd, IBV_MW_TYPE_1);
	expect_null(ibv_create_comp_channel, near->context);
	expect_null(ibv_create_cq, near->context, 1, NULL, near->channel, 0);
	expect_null(ibv_create_srq, near->pd, &srq);
	expect_null(ibv_create_qp, near->pd, &qp);
	expect_null(ibv_create_ah, near->pd, &route);
	endpoint_close(near);
}

static void each_query_fails_in_its_own_way(void **state)
{
	struct endpoint *near = open_with_everything(IBV_QPT_RC);
	union {
		struct ibv_device_attr device;
		struct ibv_device_attr_ex extended;
		struct ibv_port_attr port;
		union ibv_gid gid;
		struct ibv_gid_entry entry;
		__be16 pkey;
		struct ibv_srq_attr srq;
		struct ibv_qp_attr qp;
		struct ibv_wc wc;
		struct ibv_async_event event;
		struct ibv_cq *cq;
	} answer;

	expect_errno(ibv_query_device, near->context, &answer.device);
	expect_errno(ibv_query_device_ex, near->context, NULL, &answer.extended);
	expect_errno(ibv_query_port, near->context, PORT, &answer.port);
	expect_negative(ibv_query_gid, near->context, PORT, 0, &answer.gid);
	expect_errno(ibv_query_gid_ex, near->context, PORT, 0, &answer.entry, 0);
	expect_negative(ibv_query_pkey, near->context, PORT, 0, &answer.pkey);
	expect_errno(ibv_query_srq, near->srq, &answer.srq);
	expect_negative(ibv_get_pkey_index, near->context, PORT, UINT16_MAX);
	expect_negative(ibv_init_ah_from_wc, near->context, PORT, &(struct ibv_wc){ 0 }, NULL,
	                &(struct ibv_ah_attr){ 0 });
	FAIL_NEXT(ibv_fork_init);
	assert_int_equal(ibv_fork_init(), EDQUOT);
	assert_int_equal(ibv_fork_init(), 0);
	expect_errno(ibv_query_qp, near->qp, &answer.qp, 0, &(struct ibv_qp_init_attr){ 0 });
	expect_negative(ibv_poll_cq, near->send_cq, 1, &answer.wc);
	expect_negative(ibv_get_async_event, near->context, &answer.event);
	expect_negative(ibv_get_cq_event, near->channel, &answer.cq, &(void *){ NULL });
	endpoint_close(near);
}

static void what_could_not_be_destroyed_or_changed_still_works(void **state)
{
	struct endpoint *near = open_with_everything(IBV_QPT_UD);
	struct remote *far = remote_open_to(near);
	struct ibv_mw *window = ibv_alloc_mw(near->pd, IBV_MW_TYPE_1);

	require(window);
	expect_errno(ibv_modify_qp, near->qp, &(struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE);
	expect_errno(ibv_modify_srq, near->srq, &(struct ibv_srq_attr){ .srq_limit = 9 },
	             IBV_SRQ_LIMIT);
	expect_errno(ibv_req_notify_cq, near->send_cq, 0);
	expect_errno(ibv_destroy_qp, near->qp);
	expect_errno(ibv_destroy_ah, near->ah);
	expect_errno(ibv_destroy_srq, near->srq);
	expect_errno(ibv_destroy_cq, near->send_cq);
	expect_errno(ibv_destroy_comp_channel, near->channel);
	expect_errno(ibv_dealloc_mw, window);
	expect_errno(ibv_dereg_mr, near->mr);
	expect_errno(ibv_dealloc_pd, near->pd);
	expect_negative(ibv_close_device, near->context);

	expect_send_arrives(near, far);
	post_receives(near, 1, 1);
	remote_post_send(far, IBV_WR_SEND, 1, MESSAGE);
	remote_expect_success(far, SENDS, 1);
	expect_success(near->recv_cq, 1);
	require(!is_readable(near->channel->fd) && ibv_dealloc_mw(window) == 0);
	close_both(near, far);
}

static void failed_post_accepts_no_wr(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct endpoint *shared = open_with_everything(IBV_QPT_RC);
	struct remote *far = remote_open_to(near);
	struct ibv_mw *window = ibv_alloc_mw(near->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED };

	require(window);

	uint32_t rkey = window->rkey;

	expect_errno(ibv_bind_mw, near->qp, window, &bind);
	require(window->rkey == rkey && ibv_dealloc_mw(window) == 0);
	fill(near, MESSAGE);
	FAIL_NEXT(ibv_post_send);
	assert_int_equal(try_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE), EDQUOT);
	FAIL_NEXT(ibv_post_recv);
	assert_int_equal(try_recv(near, 1, NULL, 0), EDQUOT);
	FAIL_NEXT(ibv_post_srq_recv);
	assert_int_equal(try_recv(shared, 1, NULL, 0), EDQUOT);
	expect_both_quiet(near, far);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
	expect_send_arrives(near, far);
	move_qp(near->qp, IBV_QPS_ERR);
	endpoint_close(shared);
	close_both(near, far);
}

static void post_fails_in_mid_chain(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	struct ibv_send_wr chain[4];
	struct ibv_send_wr *bad;

	for (unsigned i = 0; i < 4; i++)
		chain[i] = (struct ibv_send_wr){ .wr_id = i,
			                         .next = i < 3 ? &chain[i + 1] : NULL,
			                         .opcode = IBV_WR_SEND,
			                         .send_flags = IBV_SEND_SIGNALED };
	remote_post_receives(far, 0, 4);
	inject("verb-fail,verb=ibv_post_send,accepted=2,every=1");
	assert_int_equal(ibv_post_send(near->qp, chain, &bad), ENOMEM);
	require(bad == &chain[2] && chain[1].next == bad);
	for (unsigned i = 0; i < 4; i++) {
		if (i == 2) {
			let_settle();
			expect_both_quiet(near, far);
			require(ibv_post_send(near->qp, bad, &bad) == 0);
		}
		expect_success(near->send_cq, i);
		remote_expect_success(far, RECEIVES, i);
	}

	/* A WR that is refused before the rule's turn gives its own error. */
	chain[0].send_flags = 0;
	chain[0].opcode = IBV_WR_RDMA_WRITE;
	chain[1].num_sge = -1;
	require(ibv_post_send(near->qp, chain, &bad) == EINVAL && bad == &chain[1]);
	close_both(near, far);
}

static void post_of_receives_fails_in_mid_chain(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct endpoint *shared = open_with_everything(IBV_QPT_RC);
	struct remote *far = remote_open_to(shared);
	struct ibv_recv_wr second = { .wr_id = 2 };
	struct ibv_recv_wr first = { .wr_id = 1, .next = &second };
	struct ibv_recv_wr *bad;

	inject("verb-fail,verb=ibv_post_srq_recv,accepted=1,errno=EIO");
	require(ibv_post_srq_recv(shared->srq, &first, &bad) == EIO && bad == &second);
	post_receives(shared, 3, 1);
	remote_post_send(far, IBV_WR_SEND, 1, 0);
	remote_post_send(far, IBV_WR_SEND, 2, 0);
	expect_success(shared->recv_cq, 1);
	expect_success(shared->recv_cq, 3);
	remote_expect_success(far, SENDS, 1);
	remote_expect_success(far, SENDS, 2);
	close_both(shared, far);

	far = remote_open_to(near);
	inject("verb-fail,verb=ibv_post_recv,accepted=1");
	require(ibv_post_recv(near->qp, &first, &bad) == ENOMEM && bad == &second);
	move_qp(near->qp, IBV_QPS_ERR);
	expect_flush(near->recv_cq, 1);
	close_both(near, far);
}

static void call_goes_on_failing_until_it_is_healed(void **state)
{
	struct ibv_context *context = open_device(0);

	inject("verb-fail,verb=ibv_alloc_pd,after=1,for=60min");
	require(ibv_alloc_pd(context));
	for (int i = 0; i < 3; i++)
		expect_refusal(ibv_alloc_pd(context), ENOMEM);
	heal("verb-fail");
	require(ibv_alloc_pd(context) && ibv_close_device(context) == 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(creating_fails_with_null),
		cmocka_unit_test(each_query_fails_in_its_own_way),
		cmocka_unit_test(what_could_not_be_destroyed_or_changed_still_works),
		cmocka_unit_test(failed_post_accepts_no_wr),
		cmocka_unit_test(post_fails_in_mid_chain),
		cmocka_unit_test(post_of_receives_fails_in_mid_chain),
		cmocka_unit_test(call_goes_on_failing_until_it_is_healed),
	};

	return run_tests_apart(argc, argv, tests);
}
