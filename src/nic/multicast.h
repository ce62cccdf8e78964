/*
 * UD multicast. Groups are hashed into classes, and the link knows only which classes each device
 * subscribes to, like an Ethernet adapter's hash filter. A sender makes one copy for each
 * subscribed device, and that device checks its exact list of groups.
 */
#pragma once

#include "link/link.h"

enum {
	NIC_GROUP_CLASSES = 64
};

struct nic_engine;
struct nic_qp;

/* All zeroes is empty. */
struct nic_groups {
	struct nic_attachment *classes[NIC_GROUP_CLASSES];
};

/* These two return 0 or an errno. */
int nic_multicast_attach(struct nic_qp *qp, const struct gid *group);
int nic_multicast_detach(struct nic_qp *qp, const struct gid *group);
void nic_multicast_destroy(struct nic_groups *groups);

static inline bool packet_is_multicast(const struct packet *packet)
{
	return packet->dest_qpn == MULTICAST_QPN && packet->transport == PACKET_UD;
}

/*
 * These functions read the group from the network header at the start of the payload.
 * nic_multicast_has_room() returns false while a subscriber is still being connected, and the QP
 * gets a turn once it is.
 */
bool nic_multicast_has_room(struct nic_qp *qp, const struct packet *packet, const uint8_t *payload);
void nic_multicast_send(struct nic_qp *qp, const struct packet *packet, const uint8_t *payload);
void nic_multicast_deliver(struct nic_engine *engine, struct link_path *from,
                           const struct packet *packet, const void *payload);
