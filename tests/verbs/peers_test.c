/* A peer that is busy elsewhere, stopped, killed, or quick to leave. */
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	SHORT_TIMEOUT = 8, /* 1 ms */
	LARGE = 8 << 20,
};

static struct endpoint *open_impatient(struct peer *peer, enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.size = LARGE;
	options.timeout = SHORT_TIMEOUT;
	options.retry_cnt = 1;
	return endpoint_open_to(peer, options);
}

static void poll_then_block(struct peer *parent)
{
	struct endpoint *endpoint = open_impatient(parent, IBV_QPT_RC);
	unsigned polls;

	for (peer_read(parent, &polls, sizeof(polls)); polls; polls--)
		expect_no_wc(endpoint->recv_cq);
	post_recv(endpoint, 1, 0, 0);
	peer_meet(parent);
	peer_meet(parent);
	expect_success(endpoint->recv_cq, 1);
	endpoint_close(endpoint);
}

static void expect_round_trip(struct endpoint *endpoint, size_t length)
{
	pattern_fill(endpoint->buffer, length, length);
	post_send(endpoint, IBV_WR_RDMA_WRITE, 1, length);
	expect_success(endpoint->send_cq, 1);
	memset(endpoint->buffer, 0, length);
	post_send(endpoint, IBV_WR_RDMA_READ, 2, length);
	expect_success(endpoint->send_cq, 2);
	expect_pattern(endpoint->buffer, length, length);
}

static void expect_service_after(unsigned polls)
{
	struct peer peer = peer_start(poll_then_block, NULL);
	struct endpoint *endpoint = open_impatient(&peer, IBV_QPT_RC);

	peer_write(&peer, &polls, sizeof(polls));
	peer_meet(&peer);
	expect_round_trip(endpoint, 8);
	let_settle();
	expect_round_trip(endpoint, LARGE);
	post_send(endpoint, IBV_WR_SEND, 3, 0);
	expect_success(endpoint->send_cq, 3);
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(endpoint);
}

static void peer_that_never_polled_is_served(void **state)
{
	expect_service_after(0);
}

static void peer_that_polled_once_is_served(void **state)
{
	expect_service_after(1);
}

static void peer_that_polled_for_a_while_is_served(void **state)
{
	expect_service_after(50000);
}

static void post_then_block(struct peer *parent)
{
	struct endpoint *endpoint = open_impatient(parent, IBV_QPT_RC);

	pattern_fill(endpoint->buffer, LARGE, 1);
	expect_no_wc(endpoint->send_cq);
	post_send(endpoint, IBV_WR_SEND, 1, LARGE);
	peer_meet(parent);
	expect_success(endpoint->send_cq, 1);
	endpoint_close(endpoint);
}

static void peer_that_posts_and_blocks_goes_on_sending(void **state)
{
	struct peer peer = peer_start(post_then_block, NULL);
	struct endpoint *endpoint = open_impatient(&peer, IBV_QPT_RC);

	post_recv(endpoint, 1, 0, LARGE);
	expect_success(endpoint->recv_cq, 1);
	expect_pattern(endpoint->buffer, LARGE, 1);
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(endpoint);
}

static void lend_memory(struct peer *parent)
{
	struct endpoint *reliable = open_impatient(parent, IBV_QPT_RC);
	struct endpoint *datagram = open_impatient(parent, IBV_QPT_UD);

	peer_meet(parent);
	endpoint_close(reliable);
	endpoint_close(datagram);
}

struct borrower {
	struct peer peer;
	struct endpoint *reliable;
	struct endpoint *datagram;
};

static struct borrower borrow(void)
{
	struct borrower borrower = { .peer = peer_start(lend_memory, NULL) };

	borrower.reliable = open_impatient(&borrower.peer, IBV_QPT_RC);
	borrower.datagram = open_impatient(&borrower.peer, IBV_QPT_UD);
	return borrower;
}

static void give_back(struct borrower *borrower)
{
	peer_meet(&borrower->peer);
	peer_finish(&borrower->peer);
	endpoint_close(borrower->reliable);
	endpoint_close(borrower->datagram);
}

