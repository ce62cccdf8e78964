/* See route.h. */
#include "verbs/route.h"

#include <stdio.h>

#include "driver/explain.h"
#include "os/log.h"

enum {
	LID_OF_NO_PORT = 0xbfff /* the last unicast one; see ib/lid.h */
};

int route_check_port(const struct device_spec *spec, const char *name, uint32_t port)
{
	return drv_is_in_range(name, port, 1, spec->adapter.port_count) ? 0 : EINVAL;
}

/* No verb fails, and the program would learn only of a timeout, so the first of these is printed.
 */
static void warn_of_loss(const char *message)
{
	static atomic_flag has_warned = ATOMIC_FLAG_INIT;

	explain(EXPLAIN_LIMIT, "%s", message);
	if (!atomic_flag_test_and_set(&has_warned))
		log_line("%s", message);
}

static bool crosses_routers(const struct device_spec *spec, const struct gid_entry *entry)
{
	return !entry->is_v1 && gid_kind_of(&spec->gids[entry->address]) != GID_LINK_LOCAL;
}

static void warn_of_router(const struct device_spec *spec, const struct gid_entry *source,
                           bool has_moved)
{
	char better[32] = "";
	char message[MESSAGE_SIZE];

	for (const struct gid_entry *entry = spec->entries;
	     !*better && entry < spec->entries + spec->entry_count; entry++)
		if (entry->port == source->port && crosses_routers(spec, entry))
			(void)snprintf(better, sizeof(better), "use GID %u, or ",
			               gid_entry_index(spec, entry, has_moved));
	(void)snprintf(
		message, sizeof(message),
		"GID %u of %s is %s, so its packets do not cross a router and are lost; %sgive "
		"the device routed=no",
		gid_entry_index(spec, source, has_moved), spec->name,
		source->is_v1 ? "RoCE v1" : "link-local", better);
	warn_of_loss(message);
}

static void warn_of_port(const struct device_spec *spec)
{
	char message[MESSAGE_SIZE];

	(void)snprintf(message, sizeof(message),
	               "port %u of %s is down (down=%u), so packets through it are lost",
	               spec->adapter.down_port, spec->name, spec->adapter.down_port);
	warn_of_loss(message);
}

int route_translate(struct ibv_context *context, struct ibv_ah_attr *address)
{
	const struct device_spec *spec = spec_of(context);
	struct gid *destination = (struct gid *)&address->grh.dgid;

	/* The driver refuses an address that has no GID on a RoCE port. */
	if (!address->is_global && !spec->is_infiniband)
		return 0;
	if (route_check_port(spec, "the address's port_num", address->port_num))
		return EINVAL;

	bool is_down = address->port_num == spec->adapter.down_port;

	if (is_down)
		warn_of_port(spec);
	if (!address->is_global) {
		address->dlid = is_down ? LID_OF_NO_PORT : address->dlid;
		return 0;
	}

	/* Only a fault moves the GIDs, so without one there is no need to ask the device. */
	unsigned first = faults_are_on(context_of(context)->device->faults)
	                         ? port_status_of(context).first_gid_index
	                         : 0;
	const struct gid_entry *source =
		gid_entry_at(spec, address->port_num, address->grh.sgid_index, first);

	if (!source)
		return REFUSAL(EINVAL, "grh.sgid_index is %u, and port %u has no GID there%s",
		               address->grh.sgid_index, address->port_num,
		               first ? ", since a flap has moved the GIDs" : "");
	address->grh.sgid_index = (uint8_t)gid_index_of_position(first, source->address);

	bool is_unroutable = adapter_has(&spec->adapter, FEATURE_ROUTED) && !spec->is_infiniband &&
	                     !crosses_routers(spec, source) && !gid_is_multicast(destination);

	if (is_unroutable && !is_down)
		warn_of_router(spec, source, first);
	/* The driver refuses a destination of the other family, unless it is a group. */
	if (is_unroutable || is_down)
		*destination = gid_unreachable(gid_is_ipv4(gid_is_multicast(destination)
		                                                   ? &spec->gids[source->address]
		                                                   : destination));
	return 0;
}
