/* A fault rule: KIND[,key=value]... */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "fault/verb.h"
#include "util/gid.h"
#include "util/text.h"

enum {
	FAULT_MAX_RULES = 1000,
	FAULT_MAX_TEXT = 1 << 20, /* bytes in a list of rules */
};

enum fault_kind {
	/* These strike a device, and last until they heal. */
	FAULT_DEVICE_FATAL,
	FAULT_PORT_DOWN,
	FAULT_GID_CHANGE,
	FAULT_PARTITION,
	/* This strikes the process. */
	FAULT_KILL,
	/* These strike a QP. */
	FAULT_QP_FATAL,
	FAULT_CQ_ERROR,
	FAULT_QP_STALL,
	FAULT_CQE_DUPLICATE,
	FAULT_CQE_GARBAGE,
	/* These need a subject, and wait for one: a WR, a packet, an event or a call. */
	FAULT_CQE_ERROR,
	FAULT_DROP,
	FAULT_DELAY,
	FAULT_REORDER,
	FAULT_DUPLICATE,
	FAULT_CORRUPT,
	FAULT_EVENT_DROP,
	FAULT_EVENT_DELAY,
	FAULT_VERB_FAIL,
	FAULT_KIND_COUNT,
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

enum fault_direction {
	FAULT_TX = 1,
	FAULT_RX = 2,
};

enum fault_delivered {
	FAULT_DELIVERED_NONE,
	FAULT_DELIVERED_PART,
	FAULT_DELIVERED_ALL,
};

enum fault_trigger {
	FAULT_AFTER,
	FAULT_AT,
};

#define FAULT_RATE_ALWAYS 1000000000U

/* A field that is 0 or NULL was not given, unless it has a flag for that. It owns its strings. */
struct fault_rule {
	enum fault_kind kind;
	char *text; /* in canonical form, for messages */
	char *name;
	bool optional;	 /* a run in which it never fires still passes */
	bool host_scope; /* the layers ignore this, and which process it is for */

	/* When. */
	enum fault_trigger trigger;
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
	bool has_state;
	uint8_t state;	    /* enum ibv_qp_state */
	uint8_t directions; /* link faults: FAULT_TX by default, and both for a partition */
	bool has_event;
	uint8_t event; /* enum ibv_event_type */

	/* Where. */
	char *exe;
	char *argv;
	bool has_rank;
	uint32_t rank;
	char *device;
	uint32_t qpn;
	uint32_t nth_qp; /* counted from 1, as the process creates them */
	bool has_peer;
	struct gid peer;

	/* How. */
	uint16_t vendor_error; /* cqe-error: one for the side that `op` names */
	enum fault_delivered delivered;
	bool withholds_flush; /* qp-stall */
	uint64_t by_ns;
	int error; /* verb-fail */
};

static inline bool fault_kind_is_of_link(enum fault_kind kind)
{
	return kind == FAULT_PARTITION || (kind >= FAULT_DROP && kind <= FAULT_CORRUPT);
}

/* Whether it strikes as soon as its time comes, and waits for no WR, packet, event or call. */
static inline bool fault_rule_is_immediate(const struct fault_rule *rule)
{
	return rule->kind < FAULT_CQE_ERROR && !rule->has_after && !rule->every && !rule->rate &&
	       !rule->op && !rule->verb;
}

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
