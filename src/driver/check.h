/*
 * --check: watches the memory of each posted WR, and the sizes of CQs. With the option off, the
 * pointers that lead here are NULL, and nothing here is called on the data path.
 */
#pragma once

#include <infiniband/verbs.h>

#include "diag/counters.h"
#include "util/base.h"

struct drv_cq;
struct drv_mr;
struct drv_qp;
struct drv_qp_init;
struct drv_srq;

struct check_queue; /* the WRs that a work queue or an SRQ holds, by their slots */

/* Each returns NULL if --check is off, or there is no memory for it. */
struct check_queue *check_queue_of_qp(struct drv_qp *qp);
struct check_queue *check_queue_of_srq(struct drv_srq *srq);
/* check_queue_clear() retires every posted WR. Both functions accept NULL. */
void check_queue_clear(struct check_queue *queue, enum wr_outcome outcome);
void check_queue_destroy(struct check_queue *queue);

__attribute__((cold)) void check_posted_send(struct check_queue *queue, uint32_t slot,
                                             const struct ibv_send_wr *wr);
__attribute__((cold)) void check_posted_receive(struct check_queue *queue, uint32_t slot,
                                                const struct ibv_recv_wr *wr);
__attribute__((cold)) void check_retire(struct check_queue *queue, uint32_t slot,
                                        enum wr_outcome outcome);

/*
 * Ends the watch on a QP's sends. The program is about to receive a message on that QP, and may
 * take it as proof that its sends have finished.
 */
__attribute__((cold)) void check_end_send_watches(struct check_queue *sends);

/* A reset or destroy has removed that many of the QP's completions from its CQs. */
void check_unpolled(const struct drv_qp *qp, uint32_t completions);

void check_region_added(struct drv_mr *mr);
void check_region_repinned(struct drv_mr *mr);
void check_region_removed(struct drv_mr *mr);

/* These are in check_size.c. `asked` is the CQ's size before it was rounded up. */
void check_cq_sized(struct drv_cq *cq, uint32_t asked);
void check_on_qp_created(struct drv_qp *qp, const struct drv_qp_init *init);
void check_on_qp_destroyed(struct drv_qp *qp);
