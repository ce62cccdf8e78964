/*
 * The device's ports: their state, their addresses, and the point where packets are captured and
 * faults are applied to them. Packets pass through it only once there is a rule or a capture. Our
 * own probes and their echoes (see completer.h) bypass it, since they are not part of RoCE and the
 * requester needs them to detect a loss.
 */
#pragma once

#include "config/adapter.h"
#include "link/link.h"
#include "nic/eq.h"
#include "nic/fault/packet.h"

struct nic_qp;

struct nic_port {
	bool down; /* every port is down */
	bool down_for_good;
	uint8_t ports_down; /* a bit for each port, by its number */
	uint8_t ports_down_for_good;
	bool gid_changed;
	bool gid_will_return;
	bool lacks_addresses;      /* a removed device has reappeared, but has no GIDs yet */
	uint8_t first_gid_index;   /* where gids[0] is in the GID table */
	unsigned neighbor_updates; /* that the driver has been told of */
	struct gid gids[MAX_GIDS];
	struct nic_notifier notifiers[1 + MAX_PORTS]; /* for all ports together, and for each */
	/* The packets that fault rules are holding back. */
	struct nic_delay_queue outbound;
	struct nic_delay_queue inbound;
};

/* An entry of the GID table. An empty one is zero. */
static inline const struct gid *nic_port_gid(const struct nic_port *port, unsigned index)
{
	return &port->gids[gid_position_at_index(port->first_gid_index, index % MAX_GIDS)];
}

void nic_port_init(struct nic_engine *engine);
void nic_port_destroy(struct nic_engine *engine);

/* See HW_SET_GID. */
int nic_port_set_gid(struct nic_engine *engine, unsigned index, const struct gid *gid);
bool nic_port_has_gid(const struct nic_port *port, const struct gid *gid);

/*
 * Sends at once the packets that a rule or a full socket is holding back. They count as sent, so
 * they must not be lost when the device closes.
 */
void nic_port_send_held(struct nic_engine *engine);

/* Whether the port is down, or no longer has the address that the QP was connected from. */
bool nic_port_is_cut(const struct nic_qp *qp);

/* While faults are on, these replace the link's commit() and nic_accept(). */
void nic_port_send(struct nic_qp *qp, struct link_path *path, const struct packet *packet,
                   const uint8_t *payload);
void nic_port_receive(struct nic_qp *qp, struct link_path *from, const struct packet *packet,
                      const uint8_t *payload);
