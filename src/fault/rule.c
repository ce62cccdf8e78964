/* Parses one rule, and checks that its keys make sense together. */
#include "fault/rule.h"

#include <errno.h>
#include <stdlib.h>

#include "fault/kinds.h"
#include "util/base.h"

/* A rule's keys and values as they were typed, before defaults are filled in. */
struct draft {
	enum fault_kind kind;
	uint64_t given; /* a bit for each key */
	struct fault_value values[KEY_COUNT];
};

static bool has(const struct draft *draft, enum fault_key_id key)
{
	return draft->given & KEY_BIT(key);
}

static uint64_t value_of(const struct draft *draft, enum fault_key_id key)
{
	return draft->values[key].number;
}

static int parse_kind(struct draft *draft, const char *word, struct parse_error *why)
{
	if (strchr(word, '=') && strpbrk(word, " \t:") && strpbrk(word, " \t:") < strchr(word, '='))
		return parse_error(why, "'%.64s' lacks a comma: a rule is KIND[,key=value]...",
		                   word);

	const struct fault_kind_spec *kind =
		text_look_up(WORD_TABLE(fault_kinds), word, "kind of fault", why);

	if (!kind)
		return EINVAL;
	draft->kind = (enum fault_kind)(kind - fault_kinds);
	return 0;
}

static int parse_key(struct draft *draft, char *field, struct parse_error *why)
{
	const struct fault_kind_spec *kind = &fault_kinds[draft->kind];
	char *value;
	const char *word = text_split_pair(field, &value);

	const struct fault_key *key = text_look_up(WORD_TABLE(fault_keys), word, "key", why);

	if (!key)
		return EINVAL;

	enum fault_key_id id = (enum fault_key_id)(key - fault_keys);

	if (!((kind->keys | KEYS_COMMON) & KEY_BIT(id)))
		return parse_error(why, "'%s' means nothing for %s", key->name, kind->name);
	if (has(draft, id))
		return parse_error(why, "'%s' is given twice", key->name);
	draft->given |= KEY_BIT(id);
	return fault_key_parse(key, value, &draft->values[id], why);
}

static int check_exclusive_keys(const struct draft *draft, struct parse_error *why)
{
	static const enum fault_key_id exclusive[][2] = {
		{ KEY_EVERY, KEY_RATE },    { KEY_VERB, KEY_OP },      { KEY_STATE, KEY_OP },
		{ KEY_STATUS, KEY_VENDOR }, { KEY_EVENT, KEY_DIR },    { KEY_COMMAND, KEY_OP },
		{ KEY_COMMAND, KEY_VERB },  { KEY_COMMAND, KEY_SITE },
	};
	uint64_t given = draft->given;

	/* A call can trigger the delay of the next receive's completion. */
	if (draft->kind == FAULT_CQE_DELAY && value_of(draft, KEY_OP) == FAULT_OP_RECV)
		given &= ~KEY_BIT(KEY_OP);
	for (size_t i = 0; i < ARRAY_SIZE(exclusive); i++) {
		if ((given & KEY_BIT(exclusive[i][0])) && (given & KEY_BIT(exclusive[i][1])))
			return parse_error(why, "'%s' and '%s' exclude each other",
			                   fault_keys[exclusive[i][0]].name,
			                   fault_keys[exclusive[i][1]].name);
	}
	if (has(draft, KEY_STATE) && has(draft, KEY_VERB) &&
	    value_of(draft, KEY_VERB) != VERB_MODIFY_QP)
		return parse_error(why, "'state' means nothing for %s, only for ibv_modify_qp",
		                   draft->values[KEY_VERB].text);
	if (has(draft, KEY_STATE) && has(draft, KEY_COMMAND) &&
	    value_of(draft, KEY_COMMAND) != FAULT_COMMAND_SET_QP_STATE)
		return parse_error(why, "'state' means nothing for %s, only for set-qp-state",
		                   draft->values[KEY_COMMAND].text);
	return 0;
}

static int check_required_keys(const struct draft *draft, struct parse_error *why)
{
	const struct fault_kind_spec *kind = &fault_kinds[draft->kind];
	uint64_t missing = kind->required_keys & ~draft->given;

	/* `state=` implies a verb, and `vendor=` a status. */
	if (has(draft, KEY_STATE))
		missing &= ~KEY_BIT(KEY_VERB);
	if (has(draft, KEY_VENDOR))
		missing &= ~KEY_BIT(KEY_STATUS);
	if (missing)
		return parse_error(why, "%s needs '%s', as in %s,%s", kind->name,
		                   fault_keys[__builtin_ctzll(missing)].name, kind->name,
		                   kind->example);
	return 0;
}

