/*
 * Why a request was refused, in enough detail for a sentence. It is worked out after the fact, so
 * the checks on the data path stay as short as they can be.
 */
#pragma once

#include "ib/packet.h"
#include "nic/keys.h"

enum verdict_reason {
	VERDICT_NONE,
	VERDICT_UNKNOWN_KEY,
	VERDICT_STALE_KEY,
	VERDICT_OTHER_PD,
	VERDICT_WINDOW,
	VERDICT_KEY_RIGHTS,
	VERDICT_RANGE, /* `start` and `length` are the region's */
	VERDICT_UNMAPPED,
	VERDICT_QP_RIGHTS,
	VERDICT_SHORT_RECEIVE, /* `length` is the receive's */
	VERDICT_BAD_RECEIVE,
	VERDICT_MTU, /* `length` is the responder's */
	VERDICT_MISALIGNED,
	VERDICT_TOO_MANY_READS, /* `length` is the responder's limit */
	VERDICT_CQ_FULL,
	VERDICT_INVALIDATE,
	VERDICT_MALFORMED,
	VERDICT_INJECTED,
};

struct verdict {
	uint64_t start;
	uint64_t length;
	uint8_t reason;
};

/* What a verdict is about. */
struct verdict_subject {
	struct hw_sge range; /* of a SEND, only the length */
	uint32_t access;     /* that it needs */
	const char *key;     /* "lkey" or "rkey" */
	const char *noun;    /* "write", say */
};

/* The arguments are those of nic_keys_translate(). */
struct verdict verdict_on_key(const struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                              const struct hw_sge *range, uint32_t access);

/* Returns false, and writes nothing, for a reason that it does not know. */
bool verdict_describe(const struct verdict *verdict, const struct verdict_subject *subject,
                      char *text, size_t size);

/* A NAK has fields to spare, which a local link carries. Over RoCE they arrive as zeroes. */
static inline void verdict_pack(const struct verdict *verdict, struct packet *nak)
{
	nak->address = verdict->start;
	nak->immediate = (uint32_t)verdict->length;
	nak->key = (uint32_t)(verdict->length >> 32 << 8) | verdict->reason;
}

static inline struct verdict verdict_unpack(const struct packet *nak)
{
	return (struct verdict){ .start = nak->address,
		                 .length = (uint64_t)(nak->key >> 8) << 32 | nak->immediate,
		                 .reason = (uint8_t)nak->key };
}
