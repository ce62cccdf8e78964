/*
 * Why a request to a peer on this host got no answer. It fits in one word, so that a probe's echo
 * can carry it and a stats file can hold it.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A comment says what the detail is. "The peer" is the QP that the request was sent to. */
enum timeout_kind {
	TIMEOUT_UNKNOWN,
	TIMEOUT_OTHER_HOST,
	TIMEOUT_OWN_PORT_CUT,
	TIMEOUT_NO_DEVICE,
	TIMEOUT_DEVICE_GONE,
	TIMEOUT_NO_QP,
	TIMEOUT_NOT_RC,
	TIMEOUT_STATE, /* the peer's enum ibv_qp_state */
	TIMEOUT_STALLED,
	TIMEOUT_PEER_PORT_CUT,
	TIMEOUT_OTHER_QP, /* the peer's dest_qp_num */
	TIMEOUT_OTHER_ADDRESS,
	TIMEOUT_OTHER_PSN, /* the one that the peer expects */
	TIMEOUT_TOO_EARLY,
	TIMEOUT_FAULT, /* 1 if a rule of the peer's still obstructs packets */
	TIMEOUT_NOT_XRC_RECV,
	TIMEOUT_UNREACHABLE,
};

enum {
	TIMEOUT_DETAIL_BITS = 24
};

static inline uint32_t timeout_cause(enum timeout_kind kind, uint32_t detail)
{
	return (uint32_t)kind << TIMEOUT_DETAIL_BITS | detail % (1U << TIMEOUT_DETAIL_BITS);
}

static inline enum timeout_kind timeout_kind_of(uint32_t cause)
{
	return (enum timeout_kind)(cause >> TIMEOUT_DETAIL_BITS);
}

/* Writes a clause in which "it" is the peer. Takes any word. */
void timeout_cause_describe(uint32_t cause, char *text, size_t size);
