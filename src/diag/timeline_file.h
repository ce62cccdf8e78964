/*
 * The last steps of a process, from which `shadownic explore` draws a finding's timeline. If
 * VARIABLE_TIMELINE is set, they follow the call log in its file: see diag/call_log_file.h.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	TIMELINE_RING_SIZE = 4096,
	TIMELINE_AROUND_FAULT = 256, /* half of them are from before it */
};

enum step_object {
	STEP_OF_PROCESS,
	STEP_OF_QP,
	STEP_OF_SRQ,
	STEP_OF_CQ,
};

/* The comments say what a step's `code` and `value` hold. */
enum step_type {
	STEP_CALL,       /* enum fault_verb */
	STEP_POST,       /* enum ibv_wr_opcode of a send; the wr_id */
	STEP_COMPLETION, /* enum ibv_wc_status; the wr_id */
	STEP_DISCARD, /* whether by a destroy; how many WRs of the queue. All its slots are free. */
	STEP_STATE,   /* enum ibv_qp_state; the peer's QP number, or 0 */
	STEP_EMPTY_POLL,
	STEP_ARM, /* whether the CQ held a completion already */
	STEP_CQ_EVENT,
	STEP_CQ_EVENT_READ,
	STEP_EVENT,      /* as in fault/words.h; the number of its QP, CQ, SRQ or port, or 0 */
	STEP_EVENT_READ, /* as in fault/words.h */
	STEP_FAULT,      /* enum fault_kind; the hash of the rule's text */
	STEP_TYPE_COUNT,
};

struct step {
	uint64_t time_ns; /* on the monotonic clock */
	uint64_t value;
	uint32_t number; /* of the object */
	uint32_t slot;   /* of a WR in its queue */
	uint32_t length; /* of a send */
	uint8_t type;
	uint8_t object;
	uint8_t code;
	bool is_receive : 1;
	bool is_unsignaled : 1;
};

struct logged_step {
	_Atomic uint64_t serial; /* from 1; stored last, and 0 while the step is being written */
	struct step step;
};

struct timeline_file {
	_Atomic uint64_t count;
	struct logged_step ring[TIMELINE_RING_SIZE];
	/* The steps around the first fault move here when the ring comes round to them. */
	struct logged_step around_fault[TIMELINE_AROUND_FAULT];
};
