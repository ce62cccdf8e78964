/*
 * The promise: each WR has one outcome, in order; a sleeper is woken; and no WR fails without a
 * cause. The workload tells the oracle what it does, and polls through it.
 */
#pragma once

#include "work.h"

void oracle_on_posted(struct queue *queue, struct work *work);
void oracle_on_refused(struct work *work);
/* After RESET or destroy. */
void oracle_on_discard(struct end *end);

/* The driver's handlers. */
void oracle_on_wakeup(struct drv_cq *drv);
void oracle_on_cq_event(struct drv_cq *drv, enum ibv_event_type event);
void oracle_on_qp_event(struct drv_qp *drv, enum ibv_event_type event);

/* Returns whether there was any WC. */
bool oracle_poll(struct cq *cq);
void oracle_drain(struct cq *cq);
/* Arms the CQ and drains it, as a program does before it blocks. */
void oracle_sleep(struct cq *cq, bool solicited_only);

/* After every action. */
void oracle_check_step(void);
/* For an SRQ with no QP left, which is about to be destroyed. */
void oracle_check_idle_srq(const struct host *host, const struct srq *srq);

/* A strict device completes nothing once it is dead, or once the CQ is broken. */
bool queue_is_abandoned(const struct queue *queue);

uint64_t outstanding_in(const struct wr_totals *counts);
