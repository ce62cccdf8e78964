/* What the command tells the library, through SHADOWNIC_* variables. */
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "util/gid.h"

enum {
	MAX_DEVICES = 16,
	DEVICE_NAME_SIZE = 64,
};

#define DEVICE_VENDOR_ID 0x02534eU /* a locally administered OUI: 02, "SN" */

struct device_spec {
	char name[DEVICE_NAME_SIZE];
	char netdev[IF_NAMESIZE];
	uint64_t guid; /* host order, never 0 */
	unsigned gid_count;
	struct gid gids[MAX_GIDS];
};

struct settings {
	const char *fabric; /* NULL for the default one */
	unsigned device_count;
	struct device_spec devices[MAX_DEVICES];
};

/* Reads the environment on first use. If a variable is invalid, says why once and returns NULL. */
const struct settings *settings_of_process(void);
