/* Devices that are removed, and that come back. */
#include "support/far.h"

enum {
	IN_FLIGHT = 100, /* more than the GSI QP holds */
};

static int count_devices(void)
{
	int count;

	ibv_free_device_list(ibv_get_device_list(&count));
	return count;
}

/* In any order, and one each. */
static void expect_removal_of(struct rdma_event_channel *channel, struct rdma_cm_id **ids,
                              unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		ids[i]->context = NULL;
	for (unsigned i = 0; i < count; i++) {
		struct rdma_cm_id *id = expect_cm(channel, EVENT(DEVICE_REMOVAL), 0).event.id;

		assert_null(id->context);
		id->context = id;
	}
	for (unsigned i = 0; i < count; i++)
		assert_ptr_equal(ids[i]->context, ids[i]);
	expect_no_cm_event(channel);
}

static void remove_under_lost_connects(void)
{
	struct rdma_cm_id *ids[IN_FLIGHT];

	here.channel = channel_open();
	inject("gsi-lost");
	for (unsigned i = 0; i < IN_FLIGHT; i++) {
		ids[i] = route_to(here.channel, HOME, SERVICE);
		give_qp(ids[i]);
	}
	for (unsigned i = 0; i < IN_FLIGHT; i++)
		require(rdma_connect(ids[i], NULL) == 0);
	inject("device-remove");
	expect_removal_of(here.channel, ids, IN_FLIGHT);
	expect_event(ids[0]->verbs, IBV_EVENT_DEVICE_FATAL, NULL);
	for (unsigned i = 0; i < IN_FLIGHT; i++)
		id_close(ids[i]);
	step_close();
	heal(NULL);
	ends_close(ends_open());
}

static void removal_ends_connects_that_a_lost_gsi_qp_holds(void **state)
{
	remove_under_lost_connects();

	unsigned descriptors = count_descriptors();
	size_t heap = heap_in_use();

	for (int round = 0; round < 3; round++)
		remove_under_lost_connects();
	eventually(count_descriptors() <= descriptors);
	/* The rules stay on record. One round's messages alone would be 30 KiB. */
	eventually(heap_in_use() <= heap + 24 * KIB);
}

/* spdk/spdk 3354: with about 100 requests queued, rdma_disconnect failed and teardown hung. */
static void removal_flushes_and_leaves_only_teardown(void **state)
{
	configure("SHADOWNIC_TIME_SCALE", "0.001");

	struct peer far = far_start_listening(NULL);

	connect_to_far(&far);
	post_empty_receives(here.id, IN_FLIGHT);
	inject("device-remove");
	expect_on(here.id, EVENT(DEVICE_REMOVAL), 0);
	expect_event(here.id->verbs, IBV_EVENT_DEVICE_FATAL, NULL);
	expect_errno(rdma_disconnect(here.id), EINVAL);
	expect_flushes(here.id->recv_cq, 0, IN_FLIGHT);
	assert_int_equal(count_devices(), 0);
	step_destroy_id();

	here.id = id_open(here.channel, RDMA_PS_TCP);
	expect_errno(rdma_bind_addr(here.id, address_of(HOME, 0)), ENODEV);
	require(rdma_resolve_addr(here.id, NULL, address_of(HOME, SERVICE), 1000) == 0);
	expect_on(here.id, EVENT(ADDR_ERROR), -ENODEV);
	step_close();
	far_do(&far, step_expect_nothing);
	close_both_sides(&far);
}

static void removal_spares_the_other_devices(void **state)
{
	configure("SHADOWNIC_DEVICES", "2");

	struct ends lost = ends_open();
	struct ends kept = ends_prepare("0.0.0.0", "127.0.0.2");

	ends_establish(&kept);
	inject("device-remove,dev=shadow0");
	expect_removal_of(lost.listener->channel,
	                  (struct rdma_cm_id *[]){ lost.listener, lost.server }, 2);
	expect_on(lost.client, EVENT(DEVICE_REMOVAL), 0);
	expect_no_cm_event(kept.listener->channel);
	expect_message_passes(kept.client, kept.server);
	assert_int_equal(count_devices(), 1);
	ends_close(lost);
	ends_close(kept);
}

/* spdk/spdk 2786: the target has a listener, an SRQ and busy QPs, and must be able to start over.
 */
static void a_target_starts_over_after_removal(void **state)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct peer far = far_start(NULL);

	step_listen();
	far_do(&far, step_connect);
	here.id = take_request(here.channel);
	require(rdma_create_srq(here.id, NULL, &srq) == 0);
	give_qp(here.id);
	post_empty_receives(here.id, 8);
	step_accept();
	far_expect(&far, EVENT(ESTABLISHED), 0);
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	post_empty_send(here.id);

	inject("device-remove");
	expect_event(here.id->verbs, IBV_EVENT_DEVICE_FATAL, NULL);
	expect_removal_of(here.channel, (struct rdma_cm_id *[]){ here.listener, here.id }, 2);
	expect_flush(here.id->send_cq, 0);
	rdma_destroy_ep(here.id);
	here.id = NULL;
	id_close(here.listener);
	heal("device-remove");
	step_listen();
	accept_from_far(&far);
	close_both_sides(&far);
}

