/*
 * Connects the link to the QPs: delivers each incoming packet to its QP, and gives QPs turns to
 * send.
 */
#pragma once

#include "nic/counters.h"

/* The link calls these when a packet arrives, and when a full path has room again. */
void nic_deliver(struct link_sink *sink, struct link_path *from, const struct packet *packet,
                 const void *payload);
void nic_resume_path(struct link_sink *sink, struct link_path *path);

/* Delivers a packet that the port's faults have let through. */
void nic_accept(struct nic_engine *engine, const struct packet *packet, const void *payload);

/* Both return whether any QP had a turn. */
bool nic_send_responses(struct nic_engine *engine);
bool nic_send_requests(struct nic_engine *engine);

/*
 * Reserves room for a QP's packet. If the path is full, the QP gets a turn when there is room
 * again.
 */
static inline enum link_room nic_reserve(struct nic_qp *qp, struct link_path *path,
                                         const struct packet *packet, struct link_buffer *payload)
{
	struct link *link = qp->engine->link;
	enum link_room room = path ? link->ops->reserve(link, path, packet, payload) : LINK_LOST;

	if (unlikely(room == LINK_FULL)) {
		list_remove(&qp->turn);
		list_append(&path->waiters, &qp->turn);
	} else if (unlikely(room == LINK_LOST) && !packet_is_multicast(packet)) {
		nic_count_sent(qp, packet);
	}
	return room;
}

static inline void nic_commit(struct nic_qp *qp, struct link_path *path,
                              const struct packet *packet, const uint8_t *payload)
{
	/* A multicast is committed once for each subscriber, and counted once by its sender. */
	if (!packet_is_multicast(packet))
		nic_count_sent(qp, packet);
	if (faults_are_on(qp->engine->faults))
		nic_port_send(qp, path, packet, payload);
	else
		qp->engine->link->ops->commit(qp->engine->link, path, packet);
}

/* Sends a packet that has no payload, if there is room now. */
enum link_room nic_send_header_only(struct nic_engine *engine, struct link_path *path,
                                    const struct packet *packet);
