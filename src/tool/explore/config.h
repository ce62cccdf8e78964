/* What the user has asked explore to do. */
#pragma once

#include <regex.h>

#include "fault/rule.h"
#include "tool/common/options.h"
#include "tool/explore/inheritance.h"

/* The longest of the usual waits, rdma_cm's for an answer, then takes about 0.15 s. */
#define DEFAULT_TIME_SCALE "0.002"

enum {
	/* A run that is stuck is confirmed at this many times the timeout. */
	CONFIRMATION_FACTOR = 3,
	EXIT_STATUS_COUNT = 256,
};

/* What is known of a command that is `shadownic vm`. */
struct guest_config {
	struct options options;
	unsigned options_end; /* the index of the first word after them */
	uint64_t stuck_after_ns;
};

struct config {
	const struct options *options;
	char **command;
	struct guest_config *guest; /* NULL for a program */
	struct inheritance inheritance;
	uint64_t timeout_ns; /* 0 until the clean run has set it */
	uint64_t budget_ns;  /* 0 for none */
	unsigned jobs;
	bool is_isolated; /* each run has namespaces of its own */
	bool is_pedantic;
	bool must_recover;
	bool wants_timelines;

	/* Which trials to make. */
	bool has_kinds;
	bool kinds[FAULT_KIND_COUNT];
	unsigned shard; /* from 0 */
	unsigned shard_count;
	const char *replayed_rules; /* of --replay: NULL without it, and empty for no fault */

	/* How the test reports a wrong result. */
	bool wrong_exits[EXIT_STATUS_COUNT];
	regex_t *wrong_output; /* NULL for none */
};

/* Returns 0, or an errno after saying why. Call config_free() either way. */
int config_read(struct config *config, const struct options *options);
void config_free(struct config *config);

/* Whether --judge lets that program's failures count. It may have run under a link's name. */
bool config_judges(const struct config *config, const char *program, const char *command_line);
