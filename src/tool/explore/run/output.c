/*
 * Collects what a run's processes print. It keeps the end of that, and the first line that matches
 * --wrong-output.
 */
#include "tool/explore/run/output.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "tool/explore/arena.h"

#define OUR_PREFIX "shadownic: "

int output_open(struct output *output, const regex_t *pattern)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) || fcntl(ends[0], F_SETFL, O_NONBLOCK))
		return errno;
	output->read_end = ends[0];
	output->write_end = ends[1];
	output->pattern = pattern;
	return 0;
}

/* `end` is the line's newline, or the end of the text. */
static void search_line(struct output *output, char *end)
{
	char *line = output->text + output->searched;
	char *cut = end > line && end[-1] == '\r' ? end - 1 : end;
	char saved = *cut;

	*cut = '\0';
	if (output->pattern && !output->matched_line &&
	    strncmp(line, OUR_PREFIX, strlen(OUR_PREFIX)) != 0 &&
	    regexec(output->pattern, line, 0, NULL, 0) == 0)
		output->matched_line = arena_text(line);
	*cut = saved;
	output->searched = (size_t)(end - output->text) + (*end == '\n');
}

static void drop_oldest(struct output *output)
{
	size_t dropped = output->length - OUTPUT_KEPT;

	if (output->searched < dropped)
		search_line(output, output->text + output->length);
	memmove(output->text, output->text + dropped, OUTPUT_KEPT + 1);
	output->length -= dropped;
	output->searched -= dropped;
}

bool output_read(struct output *output)
{
	if (output->length > OUTPUT_KEPT + OUTPUT_KEPT / 2)
		drop_oldest(output);

	char *start = output->text + output->length;
	ssize_t length = read(output->read_end, start, sizeof(output->text) - 1 - output->length);

	if (length <= 0)
		return false;
	output->length += (size_t)length;
	start[length] = '\0';
	for (char *letter = start; letter < start + length; letter++) {
		if (!*letter)
			*letter = ' ';
		if (*letter == '\n')
			search_line(output, letter);
	}
	return true;
}

void output_finish(struct output *output)
{
	/* A daemon may never stop printing. */
	for (int i = 0; i < 4 && output_read(output); i++)
		continue;
	if (output->searched < output->length)
		search_line(output, output->text + output->length);
}
