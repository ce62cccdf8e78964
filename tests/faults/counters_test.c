/* The port's counters in sysfs follow the traffic and the faults of every process. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/support.h"

enum {
	HEADER_BYTES = 58,
	LENGTH = 8 * MTU,
};

/* Counters are never reset, so each test has a fabric of its own. */
static int use_new_fabric(void **state)
{
	char name[32];

	(void)snprintf(name, sizeof(name), "counters-%d", getpid());
	configure("SHADOWNIC_FABRIC", name);
	return 0;
}

static uint64_t read_number(int fd)
{
	char text[32] = "";

	require(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && close(fd) == 0);
	return strtoull(text, NULL, 10);
}

static uint64_t read_counter(int device, const char *folder, const char *name)
{
	char path[128];

	(void)snprintf(path, sizeof(path), "/sys/class/infiniband/shadow%d/ports/1/%s/%s", device,
	               folder, name);
	return read_number(open(path, O_RDONLY));
}

#define counter_of(device, name) read_counter(device, "counters", name)
#define counter(name) counter_of(0, name)
#define hw_counter(name) read_counter(0, "hw_counters", name)

/* A packet is counted just after it is sent, so its receiver may be ahead of the count. */
static void expect_traffic(int device, const char *direction, uint64_t packets, uint64_t bytes)
{
	char name[32];

	(void)snprintf(name, sizeof(name), "port_%s_packets", direction);
	eventually(counter_of(device, name) == packets);
	(void)snprintf(name, sizeof(name), "port_%s_data", direction);
	eventually(counter_of(device, name) == (packets * HEADER_BYTES + bytes) / 4);
}

/* After the first of each, the WRITEs and READs may be placed directly. They count the same. */
static void each_device_counts_what_it_sends_and_receives(void **state)
{
	configure("SHADOWNIC_DEVICES", "2");

	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	struct endpoint *near = endpoint_open(options);

	options.device = 1;

	struct remote *far = remote_open(options, NULL);

	remote_connect(far, near);
	for (uint64_t round = 1; round <= 3; round++) {
		remote_post_receives(far, 0, 1);
		post_send(near, IBV_WR_SEND, 0, MESSAGE);
		expect_success(near->send_cq, 0);
		remote_expect_success(far, RECEIVES, 0);
		post_send(near, IBV_WR_RDMA_WRITE, 1, LENGTH);
		expect_success(near->send_cq, 1);
		post_send(near, IBV_WR_RDMA_READ, 2, LENGTH / 2);
		expect_success(near->send_cq, 2);
		/* Out go 1, 8 and 1 packets. Back come two ACKs and 4 responses. */
		expect_traffic(0, "xmit", round * 10, round * (MESSAGE + LENGTH));
		expect_traffic(1, "rcv", round * 10, round * (MESSAGE + LENGTH));
		expect_traffic(1, "xmit", round * 6, round * LENGTH / 2);
		expect_traffic(0, "rcv", round * 6, round * LENGTH / 2);
	}
	close_both(near, far);
}

static void counts_outlive_a_killed_process_and_go_on_in_the_next(void **state)
{
	struct endpoint *near = endpoint_open(endpoint_defaults(IBV_QPT_UD));

	for (uint64_t round = 1; round <= 3; round++) {
		struct remote *far = remote_open_to(near);

		remote_post_send(far, IBV_WR_SEND, 0, MESSAGE);
		remote_expect_success(far, SENDS, 0);
		remote_inject(far, "kill,verb=ibv_post_send");
		remote_post_last_send(far, IBV_WR_SEND, MESSAGE);
		remote_expect_killed(far);
		expect_traffic(0, "xmit", round, round * MESSAGE);
		eventually(hw_counter("out_of_buffer") == round);
	}
	endpoint_close(near);
}

static void a_relative_path_reads_a_fresh_value_too(void **state)
{
	int folder = open("/sys/class/infiniband/shadow0/ports/1/counters", O_DIRECTORY);
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_UD));

	assert_int_equal(read_number(openat(folder, "unicast_rcv_packets", O_RDONLY)), 0);
	expect_delivery(pair.sender, pair.receiver);
	assert_int_equal(read_number(openat(folder, "unicast_rcv_packets", O_RDONLY)), 1);
	require(close(folder) == 0);
	pair_close(pair);
}

