/*
 * Keeps each report of the program's misuse of the API in the stats file, from which `run --check`
 * prints it with files and lines. If no such command is running, the misuse is printed here, with
 * the offsets that addr2line needs.
 */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "diag/diag_log.h"
#include "diag/misuse.h"
#include "diag/stats_file.h"
#include "os/log.h"

static uint64_t hash_of(const struct misuse_site *site)
{
	return site->stack ? stack_hash(site->stack) : 0;
}

/*
 * A hash by which repeats are recognised. It covers the type, the call sites and the message, but
 * not the numbers in the message.
 */
static uint64_t identity_of(enum misuse_type type, const struct misuse *misuse)
{
	uint64_t parts[] = { type, hash_of(&misuse->places[0]), hash_of(&misuse->places[1]) };

	for (const char *word = misuse->message; *word; word += strspn(word, " (")) {
		size_t length = strcspn(word, " (");

		if (!isdigit((unsigned char)*word))
			parts[0] = parts[0] * 31 + text_hash(word, length);
		word += length;
	}
	return text_hash(parts, sizeof(parts));
}

/* Frames that do not fit are left out. Returns the new end. */
static char *append_site(char *end, const char *limit, const struct misuse_site *site)
{
	if (!site->stack)
		return end;
	end += snprintf(end, (size_t)(limit - end), "\n%.64s at:", site->caption);
	for (unsigned i = 0; i < site->stack->depth; i++) {
		struct stack_frame frame;

		if (!stack_locate(site->stack->addresses[i], &frame) || strchr(frame.module, '\n'))
			continue;

		int length = snprintf(end, (size_t)(limit - end), "\n%c%" PRIxPTR " %s",
		                      STATS_FRAME_MARK, frame.offset, frame.module);

		if (length >= limit - end)
			break;
		end += length;
	}
	*end = '\0';
	return end;
}

static void print_site(const struct misuse_site *site)
{
	if (!site->stack)
		return;
	log_line("  %s at:", site->caption);
	for (unsigned i = 0; i < site->stack->depth; i++) {
		struct stack_frame frame;

		if (stack_locate(site->stack->addresses[i], &frame))
			log_line("    %s+%#" PRIxPTR, frame.module, frame.offset - 1);
	}
}

static void on_misuse(enum misuse_type type, const struct misuse *misuse)
{
	const struct settings *settings = settings_of_process();
	char text[LOG_MESSAGE_MAX_SIZE];
	char *end = text + snprintf(text, sizeof(text), "%.64s\n%.*s", misuse_types[type].name,
	                            MESSAGE_SIZE - 1, misuse->message);

	end = append_site(end, text + sizeof(text) / 2, &misuse->places[0]);
	append_site(end, text + sizeof(text), &misuse->places[1]);
	if (!diag_log_write(EXPLAIN_MISUSE, identity_of(type, misuse), text))
		return;
	/*
	 * A misuse with no second call site is one that rdma-core lets pass. Without --check, only
	 * --explain prints it.
	 */
	if (!misuse->places[1].stack && !check_option_is_on()) {
		if (settings && settings->explain_is_on)
			diag_log_print("", misuse->message);
		return;
	}
	if (misuse_is_printed_by_run())
		return;
	diag_log_print("misuse: ", misuse->message);
	print_site(&misuse->places[0]);
	print_site(&misuse->places[1]);
}

__attribute__((constructor)) static void start_listening(void)
{
	misuse_set_listener(on_misuse);
}