/* Checks that a rule with `site=` counts calls or send WRs, since only those have a call site. */
static int check_site(const struct draft *draft, struct parse_error *why)
{
	const struct fault_kind_spec *kind = &fault_kinds[draft->kind];
	bool counts_wrs = kind->point == POINT_WR && !kind->counts_mads;

	if (!has(draft, KEY_SITE) || has(draft, KEY_VERB) || has(draft, KEY_STATE))
		return 0;
	if (fault_op_is_inbound((enum fault_op)value_of(draft, KEY_OP)))
		return parse_error(
			why, "'site' means nothing for what arrives, only for calls and send WRs");
	if (!counts_wrs)
		return parse_error(why, "%s needs 'verb' with 'site', as in verb=ibv_post_send",
		                   kind->name);
	return 0;
}

static int refuse_host_scope(const char *kind, struct parse_error *why)
{
	char possible[256] = "";

	for (enum host_effect effect = 0; effect < HOST_EFFECT_COUNT; effect++) {
		const char *separator = effect + 1 == HOST_EFFECT_COUNT ? " and " : ", ";
		size_t used = strlen(possible);

		(void)snprintf(possible + used, sizeof(possible) - used, "%s%s",
		               used ? separator : "",
		               fault_kinds[fault_kind_of_host_effect(effect)].name);
	}
	return parse_error(why, "'scope=host' means nothing for %s, only for %s", kind, possible);
}

static int check_values(const struct draft *draft, struct parse_error *why)
{
	const char *kind = fault_kinds[draft->kind].name;
	enum fault_op op = (enum fault_op)value_of(draft, KEY_OP);
	const char *op_name = op == FAULT_OP_RECV ? "recv" : "incoming";

	if (value_of(draft, KEY_SCOPE) && !fault_kinds[draft->kind].can_be_host_wide)
		return refuse_host_scope(kind, why);
	if (fault_op_is_inbound(op) && fault_kind_acts_on_packets(draft->kind))
		return parse_error(why, "'op=%s' means nothing for %s; dir=rx picks what arrives",
		                   op_name, kind);
	if (fault_op_is_inbound(op) && has(draft, KEY_DELIVERED))
		return parse_error(why, "'delivered' means nothing for op=%s, only for send WRs",
		                   op_name);
	if (value_of(draft, KEY_WHEN) && has(draft, KEY_VERB) &&
	    !fault_verb_return_group((enum fault_verb)value_of(draft, KEY_VERB)))
		return parse_error(
			why, "'when=after' is not supported for %s; pause before the next call",
			draft->values[KEY_VERB].text);
	return 0;
}

static bool is_resolution_error(uint64_t event)
{
	return event == EVENT_ADDR_ERROR || event == EVENT_ROUTE_ERROR ||
	       event == EVENT_MULTICAST_ERROR;
}

/* Checks the keys that only one kind takes, or that have another meaning for it. */
static int check_own_keys(const struct draft *draft, struct parse_error *why)
{
	enum fault_verb verb = (enum fault_verb)value_of(draft, KEY_VERB);
	enum fault_guests guests = fault_kinds[draft->kind].guests;

	if (has(draft, KEY_COMMAND) && guests == GUESTS_NEVER)
		return parse_error(why,
		                   "'command' means nothing for %s, which cannot apply to a guest",
		                   fault_kinds[draft->kind].name);
	if (has(draft, KEY_VERB) && guests == GUESTS_ONLY)
		return parse_error(why, "'verb' means nothing for %s; use 'command'",
		                   fault_kinds[draft->kind].name);
	if (has(draft, KEY_ACCEPTED) && (!fault_verb_is_post(verb) || verb == VERB_BIND_MW))
		return parse_error(why, "'accepted' needs verb=ibv_post_send, ibv_post_recv or "
		                        "ibv_post_srq_recv");
	if (draft->kind == FAULT_CM_TIMEOUT && has(draft, KEY_EVENT) &&
	    !is_resolution_error(value_of(draft, KEY_EVENT)))
		return parse_error(why, "'event' of cm-timeout must be addr-error, route-error or "
		                        "multicast-error");
	if (value_of(draft, KEY_REINDEX) && value_of(draft, KEY_SCOPE))
		return parse_error(why, "'reindex' is not supported with scope=host");
	if (has(draft, KEY_PORT) && (value_of(draft, KEY_REINDEX) || value_of(draft, KEY_SCOPE)))
		return parse_error(why, "'port' is not supported with 'reindex' or scope=host");
	return 0;
}

