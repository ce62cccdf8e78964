#include "nic/dispatch.h"

#include "nic/completer.h"
#include "nic/datagram.h"

enum {
	TURNS_PER_ROUND = 32
};

enum link_room nic_send_bare(struct nic *nic, struct link_path *path, const struct packet *packet)
{
	struct link *link = nic->link;
	struct link_buffer payload;
	enum link_room room = path ? link->ops->reserve(link, path, packet, &payload) : LINK_LOST;

	if (room == LINK_READY)
		link->ops->commit(link, path, packet);
	return room;
}

/* The echo says "nothing more is coming", so none is sent while the QP still owes a response. */
static void answer_probe(struct nic *nic, struct nic_qp *qp, struct link_path *from,
                         const struct packet *probe)
{
	struct packet echo = {
		.opcode = PACKET_ECHO,
		.transport = PACKET_RC,
		.dest_qpn = probe->source_qpn,
		.source_qpn = probe->dest_qpn,
		.psn = probe->psn,
	};

	if (!qp || nic_responder_send(qp))
		nic_send_bare(nic, from, &echo);
}

void nic_deliver(struct link_sink *sink, struct link_path *from, const struct packet *packet,
                 const void *payload)
{
	struct nic *nic = container_of(sink, struct nic, sink);
	struct nic_qp *qp = nic_find_qp(nic, packet->dest_qpn);

	if (unlikely(nic->halted))
		return;
	if (qp && (qp->transport != packet->transport || !nic_qp_accepts_packets(qp)))
		qp = NULL;
	if (unlikely(packet->opcode == PACKET_PROBE))
		answer_probe(nic, qp, from, packet);
	else if (!qp)
		return;
	else if (qp->transport == PACKET_UD)
		nic_datagram_receive(qp, packet, payload);
	else if (packet_is_request(packet))
		nic_responder_receive(qp, packet, payload);
	else if (qp->transport == PACKET_RC)
		nic_completer_receive(qp, packet, payload);
}

static void take_turn(struct list *queue)
{
	struct nic_qp *qp = container_of(list_pop(queue), struct nic_qp, turn);

	nic_responder_send(qp);
	nic_requester_send(qp);
}

/* Stops at the first QP that fills the path again, which is then the last in line. */
void nic_resume_path(struct link_sink *sink, struct link_path *path)
{
	struct nic *nic = container_of(sink, struct nic, sink);

	while (!list_is_empty(&path->waiters) && !nic->halted) {
		struct list *turn = path->waiters.next;

		take_turn(&path->waiters);
		if (path->waiters.prev == turn)
			break;
	}
}

bool nic_send_responses(struct nic *nic)
{
	bool any = !list_is_empty(&nic->answering);

	while (!list_is_empty(&nic->answering))
		nic_responder_send(
			container_of(list_pop(&nic->answering), struct nic_qp, answering));
	return any;
}

bool nic_send_requests(struct nic *nic)
{
	unsigned turns = 0;

	for (; turns < TURNS_PER_ROUND && !list_is_empty(&nic->ready) && !nic->halted; turns++)
		take_turn(&nic->ready);
	return turns > 0;
}
