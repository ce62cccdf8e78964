/* Opening and closing a device. */
#include "verbs/context.h"

#include <stdio.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "runtime/process.h"
#include "util/lock.h"
#include "verbs/adapter.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "verbs/raise.h"
#include "verbs/strict.h"

static const struct ibv_context_ops own_operations = {
	.poll_cq = verbs_poll_cq,
	.req_notify_cq = verbs_req_notify_cq,
	.post_send = verbs_post_send,
	.post_recv = verbs_post_recv,
	.post_srq_recv = verbs_post_srq_recv,
	.alloc_mw = verbs_alloc_mw,
	.bind_mw = verbs_bind_mw,
	.dealloc_mw = verbs_dealloc_mw,
};

static void init_events(struct sn_context *context)
{
	static const int port_events[PORT_EVENTS] = { IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE,
		                                      IBV_EVENT_GID_CHANGE };

	for (size_t i = 0; i < CONTEXT_EVENTS; i++)
		event_counter_init(&context->events[i], &context->events[i],
		                   i ? port_events[(i - 1) % PORT_EVENTS] : IBV_EVENT_DEVICE_FATAL);
}

unsigned context_event_port(const struct sn_context *context, const void *source)
{
	ptrdiff_t index = (const struct event_counter *)source - context->events;

	return (unsigned)(index + PORT_EVENTS - 1) / PORT_EVENTS;
}

static void on_device_event(struct drv_client *client, enum ibv_event_type event,
                            unsigned only_port)
{
	struct sn_context *context = container_of(client, struct sn_context, client);

	for (size_t i = 0; i < CONTEXT_EVENTS; i++) {
		unsigned port = context_event_port(context, &context->events[i]);

		if (context->events[i].type == (int)event && (!only_port || port == only_port) &&
		    port <= context->device->spec->adapter.port_count)
			raise_event(context, &context->events[i],
			            (struct fault_context){ .port = (uint8_t)port }, port);
	}
}

/* libibverbs' inline functions return EOPNOTSUPP for an operation that is left NULL. */
static void init_context(struct sn_context *context, struct ibv_device *device)
{
	context->verbs = (struct verbs_context){
		.query_port = verbs_query_port,
		.query_device_ex = verbs_query_device_ex,
		.create_qp_ex = verbs_create_qp_ex,
		.create_cq_ex = verbs_create_cq_ex,
		.create_srq_ex = verbs_create_srq_ex,
		.open_xrcd = verbs_open_xrcd,
		.close_xrcd = verbs_close_xrcd,
		.open_qp = verbs_open_qp,
		.get_srq_num = verbs_get_srq_num,
		.query_rt_values = verbs_query_rt_values,
		.alloc_td = verbs_alloc_td,
		.dealloc_td = verbs_dealloc_td,
		.alloc_parent_domain = verbs_alloc_parent_domain,
		.advise_mr = verbs_advise_mr,
		.alloc_dm = verbs_alloc_dm,
		.free_dm = verbs_free_dm,
		.reg_dm_mr = verbs_reg_dm_mr,
		.sz = sizeof(context->verbs),
		.context = {
			.device = device,
			.ops = own_operations,
			/* there is no kernel to command, but programs may dup this */
			.cmd_fd = context->async.fd,
			.async_fd = context->async.fd,
			.num_comp_vectors = 1,
			.mutex = PTHREAD_MUTEX_INITIALIZER,
			.abi_compat = __VERBS_ABI_IS_EXTENDED,
		},
	};
	context->client.on_event = on_device_event;
	init_events(context);
	lock_init(&context->lock);
	lock_init(&context->release_lock);
	list_init(&context->objects);
	list_init(&context->link);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (!device)
		return null_with_errno(EINVAL);

	const struct device_spec *spec = container_of(device, struct sn_device, ibv)->spec;

	if (verb_precheck_no_context(VERB_OPEN_DEVICE, spec))
		return NULL;

	const char *stats_path;
	struct sn_context *context = calloc(1, sizeof(*context));
	int error = context ? event_queue_init(&context->async) : ENOMEM;

	if (error)
		goto free_context;
	init_context(context, device);
	event_queue_show_in_stats(&context->async, WAIT_FOR_ASYNC_EVENT, "ibv_get_async_event");
	error = process_open_device(spec, &context->device);
	if (error)
		goto destroy_queue;
	error = drv_client_add(context->device, &context->client);
	if (error)
		goto close_device;
	if (context->device->strict)
		strict_replace_operations(&context->verbs.context.ops);
	adapter_replace_operations(&spec->adapter, &context->verbs);
	/* A forked child finds this process's control socket by the stats file's path. */
	if (stats_start(&stats_path) == 0)
		(void)snprintf(context->stats_path, sizeof(context->stats_path), "%s", stats_path);
	inherited_track(context);
	object_counts_add(&context->counted, OBJECT_CONTEXT);
	return &context->verbs.context;

close_device:
	process_close_device(context->device);
destroy_queue:
	event_queue_destroy(&context->async);
free_context:
	free(context);
	return null_with_errno(error);
}

/* Whether `object` is the only object left in the context. */
bool context_has_only(struct sn_context *context, const struct sn_object *object)
{
	pthread_mutex_lock(&context->lock);

	bool is_alone =
		context->objects.next == &object->link && context->objects.prev == &object->link;

	pthread_mutex_unlock(&context->lock);
	return is_alone;
}

static void close_later(void *context)
{
	(void)ibv_close_device(context);
}

/* For a signal handler: stops the device touching memory now, and closes the context later. */
static int defer_close(struct sn_context *context)
{
	object_revoke_all(context);
	object_counts_remove(&context->counted);
	return defer_call(close_later, &context->verbs.context);
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	misuse_crash_if_null(ibv, __func__);

	struct sn_context *context = context_of(ibv);

	/*
	 * A forked child may close its parent's context (see inherited.h), and a signal handler may
	 * have interrupted a post or poll (see deferred.h).
	 */
	if (context_is_inherited(context))
		return inherited_close(context);
	if (in_signal_handler_over_data_path())
		return set_errno(defer_close(context)) ? -1 : 0;
	if (set_errno(apply_verb_faults(context->device, VERB_CLOSE_DEVICE, NULL))) {
		object_counts_exempt_from_leaks(&context->counted);
		return -1;
	}
	inherited_untrack(context);
	object_destroy_all(context);
	object_counts_remove(&context->counted);
	drv_client_remove(context->device, &context->client);
	for (size_t i = 0; i < CONTEXT_EVENTS; i++)
		discard_events(context, &context->events[i]);
	process_close_device(context->device);
	event_queue_destroy(&context->async);
	free(context);
	return 0;
}

/* The device uses virtual addresses, so copy-on-write after a fork cannot take a page from it. */
EXPORT int ibv_fork_init(void)
{
	return verb_precheck_no_context(VERB_FORK_INIT, NULL);
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

EXPORT int ibv_dontfork_range(void *base, size_t size)
{
	return 0;
}

EXPORT int ibv_dofork_range(void *base, size_t size)
{
	return 0;
}
