/* Dispatches each command to the object that it names. */
#include <assert.h>
#include <errno.h>

#include "nic/counters.h"
#include "nic/cq.h"
#include "nic/direct.h"
#include "nic/engine.h"
#include "nic/qp.h"
#include "nic/xrc.h"

static struct nic_qp *find_qp(struct nic *nic, uint32_t qpn)
{
	nic_for_each_engine(engine, nic) {
		struct nic_qp *qp = nic_find_qp(engine, qpn);

		if (qp)
			return qp;
	}
	return NULL;
}

/* Afterwards no engine and no peer touches the key's memory without looking the key up. */
static void stop_using_key(struct nic *nic, uint32_t key)
{
	nic_for_each_engine(engine, nic)
		nic_reorder_place_all(engine);
	nic_direct_revoke_key(nic, key);
}

/* Passes on `error`, the result of making or changing the command's key. */
static int offer_key(struct nic *nic, const struct hw_command *command, int error)
{
	if (!error)
		nic_direct_offer_key(nic, command->id);
	return error;
}

static int execute_on_qp(struct nic *nic, struct hw_command *command)
{
	struct nic_qp *qp = find_qp(nic, command->id);

	if (!qp)
		return ENOENT;
	nic_direct_catch_up(qp);
	if (command->opcode == HW_MODIFY_QP)
		return nic_qp_modify(qp, &command->modify_qp, command->qp_status);
	if (command->opcode == HW_ATTACH_QP)
		return nic_multicast_attach(qp, &command->group);
	if (command->opcode == HW_DETACH_QP)
		return nic_multicast_detach(qp, &command->group);
	if (command->opcode == HW_WRITE_DELAYED_CQES) {
		nic_write_delayed_cqes(&qp->send_cq);
		nic_write_delayed_cqes(&qp->recv_cq);
	} else if (command->opcode == HW_QUERY_QP) {
		nic_qp_query(qp, command->qp_status);
	} else {
		nic_qp_destroy(qp, command->qp_status);
	}
	return 0;
}

static int execute_on_srq(struct nic *nic, struct hw_command *command)
{
	struct nic_srq *srq = id_table_find(&nic->srqs, command->id);

	if (!srq)
		return ENOENT;
	if (command->opcode == HW_ARM_SRQ)
		srq->limit = command->srq_limit;
	else if (command->opcode == HW_MOVE_SRQ)
		nic_srq_move(srq, &command->srq_ring);
	else if (command->opcode == HW_QUERY_SRQ)
		command->srq_limit = srq->limit;
	else if (command->opcode == HW_DETACH_SRQ)
		nic_xrc_detach_srq(srq);
	else
		nic_srq_destroy(nic, srq);
	return 0;
}

int nic_execute(struct nic *nic, struct hw_command *command)
{
	/* The first engine answers queries about the port, and has the GSI QP. */
	struct nic_engine *engine = nic->engines[0];

	assert(lock_is_held(&engine->lock));
	switch (command->opcode) {
	case HW_QUERY_PORT:
		command->port_status->ports_down = engine->port.ports_down;
		command->port_status->first_gid_index = engine->port.first_gid_index;
		memcpy(command->port_status->gids, engine->port.gids, sizeof(engine->port.gids));
		if (engine->port.lacks_addresses)
			memset(command->port_status->gids, 0, sizeof(engine->port.gids));
		return 0;
	case HW_QUERY_COUNTERS:
		*command->counters = *nic_port_counters(engine, port_key(nic->spec->name, HW_PORT));
		return 0;
	case HW_FIND_ADDRESS:
		return engine->link->cm_ops->reaches(engine->link, &command->peer.gid)
		               ? 0
		               : EHOSTUNREACH;
	case HW_SET_GID:
		return nic_port_set_gid(engine, command->id, &command->gid);
	case HW_CREATE_EQ:
		return nic_eq_create(nic, command->id, &command->create_eq);
	case HW_CREATE_CQ:
		return nic_cq_create(nic, &command->create_cq, &command->id);
	case HW_RESIZE_CQ:
		return nic_cq_resize(nic, command->id, &command->resize_cq);
	case HW_DESTROY_CQ:
		return nic_cq_destroy(nic, command->id);
	case HW_CREATE_MR:
		return offer_key(nic, command,
		                 nic_keys_add(&nic->keys, &command->create_mr, &command->id));
	case HW_MODIFY_MR:
		stop_using_key(nic, command->id);
		return offer_key(nic, command,
		                 nic_keys_modify(&nic->keys, command->id, &command->create_mr));
	case HW_DESTROY_MR:
	case HW_REVOKE_MR:
		stop_using_key(nic, command->id);
		return nic_keys_remove(&nic->keys, command->id);
	case HW_FIND_PAGES:
		return nic_keys_find_pages(&nic->keys, &command->find_pages);
	case HW_CREATE_SRQ:
		return nic_srq_create(nic, &command->create_srq, &command->id);
	case HW_MOVE_SRQ:
	case HW_ARM_SRQ:
	case HW_QUERY_SRQ:
	case HW_DETACH_SRQ:
	case HW_DESTROY_SRQ:
		return execute_on_srq(nic, command);
	case HW_CREATE_QP:
		return nic_qp_create(nic, &command->create_qp, &command->id);
	case HW_MODIFY_QP:
	case HW_QUERY_QP:
	case HW_WRITE_DELAYED_CQES:
	case HW_ATTACH_QP:
	case HW_DETACH_QP:
	case HW_DESTROY_QP:
		return execute_on_qp(nic, command);
	case HW_SET_LISTENER:
	case HW_SET_EXIT_MAD:
	case HW_WATCH_PEER:
	case HW_QUERY_PEER:
		return nic_gsi_execute(engine, command);
	}
	return EOPNOTSUPP;
}
