/* See devinfo_match.h. */
#include "tool/common/devinfo_match.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "ib/rdma_abi.h"
#include "tool/common/joined.h"
#include "util/base.h"

enum {
	/* Few programs need more, so a shortfall above it is not mentioned. */
	MANY_OBJECTS = 1 << 16
};

struct match {
	const struct devinfo *device;
	struct adapter *adapter;
	char *unmatched;
};

/* The output shows neither the inline limit nor which verbs the provider has. A profile does. */
static const struct family {
	const char *profile;
	uint64_t vendor;
	uint64_t first_part;
	uint64_t last_part;
} families[] = {
	{ "connectx", 0x02c9, 4113, UINT16_MAX },
	{ "e810", 0x8086, 0x1591, 0x159b },
	{ "mana", 0x1414, 0, UINT16_MAX },
	{ "rxe", 0xffffff, 0, 0 },
};

__attribute__((format(printf, 2, 3))) static void note_unmatched(struct match *match,
                                                                 const char *format, ...)
{
	char text[160] = " ";
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text + 1, sizeof(text) - 1, format, arguments);
	va_end(arguments);
	joined_append(&match->unmatched, ';', match->unmatched ? text : text + 1);
}

static void start_from_family(struct match *match)
{
	const uint64_t *numbers = match->device->numbers;
	struct parse_error why;

	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++)
		if (numbers[DEVINFO_VENDOR] == family->vendor &&
		    numbers[DEVINFO_PART] >= family->first_part &&
		    numbers[DEVINFO_PART] <= family->last_part &&
		    adapter_parse(match->adapter, family->profile, &why) == 0)
			return;
	*match->adapter = default_adapter;
	note_unmatched(match, "the inline limit and the provider's verbs, which it does not show");
}

static void match_limits(struct match *match)
{
	const struct devinfo *device = match->device;

	for (enum adapter_limit limit = 0; limit < LIMIT_COUNT; limit++) {
		uint64_t theirs = device->numbers[limit];
		uint64_t ours = adapter_ceiling(limit);

		/* Some drivers leave a limit at 0. Those that mean "none" become features below. */
		if (!theirs)
			continue;
		match->adapter->limits[limit] = min_u64(theirs, ours);
		if (theirs > ours && (limit >= LIMIT_OBJECT_KINDS || ours < MANY_OBJECTS))
			note_unmatched(match, "%s is %" PRIu64 ", not %" PRIu64,
			               adapter_keys[limit], ours, theirs);
	}
	if (device->numbers[DEVINFO_GROUPS])
		note_unmatched(match, "the limits on multicast groups");
}

static void match_answer(struct match *match, enum adapter_feature feature,
                         enum devinfo_answer answer)
{
	/* The ports come last, so an output that has them has not been cut short. */
	if (answer != DEVINFO_UNSAID || match->device->port_count)
		adapter_set_feature(match->adapter, feature, answer == DEVINFO_YES);
}

static void match_number(struct match *match, enum adapter_feature feature, unsigned which,
                         uint64_t mask)
{
	enum devinfo_answer answer =
		match->device->numbers[which] & mask ? DEVINFO_YES : DEVINFO_NO;

	match_answer(match, feature, match->device->has_number[which] ? answer : DEVINFO_UNSAID);
}

static void match_features(struct match *match)
{
	const struct devinfo *device = match->device;

	match_number(match, FEATURE_XRC, DEVINFO_FLAGS, IBV_DEVICE_XRC);
	match_number(match, FEATURE_SRQ_RESIZE, DEVINFO_FLAGS, IBV_DEVICE_SRQ_RESIZE);
	match_number(match, FEATURE_WINDOWS, DEVINFO_FLAGS, IBV_DEVICE_MEM_WINDOW);
	match_number(match, FEATURE_INVALIDATE, DEVINFO_FLAGS, IBV_DEVICE_MEM_MGT_EXTENSIONS);
	match_number(match, FEATURE_FLUSH, DEVINFO_EXTENDED_FLAGS, DEVICE_FLUSH_FLAGS);
	match_number(match, FEATURE_ATOMIC_WRITE, DEVINFO_EXTENDED_FLAGS, DEVICE_ATOMIC_WRITE_FLAG);
	match_number(match, FEATURE_SRQ, LIMIT_SRQ, UINT64_MAX);
	match_number(match, FEATURE_MULTICAST, DEVINFO_GROUPS, UINT64_MAX);
	match_answer(match, FEATURE_ATOMICS, device->atomics);
	match_answer(match, FEATURE_ODP, device->odp);
	match_answer(match, FEATURE_TIMESTAMPS, device->timestamps);
	match_answer(match, FEATURE_DEVICE_MEMORY, device->device_memory);
}

/* With no types printed, an address that is listed twice has v1 and then v2, and any other v2. */
static bool is_v1(const struct devinfo_port *port, const struct devinfo_gid *gid)
{
	if (gid->is_v1 != DEVINFO_UNSAID)
		return gid->is_v1 == DEVINFO_YES;
	return gid + 1 < port->gids + port->gid_count && gid_equal(&gid->address, &gid[1].address);
}

