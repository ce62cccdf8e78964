/* A stack on the page, with the source lines around each frame. */
#include <stdlib.h>
#include <sys/stat.h>

#include "tool/explore/page/page.h"

enum {
	MAX_FRAMES_SHOWN = 16,
	FRAMES_UNFOLDED = 2, /* the innermost is often a mere wrapper */
	LINES_AROUND = 3,
	MAX_LINE_BYTES = 240,
	MAX_SOURCE_BYTES = 64 << 20,
};

struct excerpt {
	unsigned first_line;
	unsigned count;
	const char *lines[2 * LINES_AROUND + 1];
};

/* Debug information may name anything, such as a FIFO or a device. */
static FILE *open_source(const char *path)
{
	struct stat status;

	if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_size > MAX_SOURCE_BYTES)
		return NULL;
	return fopen(path, "re");
}

/* It has no lines unless the file can be read, and has the frame's. */
static struct excerpt read_excerpt(const struct source_frame *frame)
{
	struct excerpt excerpt = { .first_line =
		                           frame->line - min_u32(frame->line - 1, LINES_AROUND) };
	FILE *file = frame->file && frame->line ? open_source(frame->file) : NULL;
	char *line = NULL;
	size_t size = 0;

	for (unsigned number = 1;
	     file && excerpt.count <= frame->line - excerpt.first_line + LINES_AROUND &&
	     getline(&line, &size, file) >= 0;
	     number++) {
		const char *text =
			line + (number == 1 && strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
		size_t length = strcspn(text, "\n");

		length -= length && text[length - 1] == '\r';
		if (number >= excerpt.first_line)
			excerpt.lines[excerpt.count++] =
				arena_format("%.*s%s", (int)min_u64(length, MAX_LINE_BYTES), text,
			                     length > MAX_LINE_BYTES ? "\u2026" : "");
	}
	if (excerpt.first_line + excerpt.count <= frame->line)
		excerpt.count = 0;
	free(line);
	if (file)
		(void)fclose(file);
	return excerpt;
}

static void write_name(FILE *out, const struct frame *frame)
{
	html_print(out, "<b>%s</b>", frame->source.function);
	if (frame->source.file)
		html_print(out, " <span>%s:%u</span>", frame->source.file, frame->source.line);
}

/* Returns whether the frame has source lines. */
static bool write_frame(FILE *out, const struct frame *frame, bool is_unfolded)
{
	struct excerpt excerpt = read_excerpt(&frame->source);

	if (!excerpt.count) {
		html_print(out, "<li class=\"bare\">");
		write_name(out, frame);
		return false;
	}
	html_print(out, "<li><details%s><summary>", is_unfolded ? " open" : "");
	write_name(out, frame);
	html_print(out, "</summary><pre class=\"source\">");
	for (unsigned i = 0; i < excerpt.count; i++) {
		const char *element =
			excerpt.first_line + i == frame->source.line ? "mark" : "span";

		html_print(out, "<%s data-line=\"%u\">%s\n</%s>", element, excerpt.first_line + i,
		           excerpt.lines[i], element);
	}
	html_print(out, "</pre></details>\n");
	return true;
}

void page_write_stack(FILE *out, const char *heading, const struct frame_list *frames,
                      bool is_unfolded)
{
	unsigned with_source = 0;

	if (!frames->count)
		return;
	html_print(out, "<section><h3>%s</h3>\n<ol>\n", heading);
	for (unsigned i = 0; i < min_u32(frames->count, MAX_FRAMES_SHOWN); i++)
		with_source += write_frame(out, &frames->at[i],
		                           is_unfolded && with_source < FRAMES_UNFOLDED);
	if (frames->count > MAX_FRAMES_SHOWN)
		html_print(out, "<li class=\"bare\"><span>and %u more</span>\n",
		           frames->count - MAX_FRAMES_SHOWN);
	html_print(out, "</ol></section>\n");
}
