/* The faults that target a device or a process: device-fatal, port-down, gid-change and kill. */
#include <arpa/inet.h>
#include <stdio.h>

#include "support/support.h"

static void device_fatal_flushes_here_and_the_peer_times_out(void **state)
{
	configure("SHADOWNIC_FAULT", "device-fatal,after=1");

	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	struct ibv_sge sge = sge_at(near, 0, MESSAGE);

	expect_send_arrives(near, far);
	require(!has_fired("device-fatal"));
	remote_fill(far, 0);
	post_receives(near, 10, 2);
	post_sends(near, IBV_WR_RDMA_WRITE, 1, 3);
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	require(has_fired("device-fatal"));
	expect_flushes(near->send_cq, 1, 3);
	expect_flushes(near->recv_cq, 10, 2);
	assert_int_equal(try_send(near, IBV_WR_SEND, 4, MESSAGE), EIO);
	assert_int_equal(try_recv(near, 12, &sge, 1), EIO);
	expect_refusal(ibv_alloc_pd(near->context), EIO);

	expect_far_to_time_out(far);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
	expect_landed(memory_of(near), MESSAGE, MTU);
	close_both(near, far);
}

static void device_fatal_fires_on_a_target_that_posts_nothing(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "device-fatal,op=incoming,after=1");
	fill(near, MTU);
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	post_send(near, IBV_WR_RDMA_WRITE, 2, MTU);
	expect_success(near->send_cq, 1);
	expect_wc(near->send_cq, 2, IBV_WC_RETRY_EXC_ERR);
	remote_expect_event(far, IBV_EVENT_DEVICE_FATAL);
	require(remote_has_fired(far, "device-fatal"));
	expect_landed(remote_memory(far, MTU), MESSAGE, MTU);
	close_both(near, far);
}

