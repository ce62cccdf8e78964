/*
 * The order in which a strict RC responder touches memory. Now and then it holds its responses for
 * a millisecond, and goes on executing WRITEs meanwhile. That has two effects:
 *
 * - A WRITE overtakes the READs before it, which only a fence forbids.
 * - One piece of a WRITE to a region with relaxed ordering lands when the hold ends, after later
 *   WRITEs to such regions. It still lands before any other request is executed, and before the
 *   WRITE is acknowledged; see ibv_reg_mr(3).
 */
#pragma once

#include "ib/packet.h"
#include "pin/pin.h"
#include "util/list.h"
#include "util/timer.h"

struct nic_engine;
struct nic_qp;

enum {
	NIC_LATE_BYTES = 64 /* a cache line */
};

struct nic_reorder {
	bool holds_responses;
	bool is_relaxed; /* the packet being executed may have a piece placed late */
	struct timer timer;
	struct list link; /* on the engine's `late_pieces` while a piece waits */
	struct pinned late_memory;
	uint32_t late_length; /* 0 if no piece waits */
	uint8_t late_bytes[NIC_LATE_BYTES];
};

void nic_reorder_init(struct nic_reorder *reorder);

/*
 * Call before executing a request that has the expected PSN. Starts or ends a hold, and places the
 * late piece unless the request may overtake it. Returns false if the QP has failed.
 */
bool nic_reorder_before_request(struct nic_qp *qp, const struct packet *packet);

/* Like pin_write(), for a packet that `is_relaxed`. */
bool nic_reorder_write(struct nic_qp *qp, struct pinned memory, const uint8_t *payload,
                       uint32_t length);

/* Ends the hold, and queues its responses. Returns false if the QP has failed. */
bool nic_reorder_release(struct nic_qp *qp);

/* Ends the hold of a QP that is stopping. */
void nic_reorder_stop(struct nic_qp *qp);

/* Places every late piece. Call before a region changes or goes. */
void nic_reorder_place_all(struct nic_engine *engine);
