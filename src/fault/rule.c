#include "fault/rule.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/base.h"
#include "util/clock.h"

#define BIT(n) (1U << (n))
#define MAX_DURATION_NS (NS_PER_S * 3600 * 24 * 365)

enum key_id {
	KEY_AFTER,
	KEY_AT,
	KEY_OPTIONAL,
};

#define TRIGGER_KEYS (BIT(KEY_AFTER) | BIT(KEY_AT))

struct kind {
	const char *name;
	unsigned keys; /* those that mean something for it, as bits */
};

struct key {
	const char *name;
	const char *expects;
	const char *implied; /* its value when it stands alone, if it may */
	bool (*parse)(struct fault_rule *rule, char *value);
	void (*print)(const struct fault_rule *rule, FILE *out);
};

struct named_number {
	const char *name;
	uint64_t value;
};

/* Largest first, for printing. */
static const struct named_number time_units[] = {
	{ "min", 60 * NS_PER_S }, { "s", NS_PER_S }, { "ms", NS_PER_MS },
	{ "us", NS_PER_US },      { "ns", 1 },
};

static const struct named_number truths[] = {
	{ "yes", 1 }, { "true", 1 }, { "1", 1 }, { "no", 0 }, { "false", 0 }, { "0", 0 },
};

static bool parse_named_number(struct word_table table, const char *word, uint64_t *value)
{
	struct complaint unused;
	const struct named_number *entry = text_look_up(table, word, "value", &unused);

	if (entry)
		*value = entry->value;
	return entry != NULL;
}

/* Not strtod(), whose decimal point depends on the program's locale. */
static bool parse_duration(char *text, uint64_t *ns)
{
	size_t length = strspn(text, "0123456789.");
	const char *unit_name = text + length + strspn(text + length, " \t");
	uint64_t unit = 1;
	uint64_t whole;

	if (strcmp(text, "0") != 0 && !parse_named_number(WORD_TABLE(time_units), unit_name, &unit))
		return false;
	text[length] = '\0';
	if (!text_to_number(strsep(&text, "."), MAX_DURATION_NS / unit, &whole))
		return false;
	*ns = whole * unit;
	for (; text && *text; text++) {
		if (*text == '.')
			return false;
		unit /= 10;
		*ns += unit * (uint64_t)(*text - '0');
	}
	return *ns <= MAX_DURATION_NS;
}

static void print_duration(uint64_t ns, FILE *out)
{
	const struct named_number *unit = ns ? time_units : &time_units[1];

	while (ns % unit->value != 0)
		unit++;
	(void)fprintf(out, "%" PRIu64 "%s", ns / unit->value, unit->name);
}

static bool parse_after(struct fault_rule *rule, char *value)
{
	rule->trigger = FAULT_AFTER;
	return text_to_number(value, INT64_MAX, &rule->after);
}

static void print_after(const struct fault_rule *rule, FILE *out)
{
	(void)fprintf(out, "%" PRIu64, rule->after);
}

static bool parse_at(struct fault_rule *rule, char *value)
{
	rule->trigger = FAULT_AT;
	return parse_duration(value, &rule->at_ns);
}

static void print_at(const struct fault_rule *rule, FILE *out)
{
	print_duration(rule->at_ns, out);
}

static bool parse_optional(struct fault_rule *rule, char *value)
{
	uint64_t truth = 0;
	bool valid = parse_named_number(WORD_TABLE(truths), value, &truth);

	rule->optional = truth;
	return valid;
}

static void print_optional(const struct fault_rule *rule, FILE *out)
{
	(void)fputs(rule->optional ? "yes" : "no", out);
}

static const struct kind kinds[] = {
	[FAULT_DEVICE_FATAL] = { "device-fatal", TRIGGER_KEYS | BIT(KEY_OPTIONAL) },
};

static const struct key keys[] = {
	[KEY_AFTER] = { "after", "a whole number below 2^63", NULL, parse_after, print_after },
	[KEY_AT] = { "at", "a time of up to a year in ns, us, ms, s or min, such as 250ms", NULL,
	             parse_at, print_at },
	[KEY_OPTIONAL] = { "optional", "yes or no", "yes", parse_optional, print_optional },
};

