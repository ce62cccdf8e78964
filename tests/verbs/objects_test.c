/* The lifetimes of objects, contexts and devices, and what fork does to them. */
#include <dirent.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

static struct endpoint_options with_everything(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.with_channel = options.with_srq = true;
	return options;
}

static void object_in_use_is_busy_and_unharmed(void **state)
{
	struct pair pair = pair_open(with_everything(IBV_QPT_UD));
	struct endpoint *endpoint = pair.receiver;

	assert_int_equal(ibv_dealloc_pd(endpoint->pd), EBUSY);
	assert_int_equal(ibv_destroy_cq(endpoint->send_cq), EBUSY);
	assert_int_equal(ibv_destroy_cq(endpoint->recv_cq), EBUSY);
	assert_int_equal(ibv_destroy_srq(endpoint->srq), EBUSY);
	assert_int_equal(ibv_destroy_comp_channel(endpoint->channel), EBUSY);
	require(ibv_req_notify_cq(endpoint->recv_cq, 0) == 0);
	expect_delivery(pair.sender, endpoint);
	expect_cq_event(endpoint->recv_cq);
	pair_close(pair);
}

static void any_one_object_keeps_its_domain_busy(void **state)
{
	for (int kept = 0; kept < 3; kept++) {
		struct endpoint_options options = endpoint_defaults(IBV_QPT_UD);
		struct endpoint *endpoint = endpoint_open(options);

		endpoint_bring_to(endpoint, endpoint->local, IBV_QPS_RTS);
		if (kept != 0 && ibv_destroy_qp(endpoint->qp) == 0)
			endpoint->qp = NULL;
		if (kept != 1 && ibv_destroy_ah(endpoint->ah) == 0)
			endpoint->ah = NULL;
		if (kept != 2 && ibv_dereg_mr(endpoint->mr) == 0)
			endpoint->mr = NULL;
		require(!!endpoint->qp + !!endpoint->ah + !!endpoint->mr == 1);
		assert_int_equal(ibv_dealloc_pd(endpoint->pd), EBUSY);
		endpoint_close(endpoint);
	}
}

static void close_only_the_context(struct endpoint *endpoint)
{
	struct ibv_comp_channel *channel = endpoint->channel;

	*endpoint = (struct endpoint){ .options = endpoint->options,
		                       .context = endpoint->context,
		                       .buffer = endpoint->buffer };
	endpoint_close(endpoint);
	require(ibv_destroy_comp_channel(channel) == 0);
}

static void closing_a_context_ends_the_objects_left_in_it(void **state)
{
	struct endpoint_options options = with_everything(IBV_QPT_RC);
	struct ibv_cq *cq;
	void *cq_context;

	options.timeout = 8;

	struct pair pair = pair_open(options);

	require(ibv_req_notify_cq(pair.receiver->recv_cq, 0) == 0);
	expect_delivery(pair.sender, pair.receiver);
	require(ibv_get_cq_event(pair.receiver->channel, &cq, &cq_context) == 0);
	post_recv(pair.receiver, 1, 0, KIB);
	post_send(pair.receiver, IBV_WR_SEND, 2, KIB);
	close_only_the_context(pair.receiver);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 3, 8);
	expect_wc(pair.sender->send_cq, 3, IBV_WC_RETRY_EXC_ERR);
	close_only_the_context(pair.sender);
}

static unsigned count_entries(const char *path)
{
	DIR *folder = opendir(path);
	unsigned count = 0;

	require(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void use_device(void)
{
	struct pair pair = pair_open(with_everything(IBV_QPT_RC));

	expect_delivery(pair.sender, pair.receiver);
	pair_close(pair);
}

/*
 * Both belong to the process, not to a device. The lock on the stats file is how others know that
 * it lives, and `heal` must reach a process that has closed its dead device and waits to reopen it.
 */
static void last_close_leaves_only_the_stats_file_and_the_control_socket(void **state)
{
	unsigned descriptors = count_entries("/proc/self/fd");

	for (int run = 0; run < 20; run++) {
		use_device();
		assert_int_equal(count_entries("/proc/self/fd"), descriptors + 2);
	}
}

static struct pair open_across_devices(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);
	struct pair pair;

	require(setenv("SHADOWNIC_DEVICES", "2", 1) == 0);
	options.timeout = 8;
	pair.sender = endpoint_open(options);
	options.device = 1;
	pair.receiver = endpoint_open(options);
	return pair;
}

static void two_devices_reach_each_other(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct pair pair = open_across_devices(type);

		assert_memory_not_equal(&pair.sender->local.gid, &pair.receiver->local.gid, 16);
		endpoints_connect(pair.sender, pair.receiver);
		expect_delivery(pair.sender, pair.receiver);
		expect_delivery(pair.receiver, pair.sender);
		pair_close(pair);
	}
}

