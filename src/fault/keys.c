/* Parses and prints the value of each key in a rule, and holds the keys' help texts. */
#include "fault/keys.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>

#include "fault/rule.h"
#include "util/base.h"
#include "util/clock.h"

#define MAX_DURATION_NS (NS_PER_S * 3600 * 24 * 365)

enum {
	MAX_TEXT = 255
};

struct named_number {
	const char *name;
	uint64_t value;
};

struct fault_value_type {
	const char *expects;
	/* If this fails and leaves `why` empty, the user is told what the type `expects`. */
	bool (*parse)(const struct fault_value_type *type, const char *text,
	              struct fault_value *value, struct parse_error *why);
	void (*print)(const struct fault_value_type *type, const struct fault_value *value,
	              FILE *out);
	uint64_t least;
	uint64_t most;
	struct word_table words; /* of named numbers; the first with a value is the one printed */
};

#define PARSER(name)                                                            \
	static bool name(const struct fault_value_type *type, const char *text, \
	                 struct fault_value *value, struct parse_error *why)
#define PRINTER(name)                                                                          \
	static void name(const struct fault_value_type *type, const struct fault_value *value, \
	                 FILE *out)
#define WORDS(array)                                           \
	{                                                      \
		(array), ARRAY_SIZE(array), sizeof((array)[0]) \
	}

static bool is_in_range(const struct fault_value_type *type, const struct fault_value *value)
{
	return value->number >= type->least && value->number <= type->most;
}

PARSER(parse_number)
{
	return (text_to_number(text, UINT64_MAX, &value->number) ||
	        text_to_hexadecimal(text, &value->number)) &&
	       is_in_range(type, value);
}

PRINTER(print_number)
{
	(void)fprintf(out, "%" PRIu64, value->number);
}

PRINTER(print_hexadecimal)
{
	(void)fprintf(out, "0x%" PRIx64, value->number);
}

/* A number and then one of the type's words, which gives its unit. */
PARSER(parse_quantity)
{
	struct parse_error unused;
	size_t length = strspn(text, "0123456789.");
	const char *word = text + length + strspn(text + length, " \t");
	const struct named_number *unit = text_look_up(type->words, word, "unit", &unused);

	if (!unit && strcmp(text, "0") != 0)
		return false;
	return text_to_scaled(text, length, unit ? unit->value : 1, &value->number) &&
	       is_in_range(type, value);
}

PRINTER(print_duration)
{
	const struct named_number *unit = type->words.entries;

	if (value->number == 0)
		unit++;
	while (value->number % unit->value != 0)
		unit++;
	(void)fprintf(out, "%" PRIu64 "%s", value->number / unit->value, unit->name);
}

/* A bare 1 is refused, since it could mean either one percent or always. */
PARSER(parse_rate)
{
	return parse_quantity(type, text, value, why) &&
	       (strchr(text, '%') || value->number < FAULT_RATE_ALWAYS);
}

PRINTER(print_rate)
{
	uint64_t unit = FAULT_RATE_ALWAYS / 100;
	uint64_t rest = value->number % unit;

	(void)fprintf(out, "%" PRIu64 "%s", value->number / unit, rest ? "." : "");
	for (; rest; rest %= unit) {
		unit /= 10;
		(void)fprintf(out, "%" PRIu64, rest / unit);
	}
	(void)fputc('%', out);
}

PARSER(parse_word)
{
	const struct named_number *word = text_look_up(type->words, text, "value", why);

	if (word)
		value->number = word->value;
	return word != NULL;
}

PARSER(parse_boolean)
{
	struct parse_error unused;

	return parse_word(type, text, value, &unused);
}

PRINTER(print_word)
{
	const struct named_number *word = type->words.entries;

	while (word->value != value->number)
		word++;
	(void)fputs(word->name, out);
}

PARSER(parse_text)
{
	value->text = text;
	/*
	 * A text that starts with a quote was cut short, at a comma or a semicolon inside the
	 * quotes.
	 */
	return strlen(text) <= MAX_TEXT && !strchr("\"'", *text);
}

