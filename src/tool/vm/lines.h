/* Splits what a guest writes into lines that are safe to print. */
#pragma once

#include <stddef.h>

enum {
	LINE_SIZE = 4096
};

struct line_buffer {
	char text[LINE_SIZE];
	size_t length;
};

/*
 * Takes bytes from `*next` up to `end`, and returns the line that they complete, or NULL once they
 * are used up. The line lasts until the next call. A long line is cut, and each control character
 * but the tab becomes a question mark.
 */
char *line_buffer_take(struct line_buffer *buffer, const char **next, const char *end);

/* What follows the prefix, or NULL if the line does not begin with it. */
char *line_after(char *line, const char *prefix);
