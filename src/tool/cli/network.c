/* Formats for `status` the packet counters of each address at which a process has --listen. */
#include "tool/cli/network.h"

#include "link/udp/port_file.h"
#include "tool/common/json.h"

static void add_count(json_t *counts, const char *name, uint64_t count)
{
	json_object_set_new(counts, name, json_integer((json_int_t)(count & INT64_MAX)));
}

static void add_port(const char *address, const struct roce_port_counters *counters, void *ports)
{
	json_t *counts = json_object();

	for (unsigned drop = DROP_NONE + 1; drop < DROP_COUNT; drop++)
		add_count(counts, drop_name(drop), counters->drops[drop]);
	add_count(counts, "handed_on", counters->handed_on);
	add_count(counts, "unsent", counters->unsent);
	json_array_append_new(
		ports, json_pack("{so so}", "address", json_of_text(address), "packets", counts));
}

json_t *network_ports(const char *folder)
{
	json_t *ports = json_array();

	roce_ports_visit(folder, add_port, ports);
	return ports;
}

struct data_path network_data_path(const json_t *ports)
{
	if (json_array_size(ports))
		return (struct data_path){ "shared memory, and RoCEv2 to other hosts",
			                   "a process has --listen" };
	return (struct data_path){ "shared memory", "every peer is a process on this fabric" };
}

void network_print_ports(json_t *ports)
{
	for (size_t i = 0; i < json_array_size(ports); i++) {
		json_t *port = json_array_get(ports, i);
		const char *separator = ":";
		const char *name;
		json_t *count;

		printf("Packets at %s", json_string_value(json_object_get(port, "address")));
		json_object_foreach(json_object_get(port, "packets"), name, count)
		{
			printf("%s %s %" JSON_INTEGER_FORMAT, separator, name,
			       json_integer_value(count));
			separator = ",";
		}
		printf("\n");
	}
}