static void a_strict_device_is_removed_without_a_flush(void **state)
{
	configure("SHADOWNIC_STRICT", "1");
	configure("RDMAV_ALLOW_DISASSOC_DESTROY", "1");

	struct ends ends = ends_open();

	post_empty_receives(ends.client, 1);
	inject("device-remove");
	expect_on(ends.client, EVENT(DEVICE_REMOVAL), 0);
	expect_event(ends.client->verbs, IBV_EVENT_DEVICE_FATAL, NULL);
	let_settle();
	expect_no_wc(ends.client->recv_cq);
	ends_close(ends);
}

static bool can_bind(void)
{
	struct rdma_cm_id *id = id_open(NULL, RDMA_PS_TCP);
	int error = rdma_bind_addr(id, address_of(HOME, SERVICE)) ? errno : 0;

	id_close(id);
	require(!error || error == EADDRNOTAVAIL);
	return !error;
}

/* spdk/spdk 3139: the device was back before its address, so listening failed. */
static void a_device_returns_before_its_port_and_its_address(void **state)
{
	step_listen();
	inject("device-remove,stage=300ms");
	expect_on(here.listener, EVENT(DEVICE_REMOVAL), 0);
	step_close();

	uint64_t start_ns = now_ns();

	heal("device-remove");
	assert_int_equal(count_devices(), 1);

	struct ibv_context *context = open_device(0);

	eventually(port_state(context) == IBV_PORT_ACTIVE);
	expect_ms_since(start_ns, 300);
	eventually(can_bind());
	expect_ms_since(start_ns, 600);
	ends_close(ends_open());
	require(ibv_close_device(context) == 0);
}

static void step_listen_everywhere(void)
{
	here.channel = channel_open();
	here.listener = listen_at(here.channel, "0.0.0.0", SERVICE);
}

static void a_wildcard_listener_outlasts_its_device(void **state)
{
	struct peer far = far_start(NULL);

	far_do(&far, step_listen_everywhere);
	far_inject(&far, "device-remove");
	far_do(&far, step_expect_nothing);
	far_heal(&far, "device-remove");
	connect_to_far(&far);
	close_both_sides(&far);
}

static void a_wildcard_listener_finds_a_device_that_returns_by_itself(void **state)
{
	struct peer far = far_start(NULL);

	inject("device-remove,scope=host,for=200ms");
	step_listen_everywhere();
	eventually(status_shows("listens:"));
	accept_from_far(&far);
	close_both_sides(&far);
}

static void step_outlive_the_device(void)
{
	step_listen();
	inject("device-remove");
	expect_on(here.listener, EVENT(DEVICE_REMOVAL), 0);
	id_close(here.listener);
	here.listener = NULL;
}

static void a_dead_listener_does_not_hide_another_process(void **state)
{
	struct peer old = far_start(NULL);

	far_do(&old, step_outlive_the_device);
	step_connect();
	expect_on(here.id, EVENT(REJECTED), REASON_NO_LISTENER);

	struct peer successor = far_start_listening(NULL);

	connect_to_far(&successor);
	peer_kill(&old);
	close_both_sides(&successor);
}

static void a_dead_device_is_removed_when_it_heals(void **state)
{
	struct ends ends = ends_open();

	inject("device-fatal");
	expect_event(ends.client->verbs, IBV_EVENT_DEVICE_FATAL, NULL);
	require(rdma_disconnect(ends.client) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), -ETIMEDOUT);
	expect_no_cm_event(ends.server->channel);
	heal("device-fatal");
	expect_on(ends.client, EVENT(DEVICE_REMOVAL), 0);
	ends_close(ends);
	ends_close(ends_open());
}

static void a_connect_on_a_device_that_dies_is_unreachable(void **state)
{
	struct peer far = far_start_listening(NULL);

	step_connect();
	inject("device-fatal");
	expect_on(here.id, EVENT(UNREACHABLE), -ETIMEDOUT);
	close_both_sides(&far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(removal_ends_connects_that_a_lost_gsi_qp_holds),
		cmocka_unit_test(removal_flushes_and_leaves_only_teardown),
		cmocka_unit_test(removal_spares_the_other_devices),
		cmocka_unit_test(a_target_starts_over_after_removal),
		cmocka_unit_test(a_strict_device_is_removed_without_a_flush),
		cmocka_unit_test(a_device_returns_before_its_port_and_its_address),
		cmocka_unit_test(a_wildcard_listener_outlasts_its_device),
		cmocka_unit_test(a_wildcard_listener_finds_a_device_that_returns_by_itself),
		cmocka_unit_test(a_dead_listener_does_not_hide_another_process),
		cmocka_unit_test(a_dead_device_is_removed_when_it_heals),
		cmocka_unit_test(a_connect_on_a_device_that_dies_is_unreachable),
	};

	return run_tests_apart(argc, argv, tests);
}
