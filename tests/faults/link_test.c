/* The faults of a link. UD shows what each does to a packet, and RC that it is repaired. */
#include "support/support.h"

enum {
	LENGTH = 8 * MTU,
};

static const char *const losses[] = { "drop", "corrupt" };

/* Datagrams are told apart by their lengths. */
static void send_datagram(struct endpoint *near, size_t length)
{
	post_send(near, IBV_WR_SEND, length, length);
	expect_success(near->send_cq, length);
}

static size_t next_datagram(struct remote *far)
{
	return remote_expect_success(far, RECEIVES, 0).byte_len - GRH_BYTES;
}

static struct remote *open_listener(struct endpoint *near)
{
	struct remote *far = remote_open_to(near);

	for (int i = 0; i < 8; i++)
		remote_post_receives(far, 0, 1);
	return far;
}

static void dropped_or_corrupt_datagram_succeeds_and_never_arrives(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_UD));
	struct remote *far = open_listener(near);

	for (size_t i = 0; i < COUNT_OF(losses); i++) {
		inject("%s", losses[i]);
		fill(near, MTU);
		send_datagram(near, MTU);
		send_datagram(near, 0);
		assert_int_equal(next_datagram(far), 0);
		expect_landed(remote_memory(far, MTU) + GRH_BYTES, 0, MTU - GRH_BYTES);
		require(has_fired(losses[i]));
	}
	close_both(near, far);
}

static void uc_loses_the_whole_message_and_keeps_its_receive(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_UC));
	struct remote *far = open_listener(near);

	inject("drop,after=3");
	post_send(near, IBV_WR_SEND, 1, LENGTH);
	post_send(near, IBV_WR_SEND, 2, MESSAGE);
	expect_success(near->send_cq, 1);
	expect_success(near->send_cq, 2);
	assert_int_equal(remote_expect_success(far, RECEIVES, 0).byte_len, MESSAGE);
	require(has_fired("drop"));
	close_both(near, far);
}

static void duplicate_datagram_arrives_twice(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_UD));
	struct remote *far = open_listener(near);

	inject("duplicate");
	send_datagram(near, 1);
	send_datagram(near, 2);
	assert_int_equal(next_datagram(far), 1);
	assert_int_equal(next_datagram(far), 1);
	assert_int_equal(next_datagram(far), 2);
	require(has_fired("duplicate"));
	close_both(near, far);
}

static bool second_overtakes_first(struct endpoint *near, struct remote *far)
{
	inject("reorder");
	remote_post_receives(far, 0, 1);
	remote_post_receives(far, 0, 1);
	send_datagram(near, 1);
	send_datagram(near, 2);

	size_t first = next_datagram(far);

	assert_int_equal(first + next_datagram(far), 3);
	require(has_fired("reorder"));
	return first == 2;
}

/* A packet waits only a millisecond for the next, which a busy machine may not send in time. */
static void reordered_datagram_is_overtaken(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_UD));
	struct remote *far = open_listener(near);

	eventually(second_overtakes_first(near, far));
	inject("reorder");
	send_datagram(near, 3);
	assert_int_equal(next_datagram(far), 3);
	close_both(near, far);
}

static void delayed_datagram_keeps_its_place(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_UD));
	struct remote *far = open_listener(near);

	inject("delay,by=20ms");
	send_datagram(near, 1);
	send_datagram(near, 2);
	assert_int_equal(next_datagram(far), 1);
	assert_int_equal(next_datagram(far), 2);
	require(has_fired("delay"));
	close_both(near, far);
}

static void delay_beyond_the_retries_fails_the_wr(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("delay,by=60min");
	fill(near, MESSAGE);
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	expect_wc(near->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	require(has_fired("delay"));
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
	close_both(near, far);
}

static void receive_one_and_exit(struct peer *parent)
{
	/* Still in use at exit, and so no leak. */
	static struct endpoint *own;

	own = endpoint_open_to(parent, short_timeout_options(IBV_QPT_RC));
	post_receives(own, 1, 1);
	peer_meet(parent);
	expect_success(own->recv_cq, 1);
}

static void delayed_packet_outlives_a_sender_that_closes_or_exits(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.timeout = TIMEOUT_OF_HOURS;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	remote_inject(far, "delay,by=60min");
	remote_post_receives(far, 1, 1);
	post_send(near, IBV_WR_SEND, 1, MESSAGE);
	remote_expect_success(far, RECEIVES, 1);
	expect_both_quiet(near, far);
	remote_close(far);
	expect_success(near->send_cq, 1);

	struct peer peer = peer_start(receive_one_and_exit, "SHADOWNIC_FAULT=delay,by=60min");

	move_qp(near->qp, IBV_QPS_RESET);
	endpoint_connect_peer(near, &peer);
	peer_meet(&peer);
	post_send(near, IBV_WR_SEND, 2, MESSAGE);
	peer_finish(&peer);
	expect_success(near->send_cq, 2);
	endpoint_close(near);
}

static void check_repaired(struct endpoint *near, struct remote *far, enum ibv_wr_opcode opcode)
{
	bool is_read = opcode == IBV_WR_RDMA_READ;
	uint64_t counter;

	fill(near, is_read ? 0 : LENGTH);
	remote_fill(far, is_read ? LENGTH : 0);
	if (opcode == IBV_WR_SEND)
		remote_post_receives(far, 1, 1);
	post_send(near, opcode, 1, is_atomic(opcode) ? sizeof(counter) : LENGTH);
	expect_success(near->send_cq, 1);
	if (opcode == IBV_WR_SEND)
		assert_int_equal(remote_expect_success(far, RECEIVES, 1).byte_len, LENGTH);
	expect_both_quiet(near, far);
	if (is_atomic(opcode)) {
		memcpy(&counter, remote_memory(far, sizeof(counter)), sizeof(counter));
		assert_int_equal(counter, 1);
		expect_landed(memory_of(near), 0, sizeof(counter));
	} else {
		expect_landed(is_read ? memory_of(near) : remote_memory(far, LENGTH), LENGTH,
		              LENGTH);
	}
}

/* The fault hits the first request or the first response. The delay is longer than one timeout. */
static void rc_executes_each_request_once_under_each_packet_fault(void **state)
{
	const char *const kinds[] = { "drop", "corrupt", "duplicate", "reorder", "delay,by=6ms" };
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
		                               IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
		for (size_t j = 0; j < COUNT_OF(opcodes); j++) {
			inject("%s,dir=%s,name=once", kinds[i / 2], i % 2 ? "rx" : "tx");
			check_repaired(near, far, opcodes[j]);
			require(has_fired("once"));
		}
	}
	close_both(near, far);
}

