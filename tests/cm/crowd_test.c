/* Many connections, at once and in turn. */
#include <sys/resource.h>
#include <unistd.h>

#include "support/far.h"

enum {
	CONNECTIONS = SANITIZED ? 600 : 5000,
	BACKLOG = 1024,
	USUAL_DESCRIPTORS = 1024,
	PROCESSES = SANITIZED ? 4 : 100,
};

static struct rdma_cm_id *ids[CONNECTIONS];
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;

static void give_small_qp(struct rdma_cm_id *id)
{
	if (!cq) {
		completions = ibv_create_comp_channel(id->verbs);
		cq = ibv_create_cq(id->verbs, 2 * CONNECTIONS, NULL, completions, 0);
	}

	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	require(rdma_create_qp(id, NULL, &init) == 0);
}

/* Answers events until that many connections are established, and lists their ids. */
static void establish(struct rdma_cm_id **listed, unsigned count)
{
	for (unsigned established = 0; established < count;) {
		struct rdma_cm_event event = next_event(here.channel).event;

		if (event.event == EVENT(CONNECT_REQUEST)) {
			give_small_qp(event.id);
			post_empty_receives(event.id, 1);
			require(rdma_accept(event.id, NULL) == 0);
		} else {
			assert_int_equal(event.event, EVENT(ESTABLISHED));
			listed[established++] = event.id;
		}
	}
}

static void connect_all_and_wait(struct peer *parent)
{
	here.channel = channel_open();
	for (unsigned i = 0; i < CONNECTIONS; i++) {
		ids[i] = route_to(here.channel, HOME, SERVICE);
		give_small_qp(ids[i]);
	}
	/* A request past the backlog would wait for seconds. */
	for (unsigned first = 0; first < CONNECTIONS; first += BACKLOG) {
		unsigned count = CONNECTIONS - first < BACKLOG ? CONNECTIONS - first : BACKLOG;

		for (unsigned i = first; i < first + count; i++)
			require(rdma_connect(ids[i], NULL) == 0);
		establish(ids + first, count);
	}
	for (unsigned i = 0; i < CONNECTIONS; i++) {
		require(rdma_post_sendv(ids[i], NULL, NULL, 0, IBV_SEND_SIGNALED) == 0);
		expect_success(cq, 0);
	}
	peer_meet(parent);
	pause();
}

static void expect_all_to_disconnect(unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		id_close(expect_cm(here.channel, EVENT(DISCONNECTED), 0).event.id);
	require(ibv_destroy_cq(cq) == 0 && ibv_destroy_comp_channel(completions) == 0);
	step_expect_nothing();
	step_close();
}

/* valkey-io/valkey 3448: many clients vanish together, with completions pending. */
static void thousands_connect_and_die_together(void **state)
{
	require(setrlimit(RLIMIT_NOFILE,
	                  &(struct rlimit){ USUAL_DESCRIPTORS, USUAL_DESCRIPTORS }) == 0);
	step_listen();

	struct peer far = peer_start(connect_all_and_wait, NULL);

	establish(ids, CONNECTIONS);
	peer_meet(&far);
	peer_kill(&far);
	expect_success(cq, 0);
	expect_all_to_disconnect(CONNECTIONS);
}

static void connect_one_and_wait(struct peer *parent)
{
	step_connect();
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	pause();
}

static void peers_cost_a_bounded_number_of_descriptors(void **state)
{
	struct peer peers[PROCESSES];

	step_listen();

	unsigned descriptors = count_descriptors();

	for (unsigned i = 0; i < PROCESSES; i++)
		peers[i] = peer_start(connect_one_and_wait, NULL);
	establish(ids, PROCESSES);
	/* One for each is the test's own socket. */
	assert_in_range(count_descriptors() - descriptors - PROCESSES, 0, 70);
	for (unsigned i = 0; i < PROCESSES; i++)
		peer_kill(&peers[i]);
	expect_all_to_disconnect(PROCESSES);
}

static void cycle(struct ends *ends, unsigned count)
{
	struct rdma_event_channel *channel = ends->client->channel;

	for (unsigned i = 0; i < count; i++) {
		ends_establish(ends);
		require(rdma_disconnect(ends->client) == 0);
		expect_on(ends->server, EVENT(DISCONNECTED), 0);
		id_close(ends->server);
		id_close(ends->client);
		ends->server = NULL;
		ends->client = route_to(channel, HOME, port_of(ends->listener));
	}
}

static void connections_in_turn_leave_nothing_behind(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);

	cycle(&ends, 300);

	unsigned descriptors = count_descriptors();
	size_t heap = heap_in_use();

	cycle(&ends, SANITIZED ? 10 : 1000);
	assert_int_equal(count_descriptors(), descriptors);
	assert_in_range(heap_in_use(), 0, heap + 16 * KIB);
	ends_close(ends);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(thousands_connect_and_die_together),
		cmocka_unit_test(peers_cost_a_bounded_number_of_descriptors),
		cmocka_unit_test(connections_in_turn_leave_nothing_behind),
	};

	return run_tests_apart(argc, argv, tests);
}
