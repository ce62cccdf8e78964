/*
 * QP 1, the general services interface: a UD QP that carries the connection manager's MADs. Its
 * queues have an ordinary id, and the number 1 appears only in packets.
 */
#pragma once

#include "hw/command.h"
#include "hw/limits.h"
#include "link/link.h"
#include "nic/eq.h"

struct fault_conditions;
struct nic_qp;

struct nic_gsi {
	struct nic_qp *qp; /* NULL until the driver creates it */
	struct nic_notifier notifier;
	struct blocked_peers rx_blocked; /* a fault drops the MADs from these */
};

/* Returns 0, or an errno if the device cannot have a GSI QP or already has one. */
int nic_gsi_prepare(struct nic_engine *engine);
void nic_gsi_attach(struct nic_qp *qp);
void nic_gsi_detach(struct nic_qp *qp);

/*
 * Returns the path to the process that a MAD is for. A request with no listener loops back to
 * `qp`'s own device, which rejects it.
 */
struct link_path *nic_gsi_steer(const struct nic_qp *qp, const struct hw_address_vector *av,
                                const uint8_t mad[MAD_BYTES]);

/* Starts or stops the steering of all MADs for that address to a guest's GSI QP, if it has one. */
int nic_gsi_claim_mads(struct nic_engine *engine, const struct gid *gid, bool is_on);

/*
 * A MAD that nobody claims loops back to the guest that sent it. Turns such a MAD into the answer
 * that a host would give. Returns the datagram to receive: `payload`, `answer`, or NULL for none.
 */
const uint8_t *nic_gsi_answer_unclaimed(const struct nic_qp *qp, const struct packet *packet,
                                        const uint8_t *payload,
                                        uint8_t answer[HW_GRH_BYTES + MAD_BYTES]);

int nic_gsi_execute(struct nic_engine *engine, struct hw_command *command);

/* Applies the faults that block MADs, or that stall the GSI QP. */
void nic_gsi_take_on(struct nic_engine *engine, const struct fault_conditions *conditions);

/* Called by the link when a watched peer may have exited. */
void nic_gsi_on_peer_exit(struct link_sink *sink);
