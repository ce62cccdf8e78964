/* What waits for what: on one RC QP, and between QPs. */
#include "harness/harness.h"

enum {
	LENGTH = 256 * 1024,
	ADDERS = 3,
	ADDS = 500,
};

static struct endpoint *open_large(struct peer *peer)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.size = 2 * LENGTH;
	return endpoint_open_to(peer, options);
}

static void withhold_a_receive(struct peer *parent)
{
	struct endpoint *blocked = open_large(parent);
	struct endpoint *other = open_large(parent);
	uint8_t *zeros = zeroed(2, LENGTH);

	for (uint64_t id = 0; id < 100; id++) {
		post_recv(other, id, 0, 8);
		expect_success(other->recv_cq, id);
	}
	peer_meet(parent);
	expect_bytes(blocked->buffer, zeros, 2 * LENGTH);
	post_recv(blocked, 1, LENGTH, LENGTH);
	expect_success(blocked->recv_cq, 1);
	post_recv(blocked, 3, 0, 0);
	expect_success(blocked->recv_cq, 3);
	expect_pattern(blocked->buffer, LENGTH, 1);
	expect_pattern(blocked->buffer + LENGTH, LENGTH, 1);
	peer_meet(parent);
	free(zeros);
	endpoint_close(blocked);
	endpoint_close(other);
}

static void rc_write_waits_behind_a_blocked_send_while_another_qp_goes_on(void **state)
{
	struct peer peer = peer_start(withhold_a_receive, NULL);
	struct endpoint *blocked = open_large(&peer);
	struct endpoint *other = open_large(&peer);

	pattern_fill(blocked->buffer, LENGTH, 1);
	post_send(blocked, IBV_WR_SEND, 1, LENGTH);
	post_send(blocked, IBV_WR_RDMA_WRITE, 2, LENGTH);
	post_send(blocked, IBV_WR_SEND, 3, 0);
	for (uint64_t id = 0; id < 100; id++) {
		post_send(other, IBV_WR_SEND, id, 8);
		expect_success(other->send_cq, id);
	}
	expect_no_wc(blocked->send_cq);
	peer_meet(&peer);
	for (uint64_t id = 1; id <= 3; id++)
		expect_success(blocked->send_cq, id);
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(blocked);
	endpoint_close(other);
}

static void offer_a_pattern(struct peer *parent)
{
	struct endpoint *endpoint = open_large(parent);

	pattern_fill(endpoint->buffer, LENGTH, 2);
	post_recv(endpoint, 2, LENGTH, LENGTH);
	peer_meet(parent);
	expect_success(endpoint->recv_cq, 2);
	expect_pattern(endpoint->buffer + LENGTH, LENGTH, 2);
	peer_meet(parent);
	endpoint_close(endpoint);
}

/* The peer is stopped, so the READ cannot be done by the time that the SEND is posted. */
static void rc_fenced_send_carries_what_a_read_fetched(void **state)
{
	struct peer peer = peer_start(offer_a_pattern, NULL);
	struct endpoint *endpoint = open_large(&peer);
	struct request send;

	peer_meet(&peer);
	peer_stop(&peer);
	post_send(endpoint, IBV_WR_RDMA_READ, 1, LENGTH);
	request_init(&send, endpoint, IBV_WR_SEND, 2, LENGTH);
	send.wr.send_flags |= IBV_SEND_FENCE;
	request_post(endpoint, &send);
	peer_continue(&peer);
	expect_success(endpoint->send_cq, 1);
	expect_success(endpoint->send_cq, 2);
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(endpoint);
}

static void rc_read_sees_the_write_before_it(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct request read;

	pattern_fill(pair.sender->buffer, 32 * KIB, 3);
	request_init(&read, pair.sender, IBV_WR_RDMA_READ, 2, 0);
	read.sge = sge_at(pair.sender, 32 * KIB, 32 * KIB);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 32 * KIB);
	request_post(pair.sender, &read);
	expect_success(pair.sender->send_cq, 1);
	expect_success(pair.sender->send_cq, 2);
	expect_pattern(pair.sender->buffer + 32 * KIB, 32 * KIB, 3);
	pair_close(pair);
}

static void add_and_report(struct peer *parent)
{
	struct endpoint *endpoint = endpoint_open_to(parent, endpoint_defaults(IBV_QPT_RC));
	struct request add;

	peer_meet(parent);
	for (uint64_t id = 0; id < ADDS; id++) {
		request_init(&add, endpoint, IBV_WR_ATOMIC_FETCH_AND_ADD, id, 8);
		add.sge.addr += 8 * id;
		request_post(endpoint, &add);
		expect_success(endpoint->send_cq, id);
	}
	peer_write(parent, endpoint->buffer, 8 * ADDS);
	endpoint_close(endpoint);
}

static void rc_adds_from_several_processes_each_happen_once(void **state)
{
	static uint64_t counter;
	static bool fetched[ADDERS * ADDS];
	struct endpoint *endpoints[ADDERS];
	struct ibv_mr *regions[ADDERS];
	struct peer peers[ADDERS];
	uint64_t values[ADDS];

	for (int i = 0; i < ADDERS; i++) {
		peers[i] = peer_start(add_and_report, NULL);
		endpoints[i] = endpoint_open(endpoint_defaults(IBV_QPT_RC));
		regions[i] = ibv_reg_mr(endpoints[i]->pd, &counter, 8, FULL_ACCESS);
		require(regions[i]);
		endpoints[i]->local.iova = (uintptr_t)&counter;
		endpoints[i]->local.rkey = regions[i]->rkey;
		endpoint_connect_peer(endpoints[i], &peers[i]);
	}
	for (int i = 0; i < ADDERS; i++)
		peer_meet(&peers[i]);
	for (int i = 0; i < ADDERS; i++) {
		peer_read(&peers[i], values, sizeof(values));
		for (int n = 0; n < ADDS; n++) {
			require(values[n] < ADDERS * ADDS && !fetched[values[n]]);
			fetched[values[n]] = true;
		}
		peer_finish(&peers[i]);
		require(ibv_dereg_mr(regions[i]) == 0);
		endpoint_close(endpoints[i]);
	}
	assert_int_equal(counter, ADDERS * ADDS);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rc_write_waits_behind_a_blocked_send_while_another_qp_goes_on),
		cmocka_unit_test(rc_fenced_send_carries_what_a_read_fetched),
		cmocka_unit_test(rc_read_sees_the_write_before_it),
		cmocka_unit_test(rc_adds_from_several_processes_each_happen_once),
	};

	return run_tests_apart(argc, argv, tests);
}
