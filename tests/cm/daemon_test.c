/* A process that daemonises keeps what it had made: contexts, connections and rules. */
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/far.h"

static void by_daemon(void)
{
	require(daemon(1, 1) == 0);
}

static void by_one_fork(void)
{
	if (fork())
		exit(0);
}

/* The first parent outlives the second. */
static void by_two_forks(void)
{
	if (fork())
		_exit(wait(NULL) < 0);
	require(setsid() > 0);
	if (fork())
		_exit(0);
}

static void by_daemon_twice(void)
{
	by_daemon();
	by_daemon();
}

static void (*const ways[])(void) = { by_daemon, by_one_fork, by_two_forks, by_daemon_twice };

static struct peer start_peer(peer_role *role, size_t way)
{
	require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);

	struct peer peer = peer_start(role, NULL);

	peer_write(&peer, &way, sizeof(way));
	return peer;
}

static void daemonise(struct peer *test)
{
	size_t way;

	peer_read(test, &way, sizeof(way));
	ways[way]();
	alarm(60);
}

/* The peer and each of its descendants must exit with 0. */
static void finish_all(struct peer *peer)
{
	for (int status; wait(&status) > 0;)
		assert_int_equal(status, 0);
	close(peer->fd);
}

static void count_writes_then_send(struct peer *test)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	size_t way;

	options.with_channel = true;
	peer_read(test, &way, sizeof(way));

	struct endpoint *endpoint = endpoint_open_to(test, options);
	volatile uint8_t *written = endpoint->buffer;

	post_recv(endpoint, 1, KIB, KIB);
	require(ibv_req_notify_cq(endpoint->recv_cq, 0) == 0);
	eventually(written[0]);
	ways[way]();
	alarm(60);
	/* The test's requests are served before the daemon makes any call. */
	peer_meet(test);
	require(await_readable(endpoint->channel->fd));
	expect_cq_event(endpoint->recv_cq);
	expect_success(endpoint->recv_cq, 1);
	for (size_t i = 0; i < KIB; i++)
		require(written[i]);
	post_send(endpoint, IBV_WR_SEND, 2, KIB);
	expect_success(endpoint->send_cq, 2);
	require(ibv_dereg_mr(ibv_reg_mr(endpoint->pd, &way, sizeof(way), 0)) == 0);
	inject("port-down");
	expect_event(endpoint->context, IBV_EVENT_PORT_ERR, NULL);
	endpoint_close(endpoint);
}

static void write_byte(struct endpoint *endpoint, size_t offset)
{
	struct request request;

	request_init(&request, endpoint, IBV_WR_RDMA_WRITE, offset, 1);
	request_aim(&request, endpoint->remote.iova + offset, (uint32_t)endpoint->remote.rkey);
	request_post(endpoint, &request);
	expect_success(endpoint->send_cq, offset);
}

static void no_write_is_lost_while_the_target_daemonises(void **state)
{
	for (size_t way = 0; way < COUNT_OF(ways); way++) {
		struct peer peer = start_peer(count_writes_then_send, way);
		struct endpoint *endpoint = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_RC));

		endpoint->buffer[0] = 1;
		post_recv(endpoint, 2, KIB, KIB);
		for (size_t offset = 0; offset < KIB; offset++) {
			write_byte(endpoint, offset);
			usleep(offset % 16 ? 0 : 200);
		}
		post_send(endpoint, IBV_WR_SEND, 1, 8);
		expect_success(endpoint->send_cq, 1);
		peer_meet(&peer);
		expect_success(endpoint->recv_cq, 2);
		finish_all(&peer);
		endpoint_close(endpoint);
	}
}

static void fork_between_writes(struct peer *test)
{
	struct endpoint *endpoint = endpoint_open_to(test, endpoint_defaults(IBV_QPT_RC));

	peer_meet(test);
	if (!fork())
		_exit(0);
	require(wait(NULL) > 0);
	peer_meet(test);
	peer_meet(test);
	endpoint_close(endpoint);
}

