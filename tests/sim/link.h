/*
 * A network of devices in one thread, on virtual time. Nothing happens unless the caller runs a
 * device or moves the clock, so every run is exactly repeatable. For tests; not in the library.
 */
#pragma once

#include "link/link.h"

enum {
	SIM_MAX_NODES = 8
};

struct sim_node;

struct sim_net {
	uint64_t now_ns;
	uint64_t delay_ns;    /* of every packet */
	uint32_t max_payload; /* for nodes added from now on */
	uint32_t capacity;    /* packets on their way from one node to another */
	/* Optional. Sees each packet as it is sent, and returns how many copies arrive. */
	unsigned (*filter)(struct sim_net *net, unsigned from, struct packet *packet);
	/* Optional, and set before nodes are added. Chooses between direct placement and packets.
	 */
	bool (*places)(struct sim_net *net, unsigned from);
	void *context;

	unsigned node_count;
	uint64_t placements;
	uint64_t retractions;
	struct sim_node *nodes[SIM_MAX_NODES];
};

void sim_net_init(struct sim_net *net);
void sim_net_destroy(struct sim_net *net);

/* Nodes are numbered from 0 as they are added. Returns NULL if there is no room. */
struct link *sim_net_add(struct sim_net *net, const struct gid *gid);

uint32_t sim_first_qpn(unsigned node);

/* Its process ends, and the caller runs its device no more. */
void sim_net_kill(struct sim_net *net, unsigned node);

/* When that node's device next needs to run: for a timer, a packet, or room to send. */
uint64_t sim_net_due_ns(const struct sim_net *net, unsigned node);
