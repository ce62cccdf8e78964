/* Event queue entries (EQEs), with which the device reports asynchronous events to the driver. */
#pragma once

#include <stdatomic.h>

#include "hw/owner.h"

enum hw_eq {
	HW_EQ_ERRORS, /* everything but completions */
	HW_EQ_COMPLETIONS,
	HW_EQ_COUNT,
};

enum hw_eqe_type {
	HW_EQE_COMPLETION = 3, /* an armed CQ has an entry */
	HW_EQE_QP_FATAL = 176, /* a QP is in ERR for a reason that no CQE carries */
	HW_EQE_QP_ACCESS_ERROR,
	HW_EQE_QP_REQUEST_ERROR,
	HW_EQE_QP_STOPPED, /* a QP is in ERR or SQE, and an error CQE says why */
	HW_EQE_QP_DRAINED,
	HW_EQE_CQ_ERROR,
	HW_EQE_SRQ_LIMIT,
	HW_EQE_PORT_DOWN,
	HW_EQE_PORT_ACTIVE,
	HW_EQE_GID_CHANGE,
	HW_EQE_PEER_LEFT, /* a watched peer may have exited */
	HW_EQE_NEIGHBOR_UPDATE,
	HW_EQE_SRQ_ERROR,
	HW_EQE_QP_ESTABLISHED, /* a QP in RTR has had its first request */
};

/* The last word: type (8 bits), reserved (21), owner (3). */
#define HW_EQE_TYPE_MASK 0xffU

struct hw_eqe {
	uint32_t id; /* of the QP, CQ or SRQ */
	/* For a QP: its current epoch, so that the driver can ignore stale events. */
	uint32_t epoch;
	uint32_t reserved;
	atomic_uint type_and_owner;
};

_Static_assert(sizeof(struct hw_eqe) == 16, "an EQE is four words");
