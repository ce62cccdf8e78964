/* Steers MADs to the right process, and executes the connection manager's commands. See gsi.h. */
#include "nic/gsi.h"

#include <errno.h>

#include "fault/points.h"
#include "nic/fault/inject.h"

int nic_gsi_prepare(struct nic_engine *engine)
{
	return engine->gsi.qp ? EBUSY : engine->link->cm_ops->allow_watching(engine->link);
}

int nic_gsi_claim_mads(struct nic_engine *engine, const struct gid *gid, bool is_on)
{
	struct link *link = engine->link;

	if (!engine->spec->serves_guest || !engine->gsi.qp || gid_is_zero(gid))
		return 0;
	return link->cm_ops->set_listener(link, mad_guest_key(gid), engine->gsi.qp->qpn, is_on);
}

static void claim_all_mads(struct nic_engine *engine, bool is_on)
{
	for (unsigned i = 0; i < MAX_GIDS; i++)
		(void)nic_gsi_claim_mads(engine, &engine->port.gids[i], is_on);
}

void nic_gsi_detach(struct nic_qp *qp)
{
	claim_all_mads(qp->engine, false);
	qp->engine->gsi.qp = NULL;
}

void nic_gsi_attach(struct nic_qp *qp)
{
	qp->is_gsi = true;
	qp->engine->gsi.qp = qp;
	claim_all_mads(qp->engine, true);
	/* Apply the rules again, because one may have been waiting for a GSI QP. */
	if (faults_are_on(qp->engine->faults))
		nic_reread_rules(qp->engine->nic);
}

struct link_path *nic_gsi_steer(const struct nic_qp *qp, const struct hw_address_vector *av,
                                const uint8_t mad[MAD_BYTES])
{
	struct link *link = qp->engine->link;
	struct mad_target target = mad_target_of(mad, &av->dgid);
	uint32_t qpn = link_find_mad_owner(link, &target, &av->dgid);
	struct link_path *path = qpn ? link->ops->resolve(link, &av->dgid, qpn) : NULL;

	/* A MAD for another host goes to its QP 1, and that host steers it further. */
	if (!qpn && link->network)
		path = link->ops->resolve(link, &av->dgid, GSI_QPN);
	if (path)
		return path;
	if (qp->engine->spec->serves_guest ? !link->cm_ops->reaches(link, &av->dgid)
	                                   : target.comm_id)
		return NULL;
	return link->ops->resolve(link, nic_port_gid(&qp->engine->port, av->sgid_index), qp->qpn);
}

const uint8_t *nic_gsi_answer_unclaimed(const struct nic_qp *qp, const struct packet *packet,
                                        const uint8_t *payload,
                                        uint8_t answer[HW_GRH_BYTES + MAD_BYTES])
{
	struct gid destination = grh_destination(payload);

	if (nic_port_has_gid(&qp->engine->port, &destination))
		return payload;
	if (packet->length != HW_GRH_BYTES + MAD_BYTES)
		return NULL;
	memset(answer, 0, packet->length);
	grh_write_reply(answer, payload);
	return mad_write_refusal(payload + HW_GRH_BYTES, answer + HW_GRH_BYTES) ? answer : NULL;
}

static enum peer_state peer_state_of(struct nic_engine *engine, const struct hw_peer *peer)
{
	struct link *link = engine->link;
	const struct nic_qp *gsi = engine->gsi.qp;
	uint32_t qpn = link_find_mad_owner(link, &peer->target, &peer->gid);
	enum peer_state peer_state =
		qpn ? link->cm_ops->peer_state_of(link, &peer->gid, qpn) : PEER_STATE_RESPONSIVE;

	if (gsi->stalled_by || engine->port.down_for_good)
		return PEER_STATE_UNREACHABLE;
	if (peer_state == PEER_STATE_EXITED &&
	    blocked_peers_covers(&engine->gsi.rx_blocked, &peer->gid))
		return PEER_STATE_UNREACHABLE;
	if (peer_state == PEER_STATE_RESPONSIVE && nic_qp_is_cut_permanently(gsi))
		return PEER_STATE_UNREACHABLE;
	/* Nobody on this host listens for the request any more, and it is not for another host. */
	if (!qpn && !(link->network && link->ops->resolve(link, &peer->gid, GSI_QPN)))
		return PEER_STATE_EXITED;
	return peer_state;
}

int nic_gsi_execute(struct nic_engine *engine, struct hw_command *command)
{
	struct link *link = engine->link;
	struct hw_peer *peer = &command->peer;

	if (!engine->gsi.qp)
		return ENOENT;
	switch (command->opcode) {
	case HW_SET_LISTENER:
		return link->cm_ops->set_listener(link, command->listener.key, engine->gsi.qp->qpn,
		                                  command->listener.is_on);
	case HW_SET_EXIT_MAD:
		return link->network ? link->network->set_exit_mad(link, &command->id,
		                                                   &command->exit_mad.peer,
		                                                   command->exit_mad.mad)
		                     : 0;
	case HW_WATCH_PEER:
		return link->cm_ops->watch(link, &peer->gid,
		                           link_find_mad_owner(link, &peer->target, &peer->gid));
	default:
		peer->peer_state = peer_state_of(engine, peer);
		return 0;
	}
}

void nic_gsi_on_peer_exit(struct link_sink *sink)
{
	struct nic_engine *engine = container_of(sink, struct nic_engine, sink);

	if (engine->gsi.qp)
		nic_notify(engine, &engine->gsi.notifier, HW_EQE_PEER_LEFT);
}

void nic_gsi_take_on(struct nic_engine *engine, const struct fault_conditions *conditions)
{
	struct nic_gsi *gsi = &engine->gsi;
	bool was_rx_blocked = gsi->rx_blocked.is_total || gsi->rx_blocked.has_peer;

	engine->link->cm_ops->set_blocked_peers(engine->link, &conditions->tx_blocked);
	gsi->rx_blocked = conditions->rx_blocked;
	/*
	 * Check the peers again. Linux resends a dead process's disconnect MAD for about a minute,
	 * so the MAD would arrive after a short outage.
	 */
	if (was_rx_blocked)
		nic_gsi_on_peer_exit(&engine->sink);
	if (gsi->qp && conditions->gsi_lost_by) {
		gsi->qp->stalled_by = conditions->gsi_lost_by;
		list_append(&engine->stalled, &gsi->qp->stalled);
	}
}
