/* Listening. As in Linux, the backlog limits the requests that the program has yet to read. */
#include "diag/stats.h"
#include "fault/points.h"
#include "rdmacm/event.h"
#include "rdmacm/parameters.h"
#include "runtime/rules.h"

enum {
	MAX_BACKLOG = 1024 /* the default of Linux's net.rdma_ucm.max_backlog */
};

static void list_in_stats(struct rcm_id *id, const struct device_spec *spec)
{
	struct stats_entry *entry = stats_entry_alloc(spec, 0);

	if (!entry)
		return;
	entry->listener = (struct stats_listener){ .address = id->binding.address,
		                                   .port_space = id->binding.space,
		                                   .port = id->binding.port };
	entry->use = ENTRY_LISTENER;
	id->listener_stats[spec->index] = entry;
}

static int listen_on(struct rcm_id *id, struct rcm_device *device)
{
	struct cm_service service = {
		.service = port_service(&id->binding),
		.any_ipv4 = (id->binding.wildcard & PORT_IPV4) &&
		            (gid_is_ipv4(&id->binding.address) || !id->is_ipv6_only),
		.any_ipv6 = id->binding.wildcard & PORT_IPV6,
		.address = id->binding.address,
	};

	if (!device->cm || device->is_gone)
		return ENODEV;

	int error = cm_listen(device->cm, &service, id, &id->listeners[device->spec->index]);

	if (!error)
		list_in_stats(id, device->spec);
	return error;
}

/*
 * Listens on every device, for a wildcard address. A dead device is skipped, and
 * rcm_devices_update() calls this again when it returns.
 */
int rcm_id_listen_everywhere(struct rcm_id *id)
{
	const struct settings *settings = settings_of_process();
	int error = process_faults_start();

	for (unsigned i = 0; i < settings->device_count && !error; i++) {
		const struct device_spec *spec = &settings->devices[i];
		struct rcm_device *device;

		if (id->listeners[i])
			continue;
		if (faults_conditions(process_faults(), spec).dead) {
			rcm.lacks_a_device = true;
			continue;
		}
		error = rcm_device_open(spec, &device);
		if (!error)
			error = listen_on(id, device);
	}
	return error;
}

void rcm_id_unlisten(struct rcm_id *id, const struct device_spec *spec)
{
	if (!id->listeners[spec->index])
		return;
	stats_entry_free(id->listener_stats[spec->index]);
	cm_unlisten(id->listeners[spec->index]);
	id->listener_stats[spec->index] = NULL;
	id->listeners[spec->index] = NULL;
}

static int start_listening(struct rcm_id *id, int backlog)
{
	const struct settings *settings = settings_of_process();
	int error = id->state == ID_IDLE ? rcm_id_bind_anywhere(id) : 0;

	if (error)
		return error;
	if (id->state == ID_LISTENING)
		return REFUSAL(EINVAL, "the id is listening already");
	if (id->state != ID_BOUND)
		return REFUSAL(EINVAL, "the id has resolved a peer's address, and only a new or a "
		                       "bound one can listen");
	error = ports_make_exclusive(&rcm.ports, &id->binding);
	if (!error)
		error = id->device ? listen_on(id, id->device) : rcm_id_listen_everywhere(id);
	for (unsigned i = 0; error && i < settings->device_count; i++)
		rcm_id_unlisten(id, &settings->devices[i]);
	if (error)
		return error;
	id->state = ID_LISTENING;
	id->backlog = backlog > 0 && backlog < MAX_BACKLOG ? (unsigned)backlog : MAX_BACKLOG;
	/*
	 * An id with a device is on that device's list already, and list_append() then does
	 * nothing.
	 */
	list_append(&rcm.wildcard_listeners, &id->link);
	return 0;
}

EXPORT int rdma_listen(struct rdma_cm_id *rdma, int backlog)
{
	int error = rcm_id_precheck_and_lock(id_of(rdma), VERB_RDMA_LISTEN);

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_set_errno(start_listening(id_of(rdma), backlog));
}

bool rcm_backlog_has_room(void *owner)
{
	const struct rcm_id *listener = owner;

	if (listener->unread_requests < listener->backlog)
		return true;
	explain(EXPLAIN_FAILURE,
	        "a request for port %u was not taken: the backlog of rdma_listen is %u, and that "
	        "many requests are unread",
	        listener->binding.port, listener->backlog);
	return false;
}

static void inherit_from_listener(struct rcm_id *id, const struct rcm_id *listener,
                                  const struct cm_connection *connection)
{
	id->state = ID_CONNECTED;
	id->awaits_accept = true;
	id->path = connection->path;
	id->type_of_service = listener->type_of_service;
	id->has_ack_timeout = listener->has_ack_timeout;
	id->ack_timeout = listener->ack_timeout;
	if (connection->is_sidr)
		id->rdma.qp_type = IBV_QPT_UD;
	else
		id->rdma.qp_type = id->path.transport == CM_TRANSPORT_UC ? IBV_QPT_UC : IBV_QPT_RC;
	rcm_id_fill_public_addresses(id);
	if (!connection->is_sidr)
		rcm_id_fill_public_route(id);
}

/* The connection manager's hook for a connect request: makes the new id and raises its event. */
void *rcm_on_request(void *owner, struct cm_connection *connection,
                     const struct cm_message *message)
{
	struct rcm_id *listener = owner;
	struct rcm_id *id = rcm_id_new(listener->rdma.ps, NULL);
	struct rcm_event *event = id ? rcm_event_new(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0) : NULL;

	if (!event) {
		if (id)
			rcm_id_free(id);
		return NULL;
	}
	id->connection = connection;
	inherit_from_listener(id, listener, connection);
	rcm_id_attach(id, connection->cm->owner);
	rcm_id_fill_public_device(id);
	event->owner = listener;
	event->rdma.listen_id = &listener->rdma;
	rcm_event_fill_params(event, id, message);
	rcm_event_raise(event);
	return id;
}
