/* Peers that exit, are killed or fork. */
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/far.h"

static void a_peer_that_exits_disconnects(void **state)
{
	struct peer far = far_start_listening(NULL);

	connect_to_far(&far);
	far_exit(&far);
	expect_on(here.id, EVENT(DISCONNECTED), 0);
	step_disconnect();
	step_expect_nothing();
	step_close();
}

static void a_killed_client_is_heard_of_at_every_stage(void **state)
{
	step_listen();
	for (int stage = 0; stage < 3; stage++) {
		struct peer far = far_start(NULL);

		far_do(&far, step_connect);
		step_take_request();
		if (stage >= 1)
			step_accept();
		if (stage == 2) {
			far_expect(&far, EVENT(ESTABLISHED), 0);
			expect_on(here.id, EVENT(ESTABLISHED), 0);
		}
		peer_kill(&far);
		if (stage == 0) {
			eventually(has_ended(here.id));
			expect_no_cm_event(here.channel);
			continue;
		}
		expect_on(here.id, stage == 2 ? EVENT(DISCONNECTED) : EVENT(REJECTED),
		          stage == 2 ? 0 : REASON_CONSUMER);
	}
	step_close();
}

static void a_server_killed_before_it_answers_rejects(void **state)
{
	struct peer far = far_start_listening(NULL);

	step_connect();
	far_do(&far, step_take_request);
	peer_kill(&far);
	assert_int_equal(next_event(here.channel).event.event, EVENT(REJECTED));
	step_close();
}

static void a_disconnect_from_a_stopped_peer_ends_when_that_is_killed(void **state)
{
	struct peer far = far_start_listening(NULL);

	connect_to_far(&far);
	peer_stop(&far);
	step_disconnect();
	peer_kill(&far);
	expect_on(here.id, EVENT(DISCONNECTED), 0);
	step_close();
}

static void behind_a_partition_a_death_is_silent(void **state)
{
	configure("SHADOWNIC_TIME_SCALE", "0.001");

	struct peer far = far_start_listening(NULL);

	connect_to_far(&far);
	far_inject(&far, "partition");
	peer_kill(&far);
	sleep_ms(300);
	step_expect_nothing();
	post_empty_send(here.id);
	expect_wc(here.id->send_cq, 0, IBV_WC_RETRY_EXC_ERR);
	step_disconnect();
	expect_on(here.id, EVENT(DISCONNECTED), -ETIMEDOUT);
	step_close();
}

static void the_news_of_a_death_outlasts_our_own_partition(void **state)
{
	struct peer far = far_start_listening(NULL);

	connect_to_far(&far);
	inject("partition");
	peer_kill(&far);
	step_expect_nothing();
	heal("partition");
	expect_on(here.id, EVENT(DISCONNECTED), 0);
	step_close();
}

/* ofiwg/libfabric 4672: operations never completed after a peer was killed. */
static void a_killed_peers_wrs_complete_before_or_after_the_event(void **state)
{
	configure("SHADOWNIC_TIME_SCALE", "0.001");
	for (int flushes_first = 0; flushes_first < 2; flushes_first++) {
		struct peer far = far_start_listening(NULL);

		connect_to_far(&far);
		post_empty_receives(here.id, 5);
		if (flushes_first)
			inject("event-delay,event=disconnected,by=200ms");
		peer_kill(&far);
		if (flushes_first) {
			post_empty_send(here.id);
			expect_wc(here.id->send_cq, 0, IBV_WC_RETRY_EXC_ERR);
			expect_flushes(here.id->recv_cq, 0, 5);
		}
		expect_on(here.id, EVENT(DISCONNECTED), 0);
		expect_no_wc(here.id->recv_cq);
		step_disconnect();
		expect_flushes(here.id->recv_cq, 0, flushes_first ? 0 : 5);
		expect_no_wc(here.id->recv_cq);
	}
	step_close();
}

/* spdk/spdk 1578: the target waited for as many flushes as the queue is deep. */
static void a_disconnect_flushes_exactly_the_receives_that_are_posted(void **state)
{
	struct ends ends = ends_open();

	post_empty_receives(ends.server, 8);
	for (unsigned i = 0; i < 3; i++) {
		post_empty_send(ends.client);
		expect_success(ends.server->recv_cq, i);
	}
	require(rdma_disconnect(ends.server) == 0);
	expect_flushes(ends.server->recv_cq, 3, 5);
	expect_no_wc(ends.server->recv_cq);
	ends_close(ends);
}

/* spdk/spdk 1840: after rdma_disconnect, the receives were never flushed. */
static void a_stalled_qp_can_withhold_the_flush_of_a_disconnect(void **state)
{
	struct ends ends = ends_open();

	post_empty_receives(ends.server, 2);
	inject("qp-stall,flush=no,qp=%u", ends.server->qp->qp_num);
	require(rdma_disconnect(ends.server) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), 0);
	let_settle();
	expect_no_wc(ends.server->recv_cq);
	ends_close(ends);
}