static void stopped_peer_is_waited_for_and_holds_up_no_other(void **state)
{
	struct borrower stopped = borrow();
	struct borrower with_room = borrow(); /* stopped too, but its ring never fills */
	struct borrower running = borrow();
	struct pair datagrams = pair_open(endpoint_defaults(IBV_QPT_UD));
	struct endpoint *waiting = stopped.reliable;

	peer_stop(&with_room.peer);
	post_send(with_room.reliable, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8);
	peer_stop(&stopped.peer);
	pattern_fill(waiting->buffer, LARGE, 1);
	post_recv(waiting, 9, 0, 0);
	post_send(waiting, IBV_WR_RDMA_WRITE, 1, LARGE);
	post_send(waiting, IBV_WR_RDMA_READ, 2, 8);
	for (int turn = 0; turn < 20; turn++) {
		/* In all, far more than any ring holds. */
		for (uint64_t id = 0; id < 200; id++) {
			post_send(stopped.datagram, IBV_WR_SEND, id, 4 * KIB);
			expect_success(stopped.datagram->send_cq, id);
		}
		expect_round_trip(running.reliable, 64 * KIB);
		expect_delivery(datagrams.sender, datagrams.receiver);
		sleep_ms(100);
	}
	expect_no_wc(waiting->recv_cq);
	assert_int_equal(state_of(waiting->qp), IBV_QPS_RTS);
	expect_no_wc(with_room.reliable->send_cq);
	peer_continue(&with_room.peer);
	expect_success(with_room.reliable->send_cq, 1);
	peer_continue(&stopped.peer);
	expect_success(waiting->send_cq, 1);
	expect_success(waiting->send_cq, 2);
	memset(waiting->buffer, 0, LARGE);
	post_send(waiting, IBV_WR_RDMA_READ, 3, LARGE);
	expect_success(waiting->send_cq, 3);
	expect_pattern(waiting->buffer, LARGE, 1);
	give_back(&stopped);
	give_back(&with_room);
	give_back(&running);
	pair_close(datagrams);
}

/* Keeps the send queue busy, and kills the peer once the stream is under way. */
static void kill_in_mid_write(void)
{
	struct borrower victim = borrow();
	struct endpoint *endpoint = victim.reliable;
	const uint64_t depth = 8;
	struct ibv_wc wc;
	uint64_t id;

	for (id = 0; id < depth; id++)
		post_send(endpoint, IBV_WR_RDMA_WRITE, id, LARGE);
	expect_success(endpoint->send_cq, 0);
	peer_kill(&victim.peer);
	post_send(endpoint, IBV_WR_RDMA_WRITE, depth, LARGE);
	id = 1;
	do {
		require(await_wc(endpoint->send_cq, &wc));
		assert_int_equal(wc.wr_id, id++);
	} while (wc.status == IBV_WC_SUCCESS && id <= depth);
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
	while (id <= depth)
		expect_flush(endpoint->send_cq, id++);
	expect_state(endpoint->qp, IBV_QPS_ERR);
	post_send(victim.datagram, IBV_WR_SEND, 1, 8);
	expect_success(victim.datagram->send_cq, 1);
	endpoint_close(victim.reliable);
	endpoint_close(victim.datagram);
}

static struct {
	unsigned files;
	off_t bytes;
} found;

static int count_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	found.files++;
	found.bytes += status->st_size;
	return 0;
}

static void measure(const char *folder)
{
	memset(&found, 0, sizeof(found));
	require(nftw(folder, count_file, 8, FTW_PHYS) == 0 && found.files > 1);
}

static void killed_peer_gives_retry_exceeded_and_troubles_no_later_run(void **state)
{
	char *folder = get_current_dir_name();
	char *fabric;

	require(folder && asprintf(&fabric, "%s/fabric-%d", folder, getpid()) > 0);
	require(setenv("SHADOWNIC_FABRIC", fabric, 1) == 0);
	kill_in_mid_write();
	kill_in_mid_write();
	measure(fabric);

	unsigned files = found.files;
	off_t bytes = found.bytes;

	for (int run = 0; run < 6; run++)
		kill_in_mid_write();
	expect_service_after(1);
	measure(fabric);
	require(found.files <= files && found.bytes <= bytes);
	free(fabric);
	free(folder);
}