/* A function, Class::function, FILE:LINE or 0xHASH. A hash is also stored in `number`. */
PARSER(parse_site)
{
	const char *colon = strrchr(text, ':');
	uint64_t line;

	if (!parse_text(type, text, value, why))
		return false;
	if (colon && colon > text && colon[-1] == ':')
		return colon[1] != '\0';
	if (colon)
		return fault_site_file_length(text, &line) > 0;
	if (*text >= '0' && *text <= '9')
		return text_to_hexadecimal(text, &value->number) && value->number;
	return true;
}

PRINTER(print_text)
{
	(void)fputs(value->text, out);
}

PARSER(parse_address)
{
	value->address = (struct gid){ .raw = { [10] = 0xff, 0xff } };
	return inet_pton(AF_INET, text, &value->address.raw[12]) == 1 ||
	       inet_pton(AF_INET6, text, value->address.raw) == 1;
}

PRINTER(print_address)
{
	char text[INET6_ADDRSTRLEN];
	bool is_ipv4 = gid_is_ipv4(&value->address);

	(void)fputs(inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &value->address.raw[is_ipv4 ? 12 : 0],
	                      text, sizeof(text)),
	            out);
}

PARSER(parse_status)
{
	const struct fault_status *status;

	if (fault_parse_status(text, &status, why))
		return false;
	value->number = (uint64_t)(status - (const struct fault_status *)fault_statuses.entries);
	value->text = status->name;
	return true;
}

PARSER(parse_event)
{
	uint8_t event = 0;
	int error = fault_parse_event(text, &event, why);

	*value = (struct fault_value){ .number = event, .text = fault_event_name(event) };
	return !error;
}

PARSER(parse_state)
{
	uint8_t state = 0;
	int error = fault_parse_state(text, &state, why);

	*value = (struct fault_value){ .number = state, .text = fault_state_name(state) };
	return !error;
}

PARSER(parse_command)
{
	const char *const *name = text_look_up(fault_commands, text, "command", why);

	if (!name)
		return false;
	value->number = (uint64_t)(name - (const char *const *)fault_commands.entries) + 1;
	value->text = *name;
	return true;
}

PARSER(parse_verb)
{
	enum fault_verb verb;

	if (fault_parse_verb(text, &verb, why))
		return false;
	value->number = verb;
	value->text = fault_verb_name(verb);
	return true;
}

PARSER(parse_errno)
{
	int error;

	if (fault_parse_errno(text, &error, why))
		return false;
	value->number = (uint64_t)error;
	value->text = strerrorname_np(error);
	return value->text != NULL;
}

/* Largest first, for printing. */
static const struct named_number time_units[] = {
	{ "min", 60 * NS_PER_S },   { "s", NS_PER_S }, { "ms", NS_PER_MS },
	{ "us", NS_PER_US },        { "ns", 1 },       { "sec", NS_PER_S },
	{ "\xc2\xb5s", NS_PER_US },
};
static const struct named_number rate_units[] = {
	{ "%", FAULT_RATE_ALWAYS / 100 },
	{ "", FAULT_RATE_ALWAYS },
};
static const struct named_number booleans[] = {
	{ "yes", 1 }, { "true", 1 }, { "1", 1 }, { "no", 0 }, { "false", 0 }, { "0", 0 },
};
static const struct named_number ops[] = {
	{ "send", FAULT_OP_SEND },    { "write", FAULT_OP_WRITE },
	{ "read", FAULT_OP_READ },    { "atomic", FAULT_OP_ATOMIC },
	{ "recv", FAULT_OP_RECV },    { "incoming", FAULT_OP_INCOMING },
	{ "receive", FAULT_OP_RECV },
};
static const struct named_number directions[] = {
	{ "tx", FAULT_TX },
	{ "rx", FAULT_RX },
	{ "both", FAULT_TX | FAULT_RX },
};
static const struct named_number delivered_parts[] = {
	{ "none", FAULT_DELIVERED_NONE },
	{ "part", FAULT_DELIVERED_PART },
	{ "all", FAULT_DELIVERED_ALL },
};
static const struct named_number pause_times[] = { { "before", 0 }, { "after", 1 } };
static const struct named_number scopes[] = { { "process", 0 }, { "host", 1 } };

