/*
 * Why a request was rejected, in enough detail for a diagnostic message. The reason is worked out
 * only after a failure, so that the checks on the data path stay short.
 */
#pragma once

#include "ib/packet.h"
#include "nic/keys.h"

enum nak_cause {
	NAK_REASON_NONE,
	NAK_REASON_UNKNOWN_KEY,
	NAK_REASON_STALE_KEY,
	NAK_REASON_OTHER_PD,
	NAK_REASON_WINDOW,
	NAK_REASON_KEY_RIGHTS,
	NAK_REASON_RANGE, /* `start` and `length` are the region's */
	NAK_REASON_NO_PAGE,
	NAK_REASON_UNMAPPED,
	NAK_REASON_QP_RIGHTS,
	NAK_REASON_SHORT_RECEIVE, /* `length` is the receive's */
	NAK_REASON_BAD_RECEIVE,
	NAK_REASON_MTU, /* `length` is the responder's */
	NAK_REASON_MISALIGNED,
	NAK_REASON_TOO_MANY_READS, /* `length` is the responder's limit */
	NAK_REASON_CQ_FULL,
	NAK_REASON_INVALIDATE,
	NAK_REASON_MALFORMED,
	NAK_REASON_INJECTED,
	NAK_REASON_XRC_SRQ, /* `length` is the number that the request gave */
};

struct nak_reason {
	uint64_t start;
	uint64_t length;
	uint8_t reason;
};

/* The request or buffer that a NAK reason describes. */
struct nak_reason_subject {
	struct hw_sge range; /* of a SEND, only the length */
	uint32_t access;     /* the access that the request needs */
	const char *key;     /* "lkey" or "rkey" */
	const char *noun;    /* "write", say */
};

/* The arguments are those of nic_keys_translate(). */
struct nak_reason nak_reason_for_key(const struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                                     const struct hw_sge *range, uint32_t access);

/* Returns false, and writes nothing, for a reason that it does not know. */
bool nak_reason_describe(const struct nak_reason *nak_reason,
                         const struct nak_reason_subject *subject, char *text, size_t size);

/*
 * A local link carries the reason in fields that a NAK does not use. Over RoCE they arrive as
 * zeroes.
 */
static inline void nak_reason_pack(const struct nak_reason *nak_reason, struct packet *nak)
{
	nak->address = nak_reason->start;
	nak->immediate = (uint32_t)nak_reason->length;
	/* `key` holds the length's high bits above the reason's byte. */
	nak->key = (uint32_t)(nak_reason->length >> 32 << 8) | nak_reason->reason;
}

static inline struct nak_reason nak_reason_unpack(const struct packet *nak)
{
	return (struct nak_reason){ .start = nak->address,
		                    .length = (uint64_t)(nak->key >> 8) << 32 | nak->immediate,
		                    .reason = (uint8_t)nak->key };
}
