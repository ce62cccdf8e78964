/* cqe-error: each status, on each side, and how much of the message it lets through. */
#include <stdio.h>

#include "support/support.h"

enum {
	LENGTH = 4 * MTU,
	RECEIVE = 10,
};

/* What a responder sees of a request that it refuses. */
struct refusal {
	enum ibv_event_type event;
	enum ibv_wc_status receive_code; /* in place of the event, if a SEND is using one */
};

static const struct refusal invalid = { IBV_EVENT_QP_REQ_ERR, IBV_WC_LOC_LEN_ERR };
static const struct refusal forbidden = { IBV_EVENT_QP_ACCESS_ERR, IBV_WC_SUCCESS };
static const struct refusal broken = { IBV_EVENT_QP_FATAL, IBV_WC_LOC_PROT_ERR };

static const struct failure {
	const char *name;
	enum ibv_wc_status status;
	const struct refusal *refusal;
} failures[] = {
	{ "local-length", IBV_WC_LOC_LEN_ERR, NULL },
	{ "local-qp-operation", IBV_WC_LOC_QP_OP_ERR, NULL },
	{ "local-protection", IBV_WC_LOC_PROT_ERR, NULL },
	{ "local-access", IBV_WC_LOC_ACCESS_ERR, NULL },
	{ "flushed", IBV_WC_WR_FLUSH_ERR, NULL },
	{ "retry-exceeded", IBV_WC_RETRY_EXC_ERR, NULL },
	{ "rnr-exceeded", IBV_WC_RNR_RETRY_EXC_ERR, NULL },
	{ "fatal", IBV_WC_FATAL_ERR, NULL },
	{ "general", IBV_WC_GENERAL_ERR, NULL },
	{ "remote-invalid-request", IBV_WC_REM_INV_REQ_ERR, &invalid },
	{ "remote-access", IBV_WC_REM_ACCESS_ERR, &forbidden },
	{ "remote-operation", IBV_WC_REM_OP_ERR, &broken },
};

static const struct share {
	const char *name;
	size_t bytes;
} shares[] = { { "none", 0 }, { "part", LENGTH / 2 }, { "all", LENGTH } };

/* Connects anew, with the pattern at the source and a receive at each end. */
static void prepare(struct endpoint *near, struct remote *far, enum ibv_wr_opcode opcode)
{
	remote_connect(far, near);
	fill(near, opcode == IBV_WR_RDMA_READ ? 0 : LENGTH);
	remote_fill(far, opcode == IBV_WR_RDMA_READ ? LENGTH : 0);
	post_receives(near, RECEIVE, 1);
	remote_post_receives(far, RECEIVE, 1);
}

/* The WR behind the one that fails would deliver all of the message, if it ever started. */
static void expect_request_to_fail(struct endpoint *near, enum ibv_wr_opcode opcode,
                                   enum ibv_wc_status status)
{
	post_send(near, opcode, 1, LENGTH);
	post_send(near, opcode, 2, LENGTH);
	assert_int_equal(expect_wc(near->send_cq, 1, status).qp_num, near->local.qpn);
	expect_flush(near->send_cq, 2);
	expect_flush(near->recv_cq, RECEIVE);
	assert_int_equal(state_of(near->qp), IBV_QPS_ERR);
}

static void expect_responder_to_see(struct remote *far, const struct refusal *refusal, bool is_send,
                                    size_t bytes)
{
	bool is_received = is_send && bytes == LENGTH;

	if (is_received)
		assert_int_equal(remote_expect_success(far, RECEIVES, RECEIVE).byte_len, LENGTH);
	if (refusal && refusal->receive_code && is_send && !is_received) {
		remote_expect_wc(far, RECEIVES, RECEIVE, refusal->receive_code);
	} else if (refusal) {
		remote_expect_event(far, refusal->event);
		if (!is_received)
			remote_expect_flush(far, RECEIVES, RECEIVE);
	}
	remote_expect_state(far, refusal ? IBV_QPS_ERR : IBV_QPS_RTS);
}

