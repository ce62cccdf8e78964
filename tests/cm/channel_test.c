/* Event channels, acknowledgements and migration. */
#include <stdatomic.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "support/far.h"

static atomic_bool has_returned;

static void start_resolving(void)
{
	here.channel = channel_open();
	here.id = id_open(here.channel, RDMA_PS_TCP);
	/* The bind gives it its device, so that it can ask for a route before it reads an event. */
	require(rdma_bind_addr(here.id, address_of(HOME, 0)) == 0);
	require(rdma_resolve_addr(here.id, NULL, address_of(HOME, SERVICE), 1000) == 0);
}

static void a_channel_works_in_edge_triggered_epoll(void **state)
{
	struct epoll_event ready = { .events = EPOLLIN | EPOLLET };
	struct peer far = far_start(NULL);
	struct rdma_cm_event *event;
	int epoll = epoll_create1(0);

	step_listen();
	set_nonblocking(here.channel->fd);
	require(epoll_ctl(epoll, EPOLL_CTL_ADD, here.channel->fd, &ready) == 0);
	for (int round = 0; round < 3; round++) {
		expect_errno(rdma_get_cm_event(here.channel, &event), EAGAIN);
		assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 0);
		far_do(&far, step_connect);
		assert_int_equal(epoll_wait(epoll, &ready, 1, 30000), 1);
		step_take_request();
		step_destroy_id();
		far_expect(&far, EVENT(REJECTED), REASON_CONSUMER);
	}
	close(epoll);
	close_both_sides(&far);
}

/* The kernel wakes its waiters for each event, and some programs read only one for each edge. */
static void each_event_is_an_edge(void **state)
{
	struct epoll_event ready = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0);

	start_resolving();
	require(epoll_ctl(epoll, EPOLL_CTL_ADD, here.channel->fd, &ready) == 0);
	assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 1);
	require(rdma_resolve_route(here.id, 1000) == 0);
	assert_int_equal(epoll_wait(epoll, &ready, 1, 0), 1);
	close(epoll);
	step_close();
}

static void unread_events_go_with_their_id(void **state)
{
	start_resolving();
	require(is_readable(here.channel->fd));
	step_destroy_id();
	require(!is_readable(here.channel->fd));
	step_close();
}

static void *destroy(void *id)
{
	id_close(id);
	has_returned = true;
	return NULL;
}

static void *migrate(void *channel)
{
	require(rdma_migrate_id(here.id, channel) == 0);
	has_returned = true;
	return NULL;
}

static void expect_to_wait_for_acknowledgement(void *(*call)(void *), void *argument)
{
	struct rdma_cm_event *event;

	require(rdma_get_cm_event(here.channel, &event) == 0);

	pthread_t thread = thread_start(call, argument);

	let_settle();
	require(!has_returned);
	require(rdma_ack_cm_event(event) == 0);
	thread_finish(thread);
}

static void destroy_waits_for_an_acknowledgement(void **state)
{
	start_resolving();
	expect_to_wait_for_acknowledgement(destroy, here.id);
	rdma_destroy_event_channel(here.channel);
}

static void migration_waits_for_an_acknowledgement(void **state)
{
	struct rdma_event_channel *other = channel_open();

	start_resolving();
	expect_to_wait_for_acknowledgement(migrate, other);
	step_close();
	rdma_destroy_event_channel(other);
}

static void a_request_holds_its_listener_and_not_its_own_id(void **state)
{
	struct peer far = far_start(NULL);
	struct rdma_cm_event *event;

	step_listen();
	far_do(&far, step_connect);
	require(rdma_get_cm_event(here.channel, &event) == 0);
	id_close(event->id);

	pthread_t thread = thread_start(destroy, here.listener);

	let_settle();
	require(!has_returned);
	require(rdma_ack_cm_event(event) == 0);
	thread_finish(thread);
	here.listener = NULL;
	close_both_sides(&far);
}

