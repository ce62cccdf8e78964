/* What a run's rules can do to a correct program, and so what explore may ask of the test. */
#pragma once

#include "fault/rule.h"
#include "util/clock.h"

/* A correct program rides out a delay or an outage of this length. */
#define BRIEF_NS (50 * NS_PER_MS)

/* Of several rules, the worst stands. */
enum severity {
	SEVERITY_HARMLESS, /* the test must end as the clean run did */
	SEVERITY_HEALS,    /* connections may fail, but new ones will work */
	SEVERITY_LASTS,
};

struct impact {
	enum severity severity;
	uint64_t duration_ns; /* how long after a firing its effect ends by itself, or 0 */
	bool holds_packets;   /* for that long, so RC spends retries */
	bool loses_packets;
};

struct impact impact_of(const struct fault_rule_list *rules);
