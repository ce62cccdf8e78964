/*
 * Listeners. Many processes share one address, so each listener registers keys with the link, which
 * steers connection requests to this process by them. A key is a hash of a service (a port space
 * and a port) and an address.
 *
 * A stopped listener keeps its keys while any of its requests is unanswered, so that a repeated
 * request still reaches this process.
 */
#include <errno.h>
#include <stdlib.h>

#include "cm/private.h"

static struct cm_listener *listener_of(struct list *node)
{
	return container_of(node, struct cm_listener, link);
}

static bool is_wildcard(const struct cm_service *service)
{
	return service->any_ipv4 || service->any_ipv6;
}

static int set_key(const struct cm_listener *listener, const struct gid *address, bool is_on)
{
	struct hw_command command = {
		.opcode = HW_SET_LISTENER,
		.listener = { .key = mad_listener_key(listener->service.service, address,
		                                      is_wildcard(&listener->service)),
		              .is_on = is_on },
	};

	return drv_command(cm_device(listener->cm), &command);
}

static int set_keys(const struct cm_listener *listener, bool is_on)
{
	const struct device_spec *spec = cm_device(listener->cm)->spec;
	int error = 0;

	if (!is_wildcard(&listener->service))
		return set_key(listener, &listener->service.address, is_on);
	/*
	 * A wildcard listener must survive a gid-change fault, so also set the key of the GID that
	 * each address would change to.
	 */
	for (unsigned i = 0; i < spec->gid_count && !error; i++) {
		struct gid changed = gid_after_change(spec->gids[i]);

		error = set_key(listener, &spec->gids[i], is_on);
		if (!error)
			error = set_key(listener, &changed, is_on);
	}
	return error;
}

int cm_listen(struct cm *cm, const struct cm_service *service, void *owner,
              struct cm_listener **created)
{
	struct cm_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return ENOMEM;
	*listener = (struct cm_listener){
		.cm = cm, .service = *service, .owner = owner, .references = 1
	};
	list_init(&listener->link);
	list_append(&cm->listeners, &listener->link);

	int error = set_keys(listener, true);

	if (error)
		cm_listener_put(listener);
	else
		*created = listener;
	return error;
}

void cm_unlisten(struct cm_listener *listener)
{
	listener->owner = NULL;
	cm_listener_put(listener);
}

void cm_listener_put(struct cm_listener *listener)
{
	if (--listener->references)
		return;
	list_remove(&listener->link);
	(void)set_keys(listener, false);
	/* Another listener may share the keys that were just cleared, so set its keys again. */
	list_for_each(node, &listener->cm->listeners)
		if (listener_of(node)->service.service == listener->service.service)
			(void)set_keys(listener_of(node), true);
	free(listener);
}

static bool service_accepts(const struct cm_service *service, const struct cm_path *path)
{
	if (service->service != cm_service_of(path->port_space, path->local.port))
		return false;
	if (!is_wildcard(service))
		return gid_equal(&service->address, &path->local.address);
	return gid_is_ipv4(&path->local.address) ? service->any_ipv4 : service->any_ipv6;
}

struct cm_listener *cm_listener_find(struct cm *cm, const struct cm_path *path)
{
	if (cm_agent_find_gid(&cm->agent, &path->local.gid) < 0)
		return NULL;
	list_for_each(node, &cm->listeners)
		if (listener_of(node)->owner && service_accepts(&listener_of(node)->service, path))
			return listener_of(node);
	return NULL;
}