static void healed_device_can_be_opened_anew(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("device-fatal");
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	heal("device-fatal");
	assert_int_equal(try_send(near, IBV_WR_SEND, 1, MESSAGE), EIO);
	endpoint_close(near);

	near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

/* Eight timeouts of 67 ms cannot pass on the device's clock before 100 ms have. */
static void rc_survives_an_outage_shorter_than_its_retries(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.timeout = 14;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	inject("port-down,after=0,for=100ms");
	expect_send_arrives(near, far);
	require(has_fired("port-down"));
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(port_state(near->context), IBV_PORT_ACTIVE);
	close_both(near, far);
}

static void longer_outage_exhausts_the_retries_of_both_ends(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	fill(near, MESSAGE);
	inject("port-down");
	require(has_fired("port-down"));
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	assert_int_equal(port_state(near->context), IBV_PORT_DOWN);
	assert_int_equal(remote_port_state(far), IBV_PORT_ACTIVE);
	expect_far_to_time_out(far);
	assert_int_equal(state_of(near->qp), IBV_QPS_RTS);
	post_sends(near, IBV_WR_RDMA_WRITE, 1, 2);
	expect_wc(near->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	expect_flush(near->send_cq, 2);
	expect_landed(memory_of(near), MESSAGE, MTU);

	heal("port-down");
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void port_events_reach_every_context_and_name_the_port(void **state)
{
	struct ibv_context *contexts[] = { open_device(0), open_device(0) };
	struct ibv_async_event event;

	inject("port-down,for=10ms");
	for (size_t i = 0; i < 2 * COUNT_OF(contexts); i++) {
		require(await_event(contexts[i % 2], &event));
		assert_int_equal(event.event_type,
		                 i < 2 ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
		assert_int_equal(event.element.port_num, PORT);
		ibv_ack_async_event(&event);
	}
	require(ibv_close_device(contexts[0]) == 0 && ibv_close_device(contexts[1]) == 0);
}

static void check_lost_in_an_outage(enum ibv_qp_type type)
{
	struct endpoint *near = endpoint_open(short_timeout_options(type));
	struct remote *far = remote_open_to(near);

	remote_post_receives(far, 1, 1);
	inject("port-down");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	post_send(near, IBV_WR_SEND, 1, MTU);
	expect_success(near->send_cq, 1);
	heal("port-down");
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	post_send(near, IBV_WR_SEND, 2, 0);
	expect_success(near->send_cq, 2);
	require(remote_expect_success(far, RECEIVES, 1).byte_len <= GRH_BYTES);
	close_both(near, far);
}

static void uc_and_ud_sends_succeed_and_are_lost_in_an_outage(void **state)
{
	check_lost_in_an_outage(IBV_QPT_UC);
	check_lost_in_an_outage(IBV_QPT_UD);
}

static void refresh_gid(struct endpoint *near, const char *wanted)
{
	char text[INET6_ADDRSTRLEN];

	require(ibv_query_gid(near->context, PORT, 0, &near->local.gid) == 0);
	assert_string_equal(inet_ntop(AF_INET6, near->local.gid.raw, text, sizeof(text)), wanted);
}

static void gid_change_cuts_old_connections_and_allows_new_ones(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	expect_send_arrives(near, far);
	inject("gid-change,after=0");
	remote_fill(far, 0);
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	expect_own_event(near, IBV_EVENT_GID_CHANGE);
	require(has_fired("gid-change"));
	expect_wc(near->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
	expect_far_to_time_out(far);

	refresh_gid(near, "::ffff:127.64.0.1");
	remote_connect(far, near);
	expect_send_arrives(near, far);

	heal("gid-change");
	expect_own_event(near, IBV_EVENT_GID_CHANGE);
	expect_far_to_time_out(far);
	refresh_gid(near, "::ffff:127.0.0.1");
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static bool sysfs_has_gid_type(unsigned index)
{
	char path[80];

	(void)snprintf(path, sizeof(path),
	               "/sys/class/infiniband/shadow0/ports/1/gid_attrs/types/%u", index);

	FILE *file = fopen(path, "re");

	return file && fclose(file) == 0;
}

static void flap_can_move_the_gids_to_other_indexes(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	struct ibv_ah_attr stale = { .grh.dgid = near->local.gid,
		                     .is_global = 1,
		                     .port_num = PORT };
	struct ibv_gid_entry table[2];

	inject("port-down,reindex=yes,dev=shadow0");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	heal("port-down");
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	expect_own_event(near, IBV_EVENT_GID_CHANGE);
	expect_write(near, IBV_WC_RETRY_EXC_ERR);
	expect_far_to_time_out(far);

	require(ibv_query_gid_table(near->context, table, 2, 0) == 2 && table[0].gid_index == 2);
	expect_bytes(&table[0].gid, &near->local.gid, sizeof(table[0].gid));
	assert_int_equal(ibv_query_gid_ex(near->context, PORT, 0, table, 0), ENODATA);
	require(!sysfs_has_gid_type(0) && sysfs_has_gid_type(2));
	expect_refusal(ibv_create_ah(near->pd, &stale), EINVAL);
	configure("TEST_GID_INDEX", "2");
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void killed_sender_has_delivered_only_what_came_before(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "kill,after=1");
	remote_fill(far, MTU);
	post_receives(near, 1, 2);
	remote_post_send(far, IBV_WR_SEND, 1, MESSAGE);
	remote_expect_success(far, SENDS, 1);
	remote_post_last_send(far, IBV_WR_SEND, MTU);
	remote_expect_killed(far);

	expect_success(near->recv_cq, 1);
	let_settle();
	expect_quiet(near);
	post_send(near, IBV_WR_RDMA_READ, 3, MTU);
	expect_wc(near->send_cq, 3, IBV_WC_RETRY_EXC_ERR);
	expect_flush(near->recv_cq, 2);
	expect_landed(memory_of(near), MESSAGE, MTU);
	endpoint_close(near);
}

static void killed_receiver_has_acknowledged_what_came_before(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "kill,op=recv,after=2");
	remote_post_receives(far, 1, 4);
	post_sends(near, IBV_WR_SEND, 1, 4);
	remote_expect_killed(far);
	expect_success(near->send_cq, 1);
	expect_success(near->send_cq, 2);
	expect_wc(near->send_cq, 3, IBV_WC_RETRY_EXC_ERR);
	expect_flush(near->send_cq, 4);
	expect_quiet(near);
	endpoint_close(near);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(device_fatal_flushes_here_and_the_peer_times_out),
		cmocka_unit_test(device_fatal_fires_on_a_target_that_posts_nothing),
		cmocka_unit_test(healed_device_can_be_opened_anew),
		cmocka_unit_test(rc_survives_an_outage_shorter_than_its_retries),
		cmocka_unit_test(longer_outage_exhausts_the_retries_of_both_ends),
		cmocka_unit_test(port_events_reach_every_context_and_name_the_port),
		cmocka_unit_test(uc_and_ud_sends_succeed_and_are_lost_in_an_outage),
		cmocka_unit_test(gid_change_cuts_old_connections_and_allows_new_ones),
		cmocka_unit_test(flap_can_move_the_gids_to_other_indexes),
		cmocka_unit_test(killed_sender_has_delivered_only_what_came_before),
		cmocka_unit_test(killed_receiver_has_acknowledged_what_came_before),
	};

	return run_tests_apart(argc, argv, tests);
}
