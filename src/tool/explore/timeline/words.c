/* The words for each step of a timeline. Their subject is the lane's process or queue. */
#include <ctype.h>
#include <infiniband/verbs.h>
#include <inttypes.h>

#include "fault/kinds.h"
#include "fault/words.h"
#include "ib/feth.h"
#include "ib/rdma_abi.h"
#include "tool/explore/timeline/entries.h"
#include "util/clock.h"

static bool is_error_event(unsigned event)
{
	static const char *const marks[] = { "err", "fatal", "unreachable", "rejected", "removal" };

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		if (strstr(fault_event_name(event), marks[i]))
			return true;
	}
	return false;
}

enum row_kind step_kind(const struct step *step)
{
	switch (step->type) {
	case STEP_POST:
		return ROW_POST;
	case STEP_COMPLETION:
		return step->code == IBV_WC_SUCCESS ? ROW_COMPLETION : ROW_ERROR;
	case STEP_STATE:
		return step->code == IBV_QPS_ERR || step->code == IBV_QPS_SQE ? ROW_ERROR
		                                                              : ROW_STATE;
	case STEP_DISCARD:
		return ROW_STATE;
	case STEP_EVENT:
	case STEP_EVENT_READ:
		return is_error_event(step->code) ? ROW_ERROR : ROW_EVENT;
	case STEP_CQ_EVENT:
	case STEP_CQ_EVENT_READ:
		return ROW_EVENT;
	case STEP_ARM:
		return step->code ? ROW_EVENT : ROW_CALL;
	case STEP_FAULT:
		return ROW_FAULT;
	default:
		return ROW_CALL;
	}
}

/* "port-err" becomes "PORT_ERR", as in the headers. */
static const char *as_constant(const char *word)
{
	char *name = arena_text(word);

	for (char *letter = name; *letter; letter++)
		*letter = *letter == '-' ? '_' : (char)toupper((unsigned char)*letter);
	return name;
}

static const char *event_name(unsigned event)
{
	return event < EVENT_MALFORMED_MAD ? as_constant(fault_event_name(event))
	                                   : "an rdma_cm event";
}

static const char *opcode_name(unsigned opcode)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "WRITE",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE_WITH_IMM",
		[IBV_WR_SEND] = "SEND",
		[IBV_WR_SEND_WITH_IMM] = "SEND_WITH_IMM",
		[IBV_WR_RDMA_READ] = "READ",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "CMP_AND_SWP",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "FETCH_AND_ADD",
		[IBV_WR_LOCAL_INV] = "LOCAL_INV",
		[IBV_WR_BIND_MW] = "BIND_MW",
		[IBV_WR_SEND_WITH_INV] = "SEND_WITH_INV",
		[IBV_WR_FLUSH] = "FLUSH",
		[IBV_WR_ATOMIC_WRITE] = "ATOMIC_WRITE",
	};

	return opcode < ARRAY_SIZE(names) && names[opcode] ? names[opcode] : "send";
}

/* A large one is usually a pointer. */
static const char *wr_id_text(uint64_t wr_id)
{
	return arena_format(wr_id < 1000000 ? "%" PRIu64 : "%#" PRIx64, wr_id);
}

/* "SEND, wr_id 7", or "3 SENDs, wr_id 7 to 9". */
static const char *describe_wrs(const struct entry *entry, const char *noun)
{
	bool is_range = entry->count > 1 && entry->last_value != entry->step.value;

	return arena_format("%s %s%s, wr_id %s%s%s",
	                    entry->count > 1 ? arena_format("%u", entry->count) : "a", noun,
	                    plural(entry->count), wr_id_text(entry->step.value),
	                    is_range ? " to " : "", is_range ? wr_id_text(entry->last_value) : "");
}

static const char *describe_post(const struct entry *entry)
{
	const struct step *step = &entry->step;

	if (step->is_receive)
		return arena_format("posts %s", describe_wrs(entry, "receive"));
	return arena_format("posts %s, %u B%s", describe_wrs(entry, opcode_name(step->code)),
	                    step->length, step->is_unsignaled ? ", unsignaled" : "");
}

static const char *describe_completion(const struct entry *entry)
{
	const struct fault_status *statuses = fault_statuses.entries;
	const struct step *step = &entry->step;
	const char *wrs = describe_wrs(entry, step->is_receive ? "receive" : "send");

	if (step->code == IBV_WC_SUCCESS)
		return arena_format("completes %s", wrs);
	if (step->code >= fault_statuses.count ||
	    (step->object == STEP_OF_SRQ && step->code == IBV_WC_GENERAL_ERR))
		return arena_format("fails %s", wrs);
	return arena_format("%s for %s", statuses[step->code].verbs_name, wrs);
}

static const char *describe_rule(const struct fault_rule *rule)
{
	const char *kind = fault_kinds[rule->kind].name;
	uint64_t ms = (rule->by_ns ? rule->by_ns : rule->for_ns) / NS_PER_MS;
	const char *length = ms ? arena_format(" of %" PRIu64 " ms", ms) : "";
	const char *place = rule->kind != FAULT_PAUSE ? "at"
	                    : rule->pauses_after      ? "after"
	                                              : "before";

	return rule->verb ? arena_format("%s%s %s %s", kind, length, place,
	                                 fault_verb_name(rule->verb))
	                  : arena_format("%s%s", kind, length);
}

static const char *describe_fault(const struct entry *entry)
{
	const char *fault = entry->rule ? describe_rule(entry->rule)
	                                : fault_kinds[entry->step.code % FAULT_KIND_COUNT].name;

	return entry->count > 1 ? arena_format("%s, the first of %u", fault, entry->count) : fault;
}

static const char *describe_once(const struct step *step)
{
	switch (step->type) {
	case STEP_DISCARD:
		return arena_format("discards %" PRIu64 " %s%s", step->value,
		                    step->is_receive ? "receive" : "send", plural(step->value));
	case STEP_STATE:
		return arena_format("enters %s", as_constant(fault_state_name(step->code)));
	case STEP_EMPTY_POLL:
		return arena_format("polls CQ %u: empty", step->number);
	case STEP_ARM:
		return arena_format("arms CQ %u%s", step->number,
		                    step->code ? ", which already holds a completion" : "");
	case STEP_CQ_EVENT:
		return arena_format("CQ %u raises its event", step->number);
	case STEP_CQ_EVENT_READ:
		return arena_format("reads CQ %u's event", step->number);
	case STEP_EVENT:
		return arena_format("%s is raised%s", event_name(step->code),
		                    step->value ? arena_format(" for %" PRIu64, step->value) : "");
	case STEP_EVENT_READ:
		return arena_format("reads %s", event_name(step->code));
	default:
		return fault_verb_name(step->code);
	}
}

const char *entry_describe(const struct entry *entry)
{
	if (entry->text)
		return entry->text;
	if (entry->step.type == STEP_POST)
		return describe_post(entry);
	if (entry->step.type == STEP_COMPLETION)
		return describe_completion(entry);
	if (entry->step.type == STEP_FAULT)
		return describe_fault(entry);

	const char *text = describe_once(&entry->step);

	return entry->count > 1 ? arena_format("%s, %u times", text, entry->count) : text;
}