static int out_of_memory(struct complaint *why)
{
	complain(why, "out of memory");
	return ENOMEM;
}

/* `given` has a bit for each key met so far. */
static int parse_key(struct fault_rule *rule, char *field, unsigned *given, struct complaint *why)
{
	char *value;
	char scratch[128];
	const char *word = text_split_pair(field, &value);
	const struct key *key = text_look_up(WORD_TABLE(keys), word, "key", why);

	if (!key)
		return EINVAL;

	unsigned bit = BIT(key - keys);
	const char *text = value ? value : key->implied;

	if (!(kinds[rule->kind].keys & bit))
		return complain(why, "'%s' means nothing for %s", key->name,
		                kinds[rule->kind].name);
	if (*given & bit)
		return complain(why, "'%s' is given twice", key->name);
	if ((bit & TRIGGER_KEYS) && (*given & TRIGGER_KEYS))
		return complain(why, "'%s' is a second trigger; a rule has one", key->name);
	if (!text || !*text)
		return complain(why, "'%s' needs a value: %s", key->name, key->expects);
	if (snprintf(scratch, sizeof(scratch), "%s", text) >= (int)sizeof(scratch) ||
	    !key->parse(rule, scratch))
		return complain(why, "'%s' takes %s, not '%.64s'", key->name, key->expects, text);
	*given |= bit;
	return 0;
}

static int make_canonical_text(struct fault_rule *rule, unsigned given, struct complaint *why)
{
	size_t length;
	FILE *out = open_memstream(&rule->text, &length);

	if (!out)
		return out_of_memory(why);
	(void)fputs(kinds[rule->kind].name, out);
	for (unsigned i = 0; i < ARRAY_SIZE(keys); i++) {
		if (given & BIT(i)) {
			(void)fprintf(out, ",%s=", keys[i].name);
			keys[i].print(rule, out);
		}
	}
	if (fclose(out) == 0 && rule->text)
		return 0;
	free(rule->text);
	return out_of_memory(why);
}

static int parse_rule(struct fault_rule *rule, char *text, struct complaint *why)
{
	const char *word = text_next_field(&text, ",");
	const struct kind *kind = text_look_up(WORD_TABLE(kinds), word, "kind of fault", why);
	unsigned given = 0;

	if (!kind)
		return EINVAL;
	*rule = (struct fault_rule){ .kind = (enum fault_kind)(kind - kinds),
		                     .trigger = FAULT_AFTER };
	for (char *field; (field = text_next_field(&text, ","));) {
		int error = *field ? parse_key(rule, field, &given, why) : 0;

		if (error)
			return error;
	}
	return make_canonical_text(rule, given, why);
}

static int append_rule(struct fault_rule_list *list, char *text, struct complaint *why)
{
	if (list->count == FAULT_MAX_RULES)
		return complain(why, "more than %d rules", FAULT_MAX_RULES);

	struct fault_rule *rules = reallocarray(list->rules, list->count + 1, sizeof(*rules));

	if (!rules)
		return out_of_memory(why);
	list->rules = rules;

	int error = parse_rule(&rules[list->count], text, why);

	if (!error)
		list->count++;
	return error;
}

int fault_rule_list_parse(struct fault_rule_list *list, const char *text, struct complaint *why)
{
	if (strnlen(text, FAULT_MAX_TEXT + 1) > FAULT_MAX_TEXT)
		return complain(why, "more than 1 MiB of rules");

	char *copy = strdup(text);
	char *rest = copy;
	int error = 0;

	if (!copy)
		return out_of_memory(why);
	for (char *rule; !error && (rule = text_next_field(&rest, ";\n"));)
		error = *rule ? append_rule(list, rule, why) : 0;
	free(copy);
	return error;
}

void fault_rule_list_free(struct fault_rule_list *list)
{
	for (unsigned i = 0; i < list->count; i++)
		free(list->rules[i].text);
	free(list->rules);
	*list = (struct fault_rule_list){ 0 };
}
