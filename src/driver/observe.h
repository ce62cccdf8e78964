/*
 * Tells --check and explore's timeline of each WR that is posted or retired. The data path calls
 * these only for a queue that `is_observed`, and such a queue never takes a fast path.
 */
#pragma once

#include <infiniband/verbs.h>

#include "diag/counters.h"
#include "util/base.h"

struct drv_queue;
struct drv_srq;

/* These two come just before the WR enters the shadow queue. */
COLD void drv_observe_send(struct drv_queue *sends, const struct ibv_send_wr *wr, uint32_t length);
COLD void drv_observe_receive(struct drv_queue *receives, const struct ibv_recv_wr *wr);

/* The oldest WR is about to leave the shadow queue. `wc` is NULL if it gets none. */
COLD void drv_observe_retire(struct drv_queue *queue, enum wr_outcome outcome,
                             const struct ibv_wc *wc);

/* A reset or destroy has emptied the queue, and `count` of its WRs got no completion. */
COLD void drv_observe_discard(struct drv_queue *queue, uint32_t count);

COLD void drv_observe_srq_receive(struct drv_srq *srq, uint32_t slot, const struct ibv_recv_wr *wr);
COLD void drv_observe_srq_retire(struct drv_srq *srq, uint32_t slot, enum wr_outcome outcome);
