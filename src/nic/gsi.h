/*
 * QP 1, the general services interface: a UD QP that carries the connection manager's MADs. Its
 * queues have an ordinary id, and only packets call it 1.
 */
#pragma once

#include "hw/command.h"
#include "link/link.h"
#include "nic/eq.h"

struct fault_conditions;
struct nic_qp;

struct nic_gsi {
	struct nic_qp *qp; /* NULL until the driver creates it */
	struct nic_notifier notifier;
	struct blocked_peers deafness;
};

/* Returns 0, or an errno if the function cannot have one, or has one already. */
int nic_gsi_prepare(struct nic *nic);
void nic_gsi_attach(struct nic_qp *qp);

/* The way to whoever the MAD is for. A request that nobody listens for comes back to `qp`'s device.
 */
struct link_path *nic_gsi_steer(const struct nic_qp *qp, const struct hw_address_vector *av,
                                const uint8_t mad[MAD_BYTES]);

int nic_gsi_execute(struct nic *nic, struct hw_command *command);

void nic_gsi_take_on(struct nic *nic, const struct fault_conditions *conditions);

/* The link's call. */
void nic_gsi_on_peer_exit(struct link_sink *sink);