#define NUMBER_TYPE(description, printer, from, to)                                             \
	{                                                                                       \
		.expects = description, .parse = parse_number, .print = printer, .least = from, \
		.most = to                                                                      \
	}
#define WORD_TYPE(description, array)                                             \
	{                                                                         \
		.expects = description, .parse = parse_word, .print = print_word, \
		.words = WORDS(array)                                             \
	}
#define TEXT_TYPE(description, parser)                                       \
	{                                                                    \
		.expects = description, .parse = parser, .print = print_text \
	}

static const struct fault_value_type
	count = NUMBER_TYPE("a whole number below 2^63", print_number, 0, INT64_MAX),
	positive = NUMBER_TYPE("a whole number from 1 to below 2^63", print_number, 1, INT64_MAX),
	rank = NUMBER_TYPE("a whole number below 2^32", print_number, 0, UINT32_MAX),
	ordinal = NUMBER_TYPE("a whole number from 1 to below 2^32", print_number, 1, UINT32_MAX),
	update_count = NUMBER_TYPE("a whole number from 1 to 100", print_number, 1, 100),
	port_number = NUMBER_TYPE("1 or 2", print_number, 1, MAX_PORTS),
	qp_number = NUMBER_TYPE("a QP number from 1 to 0xffffff", print_number, 1, 0xffffff),
	vendor_code = NUMBER_TYPE("a code from 0x1 to 0x3ff", print_hexadecimal, 1, 0x3ff),
	op = WORD_TYPE("send, write, read, atomic, recv or incoming", ops),
	direction = WORD_TYPE("tx, rx or both", directions),
	delivered_part = WORD_TYPE("none, part or all", delivered_parts),
	pause_time = WORD_TYPE("before or after", pause_times),
	scope = WORD_TYPE("process or host", scopes),
	free_text = TEXT_TYPE("up to 255 bytes of text with no comma or semicolon", parse_text),
	site_name = TEXT_TYPE("a function, FILE:LINE, or a hash from explore", parse_site),
	status_name = TEXT_TYPE("a status, such as retry-exceeded", parse_status),
	event_name = TEXT_TYPE("an event, such as port-err", parse_event),
	state_name = TEXT_TYPE("a QP state, such as rtr", parse_state),
	verb_name = TEXT_TYPE("a call, such as ibv_reg_mr", parse_verb),
	command_name = TEXT_TYPE("a command, such as create-cq", parse_command),
	errno_name = TEXT_TYPE("an errno, such as ENOMEM", parse_errno);

static const struct fault_value_type moment = {
	"a time of up to a year in ns, us, ms, s or min, such as 250ms",
	parse_quantity,
	print_duration,
	0,
	MAX_DURATION_NS,
	WORDS(time_units),
};
static const struct fault_value_type duration = {
	"a time above 0 and up to a year in ns, us, ms, s or min, such as 250ms",
	parse_quantity,
	print_duration,
	1,
	MAX_DURATION_NS,
	WORDS(time_units),
};
static const struct fault_value_type rate = {
	"a share from 0.0000001% to 100%, such as 5% or 0.05",
	parse_rate,
	print_rate,
	1,
	FAULT_RATE_ALWAYS,
	WORDS(rate_units),
};
static const struct fault_value_type boolean = {
	.expects = "yes or no",
	.parse = parse_boolean,
	.print = print_word,
	.words = WORDS(booleans),
};
static const struct fault_value_type address = {
	.expects = "an IPv4 or IPv6 address",
	.parse = parse_address,
	.print = print_address,
};