static void match_gids(struct match *match, const struct devinfo_port *port)
{
	struct adapter *adapter = match->adapter;
	/* One address of each port is kept for the IPv4 one that a table may lack. */
	unsigned addresses_left = (unsigned)MAX_GIDS / adapter->port_count - 1;
	const struct devinfo_gid *gid = port->gids;
	bool may_have_other_version = false;
	bool has_ipv4 = false;
	bool is_routable = false;

	for (; gid < port->gids + port->gid_count; gid++) {
		enum gid_kind kind = gid_kind_of(&gid->address);
		unsigned entry = is_v1(port, gid) ? kind | GID_V1 : kind;
		bool is_other_version = may_have_other_version &&
		                        gid->index == adapter->gid_kind_count &&
		                        adapter->gid_kinds[gid->index - 1] == (entry ^ GID_V1);

		if (gid->index < adapter->gid_kind_count ||
		    (!is_other_version && !addresses_left--))
			break;
		may_have_other_version = !is_other_version;
		has_ipv4 |= kind == GID_IPV4;
		is_routable |= entry == GID_IPV4 || entry == GID_IPV6;
		adapter->gid_kinds[gid->index] = (uint8_t)entry;
		adapter->gid_kind_count = (uint8_t)(gid->index + 1);
	}
	/* A host with no GID that crosses a router has its peers on its own link. */
	adapter_set_feature(adapter, FEATURE_ROUTED, is_routable);
	if (gid < port->gids + port->gid_count || port->has_more_gids)
		note_unmatched(match, "the GIDs from index %u on", adapter->gid_kind_count);
	if (port->gids[0].is_v1 == DEVINFO_UNSAID)
		note_unmatched(match, "the GIDs' types, which it does not show");
	if (!has_ipv4)
		note_unmatched(match, "an IPv4 GID is added");
}

static void clear_gids(struct adapter *adapter)
{
	memset(adapter->gid_kinds, 0, sizeof(adapter->gid_kinds));
	adapter->gid_kind_count = 0;
	adapter_set_feature(adapter, FEATURE_ROUTED, false);
}

/* Both ports get the link layer, MTU and GID table of the first that is up. */
static void match_ports(struct match *match)
{
	const struct devinfo *device = match->device;
	struct adapter *adapter = match->adapter;
	const struct devinfo_port *last = &device->ports[device->port_count - 1];
	const struct devinfo_port *port = device->ports->is_down ? last : device->ports;
	uint64_t count = max_u64(device->numbers[DEVINFO_PORT_COUNT], last->number);
	bool is_iwarp = text_same_word(device->transport, "iWARP");

	adapter->port_count = (uint8_t)min_u64(count, MAX_PORTS);
	if (count > MAX_PORTS)
		note_unmatched(match, "there are %d ports, not %" PRIu64, MAX_PORTS, count);
	if (port->is_down)
		note_unmatched(match, "no port is up, but ours are");
	for (const struct devinfo_port *other = device->ports; other <= last; other++) {
		if (other->is_down && !port->is_down && other->number <= MAX_PORTS)
			adapter->down_port = (uint8_t)other->number;
		else if (other->is_infiniband != port->is_infiniband || other->mtu != port->mtu)
			note_unmatched(match, "port %u has the link layer and MTU of port %u",
			               other->number, port->number);
	}
	if (port->mtu >= 256 && port->mtu <= default_adapter.mtu && !(port->mtu & (port->mtu - 1)))
		adapter->mtu = (uint32_t)port->mtu;
	else
		note_unmatched(match, "the MTU, which it does not show");
	adapter->is_infiniband = port->is_infiniband;
	if (port->is_infiniband || is_iwarp || port->gid_count)
		clear_gids(adapter);
	if (port->is_infiniband || is_iwarp) {
		note_unmatched(match, "the GIDs are IP addresses");
		adapter->limits[LIMIT_GID_TABLE] =
			max_u64(adapter->limits[LIMIT_GID_TABLE], MAX_GIDS);
	} else if (port->gid_count) {
		match_gids(match, port);
		if (!device->has_number[LIMIT_GID_TABLE])
			adapter->limits[LIMIT_GID_TABLE] = adapter_ceiling(LIMIT_GID_TABLE);
	} else {
		note_unmatched(match, "the GIDs, which it does not show");
	}
}

char *devinfo_match(const struct devinfo *device, struct adapter *adapter)
{
	struct match match = { .device = device, .adapter = adapter };

	start_from_family(&match);
	if (device->transport[0] && !text_same_word(device->transport, "InfiniBand"))
		note_unmatched(&match, "the transport is InfiniBand's, not %s", device->transport);
	match_limits(&match);
	match_features(&match);
	if (device->port_count)
		match_ports(&match);
	else
		note_unmatched(&match,
		               "the ports, and whatever else is missing where the text ends");
	return match.unmatched;
}