/* Each add returns the count of those before it, so one that was executed twice leaves a gap. */
static void atomics_are_executed_once_on_a_link_that_is_bad_both_ways(void **state)
{
	/* With `corrupt` too, the retries would now and then run out by chance. */
	const char *const kinds[] = { "drop", "reorder", "duplicate" };
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	struct request request;
	uint64_t counts[32];
	uint64_t total = 0;

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		inject("%s,rate=5%%,dir=both", kinds[i]);
	for (int round = 0; round < 20; round++) {
		for (size_t i = 0; i < COUNT_OF(counts); i++) {
			request_init(&request, near, IBV_WR_ATOMIC_FETCH_AND_ADD, i, 8);
			request.sge.addr += 8 * i;
			request_post(near, &request);
		}
		for (size_t i = 0; i < COUNT_OF(counts); i++)
			expect_success(near->send_cq, i);
		memcpy(counts, memory_of(near), sizeof(counts));
		for (size_t i = 0; i < COUNT_OF(counts); i++)
			assert_int_equal(counts[i], total++);
	}
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		require(has_fired(kinds[i]));
	assert_memory_equal(remote_memory(far, sizeof(total)), &total, sizeof(total));
	close_both(near, far);
}

static void rc_spends_one_retry_on_each_loss(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.retry_cnt = 3;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	inject("drop,every=1,times=3");
	expect_send_arrives(near, far);
	inject("drop,every=1,times=4");
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	expect_wc(near->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	remote_expect_state(far, IBV_QPS_RTS);
	close_both(near, far);
}

static void partition_blocks_both_directions(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_fill(far, MESSAGE);
	inject("partition");
	require(has_fired("partition"));
	assert_int_equal(port_state(near->context), IBV_PORT_ACTIVE);
	expect_far_to_time_out(far);
	expect_landed(memory_of(near), 0, MESSAGE);

	remote_connect(far, near);
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	expect_wc(near->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	expect_landed(remote_memory(far, MESSAGE), MESSAGE, MESSAGE);

	heal("partition");
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void one_way_partition_fails_a_send_that_was_received(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("partition,dir=rx");
	fill(near, MESSAGE);
	remote_post_receives(far, 1, 2);
	post_send(near, IBV_WR_SEND, 1, MESSAGE);
	expect_wc(near->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	remote_expect_success(far, RECEIVES, 1);
	expect_landed(remote_memory(far, MTU), MESSAGE, MTU);
	close_both(near, far);
}

/* Eight timeouts of 67 ms cannot pass on the device's clock before 100 ms have. */
static void rc_survives_a_partition_shorter_than_its_retries(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.timeout = 14;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	inject("partition,after=0,for=100ms");
	expect_send_arrives(near, far);
	require(has_fired("partition"));
	close_both(near, far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(dropped_or_corrupt_datagram_succeeds_and_never_arrives),
		cmocka_unit_test(uc_loses_the_whole_message_and_keeps_its_receive),
		cmocka_unit_test(duplicate_datagram_arrives_twice),
		cmocka_unit_test(reordered_datagram_is_overtaken),
		cmocka_unit_test(delayed_datagram_keeps_its_place),
		cmocka_unit_test(delay_beyond_the_retries_fails_the_wr),
		cmocka_unit_test(delayed_packet_outlives_a_sender_that_closes_or_exits),
		cmocka_unit_test(rc_executes_each_request_once_under_each_packet_fault),
		cmocka_unit_test(atomics_are_executed_once_on_a_link_that_is_bad_both_ways),
		cmocka_unit_test(rc_spends_one_retry_on_each_loss),
		cmocka_unit_test(partition_blocks_both_directions),
		cmocka_unit_test(one_way_partition_fails_a_send_that_was_received),
		cmocka_unit_test(rc_survives_a_partition_shorter_than_its_retries),
	};

	return run_tests_apart(argc, argv, tests);
}