static uint16_t code_for(const struct fault_status *status, uint64_t op)
{
	if (op == FAULT_OP_INCOMING)
		return status->incoming_code;
	return op == FAULT_OP_RECV ? status->receive_code : status->send_code;
}

/*
 * Converts `status=` to the vendor code that the device must report. A status that no code gives,
 * for this `op=`, is an error.
 */
static int choose_vendor_code(struct draft *draft, struct parse_error *why)
{
	const struct fault_status *statuses = fault_statuses.entries;
	uint64_t op = value_of(draft, KEY_OP);
	uint64_t *code = &draft->values[KEY_VENDOR].number;
	char possible[256] = "";

	if (has(draft, KEY_STATUS))
		*code = code_for(&statuses[value_of(draft, KEY_STATUS)], op);
	if (*code && op != FAULT_OP_INCOMING)
		return 0;
	for (size_t i = 0; i < fault_statuses.count; i++) {
		size_t used = strlen(possible);

		if (!code_for(&statuses[i], op))
			continue;
		if (code_for(&statuses[i], op) == *code)
			return 0;
		(void)snprintf(possible + used, sizeof(possible) - used, "%s%s", used ? ", " : "",
		               statuses[i].name);
	}
	if (*code)
		return parse_error(why, "'vendor' must be 0x161, 0x162 or 0x163 with op=incoming");
	return parse_error(why, "%s cannot fail with '%s', only with %s",
	                   op == FAULT_OP_INCOMING ? "an incoming request"
	                   : op == FAULT_OP_RECV   ? "a receive"
	                                           : "a send WR",
	                   draft->values[KEY_STATUS].text, possible);
}

static int parse_draft(struct draft *draft, char *text, struct parse_error *why)
{
	int error = parse_kind(draft, text_next_field(&text, ","), why);

	for (char *field; !error && (field = text_next_field(&text, ","));)
		error = *field ? parse_key(draft, field, why) : 0;
	if (!error)
		error = check_exclusive_keys(draft, why);
	if (!error)
		error = check_required_keys(draft, why);
	if (!error)
		error = check_values(draft, why);
	if (!error)
		error = check_own_keys(draft, why);
	if (!error)
		error = check_site(draft, why);
	if (!error && draft->kind == FAULT_CQE_ERROR)
		error = choose_vendor_code(draft, why);
	return error;
}

static struct fault_rule rule_without_strings(const struct draft *draft)
{
	return (struct fault_rule){
		.kind = draft->kind,
		.optional = value_of(draft, KEY_OPTIONAL),
		.host_scope = value_of(draft, KEY_SCOPE),
		.has_after = has(draft, KEY_AFTER),
		.has_at = has(draft, KEY_AT),
		.after = value_of(draft, KEY_AFTER),
		.at_ns = value_of(draft, KEY_AT),
		.every = value_of(draft, KEY_EVERY),
		.rate = (uint32_t)value_of(draft, KEY_RATE),
		.times = value_of(draft, KEY_TIMES),
		.for_ns = value_of(draft, KEY_FOR),
		.op = (enum fault_op)value_of(draft, KEY_OP),
		.verb = (enum fault_verb)value_of(draft, KEY_VERB),
		.command = (enum fault_command)value_of(draft, KEY_COMMAND),
		.has_state = has(draft, KEY_STATE),
		.state = (uint8_t)value_of(draft, KEY_STATE),
		.directions = (uint8_t)value_of(draft, KEY_DIR),
		.has_event = has(draft, KEY_EVENT),
		.event = (uint8_t)value_of(draft, KEY_EVENT),
		.site_hash = value_of(draft, KEY_SITE),
		.has_rank = has(draft, KEY_RANK),
		.rank = (uint32_t)value_of(draft, KEY_RANK),
		.qpn = (uint32_t)value_of(draft, KEY_QP),
		.nth_qp = (uint32_t)value_of(draft, KEY_NTH_QP),
		.port = (uint8_t)value_of(draft, KEY_PORT),
		.has_peer = has(draft, KEY_PEER),
		.peer = draft->values[KEY_PEER].address,
		.vendor_error = (uint16_t)value_of(draft, KEY_VENDOR),
		.delivered = (enum fault_delivered)value_of(draft, KEY_DELIVERED),
		.withholds_flush = has(draft, KEY_FLUSH) && !value_of(draft, KEY_FLUSH),
		.pauses_after = value_of(draft, KEY_WHEN),
		.by_ns = value_of(draft, KEY_BY),
		.stage_ns = value_of(draft, KEY_STAGE),
		.error = (int)value_of(draft, KEY_ERRNO),
		.accepted = (uint32_t)value_of(draft, KEY_ACCEPTED),
		.reindexes = value_of(draft, KEY_REINDEX),
		.updates = (uint8_t)value_of(draft, KEY_UPDATES),
	};
}

