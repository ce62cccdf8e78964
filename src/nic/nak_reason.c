#include "nic/nak_reason.h"

#include <inttypes.h>
#include <stdio.h>

#include "diag/explain.h"

#define SAY(...) (snprintf(text, size, __VA_ARGS__) > 0)

struct verdict verdict_on_key(const struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                              const struct hw_sge *range, uint32_t access)
{
	uint32_t index = nic_keys_index(keys, range->key);
	const struct nic_region *region = index < keys->capacity ? &keys->regions[index] : NULL;
	struct pinned memory;
	enum key_check check = nic_keys_translate(keys, pd, qp_serial, range, access, &memory);
	struct verdict verdict = { 0 };

	if (check == KEY_OK && range->length && pin_state_of(memory, range->length) == PIN_LOST)
		verdict.reason = VERDICT_UNMAPPED;
	if (check == KEY_OK || range->length == 0)
		return verdict;
	if (!region || !region->key || region->key != range->key)
		verdict.reason = VERDICT_UNKNOWN_KEY;
	else if (!region->pd)
		verdict.reason = VERDICT_STALE_KEY;
	else if (region->pd != pd)
		verdict.reason = VERDICT_OTHER_PD;
	else if (check == KEY_UNKNOWN)
		verdict.reason = VERDICT_WINDOW;
	else if (check == KEY_OUT_OF_RANGE)
		verdict = (struct verdict){ region->iova, region->length, VERDICT_RANGE };
	else
		verdict.reason =
			region->access & access || !access ? VERDICT_UNMAPPED : VERDICT_KEY_RIGHTS;
	return verdict;
}

static const char *name_of_right(uint32_t access)
{
	if (access == IBV_ACCESS_LOCAL_WRITE)
		return "IBV_ACCESS_LOCAL_WRITE";
	if (access == IBV_ACCESS_REMOTE_WRITE)
		return "IBV_ACCESS_REMOTE_WRITE";
	return access == IBV_ACCESS_REMOTE_READ ? "IBV_ACCESS_REMOTE_READ"
	                                        : "IBV_ACCESS_REMOTE_ATOMIC";
}

static bool describe_range(const struct verdict *verdict, const struct verdict_subject *subject,
                           char *text, size_t size)
{
	const struct hw_sge *range = &subject->range;
	uint64_t offset = range->address - verdict->start;
	bool is_before = range->address < verdict->start;
	bool is_after = offset > verdict->length;
	uint64_t miss =
		is_before ? -offset : offset + (is_after ? 0 : range->length) - verdict->length;

	return SAY("%s %#x covers %" PRIu64 " byte%s at 0x%" PRIx64 ", and the %s %s %" PRIu64
	           " byte%s %s it",
	           subject->key, range->key, verdict->length, plural(verdict->length),
	           verdict->start, subject->noun, is_before || is_after ? "starts" : "ends", miss,
	           plural(miss), is_before ? "before" : "past");
}

static bool describe_key(const struct verdict *verdict, const struct verdict_subject *subject,
                         char *text, size_t size)
{
	static const char *const faults[] = {
		[VERDICT_UNKNOWN_KEY] = "names no region",
		[VERDICT_STALE_KEY] = "names a region that has been deregistered",
		[VERDICT_OTHER_PD] = "belongs to another PD than the QP does",
		[VERDICT_WINDOW] = "names a window that is not bound for this QP",
		[VERDICT_KEY_RIGHTS] = "lacks ",
		[VERDICT_UNMAPPED] = "names memory that has been released",
	};

	if (verdict->reason == VERDICT_RANGE)
		return describe_range(verdict, subject, text, size);
	return SAY("%s %#x %s%s", subject->key, subject->range.key, faults[verdict->reason],
	           verdict->reason == VERDICT_KEY_RIGHTS ? name_of_right(subject->access) : "");
}

bool verdict_describe(const struct verdict *verdict, const struct verdict_subject *subject,
                      char *text, size_t size)
{
	switch (verdict->reason) {
	case VERDICT_UNKNOWN_KEY ... VERDICT_UNMAPPED:
		return describe_key(verdict, subject, text, size);
	case VERDICT_QP_RIGHTS:
		return SAY("the target QP's qp_access_flags lack %s",
		           name_of_right(subject->access));
	case VERDICT_SHORT_RECEIVE:
		return SAY("the receive holds only %" PRIu64 " byte%s", verdict->length,
		           plural(verdict->length));
	case VERDICT_BAD_RECEIVE:
		return SAY("the receive's buffer cannot be written");
	case VERDICT_MTU:
		return SAY("the two QPs differ in path_mtu, and the target's is %" PRIu64 " bytes",
		           verdict->length);
	case VERDICT_MISALIGNED:
		return SAY("its address, 0x%" PRIx64 ", is not a multiple of 8",
		           subject->range.address);
	case VERDICT_TOO_MANY_READS:
		return SAY("the target QP's max_dest_rd_atomic allows only %" PRIu64 " at a time",
		           verdict->length);
	case VERDICT_CQ_FULL:
		return SAY("the target's CQ has no room for the completion");
	case VERDICT_INVALIDATE:
		return SAY(
			"the rkey to invalidate is no window of type 2 that is bound for this QP");
	case VERDICT_MALFORMED:
		return SAY("its packets are malformed or out of order");
	case VERDICT_INJECTED:
		return SAY("a cqe-error rule struck it");
	default:
		return false;
	}
}
