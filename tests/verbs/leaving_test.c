/* A completed send is delivered, even if its process exits while the receiver is stopped. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	CROWD = 16, /* more than the 10 datagrams that a Unix socket holds in a new namespace */
	DATAGRAMS = 1000,
};

static void connect_through(struct endpoint *endpoint, struct peer *peer)
{
	struct address remote;

	peer_write(peer, &endpoint->local, sizeof(endpoint->local));
	peer_read(peer, &remote, sizeof(remote));
	endpoint_bring_to(endpoint, remote, IBV_QPS_RTS);
}

static void introduce(struct peer *one, struct peer *other)
{
	struct address addresses[2];

	peer_read(one, &addresses[0], sizeof(*addresses));
	peer_read(other, &addresses[1], sizeof(*addresses));
	peer_write(one, &addresses[1], sizeof(*addresses));
	peer_write(other, &addresses[0], sizeof(*addresses));
}

static void receive_and_leave(struct peer *parent)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));

	connect_through(endpoint, parent);
	post_recv(endpoint, 1, 0, 8);
	require(raise(SIGSTOP) == 0);
	expect_success(endpoint->recv_cq, 1);
	endpoint_close(endpoint);
}

static uint32_t next_psn(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;

	require(ibv_query_qp(qp, &attr, IBV_QP_SQ_PSN, &(struct ibv_qp_init_attr){ 0 }) == 0);
	return attr.sq_psn;
}

/* A post may return before its packet has left, if another thread is running the device. */
static void send_now(struct endpoint *endpoint, uint64_t id)
{
	uint32_t psn = next_psn(endpoint->qp);

	post_send(endpoint, IBV_WR_SEND, id, 8);
	eventually(next_psn(endpoint->qp) != psn);
}

static void send_to_crowd(struct peer *parent)
{
	struct endpoint *endpoints[CROWD];

	for (size_t i = 0; i < CROWD; i++) {
		endpoints[i] = endpoint_open(endpoint_defaults(IBV_QPT_RC));
		connect_through(endpoints[i], parent);
	}
	peer_meet(parent);
	for (size_t i = 0; i < CROWD; i++)
		send_now(endpoints[i], i);
	require(raise(SIGSTOP) == 0);
	for (size_t i = 0; i < CROWD; i++) {
		expect_success(endpoints[i]->send_cq, i);
		endpoint_close(endpoints[i]);
	}
}

static void many_receivers_that_leave_do_not_fail_their_sender(void **state)
{
	struct peer sender = peer_start(send_to_crowd, NULL);
	struct peer receivers[CROWD];

	for (size_t i = 0; i < CROWD; i++) {
		receivers[i] = peer_start(receive_and_leave, NULL);
		introduce(&sender, &receivers[i]);
		peer_await_stop(&receivers[i]);
	}
	peer_meet(&sender);
	peer_await_stop(&sender);
	for (size_t i = 0; i < CROWD; i++) {
		peer_continue(&receivers[i]);
		peer_finish(&receivers[i]);
	}
	peer_continue(&sender);
	peer_finish(&sender);
}

static struct endpoint *open_for_many_datagrams(struct peer *peer)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_UD);

	options.cap.max_recv_wr = DATAGRAMS;
	options.size = DATAGRAMS * (GRH_BYTES + 4 * KIB);

	struct endpoint *endpoint = endpoint_open(options);

	connect_through(endpoint, peer);
	return endpoint;
}

static void send_datagrams(struct peer *parent, uint64_t count)
{
	struct endpoint *endpoint = open_for_many_datagrams(parent);

	peer_meet(parent);
	for (uint64_t id = 0; id < count; id++) {
		pattern_fill(endpoint->buffer, 4 * KIB, id);
		post_send(endpoint, IBV_WR_SEND, id, 4 * KIB);
		expect_success(endpoint->send_cq, id);
	}
	endpoint_close(endpoint);
}

static void send_many_datagrams(struct peer *parent)
{
	send_datagrams(parent, DATAGRAMS);
}

static void send_one_datagram(struct peer *parent)
{
	send_datagrams(parent, 1);
}

static void receive_datagrams(struct peer *parent)
{
	const size_t room = GRH_BYTES + 4 * KIB;
	struct endpoint *endpoint = open_for_many_datagrams(parent);
	uint64_t senders;
	uint64_t each;

	for (uint64_t id = 0; id < DATAGRAMS; id++)
		post_recv(endpoint, id, id * room, room);
	peer_read(parent, &senders, sizeof(senders));
	peer_read(parent, &each, sizeof(each));
	require(raise(SIGSTOP) == 0);
	for (uint64_t id = 0; id < senders * each; id++) {
		expect_success(endpoint->recv_cq, id);
		expect_pattern(endpoint->buffer + id * room + GRH_BYTES, 4 * KIB, id % each);
	}
	endpoint_close(endpoint);
}

static void expect_datagrams_of(peer_role *role, uint64_t senders, uint64_t each)
{
	struct peer receiver = peer_start(receive_datagrams, NULL);
	struct address target;

	peer_read(&receiver, &target, sizeof(target));
	peer_write(&receiver, &target, sizeof(target));
	peer_write(&receiver, &senders, sizeof(senders));
	peer_write(&receiver, &each, sizeof(each));
	peer_await_stop(&receiver);
	for (uint64_t i = 0; i < senders; i++) {
		struct peer sender = peer_start(role, NULL);

		peer_read(&sender, &(struct address){ 0 }, sizeof(target));
		peer_write(&sender, &target, sizeof(target));
		peer_meet(&sender);
		peer_finish(&sender);
	}
	peer_continue(&receiver);
	peer_finish(&receiver);
}

static void more_datagrams_than_a_ring_holds_outlive_their_sender(void **state)
{
	expect_datagrams_of(send_many_datagrams, 1, DATAGRAMS);
}

static void datagrams_outlive_many_senders(void **state)
{
	expect_datagrams_of(send_one_datagram, CROWD, 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(many_receivers_that_leave_do_not_fail_their_sender),
		cmocka_unit_test(more_datagrams_than_a_ring_holds_outlive_their_sender),
		cmocka_unit_test(datagrams_outlive_many_senders),
	};

	return run_tests_apart(argc, argv, tests);
}
