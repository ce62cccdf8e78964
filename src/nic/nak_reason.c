/* Finds out why a key was rejected, and turns a NAK reason into text. */
#include "nic/nak_reason.h"

#include <inttypes.h>
#include <stdio.h>

#include "diag/explain.h"
#include "ib/feth.h"

#define SAY(...) (snprintf(text, size, __VA_ARGS__) > 0)

static enum nak_cause cause_in_pages(struct pinned memory, uint32_t length, uint32_t access)
{
	bool writes = access & ACCESS_THAT_WRITES;

	if (memory.pin->is_on_demand)
		return mapping_check_access(memory.address, length, writes) ? NAK_REASON_NO_PAGE
		                                                            : NAK_REASON_NONE;
	return pin_state_of(memory, length) == PIN_LOST ? NAK_REASON_UNMAPPED : NAK_REASON_NONE;
}

struct nak_reason nak_reason_for_key(const struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                                     const struct hw_sge *range, uint32_t access)
{
	uint32_t index = nic_keys_index(keys, range->key);
	const struct nic_region *region = index < keys->capacity ? &keys->regions[index] : NULL;
	struct pinned memory;
	enum key_check check = nic_keys_translate(keys, pd, qp_serial, range, access, &memory);
	struct nak_reason nak_reason = { 0 };

	if (check == KEY_OK && range->length)
		nak_reason.reason = (uint8_t)cause_in_pages(memory, range->length, access);
	/* Only a FLUSH needs a valid key for an empty range. */
	if (check == KEY_OK || (range->length == 0 && !(access & FETH_ANY_ACCESS)))
		return nak_reason;
	if (!region || !region->key || region->key != range->key)
		nak_reason.reason = NAK_REASON_UNKNOWN_KEY;
	else if (!region->pd)
		nak_reason.reason = NAK_REASON_STALE_KEY;
	else if (region->pd != pd)
		nak_reason.reason = NAK_REASON_OTHER_PD;
	else if (check == KEY_UNKNOWN)
		nak_reason.reason = NAK_REASON_WINDOW;
	else if (check == KEY_OUT_OF_RANGE)
		nak_reason = (struct nak_reason){ .start = region->iova,
			                          .length = region->length,
			                          .reason = NAK_REASON_RANGE };
	else
		nak_reason.reason = (region->access & access) == access ? NAK_REASON_UNMAPPED
		                                                        : NAK_REASON_KEY_RIGHTS;
	return nak_reason;
}

static const char *name_of_right(uint32_t access)
{
	if (access == IBV_ACCESS_LOCAL_WRITE)
		return "IBV_ACCESS_LOCAL_WRITE";
	if (access == IBV_ACCESS_REMOTE_WRITE)
		return "IBV_ACCESS_REMOTE_WRITE";
	if (access & IBV_ACCESS_FLUSH_PERSISTENT)
		return "IBV_ACCESS_FLUSH_PERSISTENT";
	if (access == IBV_ACCESS_FLUSH_GLOBAL)
		return "IBV_ACCESS_FLUSH_GLOBAL";
	return access == IBV_ACCESS_REMOTE_READ ? "IBV_ACCESS_REMOTE_READ"
	                                        : "IBV_ACCESS_REMOTE_ATOMIC";
}

static bool describe_range(const struct nak_reason *nak_reason,
                           const struct nak_reason_subject *subject, char *text, size_t size)
{
	const struct hw_sge *range = &subject->range;
	uint64_t offset = range->address - nak_reason->start;
	bool is_before = range->address < nak_reason->start;
	bool is_after = offset > nak_reason->length;
	uint64_t miss =
		is_before ? -offset : offset + (is_after ? 0 : range->length) - nak_reason->length;

	return SAY("%s %#x covers %" PRIu64 " byte%s at 0x%" PRIx64 ", and the %s %s %" PRIu64
	           " byte%s %s it",
	           subject->key, range->key, nak_reason->length, plural(nak_reason->length),
	           nak_reason->start, subject->noun, is_before || is_after ? "starts" : "ends",
	           miss, plural(miss), is_before ? "before" : "past");
}

static bool describe_key(const struct nak_reason *nak_reason,
                         const struct nak_reason_subject *subject, char *text, size_t size)
{
	static const char *const faults[] = {
		[NAK_REASON_UNKNOWN_KEY] = "names no region",
		[NAK_REASON_STALE_KEY] = "names a region that has been deregistered",
		[NAK_REASON_OTHER_PD] = "belongs to another PD than the QP does",
		[NAK_REASON_WINDOW] = "names a window that is not bound for this QP",
		[NAK_REASON_KEY_RIGHTS] = "lacks ",
		[NAK_REASON_NO_PAGE] =
			"names an on-demand region with no page mapped for that access",
		[NAK_REASON_UNMAPPED] = "names memory that has been released",
	};

	if (nak_reason->reason == NAK_REASON_RANGE)
		return describe_range(nak_reason, subject, text, size);
	return SAY("%s %#x %s%s", subject->key, subject->range.key, faults[nak_reason->reason],
	           nak_reason->reason == NAK_REASON_KEY_RIGHTS ? name_of_right(subject->access)
	                                                       : "");
}

bool nak_reason_describe(const struct nak_reason *nak_reason,
                         const struct nak_reason_subject *subject, char *text, size_t size)
{
	switch (nak_reason->reason) {
	case NAK_REASON_UNKNOWN_KEY ... NAK_REASON_UNMAPPED:
		return describe_key(nak_reason, subject, text, size);
	case NAK_REASON_QP_RIGHTS:
		return SAY("the target QP's qp_access_flags lack %s",
		           name_of_right(subject->access));
	case NAK_REASON_SHORT_RECEIVE:
		return SAY("the receive holds only %" PRIu64 " byte%s", nak_reason->length,
		           plural(nak_reason->length));
	case NAK_REASON_BAD_RECEIVE:
		return SAY("the receive's buffer cannot be written");
	case NAK_REASON_MTU:
		return SAY("the two QPs differ in path_mtu, and the target's is %" PRIu64 " bytes",
		           nak_reason->length);
	case NAK_REASON_MISALIGNED:
		return SAY("its address, 0x%" PRIx64 ", is not a multiple of 8",
		           subject->range.address);
	case NAK_REASON_TOO_MANY_READS:
		return SAY("the target QP's max_dest_rd_atomic allows only %" PRIu64 " at a time",
		           nak_reason->length);
	case NAK_REASON_CQ_FULL:
		return SAY("the target's CQ has no room for the completion");
	case NAK_REASON_INVALIDATE:
		return SAY(
			"the rkey to invalidate is no window of type 2 that is bound for this QP");
	case NAK_REASON_MALFORMED:
		return SAY("its packets are malformed or out of order");
	case NAK_REASON_XRC_SRQ:
		return SAY("remote_srqn %" PRIu64 " names no SRQ in the target QP's XRC domain",
		           nak_reason->length);
	case NAK_REASON_INJECTED:
		return SAY("a cqe-error rule made it fail");
	default:
		return false;
	}
}
