/*
 * Passes packets through the port: drops them if it is down, captures them, and applies fault
 * rules.
 */
#include "nic/port.h"

#include <errno.h>

#include "ib/grh.h"
#include "nic/dispatch.h"

void nic_port_init(struct nic_engine *engine)
{
	memcpy(engine->port.gids, engine->spec->gids, sizeof(engine->port.gids));
	for (unsigned port = 0; port <= MAX_PORTS; port++)
		nic_notifier_init(&engine->port.notifiers[port], port, 0);
	nic_delay_queue_init(&engine->port.outbound, engine, false);
	nic_delay_queue_init(&engine->port.inbound, engine, true);
}

int nic_port_set_gid(struct nic_engine *engine, unsigned index, const struct gid *gid)
{
	if (!engine->spec->serves_guest || index >= engine->spec->gid_count)
		return EINVAL;

	int error = nic_gsi_claim_mads(engine, gid, true);

	if (error)
		return error;
	(void)nic_gsi_claim_mads(engine, &engine->port.gids[index], false);
	engine->port.gids[index] = *gid;
	engine->link->ops->readdress(engine->link, engine->port.gids);
	return 0;
}

bool nic_port_has_gid(const struct nic_port *port, const struct gid *gid)
{
	for (unsigned i = 0; i < MAX_GIDS; i++)
		if (gid_equal(&port->gids[i], gid))
			return true;
	return false;
}

void nic_port_send_held(struct nic_engine *engine)
{
	if (engine->halted)
		return;
	if (engine->port.outbound.bytes) {
		nic_delay_queue_release_all(&engine->port.outbound);
		engine->link->ops->flush(engine->link, TIME_NEVER);
	}
	if (engine->link->has_unsent)
		engine->link->network->drain(engine->link);
}

void nic_port_destroy(struct nic_engine *engine)
{
	nic_delay_queue_destroy(&engine->port.outbound);
	nic_delay_queue_destroy(&engine->port.inbound);
}

/* The one GSI QP serves every port, so each MAD is judged by its own address. */
static bool is_on_one_of(const struct nic_qp *qp, uint8_t ports)
{
	return !qp->is_gsi && ports >> qp->attr.port_num & 1;
}

static bool is_mad_of_down_port(const struct nic_qp *qp, const struct port_packet *port_packet)
{
	if (!qp->is_gsi || !qp->engine->port.ports_down ||
	    port_packet->packet->length < HW_GRH_BYTES)
		return false;

	struct gid own = port_packet->delay_queue->is_inbound
	                         ? grh_destination(port_packet->payload)
	                         : grh_source(port_packet->payload);

	return qp->engine->port.ports_down >> port_of_address(qp->engine->spec, &own) & 1;
}

bool nic_port_is_cut(const struct nic_qp *qp)
{
	const struct nic_port *port = &qp->engine->port;

	return port->down || is_on_one_of(qp, port->ports_down) || port->lacks_addresses ||
	       (qp->transport != PACKET_UD &&
	        (qp->has_lost_gid || qp->connected_with_changed_gid != port->gid_changed));
}

static bool is_cut_permanently(const struct nic_qp *qp)
{
	const struct nic_port *port = &qp->engine->port;

	if (is_on_one_of(qp, port->ports_down))
		return is_on_one_of(qp, port->ports_down_for_good);
	return port->down ? port->down_for_good : !port->gid_will_return;
}

static void capture_packet(const struct nic_qp *qp, const struct port_packet *port_packet)
{
	const struct ibv_global_route *route = &qp->attr.ah_attr.grh;
	bool is_inbound = port_packet->delay_queue->is_inbound;
	struct gid local = *nic_port_gid(&qp->engine->port, route->sgid_index);
	struct gid peer;
	struct gid *source = is_inbound ? &peer : &local;
	struct gid *destination = is_inbound ? &local : &peer;
	struct link *link = qp->engine->link;
	struct ip_fields ip_fields = nic_qp_ip_fields(qp);

	memcpy(&peer, &route->dgid, sizeof(peer));
	if (qp->transport == PACKET_UD) {
		if (port_packet->packet->length < HW_GRH_BYTES)
			return;
		*source = grh_source(port_packet->payload);
		*destination = grh_destination(port_packet->payload);
		ip_fields = grh_ip_fields(port_packet->payload);
	}
	link->tap(link, &(struct link_tapped_packet){ .path = port_packet->path,
	                                              .is_inbound = is_inbound,
	                                              .source = source,
	                                              .destination = destination,
	                                              .ip_fields = ip_fields,
	                                              .packet = port_packet->packet,
	                                              .payload = port_packet->payload });
}

/* Returns true if the caller is to pass the packet on now. */
static bool passes_now(struct nic_qp *qp, struct port_packet *port_packet)
{
	if (nic_port_is_cut(qp)) {
		qp->dropped_permanently[port_packet->delay_queue->is_inbound] =
			is_cut_permanently(qp);
		return false;
	}
	if (is_mad_of_down_port(qp, port_packet))
		return false;
	if (qp->engine->link->tap)
		capture_packet(qp, port_packet);
	return nic_faults_let_pass(qp, port_packet);
}

void nic_port_send(struct nic_qp *qp, struct link_path *path, const struct packet *packet,
                   const uint8_t *payload)
{
	struct port_packet port_packet = { .delay_queue = &qp->engine->port.outbound,
		                           .path = path,
		                           .packet = packet,
		                           .payload = payload };

	if (passes_now(qp, &port_packet))
		qp->engine->link->ops->commit(qp->engine->link, path, packet);
}

void nic_port_receive(struct nic_qp *qp, struct link_path *from, const struct packet *packet,
                      const uint8_t *payload)
{
	struct nic_engine *engine = qp->engine;
	/*
	 * A link may carry several MTUs as one packet. Split that, so that the rules count the
	 * packets that a wire would carry.
	 */
	bool is_split =
		faults_have_rule_at(engine->faults, POINT_PACKET) && packet->transport != PACKET_UD;
	uint32_t mtu = is_split ? 1U << packet->mtu_log2 : packet->length;
	uint32_t offset = 0;

	do {
		struct packet part = packet_slice(packet, offset, mtu);
		struct port_packet port_packet = { .delay_queue = &engine->port.inbound,
			                           .path = from,
			                           .packet = &part,
			                           .payload = payload + offset };

		if (passes_now(qp, &port_packet))
			nic_accept(engine, &part, port_packet.payload);
		offset += part.length;
	} while (offset < packet->length);
}
