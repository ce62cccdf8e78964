/*
 * Finds out why a request got no answer. The requester's probe carries the PSNs that it has in
 * flight, and the echo brings back the cause as the peer's device sees it.
 */
#pragma once

#include "ib/timeout_cause.h"
#include "nic/explain.h"

/* Records that a request for `qp`, which may be NULL, has been dropped. */
COLD void nic_timeout_note_dropped(struct nic_qp *qp);

COLD void nic_timeout_fill_probe(const struct nic_qp *qp, struct packet *probe);

/* `qp` is the QP that the probe names, or NULL. */
COLD void nic_timeout_fill_echo(struct nic_qp *qp, const struct link_path *from,
                                const struct packet *probe, struct packet *echo);

/* Records the cause of the requester's timeout. `echo` is NULL if no probe can reach the peer. */
COLD void nic_timeout_note_cause(struct nic_qp *qp, const struct packet *echo);

/* Whether the recorded cause is a fault that has since ended, so that a retry would get through. */
COLD bool nic_timeout_fault_is_over(const struct nic_qp *qp);
