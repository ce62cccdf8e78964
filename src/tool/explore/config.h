/* What the user has asked explore to do. */
#pragma once

#include "tool/common/options.h"

/* A run that is stuck is confirmed at this many times the timeout. */
enum {
	CONFIRMATION_FACTOR = 3
};

struct brief {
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
int brief_read(struct brief *brief, const struct options *options);

/* Whether --judge lets that program's failures count. It may have been started under a link's name.
 */
bool brief_judges(const struct brief *brief, const char *program, const char *command_line);

/* `shadownic run` with that rule, which may be NULL, and the command. Free only the array. */
char **brief_replay(const struct brief *brief, const char *rule, bool is_strict, bool checks);

/* A line that a shell reads as those words. To be freed. */
char *shell_line(char *const *words);