#ifndef __SANITIZE_THREAD__ /* which forbids threads after such a fork */
static void use_the_cm_afresh(void)
{
	struct side parents = here;

	rdma_destroy_event_channel(parents.channel);
	expect_errno(rdma_destroy_id(parents.listener), EACCES);
	expect_errno(rdma_disconnect(parents.id), EACCES);
	ends_close(ends_open());
}
#endif

static void a_forked_child_leaves_its_parents_connection_alone(void **state)
{
	struct peer far = far_start(NULL);
	int status;

	step_listen();
	accept_from_far(&far);

	pid_t child = fork();

	if (child == 0) {
#ifndef __SANITIZE_THREAD__
		use_the_cm_afresh();
#endif
		_exit(0);
	}
	require(waitpid(child, &status, 0) == child && status == 0);
	far_do(&far, step_expect_nothing);
	step_destroy_id();
	far_expect(&far, EVENT(DISCONNECTED), 0);
	accept_from_far(&far);
	close_both_sides(&far);
}

/* The child lives until the test has ended, which closes the socket that it reads. */
static void step_fork_an_idler(void)
{
	int ready[2];
	char byte;

	require(pipe(ready) == 0);
	if (fork() == 0) {
		close(ready[1]);
		_exit(read(3, &byte, 1) != 0);
	}
	close(ready[1]);
	require(read(ready[0], &byte, 1) == 0);
}

static void a_forked_child_hides_neither_a_death_nor_a_free_port(void **state)
{
	struct peer far = far_start_listening(NULL);

	connect_to_far(&far);
	far_do(&far, step_fork_an_idler);

	int keeps_the_child = dup(far.fd);

	peer_kill(&far);
	expect_on(here.id, EVENT(DISCONNECTED), 0);
	step_listen();
	close(keeps_the_child);
	step_close();
}

static void disconnect_and_exit(int number)
{
	step_disconnect();
	step_close();
	exit(0);
}

static void poll_until_a_signal(void)
{
	struct sigaction action = { .sa_handler = disconnect_and_exit };
	struct itimerval soon = { .it_value.tv_usec = 1000 };
	struct ibv_wc wc;

	require(sigaction(SIGVTALRM, &action, NULL) == 0);
	require(setitimer(ITIMER_VIRTUAL, &soon, NULL) == 0);
	while (ibv_poll_cq(here.id->recv_cq, 1, &wc) == 0)
		continue;
}

static void connect_and_poll(struct peer *test)
{
	step_connect();
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	peer_meet(test);
	poll_until_a_signal();
	fail_now("an empty CQ had a completion");
}

static void a_signal_handler_disconnects_during_a_poll(void **state)
{
	step_listen();
	for (int round = 0; round < 4; round++) {
		struct peer peer = peer_start(connect_and_poll, NULL);

		step_take_request();
		step_accept();
		expect_on(here.id, EVENT(ESTABLISHED), 0);
		peer_meet(&peer);
		expect_on(here.id, EVENT(DISCONNECTED), 0);
		peer_finish(&peer);
		step_destroy_id();
	}
	step_close();
}

static void status_names_listeners_while_they_listen(void **state)
{
	struct peer far = far_start_listening(NULL);

	here.channel = channel_open();
	here.listener = listen_at(here.channel, "::", SERVICE + 1);
	require(status_shows("listens:  127.0.0.1:7471, tcp"));
	require(status_shows("listens:  [::]:7472, tcp"));
	step_close();
	peer_kill(&far);
	require(!status_shows("listens:"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_peer_that_exits_disconnects),
		cmocka_unit_test(a_killed_client_is_heard_of_at_every_stage),
		cmocka_unit_test(a_server_killed_before_it_answers_rejects),
		cmocka_unit_test(a_disconnect_from_a_stopped_peer_ends_when_that_is_killed),
		cmocka_unit_test(behind_a_partition_a_death_is_silent),
		cmocka_unit_test(the_news_of_a_death_outlasts_our_own_partition),
		cmocka_unit_test(a_killed_peers_wrs_complete_before_or_after_the_event),
		cmocka_unit_test(a_disconnect_flushes_exactly_the_receives_that_are_posted),
		cmocka_unit_test(a_stalled_qp_can_withhold_the_flush_of_a_disconnect),
		cmocka_unit_test(a_forked_child_leaves_its_parents_connection_alone),
		cmocka_unit_test(a_forked_child_hides_neither_a_death_nor_a_free_port),
		cmocka_unit_test(a_signal_handler_disconnects_during_a_poll),
		cmocka_unit_test(status_names_listeners_while_they_listen),
	};

	return run_tests_apart(argc, argv, tests);
}
