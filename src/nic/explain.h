/* The device's diagnostic messages for requests that fail, are dropped, or stall. */
#pragma once

#include "nic/qp.h"

/* Call this just before the oldest request fails. */
COLD void nic_explain_request(const struct nic_qp *qp, enum hw_error error);

COLD void nic_explain_memory_op(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                enum hw_error error, bool is_injected);

/* Explains why a peer's request was rejected, and keeps the NAK reason for the NAK. */
COLD void nic_explain_rejected_request(struct nic_qp *qp, const struct packet *packet,
                                       enum hw_error error, bool is_injected);

/*
 * UC and UD drop a message if no receive is posted, the receive is too short, or the Q_Key is
 * wrong. Each cause is explained once per QP.
 */
COLD void nic_explain_no_receive(struct nic_qp *qp);
COLD void nic_explain_short_receive(struct nic_qp *qp, const struct packet *packet);
COLD void nic_explain_wrong_qkey(struct nic_qp *qp, const struct packet *packet);

COLD void nic_note_stall(struct nic_qp *qp, enum stall_reason reason, uint64_t since_ns);
COLD void nic_end_stall(struct nic_qp *qp);
