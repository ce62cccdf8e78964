/*
 * The device's port, where faults meet packets. It is in the way only once there is a rule, and it
 * lets probes and echoes by: they are no part of RoCE, and they are how a loss comes to be known.
 */
#pragma once

#include "link/link.h"
#include "nic/eq.h"
#include "nic/fault/packet.h"

struct nic_qp;

struct nic_port {
	bool down;
	bool down_for_good;
	bool gid_changed;
	bool gid_will_return;
	bool lacks_addresses; /* of a device that is coming back */
	struct gid gids[MAX_GIDS];
	struct nic_notifier notifier;
	struct nic_lane outbound;
	struct nic_lane inbound;
};

void nic_port_init(struct nic *nic);
void nic_port_destroy(struct nic *nic);

/*
 * What a rule or a full socket holds back has left the device, so it must not vanish with it. This
 * sends it at once.
 */
void nic_port_send_held(struct nic *nic);

/* Whether the port is down, or no longer has the address that the QP was connected from. */
bool nic_port_is_cut(const struct nic_qp *qp);

/* In place of the link's commit, and of nic_accept(). */
void nic_port_send(struct nic_qp *qp, struct link_path *path, const struct packet *packet,
                   const uint8_t *payload);
void nic_port_receive(struct nic_qp *qp, struct link_path *from, const struct packet *packet,
                      const uint8_t *payload);
