/* The effects of faults on the device and its QPs. The effects on packets are in packet.h. */
#pragma once

#include "fault/points.h"
#include "nic/qp.h"

struct fault_context nic_fault_context(const struct nic_qp *qp, enum fault_point point);

/* Whether a rule has been added, has fired or has healed since the rules were last applied. */
bool nic_rules_have_changed(const struct nic *nic);
/* Marks the rules as changed, so that they are applied again. */
void nic_reread_rules(struct nic *nic);

/* Applies the rules if they have changed. The caller holds every engine's lock. */
void nic_apply_fault_rules_on_all(struct nic *nic);
/* For a run: applies changed rules at once if there is one engine, and otherwise after the run. */
void nic_apply_fault_rules(struct nic_engine *engine);
void nic_on_rule_timer(struct timer *timer);

/* Applies a rule that fired at `point`. The caller applies a cqe-error, since it knows the WR. */
void nic_inject(struct nic_qp *qp, const struct fault_rule *rule, enum fault_point point);

/*
 * A request is about to be served. Returns false if a fault has come first and the packet is lost.
 * Otherwise `error` is what the request must be refused with, or HW_OK. `sender` is a datagram's
 * source, and NULL on a connected QP.
 */
bool nic_request_survives_faults(struct nic_qp *qp, const struct packet *packet,
                                 const struct gid *sender, enum hw_error *error);

/*
 * Returns the responder's error that would give the requester `nak_error`, or HW_OK if none would.
 */
enum hw_error nic_cause_of_nak(enum hw_error nak_error, bool is_send);
