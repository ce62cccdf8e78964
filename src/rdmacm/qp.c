/* An id's QP: the attributes for each state transition, and the transitions that rdma_cm makes. */
#include "rdmacm/parameters.h"

uint8_t rcm_id_port(const struct rcm_id *id)
{
	unsigned port = port_of_address(id->device->spec, &id->path.local.gid);

	return port ? (uint8_t)port : id->device->spec->entries[0].port;
}

/* Returns the index of the id's address in its port's GID table, or -1. */
static int find_gid_index(const struct rcm_id *id)
{
	const struct device_spec *spec = id->device->spec;
	const struct cm_agent *agent = id->device->cm ? &id->device->cm->agent : NULL;

	for (unsigned i = 0; agent && i < spec->gid_count; i++)
		if (gid_equal(&agent->port.gids[i], &id->path.local.gid))
			return (int)gid_entry_index(spec, gid_entry_of(spec, i),
			                            agent->port.first_gid_index);
	return -1;
}

void rcm_id_peer_ah_attr(const struct rcm_id *id, struct ibv_ah_attr *address)
{
	*address = (struct ibv_ah_attr){
		.grh = {
			.flow_label = id->path.flow_label,
			.sgid_index = (uint8_t)find_gid_index(id),
			.hop_limit = id->path.hop_limit ? id->path.hop_limit : UINT8_MAX,
			.traffic_class = id->path.traffic_class,
		},
		.is_global = 1,
		.port_num = rcm_id_port(id),
	};
	memcpy(&address->grh.dgid, &id->path.remote.gid, sizeof(address->grh.dgid));
}

/*
 * Our QP's parameters: those that the program gave to connect or accept. Before an accept, and
 * after a REP, they are the READ depths that match the peer's.
 */
static struct cm_qp_param current_qp_param(const struct rcm_id *id)
{
	const struct cm_connection *connection = id->connection;

	if (!connection)
		return (struct cm_qp_param){ 0 };
	if (connection->is_passive ? connection->state != CM_REQ_RECEIVED
	                           : connection->state == CM_REQ_SENT)
		return connection->ours;
	return rcm_matching_qp_param(id, &connection->theirs);
}

/*
 * This and the next two fill functions return the attribute mask. An accepting QP gets its access
 * rights from the request, whatever rdma_accept() is then given.
 */
static int fill_init_attr(const struct rcm_id *id, struct ibv_qp_attr *attr)
{
	attr->pkey_index = 0;
	attr->port_num = rcm_id_port(id);
	if (id_is_datagram(id)) {
		attr->qkey = RDMA_UDP_QKEY;
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	}
	attr->qp_access_flags = id->connection ? IBV_ACCESS_REMOTE_WRITE : 0;
	if (current_qp_param(id).responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

static bool is_reliable(const struct rcm_id *id)
{
	return id->rdma.qp ? id->rdma.qp->qp_type == IBV_QPT_RC
	                   : id->path.transport == CM_TRANSPORT_RC;
}

static int fill_rtr_attr(const struct rcm_id *id, const struct cm_qp_param *ours,
                         struct ibv_qp_attr *attr)
{
	rcm_id_peer_ah_attr(id, &attr->ah_attr);
	attr->path_mtu = id->path.mtu;
	attr->dest_qp_num = id->connection->theirs.qpn;
	attr->rq_psn = id->psn;
	attr->max_dest_rd_atomic = ours->responder_resources;
	attr->min_rnr_timer = 0; /* 655 ms, as Linux sets it */
	return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	       (is_reliable(id) ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
}

static int fill_rts_attr(const struct rcm_id *id, const struct cm_qp_param *ours,
                         struct ibv_qp_attr *attr)
{
	const struct cm_connection *connection = id->connection;

	attr->sq_psn = connection->theirs.psn;
	attr->timeout = id->has_ack_timeout ? id->ack_timeout : id->path.ack_timeout;
	attr->retry_cnt =
		(connection->is_passive ? &connection->theirs : &connection->ours)->retry_count;
	attr->rnr_retry = connection->theirs.rnr_retry_count;
	attr->max_rd_atomic = ours->initiator_depth;
	return IBV_QP_SQ_PSN | (is_reliable(id) ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
	                                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
	                                        : 0);
}

/* True from the arrival of the peer's REQ or REP until the connection starts to close. */
static bool knows_peer_qp(const struct rcm_id *id)
{
	return id->connection && id->connection->state >= CM_REQ_RECEIVED &&
	       id->connection->state <= CM_ESTABLISHED;
}

/* Fills in the attributes for the transition to `attr->qp_state`. Returns 0 or EINVAL. */
static int fill_transition_attr(const struct rcm_id *id, const struct cm_qp_param *ours,
                                struct ibv_qp_attr *attr, int *mask)
{
	enum ibv_qp_state to = attr->qp_state;

	if (!id->device || to < IBV_QPS_INIT || to > IBV_QPS_RTS)
		return EINVAL;
	if (!id_is_datagram(id) && id->connection && id->connection->state > CM_ESTABLISHED)
		return REFUSAL(EINVAL, "the id's connection is over, or its peer has given up");
	*attr = (struct ibv_qp_attr){ .qp_state = to };
	if (to == IBV_QPS_INIT)
		*mask = fill_init_attr(id, attr);
	else if (id_is_datagram(id))
		*mask = to == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
	else if (knows_peer_qp(id))
		*mask = to == IBV_QPS_RTR ? fill_rtr_attr(id, ours, attr)
		                          : fill_rts_attr(id, ours, attr);
	else
		return EINVAL;
	*mask |= IBV_QP_STATE;
	return 0;
}

EXPORT int rdma_init_qp_attr(struct rdma_cm_id *rdma, struct ibv_qp_attr *attr, int *mask)
{
	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_INIT_QP_ATTR);

	if (error)
		return rcm_set_errno(error);

	struct cm_qp_param ours = current_qp_param(id);

	return rcm_unlock_and_set_errno(fill_transition_attr(id, &ours, attr, mask));
}

static int move_qp_to(struct rcm_id *id, const struct cm_qp_param *ours, enum ibv_qp_state last)
{
	int error = 0;

	for (enum ibv_qp_state to = IBV_QPS_INIT; id->rdma.qp && to <= last && !error; to++) {
		struct ibv_qp_attr attr = { .qp_state = to };
		int mask;

		error = fill_transition_attr(id, ours, &attr, &mask);
		if (!error)
			error = ibv_modify_qp(id->rdma.qp, &attr, mask);
	}
	return error;
}

int rcm_id_move_qp_to_rts(struct rcm_id *id, const struct cm_qp_param *ours)
{
	return move_qp_to(id, ours, IBV_QPS_RTS);
}

int rcm_id_move_qp_to_err(struct rcm_id *id)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	return id->rdma.qp ? ibv_modify_qp(id->rdma.qp, &attr, IBV_QP_STATE) : 0;
}

int rcm_id_adopt_qp(struct rcm_id *id, struct ibv_qp *qp)
{
	if (qp->qp_type == IBV_QPT_XRC_SEND || qp->qp_type == IBV_QPT_XRC_RECV)
		return REFUSAL(EOPNOTSUPP, "this device's rdma_cm does not connect XRC QPs");

	int error = rcm_id_precheck_and_lock(id, VERB_NONE);

	if (error)
		return error;

	struct cm_qp_param ours = current_qp_param(id);

	id->rdma.qp = qp;
	error = move_qp_to(id, &ours, id_is_datagram(id) ? IBV_QPS_RTS : IBV_QPS_INIT);
	if (error)
		id->rdma.qp = NULL;
	rcm_unlock();
	return error;
}
