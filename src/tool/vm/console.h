/* Reads a kernel's console, and turns its oopses and warnings into findings. */
#pragma once

#include "tool/vm/verdict.h"

enum {
	CONSOLE_KEPT_LINES = 12
};

struct console {
	struct verdict *verdict;
	struct mana *mana;
	char last_lines[CONSOLE_KEPT_LINES][200]; /* a ring */
	unsigned line_count;
	bool follows_cut; /* the last line was "cut here", so this one may be a warning's message */
	char message[128];
	bool is_in_report; /* `report` is being filled in */
	bool is_in_trace;
	struct kernel_finding report;
};

void console_take_line(struct console *console, char *line);

/* Adds a report that the kernel has begun and not ended. */
void console_finish(struct console *console);

/* For a guest that has failed with no finding. */
void console_log_last_lines(const struct console *console);