static void fill_in_defaults(struct fault_rule *rule)
{
	const struct fault_kind_spec *kind = &fault_kinds[rule->kind];

	if (kind->guests == GUESTS_ONLY && kind->point == POINT_VERB && !rule->command)
		rule->command = rule->has_state ? FAULT_COMMAND_SET_QP_STATE : FAULT_COMMAND_ANY;
	if (rule->has_state && !rule->command)
		rule->verb = VERB_MODIFY_QP;
	if (!rule->directions)
		rule->directions = kind->directions;
	if (rule->kind == FAULT_VERB_FAIL && !rule->error)
		rule->error = ENOMEM;
	if (rule->kind == FAULT_NEIGHBOR_CHANGE && !rule->updates)
		rule->updates = 1;
}

static bool make_canonical_text(const struct draft *draft, char **text)
{
	size_t length;
	FILE *out = open_memstream(text, &length);

	if (!out)
		return false;
	(void)fputs(fault_kinds[draft->kind].name, out);
	for (unsigned i = 0; i < KEY_COUNT; i++) {
		if (has(draft, i)) {
			(void)fprintf(out, ",%s=", fault_keys[i].name);
			fault_key_print(&fault_keys[i], &draft->values[i], out);
		}
	}
	return fclose(out) == 0 && *text;
}

static bool copy_text(const struct draft *draft, enum fault_key_id key, char **copy)
{
	return !has(draft, key) || (*copy = strdup(draft->values[key].text));
}

int fault_rule_parse(struct fault_rule *rule, char *text, struct parse_error *why)
{
	struct draft draft = { 0 };
	int error = parse_draft(&draft, text, why);

	if (error)
		return error;
	*rule = rule_without_strings(&draft);
	fill_in_defaults(rule);
	if (make_canonical_text(&draft, &rule->text) && copy_text(&draft, KEY_NAME, &rule->name) &&
	    copy_text(&draft, KEY_EXE, &rule->exe) && copy_text(&draft, KEY_ARGV, &rule->argv) &&
	    copy_text(&draft, KEY_DEV, &rule->device) && copy_text(&draft, KEY_SITE, &rule->site))
		return 0;
	fault_rule_free(rule);
	parse_error(why, "out of memory");
	return ENOMEM;
}

void fault_rule_free(struct fault_rule *rule)
{
	free(rule->text);
	free(rule->name);
	free(rule->exe);
	free(rule->argv);
	free(rule->device);
	free(rule->site);
}

static int check_port(const struct fault_rule *rule, const struct settings *settings,
                      struct parse_error *why)
{
	for (unsigned i = 0; i < settings->device_count; i++)
		if (rule->port <= settings->devices[i].adapter.port_count &&
		    (!rule->device || text_same_word(rule->device, settings->devices[i].name)))
			return 0;
	return parse_error(why, "there is no port %u; give the device ports=%u", rule->port,
	                   rule->port);
}

int fault_rule_resolve_device(struct fault_rule *rule, const struct settings *settings,
                              struct parse_error *why)
{
	const char *names[MAX_DEVICES];
	struct word_table table = { names, settings->device_count, sizeof(names[0]) };

	if (rule->port > 1 && check_port(rule, settings, why))
		return EINVAL;
	if (!rule->device)
		return 0;
	for (unsigned i = 0; i < settings->device_count; i++) {
		names[i] = settings->devices[i].name;
		if (strcmp(names[i], rule->device) == 0) {
			rule->device_bit = 1U << i;
			return 0;
		}
	}

	const char *const *name = text_look_up(table, rule->device, "device", why);

	if (!name)
		return EINVAL;
	/* The match differs only in letter case, or in _ for -, so it has the same length. */
	memcpy(rule->device, *name, strlen(*name));
	rule->device_bit = 1U << (name - names);
	return 0;
}

size_t fault_site_file_length(const char *site, uint64_t *line)
{
	const char *colon = strrchr(site, ':');

	return colon && text_to_number(colon + 1, UINT32_MAX, line) && *line
	               ? (size_t)(colon - site)
	               : 0;
}

const char *fault_rule_name(const struct fault_rule *rule)
{
	return rule->name ? rule->name : fault_kinds[rule->kind].name;
}

bool fault_rule_is_named(const struct fault_rule *rule, const char *name)
{
	return !name || text_same_word(name, fault_rule_name(rule));
}