static void expect_outcome(struct endpoint *near, struct remote *far, enum ibv_wr_opcode opcode,
                           const struct failure *failure, size_t bytes)
{
	expect_request_to_fail(near, opcode, failure->status);
	expect_responder_to_see(far, failure->refusal, opcode == IBV_WR_SEND, bytes);
	expect_both_quiet(near, far);
	expect_landed(opcode == IBV_WR_RDMA_READ ? memory_of(near) : remote_memory(far, LENGTH),
	              bytes, LENGTH);
}

static void check_each_failure_of(enum ibv_wr_opcode opcode, const char *op)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	for (size_t i = 0; i < COUNT_OF(failures); i++) {
		for (size_t j = 0; j < COUNT_OF(shares); j++) {
			prepare(near, far, opcode);
			inject("cqe-error,op=%s,status=%s,delivered=%s", op, failures[i].name,
			       shares[j].name);
			expect_outcome(near, far, opcode, &failures[i], shares[j].bytes);
			require(has_fired("cqe-error"));
		}
	}
	close_both(near, far);
}

static void send_fails_with_each_status_and_share(void **state)
{
	check_each_failure_of(IBV_WR_SEND, "send");
}

static void write_fails_with_each_status_and_share(void **state)
{
	check_each_failure_of(IBV_WR_RDMA_WRITE, "write");
}

static void read_fails_with_each_status_and_share(void **state)
{
	check_each_failure_of(IBV_WR_RDMA_READ, "read");
}

static void incoming_request_is_refused_with_each_status(void **state)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	char rule[80];

	for (size_t i = 0; i < COUNT_OF(failures); i++) {
		for (size_t j = 0; j < COUNT_OF(opcodes) && failures[i].refusal; j++) {
			prepare(near, far, opcodes[j]);
			snprintf(rule, sizeof(rule), "cqe-error,op=incoming,status=%s",
			         failures[i].name);
			remote_inject(far, rule);
			expect_outcome(near, far, opcodes[j], &failures[i], 0);
			require(remote_has_fired(far, "cqe-error"));
		}
	}
	close_both(near, far);
}

static void receive_fails_with_each_status(void **state)
{
	static const struct {
		const char *name;
		enum ibv_wc_status receive_code;
		enum ibv_wc_status send_code;
	} rows[] = {
		{ "local-length", IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR },
		{ "remote-invalid-request", IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_INV_REQ_ERR },
		{ "local-access", IBV_WC_LOC_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR },
		{ "local-protection", IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR },
		{ "local-qp-operation", IBV_WC_LOC_QP_OP_ERR, IBV_WC_REM_OP_ERR },
		{ "fatal", IBV_WC_FATAL_ERR, IBV_WC_REM_OP_ERR },
		{ "general", IBV_WC_GENERAL_ERR, IBV_WC_REM_OP_ERR },
	};
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	char rule[80];

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		prepare(near, far, IBV_WR_SEND);
		remote_post_receives(far, RECEIVE + 1, 1);
		snprintf(rule, sizeof(rule), "cqe-error,op=recv,status=%s", rows[i].name);
		remote_inject(far, rule);
		expect_request_to_fail(near, IBV_WR_SEND, rows[i].send_code);
		remote_expect_wc(far, RECEIVES, RECEIVE, rows[i].receive_code);
		remote_expect_flush(far, RECEIVES, RECEIVE + 1);
		remote_expect_state(far, IBV_QPS_ERR);
		require(remote_has_fired(far, "cqe-error"));
		expect_both_quiet(near, far);
		expect_landed(remote_memory(far, LENGTH), 0, LENGTH);
	}
	close_both(near, far);
}

