/* A fault rule: KIND[,key=value]... */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/text.h"

enum {
	FAULT_MAX_RULES = 1000,
	FAULT_MAX_TEXT = 1 << 20, /* bytes in a list of rules */
};

enum fault_kind {
	FAULT_DEVICE_FATAL,
};

enum fault_trigger {
	FAULT_AFTER, /* a count of send WRs */
	FAULT_AT,    /* a time since the process first opened a device */
};

struct fault_rule {
	enum fault_kind kind;
	enum fault_trigger trigger;
	uint64_t after;
	uint64_t at_ns;
	bool optional; /* a run in which it never fires still passes */
	char *text;    /* in canonical form, for messages; owned by the rule */
};

struct fault_rule_list {
	struct fault_rule *rules;
	unsigned count;
};

/*
 * Appends the rules in `text`, which has a semicolon or a newline between them, to a list that
 * starts out zeroed. Returns 0, or an errno with a complaint; the rules before the bad one stay.
 */
int fault_rule_list_parse(struct fault_rule_list *list, const char *text, struct complaint *why);

void fault_rule_list_free(struct fault_rule_list *list);
