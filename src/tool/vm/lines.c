/* Splits what a guest writes into lines. */
#include "tool/vm/lines.h"

#include <ctype.h>
#include <string.h>

char *line_buffer_take(struct line_buffer *buffer, const char **next, const char *end)
{
	while (*next < end) {
		char letter = *(*next)++;

		if (letter == '\n') {
			buffer->text[buffer->length] = '\0';
			buffer->length = 0;
			return buffer->text;
		}
		if (letter == '\r' || buffer->length == LINE_SIZE - 1)
			continue;
		if (iscntrl((unsigned char)letter) && letter != '\t')
			letter = '?';
		buffer->text[buffer->length++] = letter;
	}
	return NULL;
}

char *line_after(char *line, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(line, prefix, length) == 0 ? line + length : NULL;
}
