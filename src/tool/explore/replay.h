/* Command lines that users paste into a POSIX shell. The strings are in the arena. */
#pragma once

#include "tool/explore/config.h"

struct replay {
	const char *rules; /* NULL for none */
	bool is_strict;
	bool checks;
	unsigned seed; /* 0 for the user's, or the default */
	bool has_second_device;
};

/* A line that a shell reads as those words. It is valid UTF-8, whatever bytes they hold. */
const char *shell_line(const char *const *words);

/* Repeats one run. `rules` may be NULL. `checks` adds --check, which shows users a leak. */
const char *replay_line(const struct config *config, const struct replay *replay);
