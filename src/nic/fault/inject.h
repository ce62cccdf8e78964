/* Carrying out fault rules on the device and its QPs. Those on packets are in port.h. */
#pragma once

#include "fault/points.h"
#include "nic/qp.h"

struct fault_context nic_fault_context(const struct nic_qp *qp, enum fault_point point);

/* Catches up with the rules, if they have changed or their time has come. */
void nic_follow_rules(struct nic *nic);
void nic_on_rule_timer(struct timer *timer);

/* `point` is where it was triggered. A cqe-error is left to the caller, who knows its subject. */
void nic_inject(struct nic_qp *qp, const struct fault_rule *rule, enum fault_point point);

/*
 * A request is about to be served. Returns false if a fault has come first and the packet is lost.
 * Otherwise `error` is what the request must be refused with, or HW_OK. `sender` is a datagram's
 * source, and NULL on a connected QP.
 */
bool nic_inject_request(struct nic_qp *qp, const struct packet *packet, const struct gid *sender,
                        enum hw_error *error);

/* What a responder must have met, to answer a request with the NAK that `nak_error` stands for. */
enum hw_error nic_cause_of_nak(enum hw_error nak_error, bool is_send);
