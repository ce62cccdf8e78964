/* What a run's processes print: its end, and the first line that --wrong-output matches. */
#pragma once

#include <regex.h>
#include <stdbool.h>

enum {
	OUTPUT_KEPT = 64 << 10
};

struct output {
	int read_end;
	int write_end;
	const regex_t *pattern; /* may be NULL */
	const char *matched_line;
	size_t searched; /* bytes of `text` */
	size_t length;
	char text[2 * OUTPUT_KEPT + 1];
};

/* Returns 0 or an errno. */
int output_open(struct output *output, const regex_t *pattern);

/* Reads once, without waiting. Returns whether there was anything. */
bool output_read(struct output *output);

/* Reads what is left, and takes an unfinished line for a whole one. */
void output_finish(struct output *output);
