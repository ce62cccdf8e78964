/* `shadownic faults`: lists the kinds of fault, their keys and the keys' values. */
#include <stdio.h>

#include "fault/kinds.h"
#include "os/log.h"
#include "tool/common/command.h"

enum {
	WIDTH = 100
};

static void print_kind(const struct fault_kind_spec *kind)
{
	printf("  %-16s %s\n  %-16s %s,%s\n", kind->name, kind->effect, "", kind->name,
	       kind->example);
}

static void print_keys(const char *heading, uint64_t keys)
{
	printf("\n%s:\n", heading);
	for (unsigned i = 0; i < KEY_COUNT; i++) {
		const struct fault_key *key = &fault_keys[i];

		if (keys & KEY_BIT(i))
			printf("  %s=%-*s %s\n", key->name, 23 - (int)strlen(key->name),
			       key->example, key->meaning);
	}
}

/* Leaves out the keys that a rule of this kind would be refused for. */
static uint64_t common_keys_of(const struct fault_kind_spec *kind)
{
	uint64_t keys = KEYS_COMMON;

	if (!kind->can_be_host_wide)
		keys &= ~KEY_BIT(KEY_SCOPE);
	if (kind->guests == GUESTS_NEVER)
		keys &= ~KEY_BIT(KEY_COMMAND);
	if (kind->guests == GUESTS_ONLY)
		keys &= ~(KEY_BIT(KEY_VERB) | KEY_BIT(KEY_SITE));
	return keys;
}

static void print_word(const char *word, int *column)
{
	if (*column + (int)strlen(word) >= WIDTH)
		*column = printf("\n ") - 1;
	*column += printf(" %s", word);
}

static void print_words(const char *heading, struct word_table table)
{
	int column = WIDTH;

	printf("\n%s:", heading);
	for (size_t i = 0; i < table.count; i++)
		print_word(((const char *const *)table.entries)[i], &column);
	printf("\n");
}

static void print_statuses(void)
{
	const struct fault_status *statuses = fault_statuses.entries;

	printf("\nStatuses, by our name, their own or their number, and what can fail with "
	       "each:\n");
	for (size_t i = 0; i < fault_statuses.count; i++) {
		if (statuses[i].send_code)
			printf("  %-24s IBV_WC_%-18s %2zu  send WRs%s%s\n", statuses[i].name,
			       statuses[i].verbs_name, i,
			       statuses[i].receive_code ? ", op=recv" : "",
			       statuses[i].incoming_code ? ", op=incoming" : "");
	}
}

static void print_values(const struct fault_kind_spec *kind, uint64_t keys)
{
	if (keys & KEY_BIT(KEY_STATUS))
		print_statuses();
	if (keys & KEY_BIT(KEY_EVENT))
		print_words("Events", fault_events);
	/*
	 * Most kinds take `verb=`, so list the verbs only for verb-fail, which alone takes
	 * `errno=`.
	 */
	if (keys & KEY_BIT(KEY_ERRNO))
		print_words("Verbs", fault_verbs);
	if (!kind || kind->guests == GUESTS_ONLY)
		print_words("Commands of a guest's driver", fault_commands);
}

int command_faults(const struct options *options)
{
	const char *name = *options->operands;
	struct parse_error why;
	const struct fault_kind_spec *kind =
		name ? text_look_up(WORD_TABLE(fault_kinds), name, "kind of fault", &why) : NULL;
	uint64_t keys = kind ? kind->keys : ~KEYS_COMMON;

	if (name && !kind) {
		log_line("%s", why.text);
		return EXIT_OWN_FAILURE;
	}
	printf("A rule is KIND[,key=value]... With no trigger it fires at the first send WR, "
	       "packet,\n"
	       "event or call; an injected fault of a process, a device or a QP fires at "
	       "once.\n\n");
	for (unsigned i = 0; i < FAULT_KIND_COUNT; i++) {
		if (!kind || kind == &fault_kinds[i])
			print_kind(&fault_kinds[i]);
	}
	print_keys(kind ? "Its own keys"
	                : "Keys of some kinds ('shadownic faults KIND' says which)",
	           keys);
	print_keys("Common keys", kind ? common_keys_of(kind) : KEYS_COMMON);
	print_values(kind, keys);
	return 0;
}