static void qp_is_not_reached_at_another_devices_address(void **state)
{
	struct pair pair = open_across_devices(IBV_QPT_RC);

	pair.receiver->local.gid = pair.sender->local.gid;
	endpoints_connect(pair.sender, pair.receiver);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(pair.sender->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	pair_close(pair);
}

static void qp_cannot_use_another_contexts_cq(void **state)
{
	struct pair pair = open_across_devices(IBV_QPT_RC);
	struct ibv_qp_init_attr init = endpoint_qp_attributes(pair.sender);

	expect_refusal(ibv_create_qp(pair.receiver->pd, &init), EINVAL);
	pair_close(pair);
}

static void datagram_can_be_answered_from_its_completion(void **state)
{
	struct pair pair = open_across_devices(IBV_QPT_UD);
	struct endpoint *server = pair.receiver;

	endpoints_connect(pair.sender, server);
	post_recv(server, 1, 0, KIB);
	post_send(pair.sender, IBV_WR_SEND, 1, 8);

	struct ibv_wc wc = expect_success(server->recv_cq, 1);

	require(ibv_destroy_ah(server->ah) == 0);
	server->ah = ibv_create_ah_from_wc(server->pd, &wc, (void *)server->buffer, PORT);
	require(server->ah);
	server->remote.qpn = wc.src_qp;
	expect_delivery(server, pair.sender);
	pair_close(pair);
}

static void expect_clean_exit(pid_t pid)
{
	int status;

	require(pid > 0 && waitpid(pid, &status, 0) == pid);
	assert_int_equal(status, 0);
}

/* TSan lets no thread start in the child of a program that has threads. */
#ifndef __SANITIZE_THREAD__
static void forked_child_opens_the_device_for_itself(void **state)
{
	struct endpoint *parent = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);

	pid_t pid = fork();
	struct peer other = { .pid = pid, .fd = ends[pid == 0] };

	close(ends[pid != 0]);
	if (pid == 0) {
		struct endpoint *child = endpoint_open_to(&other, parent->options);

		pattern_fill(child->buffer, KIB, 1);
		post_send(child, IBV_WR_SEND, 1, KIB);
		expect_success(child->send_cq, 1);
		endpoint_close(child);
		_exit(0);
	}
	endpoint_connect_peer(parent, &other);
	post_recv(parent, 1, 0, KIB);
	expect_success(parent->recv_cq, 1);
	expect_pattern(parent->buffer, KIB, 1);
	peer_finish(&other);
	endpoint_close(parent);
}
#endif

static void leave_a_child_behind(struct peer *parent)
{
	struct endpoint *endpoint = endpoint_open_to(parent, endpoint_defaults(IBV_QPT_RC));
	char mark;

	post_send(endpoint, IBV_WR_RDMA_WRITE, 1, 8);
	expect_success(endpoint->send_cq, 1);
	if (fork() == 0) {
		peer_meet(parent);
		_exit(read(parent->fd, &mark, 1) != 0);
	}
	pause();
}

static void forked_child_does_not_hide_its_parents_death(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	struct peer peer = peer_start(leave_a_child_behind, NULL);
	int keeps_the_child_alive = dup(peer.fd);

	options.timeout = 8;

	struct endpoint *endpoint = endpoint_open_to(&peer, options);

	peer_meet(&peer);
	peer_kill(&peer);
	post_send(endpoint, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(endpoint->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	close(keeps_the_child_alive);
	endpoint_close(endpoint);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(object_in_use_is_busy_and_unharmed),
		cmocka_unit_test(any_one_object_keeps_its_domain_busy),
		cmocka_unit_test(closing_a_context_ends_the_objects_left_in_it),
		cmocka_unit_test(last_close_leaves_only_the_stats_file_and_the_control_socket),
		cmocka_unit_test(two_devices_reach_each_other),
		cmocka_unit_test(qp_is_not_reached_at_another_devices_address),
		cmocka_unit_test(qp_cannot_use_another_contexts_cq),
		cmocka_unit_test(datagram_can_be_answered_from_its_completion),
#ifndef __SANITIZE_THREAD__
		cmocka_unit_test(forked_child_opens_the_device_for_itself),
#endif
		cmocka_unit_test(forked_child_does_not_hide_its_parents_death),
	};

	return run_tests_apart(argc, argv, tests);
}
