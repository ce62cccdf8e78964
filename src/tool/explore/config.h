/* What the user has asked explore to do. */
#pragma once

#include "tool/common/options.h"

/* A run that is stuck is confirmed at this many times the timeout. */
enum {
	CONFIRMATION_FACTOR = 3
};

struct config {
	const struct options *options;
	char **command;
	uint64_t timeout_ns; /* 0 until the clean run has set it */
	uint64_t budget_ns;  /* 0 for none */
	unsigned jobs;
	uint32_t kinds; /* a bit for each enum fault_kind; 0 for the usual ones */
	bool is_pedantic;
	bool is_isolated; /* each run has namespaces of its own */
};

/* Returns 0, or an errno after saying why. */
int config_read(struct config *config, const struct options *options);

/* Whether --judge lets that program's failures count. It may have been started under a link's name.
 */
bool config_judges(const struct config *config, const char *program, const char *command_line);

/* `shadownic run` with that rule, which may be NULL, and the command. Free only the array. */
char **config_replay(const struct config *config, const char *rule, bool is_strict, bool checks);

/* A line that a shell reads as those words. To be freed. */
char *shell_line(char *const *words);