/* The target sleeps between the first WRITEs, so they are placed directly. */
static void a_fork_keeps_the_psn_of_placed_writes(void **state)
{
	struct peer peer = peer_start(fork_between_writes, NULL);
	struct endpoint *endpoint = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_RC));

	for (size_t offset = 0; offset < 8; offset++) {
		write_byte(endpoint, offset);
		usleep(5000);
	}
	peer_meet(&peer);
	peer_meet(&peer);
	write_byte(endpoint, 8);
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(endpoint);
}

static void use_pair_at_once(struct peer *test)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	char line[32];

	expect_delivery(pair.sender, pair.receiver);
	inject("verb-fail,verb=ibv_alloc_pd,errno=EPERM");
	daemonise(test);
	expect_delivery(pair.sender, pair.receiver);
	expect_refusal(ibv_alloc_pd(pair.sender->context), EPERM);
	(void)snprintf(line, sizeof(line), "%d", getpid());
	require(status_shows(line));
	pair_close(pair);
}

static void daemon_has_its_objects_rules_and_stats(void **state)
{
	for (size_t way = 0; way < COUNT_OF(ways); way++) {
		struct peer peer = start_peer(use_pair_at_once, way);

		finish_all(&peer);
	}
}

static void accept_one(void)
{
	step_take_request();
	step_accept();
	expect_on(here.id, EVENT(ESTABLISHED), 0);
}

static void listen_and_daemonise(struct peer *test)
{
	size_t way;

	peer_read(test, &way, sizeof(way));
	step_listen();
	peer_meet(test);
	accept_one();
	peer_meet(test);
	ways[way]();
	alarm(60);
	peer_meet(test);
	expect_errno(rdma_disconnect(here.id), EACCES);
	peer_meet(test);
	_exit(0);
}

static void connect_once(void)
{
	step_connect();
	expect_on(here.id, EVENT(ESTABLISHED), 0);
}

static void daemon_keeps_its_connection_until_it_ends(void **state)
{
	for (size_t way = 0; way < COUNT_OF(ways); way++) {
		struct peer peer = start_peer(listen_and_daemonise, way);

		peer_meet(&peer);
		connect_once();
		peer_meet(&peer);
		peer_meet(&peer);
		require(waitpid(peer.pid, NULL, 0) == peer.pid);
		step_expect_nothing();
		peer_meet(&peer);
		expect_on(here.id, EVENT(DISCONNECTED), 0);
		finish_all(&peer);
		step_close();
	}
}

static void use_old_channel(struct peer *test)
{
	struct rdma_cm_id *id;

	step_listen();
	daemonise(test);
	expect_errno(rdma_create_id(here.channel, &id, NULL, RDMA_PS_TCP), EACCES);
	id_close(id_open(channel_open(), RDMA_PS_TCP));
	_exit(0);
}

static void daemon_cannot_use_a_channel_from_before(void **state)
{
	struct peer peer = start_peer(use_old_channel, 0);

	finish_all(&peer);
}

static void use_device_and_exit(struct peer *test)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));

	if (fork()) {
		expect_delivery(pair.sender, pair.receiver);
		_exit(0);
	}
	assert_int_equal(try_send(pair.sender, IBV_WR_SEND, 1, 8), EIO);
	_exit(0);
}

static void child_never_takes_over_a_copy_that_is_out_of_date(void **state)
{
	require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);

	struct peer peer = peer_start(use_device_and_exit, NULL);

	finish_all(&peer);
}

/* unshare(CLONE_THREAD) changes nothing, and fails if there is a second thread. */
static void child_can_still_unshare_what_needs_one_thread(void **state)
{
	struct ibv_context *context = open_device(0);
	int status;

	if (fork() == 0)
		_exit(unshare(CLONE_THREAD) && errno == EINVAL);
	require(wait(&status) > 0 && status == 0 && ibv_close_device(context) == 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_write_is_lost_while_the_target_daemonises),
		cmocka_unit_test(a_fork_keeps_the_psn_of_placed_writes),
		cmocka_unit_test(daemon_has_its_objects_rules_and_stats),
		cmocka_unit_test(daemon_keeps_its_connection_until_it_ends),
		cmocka_unit_test(daemon_cannot_use_a_channel_from_before),
		cmocka_unit_test(child_never_takes_over_a_copy_that_is_out_of_date),
		cmocka_unit_test(child_can_still_unshare_what_needs_one_thread),
	};

	return run_tests_apart(argc, argv, tests);
}
