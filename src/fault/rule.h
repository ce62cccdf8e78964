/* A fault rule: KIND[,key=value]... */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "config/settings.h"
#include "fault/command.h"
#include "fault/kind.h"
#include "fault/verb.h"
#include "ib/gid.h"

enum {
	FAULT_MAX_RULES = 1000,
	FAULT_MAX_TEXT = 1 << 20, /* bytes in a list of rules */
};

enum fault_op {
	FAULT_OP_ANY,
	FAULT_OP_SEND,
	FAULT_OP_WRITE,
	FAULT_OP_READ,
	FAULT_OP_ATOMIC,
	FAULT_OP_RECV,
	FAULT_OP_INCOMING,
};

/* Whether `op=` counts what arrives at a QP, and not the WRs that the program sends. */
static inline bool fault_op_is_inbound(enum fault_op op)
{
	return op == FAULT_OP_RECV || op == FAULT_OP_INCOMING;
}

enum fault_delivered {
	FAULT_DELIVERED_NONE,
	FAULT_DELIVERED_PART,
	FAULT_DELIVERED_ALL,
};

#define FAULT_RATE_ALWAYS 1000000000U

/* A field that is 0 or NULL was not given, unless it has a flag for that. It owns its strings. */
struct fault_rule {
	enum fault_kind kind;
	char *text; /* in canonical form, for messages */
	char *name;
	bool optional;   /* a run in which it never fires still passes */
	bool host_scope; /* only runtime/ acts on this */

	/* When. */
	bool has_after;
	bool has_at;
	uint64_t after;
	uint64_t at_ns;
	uint64_t every;
	uint32_t rate; /* out of FAULT_RATE_ALWAYS */
	uint64_t times;
	uint64_t for_ns;

	/* What is counted. */
	enum fault_op op;
	enum fault_verb verb;
	enum fault_command command;
	bool has_state;
	uint8_t state;      /* enum ibv_qp_state */
	uint8_t directions; /* of packets or of connection attempts */
	bool has_event;
	uint8_t event; /* see fault_events */
	char *site;
	uint64_t site_hash; /* if that is what `site` holds */

	/* Where. */
	char *exe;
	char *argv;
	bool has_rank;
	uint32_t rank;
	char *device;
	uint32_t device_bit; /* 1 << its index, from fault_rule_resolve_device() */
	uint32_t qpn;
	uint8_t port;    /* 0 for any */
	uint32_t nth_qp; /* counted from 1, as the process creates them */
	bool has_peer;
	struct gid peer;

	/* How. */
	uint16_t vendor_error; /* cqe-error: one for the side that `op` names */
	enum fault_delivered delivered;
	bool withholds_flush; /* qp-stall */
	bool pauses_after;
	uint64_t by_ns;
	uint64_t stage_ns;    /* device-remove: between the steps of the return */
	uint64_t returned_ns; /* if the return began earlier, how long ago */
	int error;            /* verb-fail */
	uint32_t accepted;    /* verb-fail: the WRs of a chain that are posted first */
	bool reindexes;       /* port-down */
	uint8_t updates;      /* neighbor-change */
};

static inline enum fault_target fault_rule_target(const struct fault_rule *rule)
{
	return fault_kinds[rule->kind].target;
}

/* A call is a program's verb, or a command of a guest's driver. */
static inline bool fault_rule_counts_calls(const struct fault_rule *rule)
{
	return rule->verb || rule->command;
}

/* Whether the rule fires as soon as its time comes, and waits for no WR, packet, event or call. */
static inline bool fault_rule_is_immediate(const struct fault_rule *rule)
{
	return fault_rule_target(rule) != TARGET_SUBJECT && !rule->has_after && !rule->every &&
	       !rule->rate && !rule->op && !fault_rule_counts_calls(rule) && !rule->site;
}

static inline bool fault_rule_names_qp(const struct fault_rule *rule)
{
	return rule->qpn || rule->nth_qp || rule->has_peer ||
	       (rule->port && rule->kind != FAULT_PORT_DOWN);
}

/* Whether injecting the rule affects the whole host at once, even if no process is running. */
static inline bool fault_rule_needs_no_process(const struct fault_rule *rule)
{
	return rule->host_scope && fault_rule_is_immediate(rule) && !rule->has_at && !rule->exe &&
	       !rule->argv && !rule->has_rank && !fault_rule_names_qp(rule);
}

static inline bool fault_rule_is_random(const struct fault_rule *rule)
{
	return rule->rate || fault_kinds[rule->kind].is_random;
}

/* Parses one rule, and overwrites `text`. Returns 0, or an errno with a parse error. */
int fault_rule_parse(struct fault_rule *rule, char *text, struct parse_error *why);
void fault_rule_free(struct fault_rule *rule);

/* Checks that `dev=` names a device, and respells it to match. Returns 0 or EINVAL. */
int fault_rule_resolve_device(struct fault_rule *rule, const struct settings *settings,
                              struct parse_error *why);

/* For FILE:LINE, gives the line and the length of FILE. For any other site, returns 0. */
size_t fault_site_file_length(const char *site, uint64_t *line);

/* A rule with no name goes by its kind. */
const char *fault_rule_name(const struct fault_rule *rule);
/* In any letter case. NULL names every rule. */
bool fault_rule_is_named(const struct fault_rule *rule, const char *name);

/* It starts out zeroed, but for `settings`. */
struct fault_rule_list {
	struct fault_rule *rules;
	unsigned count;
	const struct settings *settings; /* if set, `dev=` must name one of its devices */
};

/*
 * Each appends rules, which have a semicolon or a line end between them, and # before a comment.
 * They return 0, or an errno with a parse error; the rules before the bad one stay.
 */
int fault_rule_list_parse(struct fault_rule_list *list, const char *text, struct parse_error *why);
/* The parse error names the file and the line. */
int fault_rule_list_read(struct fault_rule_list *list, const char *path, struct parse_error *why);
/* From the environment. The parse error names the variable. */
int fault_rule_list_read_environment(struct fault_rule_list *list, struct parse_error *why);

bool fault_rule_list_is_random(const struct fault_rule_list *list);
void fault_rule_list_free(struct fault_rule_list *list);

/* Parses text that must hold exactly one rule. */
int fault_rule_parse_one(struct fault_rule *rule, const char *text, struct parse_error *why);