static void vendor_code_reaches_even_an_unsignaled_wr(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	struct request request;

	inject("cqe-error,vendor=0x162");
	remote_post_receives(far, RECEIVE, 1);
	request_init(&request, near, IBV_WR_RDMA_WRITE_WITH_IMM, 1, MESSAGE);
	request.wr.send_flags = 0;
	request_post(near, &request);
	assert_int_equal(expect_wc(near->send_cq, 1, IBV_WC_REM_ACCESS_ERR).vendor_err, 0x162);
	remote_expect_wc(far, RECEIVES, RECEIVE, IBV_WC_LOC_ACCESS_ERR);
	require(has_fired("cqe-error"));
	close_both(near, far);
}

static void failed_atomic_was_executed_if_it_was_delivered(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	uint64_t counter;

	for (size_t i = 0; i < COUNT_OF(shares); i++) {
		remote_connect(far, near);
		inject("cqe-error,op=atomic,status=retry-exceeded,delivered=%s", shares[i].name);
		post_send(near, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, sizeof(counter));
		expect_wc(near->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
		memcpy(&counter, remote_memory(far, sizeof(counter)), sizeof(counter));
		assert_int_equal(counter, shares[i].bytes == LENGTH);
	}
	close_both(near, far);
}

static void check_only_sends_stop(enum ibv_qp_type type)
{
	struct endpoint *near = endpoint_open(short_timeout_options(type));
	struct remote *far = remote_open_to(near);

	inject("cqe-error,status=retry-exceeded,name=only-for-rc");
	inject("cqe-error,status=local-protection");
	post_receives(near, RECEIVE, 1);
	post_sends(near, IBV_WR_SEND, 1, 2);
	expect_wc(near->send_cq, 1, IBV_WC_LOC_PROT_ERR);
	expect_flush(near->send_cq, 2);
	assert_int_equal(state_of(near->qp), IBV_QPS_SQE);
	remote_post_send(far, IBV_WR_SEND, 3, MESSAGE);
	remote_expect_success(far, SENDS, 3);
	expect_success(near->recv_cq, RECEIVE);
	move_qp(near->qp, IBV_QPS_RTS);
	expect_send_arrives(near, far);
	require(has_fired("cqe-error") && !has_fired("only-for-rc"));
	close_both(near, far);
}

static void send_error_on_uc_and_ud_stops_only_the_sends(void **state)
{
	check_only_sends_stop(IBV_QPT_UC);
	check_only_sends_stop(IBV_QPT_UD);
}

static void check_sender_is_not_told(enum ibv_qp_type type)
{
	struct endpoint *near = endpoint_open(short_timeout_options(type));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "cqe-error,op=recv,status=local-protection");
	remote_post_receives(far, RECEIVE, 2);
	post_send(near, IBV_WR_SEND, 1, MESSAGE);
	expect_success(near->send_cq, 1);
	remote_expect_wc(far, RECEIVES, RECEIVE, IBV_WC_LOC_PROT_ERR);
	remote_expect_flush(far, RECEIVES, RECEIVE + 1);
	remote_expect_state(far, IBV_QPS_ERR);
	assert_int_equal(state_of(near->qp), IBV_QPS_RTS);
	close_both(near, far);
}

static void receive_error_on_uc_and_ud_is_unknown_to_the_sender(void **state)
{
	check_sender_is_not_told(IBV_QPT_UC);
	check_sender_is_not_told(IBV_QPT_UD);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(send_fails_with_each_status_and_share),
		cmocka_unit_test(write_fails_with_each_status_and_share),
		cmocka_unit_test(read_fails_with_each_status_and_share),
		cmocka_unit_test(incoming_request_is_refused_with_each_status),
		cmocka_unit_test(receive_fails_with_each_status),
		cmocka_unit_test(vendor_code_reaches_even_an_unsignaled_wr),
		cmocka_unit_test(failed_atomic_was_executed_if_it_was_delivered),
		cmocka_unit_test(send_error_on_uc_and_ud_stops_only_the_sends),
		cmocka_unit_test(receive_error_on_uc_and_ud_is_unknown_to_the_sender),
	};

	return run_tests_apart(argc, argv, tests);
}
