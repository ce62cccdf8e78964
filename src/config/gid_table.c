/* Lays out and searches the GID tables. See gid_table.h. */
#include "config/gid_table.h"

#include <errno.h>

#include "config/settings.h"
#include "util/base.h"

/* The table that is being filled. */
struct layout {
	struct device_spec *device;
	unsigned unplaced; /* a bit for each given address that is in no table yet */
	uint8_t port;
	unsigned index;
	bool has_v1;
	bool is_full;
};

enum gid_kind gid_kind_of(const struct gid *gid)
{
	if (gid_is_ipv4(gid))
		return GID_IPV4;
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80 ? GID_LINK_LOCAL : GID_IPV6;
}

/* The third device's fifth address is 127.0.5.3, fe80::503 or fd00::503. */
static struct gid make_up_address(const struct device_spec *device, enum gid_kind kind)
{
	static const struct gid prefixes[] = {
		[GID_LINK_LOCAL] = { { 0xfe, 0x80 } },
		[GID_IPV4] = { { [10] = 0xff, 0xff, 127 } },
		[GID_IPV6] = { { 0xfd } },
	};
	struct gid gid = prefixes[kind];

	gid.raw[14] = (uint8_t)(device->gid_count + 1);
	gid.raw[15] = (uint8_t)(device->index + 1);
	return gid;
}

/* Returns which of the device's addresses, or -1 if there is none to be had. */
static int take_address(struct layout *layout, enum gid_kind kind)
{
	struct device_spec *device = layout->device;

	for (unsigned i = 0; i < device->given_gid_count; i++) {
		if ((layout->unplaced >> i & 1) && gid_kind_of(&device->gids[i]) == kind) {
			layout->unplaced &= ~(1U << i);
			return (int)i;
		}
	}
	/* A program might choose an address that we made up, which no other host can reach. */
	if (device->has_udp_link && kind != GID_LINK_LOCAL)
		return -1;
	layout->is_full |= device->gid_count == MAX_GIDS;
	if (layout->is_full)
		return -1;
	device->gids[device->gid_count] = make_up_address(device, kind);
	return (int)device->gid_count++;
}

static void add_entry(struct layout *layout, int address, bool is_v1)
{
	struct device_spec *device = layout->device;

	layout->has_v1 |= is_v1;
	layout->is_full |= address >= 0 && layout->index >= device->adapter.limits[LIMIT_GID_TABLE];
	if (address >= 0 && !layout->is_full)
		device->entries[device->entry_count++] =
			(struct gid_entry){ layout->port, (uint8_t)layout->index, (uint8_t)address,
			                    is_v1 };
	layout->index++;
}

/* As in Linux, an address has its entries for v1 and v2 next to each other. */
static void add_adapter_entries(struct layout *layout)
{
	const struct adapter *adapter = &layout->device->adapter;
	const uint8_t *end = adapter->gid_kinds + adapter->gid_kind_count;

	for (const uint8_t *kind = adapter->gid_kinds; kind < end; kind++) {
		int address = *kind & ~GID_V1 ? take_address(layout, *kind & ~GID_V1) : -1;

		add_entry(layout, address, *kind & GID_V1);
		if (kind + 1 < end && kind[1] == (*kind ^ GID_V1))
			add_entry(layout, address, *++kind & GID_V1);
	}
}

static void fill_table(struct layout *layout, unsigned port)
{
	struct device_spec *device = layout->device;
	unsigned entries_before = device->entry_count;

	layout->port = (uint8_t)port;
	layout->index = 0;
	if (!device->is_infiniband)
		add_adapter_entries(layout);
	for (; layout->unplaced; layout->unplaced &= layout->unplaced - 1) {
		if (layout->has_v1)
			add_entry(layout, __builtin_ctz(layout->unplaced), true);
		add_entry(layout, __builtin_ctz(layout->unplaced), false);
	}
	if (device->entry_count == entries_before)
		add_entry(layout,
		          take_address(layout, device->has_udp_link ? GID_LINK_LOCAL : GID_IPV4),
		          false);
}

int gid_table_lay_out(struct device_spec *device, struct parse_error *why)
{
	const struct adapter *adapter = &device->adapter;
	struct layout layout = { .device = device,
		                 .unplaced = (1U << device->given_gid_count) - 1 };
	/* The given addresses are those of the first port that is up. */
	unsigned first = adapter->down_port == 1 && adapter->port_count > 1 ? 2 : 1;

	if (adapter->down_port > adapter->port_count)
		return parse_error(why, "device '%s' has down=%u, but only %u port", device->name,
		                   adapter->down_port, adapter->port_count);
	device->gid_count = device->given_gid_count;
	device->entry_count = 0;
	memset(device->gids + device->gid_count, 0,
	       (MAX_GIDS - device->gid_count) * sizeof(device->gids[0]));
	memset(device->entries, 0, sizeof(device->entries));
	fill_table(&layout, first);
	for (unsigned port = 1; port <= adapter->port_count; port++)
		if (port != first)
			fill_table(&layout, port);
	if (layout.is_full)
		return parse_error(why,
		                   "device '%s' needs more than %d addresses in all, or more than "
		                   "the %u entries of gid-tbl-len",
		                   device->name, MAX_GIDS,
		                   (unsigned)adapter->limits[LIMIT_GID_TABLE]);
	return 0;
}

unsigned gid_entry_index(const struct device_spec *device, const struct gid_entry *entry,
                         bool has_moved)
{
	unsigned length = (unsigned)device->adapter.limits[LIMIT_GID_TABLE];
	unsigned in_use = 0;

	if (!has_moved)
		return entry->index;
	for (unsigned i = 0; i < device->entry_count; i++)
		if (device->entries[i].port == entry->port)
			in_use = device->entries[i].index + 1U;
	return (entry->index + (in_use < length ? in_use : 1)) % length;
}

const struct gid_entry *gid_entry_at(const struct device_spec *device, unsigned port,
                                     unsigned index, bool has_moved)
{
	for (unsigned i = 0; i < device->entry_count; i++)
		if (device->entries[i].port == port &&
		    gid_entry_index(device, &device->entries[i], has_moved) == index)
			return &device->entries[i];
	return NULL;
}

const struct gid_entry *gid_entry_of(const struct device_spec *device, unsigned address)
{
	const struct gid_entry *found = NULL;

	for (unsigned i = 0; i < device->entry_count; i++)
		if (device->entries[i].address == address && (!found || found->is_v1))
			found = &device->entries[i];
	return found;
}

unsigned port_of_address(const struct device_spec *device, const struct gid *gid)
{
	/* A gid-change fault flips one bit, so changing the address again undoes it. */
	struct gid unchanged = gid_after_change(*gid);

	for (unsigned i = 0; i < device->entry_count; i++) {
		const struct gid *own = &device->gids[device->entries[i].address];

		if (gid_equal(own, gid) || gid_equal(own, &unchanged))
			return device->entries[i].port;
	}
	return 0;
}
