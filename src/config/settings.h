/* What the command tells the library, through SHADOWNIC_* variables. */
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "config/gid_table.h"

/* An empty variable counts as unset. Those that hold a list have a semicolon between its items. */
#define VARIABLE_FABRIC "SHADOWNIC_FABRIC"
#define VARIABLE_DEVICE_COUNT "SHADOWNIC_DEVICES"
#define VARIABLE_NAMED_DEVICES "SHADOWNIC_DEVICE"
#define VARIABLE_PROFILE "SHADOWNIC_PROFILE"
#define VARIABLE_LINK_LAYER "SHADOWNIC_LINK_LAYER"
#define VARIABLE_LO_AS_NIC "SHADOWNIC_LO_AS_NIC"
#define VARIABLE_DIRECT "SHADOWNIC_DIRECT"
#define VARIABLE_FAULT_RULES "SHADOWNIC_FAULT"
#define VARIABLE_FAULT_FILES "SHADOWNIC_FAULTS"
#define VARIABLE_SEED "SHADOWNIC_SEED"
#define VARIABLE_STRICT "SHADOWNIC_STRICT"
#define VARIABLE_EXPLAIN "SHADOWNIC_EXPLAIN"
#define VARIABLE_CHECK "SHADOWNIC_CHECK"
#define VARIABLE_TIME_SCALE "SHADOWNIC_TIME_SCALE"
#define VARIABLE_LOG "SHADOWNIC_LOG"
#define VARIABLE_LISTEN "SHADOWNIC_LISTEN"
#define VARIABLE_PCAP "SHADOWNIC_PCAP"
#define VARIABLE_RUN_STATS "SHADOWNIC_RUN_STATS" /* the command's own: see diag/run_stats.h */
#define VARIABLE_CHECKER_PID "SHADOWNIC_CHECKER" /* internal: the run that prints misuses */
#define VARIABLE_CALL_LOGS "SHADOWNIC_CALL_LOGS" /* explore's own: see diag/call_log_file.h */
#define VARIABLE_BASELINE "SHADOWNIC_BASELINE"
#define VARIABLE_TIMELINE "SHADOWNIC_TIMELINE"
#define VARIABLE_EXIT_MADS "SHADOWNIC_EXIT_MADS" /* run's own: see link/udp/exit_mads.h */
/* Only the command reads these. */
#define VARIABLE_REPORT "SHADOWNIC_REPORT"
#define VARIABLE_EXPECT_EXIT "SHADOWNIC_EXPECT_EXIT"
#define VARIABLE_REQUIRE_TRAFFIC "SHADOWNIC_REQUIRE_TRAFFIC"

enum {
	MAX_DEVICES = 16,
	DEVICE_NAME_SIZE = 64,
};

#define DEVICE_VENDOR_ID 0x02534eU /* a locally administered OUI: 02, "SN" */

struct device_spec {
	unsigned index; /* among the process's devices */
	char name[DEVICE_NAME_SIZE];
	char netdev[IF_NAMESIZE];
	uint64_t guid; /* host order, never 0 */
	bool is_infiniband;
	bool serves_guest; /* see mana/mana.h; HW_SET_GID gives it its addresses */
	bool has_udp_link; /* it has --listen, and other hosts reach it at its first GID */
	uint32_t mtu; /* the adapter's, or that of the interface if it listens and that is less */
	struct adapter adapter; /* its profile, after the keys that override it */
	/* The addresses of all ports. The given or default ones come before a profile's extras. */
	unsigned gid_count;
	unsigned given_gid_count;
	struct gid gids[MAX_GIDS];
	/* The GID tables, as a program sees them. */
	unsigned entry_count;
	struct gid_entry entries[MAX_GID_ENTRIES];
};

enum direct_mode {
	DIRECT_AUTO,
	DIRECT_ALWAYS,
	DIRECT_NEVER,
};

struct settings {
	const char *fabric;                   /* NULL for the default one */
	const char *pcap;                     /* or NULL */
	const char *exit_mads;                /* or NULL */
	const struct device_spec *udp_device; /* one of `devices`, or NULL */
	bool has_seed;
	uint64_t seed;
	bool strict;
	bool explain_is_on;
	bool check_is_on;
	bool shows_lo_as_nic;
	double time_scale;
	enum direct_mode direct;
	unsigned device_count;
	struct device_spec devices[MAX_DEVICES];
};

/* The value of a variable, or NULL if it is unset or empty. */
const char *getenv_nonempty(const char *name);

/*
 * Fills in the devices: `count` numbered ones, then those in the list `named`, each written
 * NAME[,KEY=VALUE]... Either may be NULL; if both are, there is one numbered device. Each device
 * starts as `adapter`, unless it has a profile of its own.
 * Returns 0, or an errno with a parse error.
 */
int settings_parse_devices(struct settings *settings, const struct adapter *adapter,
                           const char *count, const char *named, struct parse_error *why);

/*
 * Makes a device listen at an address or on an interface. Returns 0, or EINVAL with a parse error.
 */
int settings_apply_listen(struct settings *settings, const char *text, struct parse_error *why);

/* Each parses the value of its option or variable, and returns 0, or EINVAL with a parse error. */
int settings_parse_seed(const char *text, uint64_t *seed, struct parse_error *why);
int settings_parse_link_layer(const char *text, bool *is_infiniband, struct parse_error *why);
int settings_parse_direct(const char *text, enum direct_mode *mode, struct parse_error *why);
int settings_parse_switch(const char *text, bool *is_on, struct parse_error *why);
int settings_parse_time_scale(const char *text, double *scale, struct parse_error *why);

/* Its strings point into the environment. Returns 0, or an errno after saying why. */
int settings_read(struct settings *settings);

/* Reads the environment on first use. If a variable is invalid, says why once and returns NULL. */
const struct settings *settings_of_process(void);

/* The rank that MPI, Slurm or torchrun gave this process, if any did. */
bool settings_mpi_rank(uint32_t *rank);
