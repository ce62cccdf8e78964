/* Creating, migrating and destroying an id, and setting its options. */
#include "rdmacm/id.h"

#include <stdlib.h>

#include "diag/misuse.h"
#include "rdmacm/destroyed.h"
#include "rdmacm/event.h"
#include "util/random.h"
#include "verbs/entry.h"

/*
 * Returns 0 if the call may proceed. Fails if the id is from before a fork, if its channel has been
 * destroyed, or if a fault rule says so. VERB_NONE skips the rules.
 */
int rcm_id_precheck(struct rcm_id *id, enum fault_verb verb)
{
	const char *name = verb ? verb_name(verb) : "librdmacm";

	rcm_crash_if_destroyed(&id->rdma, name);
	if (rcm_refuse_if_inherited(id->generation, id->channel))
		return EACCES;
	if (id->has_lost_channel) {
		misuse_warn(
			MISUSE_DESTROYED_CHANNEL,
			"%s was called on an id whose event channel has been destroyed; rdma-core "
			"reads the freed channel here",
			name);
		return EBADF;
	}

	/* Another thread may be reading ADDR_RESOLVED, which sets this. */
	struct ibv_context *verbs = __atomic_load_n(&id->rdma.verbs, __ATOMIC_ACQUIRE);

	return verb ? verb_precheck_no_context(verb, verbs ? spec_of(verbs) : NULL) : 0;
}

/* Returns 0 with rcm.lock held, or an errno without it. */
int rcm_id_precheck_and_lock(struct rcm_id *id, enum fault_verb verb)
{
	int error = rcm_id_precheck(id, verb);

	if (error)
		return error;
	rcm_lock();
	if (id->state != ID_STOPPED)
		return 0;
	rcm_unlock();
	return EINVAL;
}

void rcm_id_crash_if_no_device(const struct rdma_cm_id *rdma, const char *verb)
{
	if (!rdma->verbs)
		misuse_crash(
			"%s was called on an id that has no device: id->verbs is NULL until a bind "
			"to a device's address, or until RDMA_CM_EVENT_ADDR_RESOLVED is read",
			verb);
}

static int error_of(const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return ENODEV;
	if (event->event == RDMA_CM_EVENT_REJECTED || event->status > 0)
		return ECONNREFUSED;
	return -event->status;
}

int rcm_unlock_and_wait_if_sync(struct rcm_id *id, int error)
{
	/* After the unlock, another thread may read the event and destroy the id. */
	bool waits = !error && id->is_synchronous;

	rcm_unlock();
	if (!waits)
		return rcm_set_errno(error);
	error = rcm_await_event(id);
	return rcm_set_errno(error ? error : error_of(id->rdma.event));
}

struct rcm_id *rcm_id_new(enum rdma_port_space port_space, void *context)
{
	struct rcm_id *id = calloc(1, sizeof(*id));

	if (id)
		id->spare_event = calloc(1, sizeof(*id->spare_event));
	if (!id || !id->spare_event) {
		free(id);
		return NULL;
	}
	rcm_destroyed_remove(&id->rdma);
	id->rdma.context = context;
	id->rdma.ps = port_space;
	id->rdma.qp_type = port_space_is_datagram((int)port_space) ? IBV_QPT_UD : IBV_QPT_RC;
	id->generation = rcm.generation;
	id->psn = random_below(&rcm.random, PSN_MASK + 1);
	list_init(&id->in_channel);
	list_init(&id->unqueued_events);
	list_init(&id->queued_events);
	list_init(&id->among_delayed);
	list_init(&id->memberships);
	list_init(&id->link);
	return id;
}

void rcm_id_attach(struct rcm_id *id, struct rcm_device *device)
{
	id->device = device;
	device->references++;
	list_append(&device->ids, &id->link);
}

void rcm_id_fill_public_device(struct rcm_id *id)
{
	if (!id->device || id->rdma.verbs)
		return;
	__atomic_store_n(&id->rdma.verbs, id->device->verbs, __ATOMIC_RELEASE);
	id->rdma.pd = id->device->pd;
	id->rdma.port_num = rcm_id_port(id);
}

void rcm_id_stop(struct rcm_id *id)
{
	const struct settings *settings = settings_of_process();

	for (unsigned i = 0; i < settings->device_count; i++)
		rcm_id_unlisten(id, &settings->devices[i]);
	if (id->connection)
		cm_abandon(id->connection);
	id->connection = NULL;
	id->state = ID_STOPPED;
}

void rcm_id_close(struct rcm_id *id)
{
	rcm_id_stop(id);
	list_remove(&id->link);
	if (id->has_port)
		ports_release(&rcm.ports, &id->binding);
	id->has_port = false;
	rcm_discard_events(id);
	rcm_channel_move(id, NULL);
}

void rcm_id_free(struct rcm_id *id)
{
	if (id->device)
		id->device->references--;
	object_counts_remove(&id->counted);
	rcm_id_free_memberships(id);
	rdma_freeaddrinfo(id->addrinfo);
	free(id->endpoint_qp);
	free(id->spare_event);
	free(id);
}

static bool is_port_space(enum rdma_port_space space)
{
	return space == RDMA_PS_TCP || space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ||
	       space == RDMA_PS_IB;
}

EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **created,
                          void *context, enum rdma_port_space port_space)
{
	int error = rcm_refuse_if_destroyed(channel, __func__);

	if (!error)
		error = verb_precheck_no_context(VERB_RDMA_CREATE_ID, NULL);
	if (error || !is_port_space(port_space))
		return rcm_set_errno(error ? error : EINVAL);
	rcm_lock();

	struct rcm_id *id = rcm_id_new(port_space, context);

	error = id ? rcm_id_use_channel(id, channel) : ENOMEM;
	if (error && id) {
		free(id->spare_event);
		free(id);
	}
	if (rcm_unlock_and_set_errno(error))
		return -1;
	object_counts_add(&id->counted, OBJECT_CM_ID);
	*created = &id->rdma;
	return 0;
}

static void destroy_later(void *id)
{
	(void)rdma_destroy_id(id);
}

EXPORT int rdma_destroy_id(struct rdma_cm_id *rdma)
{
	misuse_crash_if_null(rdma, __func__);
	rcm_crash_if_destroyed(rdma, __func__);

	struct rcm_id *id = id_of(rdma);

	if (in_signal_handler_over_data_path() && !rcm_is_inherited(id->generation)) {
		object_counts_remove(&id->counted);
		return rcm_set_errno(defer_call(destroy_later, rdma));
	}
	if (rcm_set_errno(rcm_refuse_if_inherited(id->generation, id->channel)))
		return -1;
	if (rcm_set_errno(rcm_id_precheck(id, VERB_RDMA_DESTROY_ID))) {
		object_counts_exempt_from_leaks(&id->counted);
		return -1;
	}
	rcm_ack_last_event(id);
	rcm_lock();
	rcm_id_close(id);
	rcm_await_acknowledgements(&id->acknowledgements, "rdma_destroy_id");
	rcm_destroyed_add(rdma);
	rcm_id_free(id);
	return rcm_unlock_and_set_errno(0);
}

EXPORT int rdma_migrate_id(struct rdma_cm_id *rdma, struct rdma_event_channel *channel)
{
	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck(id, VERB_RDMA_MIGRATE_ID);

	if (!error)
		error = rcm_refuse_if_destroyed(channel, __func__);
	if (error || (!channel && id->is_synchronous))
		return rcm_set_errno(error ? error : EINVAL);
	rcm_ack_last_event(id);
	rcm_lock();
	error = id->channel ? rcm_id_use_channel(id, channel) : EBADF;
	if (!error)
		rcm_await_acknowledgements(&id->acknowledgements, "rdma_migrate_id");
	return rcm_unlock_and_set_errno(error);
}

static int set_option(struct rcm_id *id, int name, const void *value, size_t length)
{
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
	int number;

	if (name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return ENOSYS;
	if (!value || length != (is_byte ? sizeof(uint8_t) : sizeof(int)))
		return EINVAL;
	number = is_byte ? *(const uint8_t *)value : *(const int *)value;
	if (name == RDMA_OPTION_ID_TOS) {
		id->type_of_service = (uint8_t)number;
	} else if (name == RDMA_OPTION_ID_ACK_TIMEOUT && !id_is_datagram(id) && number < 32) {
		id->ack_timeout = (uint8_t)number;
		id->has_ack_timeout = true;
	} else if (name == RDMA_OPTION_ID_REUSEADDR &&
	           (id->state == ID_IDLE || (number && id->state != ID_LISTENING))) {
		id->reuses_address = number;
		return id->has_port ? ports_share(&rcm.ports, &id->binding) : 0;
	} else if (name == RDMA_OPTION_ID_AFONLY && id->state <= ID_BOUND) {
		id->is_ipv6_only = number;
		if (id->has_port)
			id->binding.wildcard = rcm_id_wildcard_families(id, &id->binding.address);
	} else {
		return EINVAL;
	}
	return 0;
}

EXPORT int rdma_set_option(struct rdma_cm_id *rdma, int level, int name, void *value, size_t length)
{
	int error = rcm_id_precheck_and_lock(id_of(rdma), VERB_RDMA_SET_OPTION);

	if (error)
		return rcm_set_errno(error);
	/* The only other level sets an InfiniBand path record. */
	if (level != RDMA_OPTION_ID)
		return rcm_unlock_and_set_errno(level == RDMA_OPTION_IB ? EOPNOTSUPP : ENOSYS);
	return rcm_unlock_and_set_errno(set_option(id_of(rdma), name, value, length));
}

EXPORT int rdma_set_local_ece(struct rdma_cm_id *rdma, struct ibv_ece *ece)
{
	int error = !rdma || rdma->qp || !ece || !ece->vendor_id || ece->comp_mask
	                    ? EINVAL
	                    : rcm_id_precheck_and_lock(id_of(rdma), VERB_NONE);

	if (error)
		return rcm_set_errno(error);
	id_of(rdma)->ece = *ece;
	return rcm_unlock_and_set_errno(0);
}

EXPORT int rdma_get_remote_ece(struct rdma_cm_id *rdma, struct ibv_ece *ece)
{
	int error = !rdma || rdma->qp || !ece ? EINVAL
	                                      : rcm_id_precheck_and_lock(id_of(rdma), VERB_NONE);

	if (error)
		return rcm_set_errno(error);

	const struct cm_connection *connection = id_of(rdma)->connection;

	*ece = (struct ibv_ece){
		.vendor_id = connection ? connection->theirs.ece_vendor : 0,
		.options = connection ? connection->theirs.ece_options : 0,
	};
	return rcm_unlock_and_set_errno(0);
}