static void peer_killed_while_stopped_is_given_up(void **state)
{
	struct borrower victim = borrow();

	peer_stop(&victim.peer);
	post_send(victim.reliable, IBV_WR_SEND, 1, LARGE);
	let_settle();
	expect_no_wc(victim.reliable->send_cq);
	peer_kill(&victim.peer);
	expect_wc(victim.reliable->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	endpoint_close(victim.reliable);
	endpoint_close(victim.datagram);
}

static void write_forever(struct peer *parent)
{
	struct endpoint *endpoint = open_impatient(parent, IBV_QPT_RC);

	post_send(endpoint, IBV_WR_SEND, 0, 0);
	for (;;) {
		post_send(endpoint, IBV_WR_RDMA_WRITE, 0, LARGE);
		expect_success(endpoint->send_cq, 0);
	}
}

static void killed_writer_leaves_its_target_working(void **state)
{
	struct peer peer = peer_start(write_forever, NULL);
	struct endpoint *target = open_impatient(&peer, IBV_QPT_RC);

	post_recv(target, 1, 0, 0);
	expect_success(target->recv_cq, 1);
	let_settle();
	peer_kill(&peer);
	expect_service_after(1);
	assert_int_equal(state_of(target->qp), IBV_QPS_RTS);
	post_send(target, IBV_WR_SEND, 2, 0);
	expect_wc(target->send_cq, 2, IBV_WC_RETRY_EXC_ERR);
	endpoint_close(target);
}

/* Even _exit() lingers under TSan. */
static void vanish(int status)
{
	syscall(SYS_exit_group, status);
}

static void receive_and_vanish(struct peer *parent)
{
	struct endpoint *endpoint = endpoint_open_to(parent, endpoint_defaults(IBV_QPT_RC));
	struct ibv_wc wc;

	post_recv(endpoint, 1, 0, 64 * KIB);
	peer_meet(parent);
	while (ibv_poll_cq(endpoint->recv_cq, 1, &wc) == 0)
		;
	vanish(wc.status);
}

static void receiver_that_exits_at_once_does_not_fail_its_sender(void **state)
{
	for (int run = 0; run < 40; run++) {
		struct peer peer = peer_start(receive_and_vanish, NULL);
		struct endpoint *endpoint = open_impatient(&peer, IBV_QPT_RC);

		peer_meet(&peer);
		post_send(endpoint, IBV_WR_SEND, 1, run % 2 ? 8 : 64 * KIB);
		peer_finish(&peer);
		expect_success(endpoint->send_cq, 1);
		endpoint_close(endpoint);
	}
}

static void send_datagram_and_vanish(struct peer *parent)
{
	struct endpoint *endpoint = endpoint_open_to(parent, endpoint_defaults(IBV_QPT_UD));

	peer_meet(parent);
	post_send(endpoint, IBV_WR_SEND, 1, 8);
	expect_success(endpoint->send_cq, 1);
	vanish(0);
}

static void datagram_outlives_its_sender(void **state)
{
	for (int run = 0; run < 10; run++) {
		struct peer peer = peer_start(send_datagram_and_vanish, NULL);
		struct endpoint *endpoint = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_UD));

		post_recv(endpoint, 1, 0, KIB);
		peer_meet(&peer);
		peer_finish(&peer);
		expect_success(endpoint->recv_cq, 1);
		endpoint_close(endpoint);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(peer_that_never_polled_is_served),
		cmocka_unit_test(peer_that_polled_once_is_served),
		cmocka_unit_test(peer_that_polled_for_a_while_is_served),
		cmocka_unit_test(peer_that_posts_and_blocks_goes_on_sending),
		cmocka_unit_test(stopped_peer_is_waited_for_and_holds_up_no_other),
		cmocka_unit_test(killed_peer_gives_retry_exceeded_and_troubles_no_later_run),
		cmocka_unit_test(peer_killed_while_stopped_is_given_up),
		cmocka_unit_test(killed_writer_leaves_its_target_working),
		cmocka_unit_test(receiver_that_exits_at_once_does_not_fail_its_sender),
		cmocka_unit_test(datagram_outlives_its_sender),
	};

	return run_tests_apart(argc, argv, tests);
}
