/* The effects of faults on packets: loss, delay, reordering and duplication. */
#pragma once

#include "link/link.h"
#include "util/timer.h"

struct nic_engine;
struct nic_qp;

/* The packets that faults are holding back in one direction. The engine's lock guards it. */
struct nic_delay_queue {
	struct nic_engine *engine;
	bool is_inbound;
	struct list delayed; /* in the order in which they will be released */
	size_t bytes;
	struct held_packet *overtaken; /* a reordered packet, which waits for the next to pass it */
	struct timer timer;
};

/* One packet on its way through the port, with the delay queue for its direction. */
struct port_packet {
	struct nic_delay_queue *delay_queue;
	struct link_path *path;
	const struct packet *packet;
	const uint8_t *payload;
	/* What the rules do to it. */
	bool lost;
	bool overtaken;
	bool duplicated;
	uint64_t delay_ns;
};

void nic_delay_queue_init(struct nic_delay_queue *delay_queue, struct nic_engine *engine,
                          bool is_inbound);
void nic_delay_queue_destroy(struct nic_delay_queue *delay_queue);

/* Releases every held packet now, however long it had left to wait. */
void nic_delay_queue_release_all(struct nic_delay_queue *delay_queue);

/*
 * Applies the rules to a packet. Returns true if the caller is to pass it on now, and false if it
 * is lost or the delay queue has kept a copy to release later.
 */
bool nic_faults_let_pass(struct nic_qp *qp, struct port_packet *port_packet);

/* Whether a rule is holding packets back, or the one that last dropped the QP's is in force. */
bool nic_faults_obstruct(const struct nic_qp *qp);
