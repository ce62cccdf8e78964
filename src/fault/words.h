/* The words that stand for values in a rule, and libibverbs' names for the same values. */
#pragma once

#include "fault/rule.h"

struct fault_status {
	const char *name;
	const char *verbs_name; /* without IBV_WC_ */
	/* The vendor code that gives it, or 0 if none does. */
	uint16_t send_code;
	uint16_t receive_code;
	uint16_t incoming_code;
};

/*
 * Events are enum ibv_event_type, then enum rdma_cm_event_type, then one that only the stats file
 * uses.
 */
enum {
	FIRST_CM_EVENT = 20,
	EVENT_ADDR_ERROR = FIRST_CM_EVENT + 1,
	EVENT_ROUTE_ERROR = FIRST_CM_EVENT + 3,
	EVENT_MULTICAST_ERROR = FIRST_CM_EVENT + 13,
	EVENT_MALFORMED_MAD = FIRST_CM_EVENT + 16,
};

/* Indexed by enum ibv_wc_status. */
extern const struct word_table fault_statuses;
/* Arrays of names. Verbs and commands are indexed by their enum, less 1. */
extern const struct word_table fault_events;
extern const struct word_table fault_verbs;
extern const struct word_table fault_commands;

/*
 * Each takes our word, the C constant with or without its prefix, or where there is one the number.
 * They return 0, or EINVAL with a parse error.
 */
int fault_parse_status(const char *word, const struct fault_status **status,
                       struct parse_error *why);
int fault_parse_event(const char *word, uint8_t *event, struct parse_error *why);
int fault_parse_state(const char *word, uint8_t *state, struct parse_error *why);
int fault_parse_verb(const char *word, enum fault_verb *verb, struct parse_error *why);
int fault_parse_errno(const char *word, int *error, struct parse_error *why);

/* These return "unknown" for a number that has no name. */
const char *fault_event_name(unsigned event);
const char *fault_state_name(unsigned state);

/* `verb` must be a verb, and not VERB_NONE. */
const char *fault_verb_name(unsigned verb);

const char *fault_command_name(enum fault_command command);
