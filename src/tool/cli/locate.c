/*
 * `shadownic locate SITE [MODULE OFFSET]...`, which the library runs to match a stack against a
 * rule's `site=`. It exits with 0 if one of the addresses is in that function, or at that
 * FILE:LINE.
 */
#include <string.h>

#include "fault/rule.h"
#include "os/log.h"
#include "tool/common/command.h"
#include "tool/common/symbols.h"

/* Whether `name` is `tail`, or ends in it after that separator. */
static bool ends_in(const char *name, const char *tail, size_t length, char separator)
{
	size_t whole = strlen(name);

	return whole >= length && strncmp(name + whole - length, tail, length) == 0 &&
	       (whole == length || name[whole - length - 1] == separator);
}

static bool is_at(const struct source_frame *frame, const char *site)
{
	uint64_t line;
	size_t length = fault_site_file_length(site, &line);

	if (!length)
		return ends_in(frame->function, site, strlen(site), ':');
	for (; strncmp(site, "./", 2) == 0; length -= 2)
		site += 2;
	return frame->file && frame->line == line && ends_in(frame->file, site, length, '/');
}

int command_locate(const struct options *options)
{
	const char *site = options->operands[0];
	struct source_frame frames[SYMBOLS_MAX_INLINED];
	uint64_t offset;

	for (char **pair = options->operands + (site != NULL); *pair; pair += 2) {
		if (!pair[1] || !text_to_hexadecimal(pair[1], &offset)) {
			log_line("'%.200s' needs an offset after it, such as 0x1a2b", *pair);
			return EXIT_OWN_FAILURE;
		}

		unsigned count = symbols_resolve(*pair, offset, frames);

		for (unsigned i = 0; i < count; i++) {
			if (is_at(&frames[i], site))
				return 0;
		}
	}
	return EXIT_NOTHING_MATCHED;
}
