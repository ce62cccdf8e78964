/* What `status` says of the addresses at which a fabric listens for other hosts. */
#pragma once

#include <jansson.h>

struct data_path {
	const char *name;
	const char *reason;
};

/* Returns a JSON array of the addresses, each with its packet counters. */
json_t *network_ports(const char *folder);

struct data_path network_data_path(const json_t *ports);
void network_print_ports(json_t *ports);
