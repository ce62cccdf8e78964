/* Reads a text file whole, and refuses one that is too long or is not text. */
#include "os/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "os/streams.h"

int text_file_read(const char *path, char *text, size_t max_length, const char *too_long,
                   struct parse_error *why)
{
	FILE *file = AVOIDING_STDIO(fopen(path, "re"));

	if (!file)
		return parse_error(why, "%s", strerror(errno));

	size_t length = fread(text, 1, max_length + 1, file);
	int error = ferror(file) ? parse_error(why, "%s", strerror(errno)) : 0;

	(void)fclose(file);
	if (error)
		return error;
	if (length > max_length)
		return parse_error(why, "%s", too_long);
	if (memchr(text, '\0', length))
		return parse_error(why, "it has a NUL byte; if it is UTF-16, save it as UTF-8");
	text[length] = '\0';
	return 0;
}