static void unread_events_migrate_in_order(void **state)
{
	struct rdma_event_channel *other = channel_open();

	start_resolving();
	require(rdma_resolve_route(here.id, 1000) == 0);
	require(rdma_migrate_id(here.id, other) == 0);
	assert_ptr_equal(here.id->channel, other);
	require(!is_readable(here.channel->fd));
	expect_on(here.id, EVENT(ADDR_RESOLVED), 0);
	expect_on(here.id, EVENT(ROUTE_RESOLVED), 0);
	require(!is_readable(other->fd));
	step_close();
	rdma_destroy_event_channel(other);
}

static void a_listener_takes_its_unread_requests_along(void **state)
{
	struct rdma_event_channel *other = channel_open();
	struct peer far = far_start(NULL);

	step_listen();
	far_do(&far, step_connect);
	require(await_readable(here.channel->fd));
	require(rdma_migrate_id(here.listener, other) == 0);
	rdma_destroy_event_channel(here.channel);
	here.channel = other;
	step_take_request();
	assert_ptr_equal(here.id->channel, other);
	step_accept();
	far_expect(&far, EVENT(ESTABLISHED), 0);
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	close_both_sides(&far);
}

static void an_id_becomes_synchronous_and_back(void **state)
{
	here.channel = channel_open();
	here.id = id_open(here.channel, RDMA_PS_TCP);
	require(rdma_migrate_id(here.id, NULL) == 0);
	require(rdma_resolve_addr(here.id, NULL, address_of(HOME, SERVICE), 1000) == 0);
	assert_int_equal(here.id->event->event, EVENT(ADDR_RESOLVED));
	require(!is_readable(here.channel->fd));
	require(rdma_migrate_id(here.id, here.channel) == 0);
	require(rdma_resolve_route(here.id, 1000) == 0);
	expect_on(here.id, EVENT(ROUTE_RESOLVED), 0);
	step_close();
}

static void *read_for_ever(void *channel)
{
	struct rdma_cm_event *event;

	while (rdma_get_cm_event(channel, &event) == 0)
		rdma_ack_cm_event(event);
	return NULL;
}

static void a_blocked_reader_can_be_cancelled(void **state)
{
	here.channel = channel_open();

	pthread_t thread = thread_start(read_for_ever, here.channel);

	let_settle();
	require(pthread_cancel(thread) == 0);
	assert_ptr_equal(thread_finish(thread), PTHREAD_CANCELED);
	here.id = route_to(here.channel, HOME, SERVICE);
	step_close();
}

static void destroying_a_channel_ends_the_ids_on_it(void **state)
{
	struct peer far = far_start(NULL);

	step_listen();
	accept_from_far(&far);
	rdma_destroy_event_channel(here.channel);
	far_expect(&far, EVENT(DISCONNECTED), 0);
	far_do(&far, step_listen);
	/* They can no longer be destroyed, and `here` keeps them from the leak checker. */
	expect_errno(rdma_destroy_id(here.id), EBADF);
	expect_errno(rdma_listen(here.listener, 1), EBADF);
	far_do(&far, step_close);
	far_exit(&far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_channel_works_in_edge_triggered_epoll),
		cmocka_unit_test(each_event_is_an_edge),
		cmocka_unit_test(unread_events_go_with_their_id),
		cmocka_unit_test(destroy_waits_for_an_acknowledgement),
		cmocka_unit_test(migration_waits_for_an_acknowledgement),
		cmocka_unit_test(a_request_holds_its_listener_and_not_its_own_id),
		cmocka_unit_test(unread_events_migrate_in_order),
		cmocka_unit_test(a_listener_takes_its_unread_requests_along),
		cmocka_unit_test(an_id_becomes_synchronous_and_back),
		cmocka_unit_test(a_blocked_reader_can_be_cancelled),
		cmocka_unit_test(destroying_a_channel_ends_the_ids_on_it),
	};

	return run_tests_apart(argc, argv, tests);
}
