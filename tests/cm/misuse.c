/* Makes the mistake that its argument names, which would crash or hang rdma-core. */
#include <signal.h>

#include "support/far.h"

static struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
static struct rdma_conn_param parameters;
static struct rdma_cm_event *event;

static struct rdma_cm_id *new_id(void)
{
	return here.id = id_open(channel_open(), RDMA_PS_TCP);
}

static struct rdma_cm_id *routed_id(void)
{
	return here.id = route_to(channel_open(), HOME, SERVICE);
}

/* Another id is destroyed after this one. */
static struct rdma_cm_id *destroyed_id(void)
{
	struct rdma_cm_id *ids[] = { new_id(), new_id() };

	for (size_t i = 0; i < COUNT_OF(ids); i++)
		require(rdma_destroy_id(ids[i]) == 0);
	return ids[0];
}

/* Another channel is destroyed after this one. */
static struct rdma_event_channel *destroyed_channel(void)
{
	struct rdma_event_channel *channels[] = { channel_open(), channel_open(), channel_open() };

	for (size_t i = 0; i < COUNT_OF(channels); i++)
		rdma_destroy_event_channel(channels[i]);
	return channels[0];
}

static void route_before_the_event_is_read(void)
{
	require(rdma_resolve_addr(new_id(), NULL, address_of(HOME, SERVICE), 1000) == 0);
	rdma_resolve_route(here.id, 1000);
}

static void qp_on_srq_with_no_cq(void)
{
	require(rdma_create_srq(routed_id(), NULL,
	                        &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } }) == 0);
	init.cap.max_recv_wr = 0;
	rdma_create_qp(here.id, NULL, &init);
}

static void crash_with_signals_blocked(void)
{
	sigset_t all;

	sigfillset(&all);
	require(pthread_sigmask(SIG_BLOCK, &all, NULL) == 0);
	ibv_free_device_list(NULL);
}

static void *read_destroyed_channel(void *channel)
{
	expect_errno(rdma_get_cm_event(channel, &event), EBADF);
	return NULL;
}

static void destroy_id_after_its_channel(void)
{
	rdma_destroy_event_channel(new_id()->channel);
	expect_errno(rdma_destroy_id(here.id), EBADF);
}

static struct rdma_cm_id *rejected_synchronous_id(void)
{
	give_qp(routed_id());
	require(rdma_migrate_id(here.id, NULL) == 0);
	expect_errno(rdma_connect(here.id, NULL), ECONNREFUSED);
	return here.id;
}

static void leave_before_acknowledging_the_join(void)
{
	here.id = id_open(NULL, RDMA_PS_UDP);
	require(rdma_bind_addr(here.id, address_of(HOME, 0)) == 0);
	require(rdma_join_multicast(here.id, address_of("239.1.2.3", 0), NULL) == 0);
	rdma_leave_multicast(here.id, address_of("239.1.2.3", 0));
}

#define MISTAKE(name, ...)                 \
	if (strcmp(argv[1], #name) == 0) { \
		__VA_ARGS__;               \
		return 0;                  \
	}

int main(int argc, char **argv) // NOLINT(readability-function-cognitive-complexity)
{
	require(argc == 2);
	MISTAKE(absent_qp, rdma_destroy_qp(routed_id()))
	MISTAKE(absent_srq, rdma_destroy_srq(routed_id()))
	MISTAKE(late_reject, rdma_reject(destroyed_id(), NULL, 0))
	MISTAKE(late_disconnect, rdma_disconnect(destroyed_id()))
	MISTAKE(late_destroy_qp, rdma_destroy_qp(destroyed_id()))
	MISTAKE(late_destroy_id, rdma_destroy_id(destroyed_id()))
	MISTAKE(null_list, crash_with_signals_blocked())
	MISTAKE(null_devices, new_id(), rdma_free_devices(NULL))
	MISTAKE(null_id, rdma_destroy_id(NULL))
	MISTAKE(null_channel, rdma_destroy_event_channel(NULL))
	MISTAKE(null_qp, ibv_destroy_qp(NULL))
	MISTAKE(null_cq, ibv_destroy_cq(NULL))
	MISTAKE(null_srq, ibv_destroy_srq(NULL))
	MISTAKE(null_ah, ibv_destroy_ah(NULL))
	MISTAKE(null_mr, ibv_dereg_mr(NULL))
	MISTAKE(null_comp_channel, ibv_destroy_comp_channel(NULL))
	MISTAKE(null_pd, ibv_dealloc_pd(NULL))
	MISTAKE(null_context, ibv_close_device(NULL))
	MISTAKE(read_null_channel, rdma_get_cm_event(NULL, &event))
	MISTAKE(early_route, route_before_the_event_is_read())
	MISTAKE(early_qp, rdma_create_qp(new_id(), NULL, &init))
	MISTAKE(early_srq, rdma_create_srq(new_id(), NULL, &(struct ibv_srq_init_attr){ 0 }))
	MISTAKE(early_connect, rdma_connect(new_id(), &parameters))
	MISTAKE(early_accept, rdma_accept(new_id(), &parameters))
	MISTAKE(bare_accept, rdma_accept(routed_id(), NULL))
	MISTAKE(no_recv_cq, qp_on_srq_with_no_cq())
	MISTAKE(no_send_cq, ibv_create_qp(routed_id()->pd, &init))
	MISTAKE(destroy_twice, rdma_destroy_event_channel(destroyed_channel()))
	MISTAKE(late_read, thread_finish(thread_start(read_destroyed_channel, destroyed_channel())))
	MISTAKE(late_create,
	        expect_errno(rdma_create_id(destroyed_channel(), &here.id, NULL, RDMA_PS_TCP),
	                     EBADF))
	MISTAKE(late_migrate, new_id();
	        expect_errno(rdma_migrate_id(here.id, destroyed_channel()), EBADF))
	MISTAKE(late_destroy, destroy_id_after_its_channel())
	MISTAKE(no_listen, rdma_get_request(id_open(NULL, RDMA_PS_TCP), &here.id))
	MISTAKE(no_connection, rdma_disconnect(rejected_synchronous_id()))
	MISTAKE(early_leave, leave_before_acknowledging_the_join())
	return 2;
}
