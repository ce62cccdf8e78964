/* What the device has to say of requests that fail, are dropped, or get nowhere. */
#pragma once

#include "nic/qp.h"

#define COLD __attribute__((cold))

/* The oldest request is about to fail. */
COLD void nic_explain_request(const struct nic_qp *qp, enum hw_error error);

COLD void nic_explain_memory_op(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                enum hw_error error, bool is_injected);

/* A peer's request has met an error. The verdict is kept for the NAK. */
COLD void nic_explain_rejected_request(struct nic_qp *qp, const struct packet *packet,
                                       enum hw_error error, bool is_injected);

/* UC and UD drop a message that has no receive, too short a one, or the wrong Q_Key. Each is said
 * once a QP. */
COLD void nic_explain_no_receive(struct nic_qp *qp);
COLD void nic_explain_short_receive(struct nic_qp *qp, const struct packet *packet);
COLD void nic_explain_wrong_qkey(struct nic_qp *qp, const struct packet *packet);

COLD void nic_note_stall(struct nic_qp *qp, enum stall_reason reason, uint64_t since_ns);
COLD void nic_end_stall(struct nic_qp *qp);