const struct fault_key fault_keys[KEY_COUNT] = {
	[KEY_STATUS] = { "status", &status_name, "retry-exceeded", "the status of the completion" },
	[KEY_VENDOR] = { "vendor", &vendor_code, "0x162", "its vendor code, in place of a status" },
	[KEY_DELIVERED] = { "delivered", &delivered_part, "none|part|all",
	                    "how much of a send WR reaches the peer first" },
	[KEY_EVENT] = { "event", &event_name, "port-err",
	                "only this event; for cm-timeout, the error event to give" },
	[KEY_BY] = { "by", &duration, "5ms", "how late" },
	[KEY_WHEN] = { "when", &pause_time, "before|after",
	               "pause before the call, or as it returns" },
	[KEY_FLUSH] = { "flush", &boolean, "no", "not even moving the QP to ERR flushes it" },
	[KEY_REINDEX] = { "reindex", &boolean, "yes", "the GIDs come back at other indexes" },
	[KEY_UPDATES] = { "updates", &update_count, "2",
	                  "how many events each id gets; 1 by default" },
	[KEY_VERB] = { "verb", &verb_name, "ibv_reg_mr",
	               "count calls of this verb, and fire on entry" },
	[KEY_COMMAND] = { "command", &command_name, "create-cq",
	                  "count this command of a guest's driver, and fire on its arrival" },
	[KEY_STATE] = { "state", &state_name, "rtr", "count only ibv_modify_qp to this state" },
	[KEY_SITE] = { "site", &site_name, "client.c:120",
	               "count only what comes from this FUNCTION, FILE:LINE or 0xHASH" },
	[KEY_ERRNO] = { "errno", &errno_name, "ENOMEM",
	                "what the call fails with; ENOMEM by default" },
	[KEY_ACCEPTED] = { "accepted", &ordinal, "1",
	                   "a post of a longer chain fails after this many WRs" },
	[KEY_OP] = { "op", &op, "write",
	             "count only send, write, read or atomic; or count recv or incoming" },
	[KEY_DIR] = { "dir", &direction, "tx|rx|both",
	              "tx by default, and both for a partition or a cm fault" },
	[KEY_AT] = { "at", &moment, "250ms",
	             "not before this long after the first open of a device" },
	[KEY_AFTER] = { "after", &count, "1000",
	                "let this many send WRs, packets, events or calls through" },
	[KEY_EVERY] = { "every", &positive, "100", "fire at each Nth" },
	[KEY_RATE] = { "rate", &rate, "1%", "fire at random" },
	[KEY_TIMES] = { "times", &positive, "3",
	                "at most, in each process: 1, or no limit with every or rate" },
	[KEY_FOR] = { "for", &duration, "2s", "how long until it heals" },
	[KEY_STAGE] = { "stage", &duration, "100ms",
	                "between the return of a device, of its port, and of its addresses" },
	[KEY_EXE] = { "exe", &free_text, "ib_write_bw", "only in processes of this program" },
	[KEY_ARGV] = { "argv", &free_text, "--server",
	               "only in processes whose command line has this text" },
	[KEY_RANK] = { "rank", &rank, "3", "only in this rank of MPI, Slurm or torchrun" },
	[KEY_DEV] = { "dev", &free_text, "shadow1", "only this device" },
	[KEY_PORT] = { "port", &port_number, "2",
	               "only QPs on this port; for port-down, only this port" },
	[KEY_QP] = { "qp", &qp_number, "0x404", "only the QP with this number" },
	[KEY_NTH_QP] = { "nth-qp", &ordinal, "2",
	                 "only the Kth QP that a process creates, from 1" },
	[KEY_PEER] = { "peer", &address, "127.0.0.2", "only traffic with this address" },
	[KEY_SCOPE] = { "scope", &scope, "process|host",
	                "host: every process on the fabric, and newcomers" },
	[KEY_NAME] = { "name", &free_text, "outage", "a name for heal" },
	[KEY_OPTIONAL] = { "optional", &boolean, "yes",
	                   "the run may pass although the rule never fires" },
};

int fault_key_parse(const struct fault_key *key, char *text, struct fault_value *value,
                    struct parse_error *why)
{
	const struct fault_value_type *type = key->type;
	struct parse_error detail = { "" };
	const char *word = text ? text_unquote(text) : type == &boolean ? "yes" : "";

	if (!*word)
		return parse_error(why, "'%s' needs a value: %s", key->name, type->expects);
	if (type->parse(type, word, value, &detail))
		return 0;
	if (detail.text[0])
		return parse_error(why, "'%s': %.400s", key->name, detail.text);
	return parse_error(why, "'%s' takes %s, not '%.64s'", key->name, type->expects, word);
}

void fault_key_print(const struct fault_key *key, const struct fault_value *value, FILE *out)
{
	key->type->print(key->type, value, out);
}
