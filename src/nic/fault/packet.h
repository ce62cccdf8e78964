/* The effects of faults on packets: loss, delay, reordering and duplication. */
#pragma once

#include "link/link.h"
#include "util/timer.h"

struct nic;
struct nic_qp;

/* The packets that faults are holding back in one direction. The device's lock guards it. */
struct nic_lane {
	struct nic *nic;
	bool is_inbound;
	struct list delayed; /* in the order in which they will be released */
	size_t bytes;
	struct held_packet *overtaken; /* a reordered packet, which waits for the next to pass it */
	struct timer timer;
};

/* One packet on its way through the port. */
struct port_packet {
	struct nic_lane *lane;
	struct link_path *path;
	const struct packet *packet;
	const uint8_t *payload;
	/* What the rules do to it. */
	bool lost;
	bool overtaken;
	bool duplicated;
	uint64_t delay_ns;
};

void nic_lane_init(struct nic_lane *lane, struct nic *nic, bool is_inbound);
void nic_lane_destroy(struct nic_lane *lane);

/* Releases every held packet now, however long it had left to wait. */
void nic_lane_release_all(struct nic_lane *lane);

/*
 * Applies the rules to a packet. Returns true if the caller is to pass it on now, and false if it
 * is lost or the lane has kept a copy to release later.
 */
bool nic_inject_packet(struct nic_qp *qp, struct port_packet *port_packet);
