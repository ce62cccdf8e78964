/* Delivers incoming packets, answers probes, and schedules the QPs that have packets to send. */
#include "nic/dispatch.h"

#include "nic/completer.h"
#include "nic/datagram.h"
#include "nic/fast_path.h"
#include "nic/fault/wqe_error.h"
#include "nic/timeout.h"

enum {
	TURNS_PER_ROUND = 32
};

enum link_room nic_send_header_only(struct nic_engine *engine, struct link_path *path,
                                    const struct packet *packet)
{
	struct link *link = engine->link;
	struct link_buffer payload;
	enum link_room room = path ? link->ops->reserve(link, path, packet, &payload) : LINK_LOST;

	if (room == LINK_READY)
		link->ops->commit(link, path, packet);
	return room;
}

/* Returns NULL if that QP does not exist, or takes no such packet now. */
static struct nic_qp *find_receiver(struct nic_engine *engine, const struct packet *packet)
{
	struct nic_qp *qp = nic_find_qp(engine, packet->dest_qpn);

	if (!qp || !nic_qp_has_transport_of(qp, packet) || !nic_qp_accepts_packets(qp))
		return NULL;
	return unlikely(qp->stalled_by || engine->halted) ? NULL : qp;
}

static bool is_gone(const struct nic_qp *qp)
{
	return !qp || qp->attr.qp_state == IBV_QPS_ERR || nic_qp_is_cut_permanently(qp);
}

/*
 * Answers a probe with an echo. Both are our own packets, with which a requester on this host
 * learns whether its packets were lost (see completer.c). An echo means that no more responses are
 * coming, so none is sent while the QP has a pending response.
 *
 * A PACKET_FAULT asks the QP to fail (see fault/wqe_error.h), and its echo carries PACKET_LAST.
 */
static void answer_probe(struct nic_engine *engine, struct link_path *from,
                         const struct packet *probe)
{
	struct nic_qp *qp = find_receiver(engine, probe);
	bool is_fault = probe->opcode == PACKET_FAULT;
	bool has_pending_response = qp && !nic_responder_send(qp);
	struct packet echo = {
		.opcode = PACKET_ECHO,
		.transport = probe->transport == PACKET_XRC ? PACKET_XRC : PACKET_RC,
		.dest_qpn = probe->source_qpn,
		.source_qpn = probe->dest_qpn,
		.psn = probe->psn,
	};

	if (is_fault && qp && nic_qp_accepts_packets(qp))
		nic_inject_receive_error(qp, probe);
	echo.flags = (is_fault ? PACKET_LAST : 0) |
	             (is_gone(nic_find_qp(engine, probe->dest_qpn)) ? PACKET_GONE : 0);
	nic_timeout_fill_echo(nic_find_qp(engine, probe->dest_qpn), from, probe, &echo);
	if ((is_fault || !has_pending_response) && !engine->halted)
		nic_send_header_only(engine, from, &echo);
}

static void deliver_to_qp(struct nic_qp *qp, const struct packet *packet, const void *payload)
{
	nic_count_received(qp, packet, payload);
	if (qp->transport == PACKET_UD)
		nic_datagram_receive(qp, packet, payload);
	else if (packet_is_request(packet) || packet->opcode == PACKET_UNSUPPORTED)
		nic_responder_receive(qp, packet, payload);
	else if (qp->transport == PACKET_RC)
		nic_completer_receive(qp, packet, payload);
}

void nic_accept(struct nic_engine *engine, const struct packet *packet, const void *payload)
{
	struct nic_qp *qp = find_receiver(engine, packet);

	if (qp)
		deliver_to_qp(qp, packet, payload);
}

static NOINLINE void deliver(struct nic_engine *engine, struct link_path *from,
                             const struct packet *packet, const void *payload)
{
	struct nic_qp *qp = find_receiver(engine, packet);

	engine->is_calm = false;
	if (unlikely(packet->opcode == PACKET_PROBE || packet->opcode == PACKET_FAULT))
		answer_probe(engine, from, packet);
	else if (qp && faults_are_on(engine->faults) && packet->opcode != PACKET_ECHO)
		nic_port_receive(qp, from, packet, payload);
	else if (qp)
		deliver_to_qp(qp, packet, payload);
	else if (packet_is_multicast(packet))
		nic_multicast_deliver(engine, from, packet, payload);
	else if (packet->dest_qpn == LINK_FORWARDED_QPN && engine->link->network)
		engine->link->network->take_forwarded(engine->link, &engine->sink, packet, payload);
	else if (packet_is_request(packet))
		nic_timeout_note_dropped(nic_find_qp(engine, packet->dest_qpn));
}

void nic_deliver(struct link_sink *sink, struct link_path *from, const struct packet *packet,
                 const void *payload)
{
	struct nic_engine *engine = container_of(sink, struct nic_engine, sink);
	struct nic_qp *qp = nic_find_qp(engine, packet->dest_qpn);

	if (unlikely(!qp || !nic_fast_receive(qp, from, packet, payload)))
		deliver(engine, from, packet, payload);
}

static void take_turn(struct list *queue)
{
	struct nic_qp *qp = container_of(list_pop(queue), struct nic_qp, turn);

	nic_responder_send(qp);
	nic_requester_send(qp);
}

/*
 * Gives the path's waiting QPs their turns. Stops when a QP fills the path again and rejoins the
 * end of the list.
 */
void nic_resume_path(struct link_sink *sink, struct link_path *path)
{
	struct nic_engine *engine = container_of(sink, struct nic_engine, sink);

	while (!list_is_empty(&path->waiters) && !engine->halted) {
		struct list *turn = path->waiters.next;

		take_turn(&path->waiters);
		if (path->waiters.prev == turn)
			break;
	}
}

ALWAYS_INLINE bool nic_send_responses(struct nic_engine *engine)
{
	bool any = !list_is_empty(&engine->answering);

	while (!list_is_empty(&engine->answering)) {
		struct nic_qp *qp =
			container_of(list_pop(&engine->answering), struct nic_qp, answering);

		if (!nic_fast_acknowledge(qp))
			nic_responder_send(qp);
	}
	return any;
}

NOINLINE bool nic_send_requests(struct nic_engine *engine)
{
	unsigned turns = 0;

	for (; turns < TURNS_PER_ROUND && !list_is_empty(&engine->ready) && !engine->halted;
	     turns++)
		take_turn(&engine->ready);
	return turns > 0;
}
