/*
 * Works out what a run's fault rules can do to a correct program: nothing, break a connection that
 * a new one can replace, or do lasting harm. That decides what explore may ask of the test.
 */
#include "tool/explore/impact.h"

#include <infiniband/verbs.h>

#include "fault/words.h"
#include "util/base.h"

static bool fires_once(const struct fault_rule *rule)
{
	return !rule->every && !rule->rate && !rule->for_ns && rule->times <= 1;
}

/* Programs take the other statuses for their own bugs, and need not recover from those. */
static bool breaks_one_connection(const struct fault_rule *rule)
{
	const struct fault_status *statuses = fault_statuses.entries;

	return fires_once(rule) && !rule->verb &&
	       (rule->kind == FAULT_QP_FATAL ||
	        rule->vendor_error == statuses[IBV_WC_RETRY_EXC_ERR].send_code);
}

static enum severity severity_of(uint64_t duration_ns)
{
	return duration_ns <= BRIEF_NS ? SEVERITY_HARMLESS : SEVERITY_HEALS;
}

static struct impact impact_of_rule(const struct fault_rule *rule)
{
	switch (rule->kind) {
	case FAULT_PAUSE:
	case FAULT_CQE_DELAY:
	case FAULT_DELAY:
		return (struct impact){ .severity = severity_of(rule->by_ns),
			                .duration_ns = rule->by_ns,
			                .holds_packets = rule->kind == FAULT_DELAY };
	case FAULT_DROP:
		return (struct impact){ .severity = fires_once(rule) ? SEVERITY_HARMLESS
			                                             : SEVERITY_LASTS,
			                .loses_packets = true };
	case FAULT_QP_STALL:
	case FAULT_PORT_DOWN:
	case FAULT_PARTITION:
		if (!rule->for_ns)
			break;
		return (struct impact){ .severity = rule->reindexes ? SEVERITY_HEALS
			                                            : severity_of(rule->for_ns),
			                .duration_ns = rule->for_ns,
			                .holds_packets = true,
			                .loses_packets = rule->kind != FAULT_QP_STALL };
	default:
		break;
	}
	return (struct impact){ .severity = breaks_one_connection(rule) ? SEVERITY_HEALS
		                                                        : SEVERITY_LASTS };
}

struct impact impact_of(const struct fault_rule_list *rules)
{
	struct impact total = { .severity = SEVERITY_HARMLESS };

	for (unsigned i = 0; i < rules->count; i++) {
		struct impact impact = impact_of_rule(&rules->rules[i]);

		/* A program that reconnects may still give up at a second failure. */
		if (impact.severity == SEVERITY_HEALS && total.severity == SEVERITY_HEALS)
			impact.severity = SEVERITY_LASTS;
		if (impact.severity > total.severity)
			total.severity = impact.severity;
		total.duration_ns = max_u64(total.duration_ns, impact.duration_ns);
		total.holds_packets |= impact.holds_packets;
		total.loses_packets |= impact.loses_packets;
	}
	return total;
}