static void a_multicast_counts_once_as_sent(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_UD));
	struct ibv_ah_attr group = {
		.is_global = 1,
		.port_num = PORT,
		.grh.dgid.raw = { 0xff, 0x0e, [15] = 1 },
		.grh.sgid_index = 1,
	};
	struct request request;

	request_init(&request, pair.sender, IBV_WR_SEND, 0, MESSAGE);
	request.wr.wr.ud.ah = ibv_create_ah(pair.sender->pd, &group);
	request.wr.wr.ud.remote_qpn = 0xffffff;
	require(request.wr.wr.ud.ah &&
	        ibv_attach_mcast(pair.receiver->qp, &group.grh.dgid, 0) == 0);
	post_receives(pair.receiver, 0, 1);
	request_post(pair.sender, &request);
	expect_success(pair.sender->send_cq, 0);
	expect_success(pair.receiver->recv_cq, 0);
	assert_int_equal(counter("multicast_xmit_packets"), 1);
	assert_int_equal(counter("multicast_rcv_packets"), 1);
	assert_int_equal(counter("unicast_xmit_packets") + counter("unicast_rcv_packets"), 0);
	require(ibv_detach_mcast(pair.receiver->qp, &group.grh.dgid, 0) == 0);
	require(ibv_destroy_ah(request.wr.wr.ud.ah) == 0);
	pair_close(pair);
}

static void a_lost_packet_is_a_sequence_error_or_a_timeout(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("drop,dir=tx,after=2");
	post_send(near, IBV_WR_RDMA_WRITE, 0, LENGTH);
	expect_success(near->send_cq, 0);
	assert_int_equal(hw_counter("packet_seq_err"), 1);
	assert_in_range(hw_counter("out_of_sequence"), 1, 5);
	assert_int_equal(hw_counter("local_ack_timeout_err"), 0);

	uint64_t duplicates = hw_counter("duplicate_request");

	inject("drop,dir=rx");
	expect_write(near, IBV_WC_SUCCESS);
	assert_int_equal(hw_counter("local_ack_timeout_err"), 1);
	assert_int_equal(hw_counter("duplicate_request"), duplicates + 1);
	inject("corrupt,dir=tx");
	expect_write(near, IBV_WC_SUCCESS);
	assert_int_equal(counter("port_rcv_errors"), 1);
	assert_int_equal(hw_counter("req_cqe_error"), 0);
	close_both(near, far);
}

static void a_port_that_is_down_discards_until_the_retries_are_spent(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("port-down");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	expect_write(near, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(counter("link_downed"), 1);
	assert_int_equal(counter("port_xmit_packets"), 0);
	assert_int_equal(counter("port_xmit_discards"), near->options.retry_cnt + 1);
	assert_int_equal(hw_counter("local_ack_timeout_err"), near->options.retry_cnt + 1);
	assert_int_equal(hw_counter("req_transport_retries_exceeded"), 1);
	assert_int_equal(hw_counter("req_cqe_error"), 1);
	close_both(near, far);
}

static void a_fault_of_the_host_downs_the_link_once(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("port-down,scope=host");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	remote_expect_event(far, IBV_EVENT_PORT_ERR);
	assert_int_equal(counter("link_downed"), 1);
	close_both(near, far);
}

static void a_missing_receive_counts_at_both_ends(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.rnr_retry = 2;

	struct pair pair = pair_open(options);

	post_send(pair.sender, IBV_WR_SEND, 0, MESSAGE);
	expect_wc(pair.sender->send_cq, 0, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_int_equal(hw_counter("out_of_buffer"), 3);
	assert_int_equal(hw_counter("rnr_nak_retry_err"), 3);
	assert_int_equal(hw_counter("req_rnr_retries_exceeded"), 1);
	pair_close(pair);
}

static void a_refused_request_counts_at_both_ends(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));

	pair.sender->remote.rkey ^= 1;
	expect_write(pair.sender, IBV_WC_REM_ACCESS_ERR);
	expect_own_event(pair.receiver, IBV_EVENT_QP_ACCESS_ERR);
	assert_int_equal(hw_counter("req_remote_access_errors"), 1);
	assert_int_equal(hw_counter("resp_remote_access_errors"), 1);
	pair_close(pair);

	pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	post_recv(pair.receiver, 0, 0, MESSAGE - 1);
	post_send(pair.sender, IBV_WR_SEND, 0, MESSAGE);
	expect_wc(pair.sender->send_cq, 0, IBV_WC_REM_INV_REQ_ERR);
	expect_wc(pair.receiver->recv_cq, 0, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(hw_counter("req_remote_invalid_request"), 1);
	assert_int_equal(hw_counter("resp_local_length_error"), 1);
	assert_int_equal(hw_counter("resp_cqe_error"), 1);
	assert_int_equal(hw_counter("req_cqe_error"), 2);
	pair_close(pair);
}

#define TEST(name) cmocka_unit_test_setup(name, use_new_fabric)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(each_device_counts_what_it_sends_and_receives),
		TEST(counts_outlive_a_killed_process_and_go_on_in_the_next),
		TEST(a_relative_path_reads_a_fresh_value_too),
		TEST(a_multicast_counts_once_as_sent),
		TEST(a_lost_packet_is_a_sequence_error_or_a_timeout),
		TEST(a_port_that_is_down_discards_until_the_retries_are_spent),
		TEST(a_fault_of_the_host_downs_the_link_once),
		TEST(a_missing_receive_counts_at_both_ends),
		TEST(a_refused_request_counts_at_both_ends),
	};

	return run_tests_apart(argc, argv, tests);
}
