/*
 * Direct placement, in which a requester copies straight to or from its peer's memory. This file
 * offers and revokes the permission for that (a grant) as the responder, and uses it as the
 * requester. See direct.h.
 */
#include "nic/direct.h"

#include "nic/completer.h"

static struct grants *grants_to(struct nic_engine *engine, struct link_path *path)
{
	return path && !path->is_remote ? engine->link->direct_ops->grants_to(engine->link, path)
	                                : NULL;
}

static void cancel_copy(struct nic_engine *engine, struct link_path *path)
{
	engine->link->direct_ops->cancel_copy(engine->link, path);
}

static uint8_t rights_of(uint32_t access)
{
	return (access & IBV_ACCESS_REMOTE_WRITE ? GRANT_WRITE : 0) |
	       (access & IBV_ACCESS_REMOTE_READ ? GRANT_READ : 0);
}

static bool must_see_packets(const struct nic_qp *qp)
{
	return faults_are_on(qp->engine->faults) &&
	       (faults_have_rule_at(qp->engine->faults, POINT_PACKET) || nic_port_is_cut(qp));
}

/*
 * A window may be bound anew by any WR, so it is never granted. A strict device grants nothing,
 * because a requester would place everything in order.
 */
static void offer(struct nic_qp *qp, uint32_t key)
{
	struct nic_engine *engine = qp->engine;
	const struct nic_region *region = nic_keys_region(engine->keys, key);

	if (!engine->link->direct_ops || qp->is_remote || !region || qp->transport != PACKET_RC ||
	    !nic_qp_accepts_packets(qp) || qp->stalled_by || engine->halted ||
	    must_see_packets(qp) || faults_have_rule_at(engine->faults, POINT_INCOMING) ||
	    engine->faults->options.strict)
		return;

	struct link_path *path = qp->granted_to ? qp->granted_to : nic_qp_path(qp);
	struct grants *grants = grants_to(engine, path);
	struct qp_grant qp_grant = {
		.qpn = qp->qpn,
		.peer_qpn = qp->attr.dest_qp_num,
		.pd = qp->pd,
		.rights = rights_of(qp->attr.qp_access_flags),
		.mtu_log2 = qp->mtu_log2,
	};
	struct key_grant key_grant = {
		.key = key,
		.pd = region->pd,
		.rights = rights_of(region->access),
		.iova = region->iova,
		.length = region->length,
		.address = region->memory.address,
	};

	if (!grants)
		return;
	if (!path->is_grantee) {
		path->next_grantee = engine->grantees;
		engine->grantees = path;
	}
	path->is_grantee = true;
	qp->granted_to = path;

	struct pin *pin = region->memory.pin;
	bool has_evicted = false;

	pin_enter(&engine->pin_user);
	if (pin_is_direct(pin)) {
		store_relaxed(&pin->is_granted, true);
		has_evicted = grants_offer(grants, &qp_grant, &key_grant);
	}
	pin_leave(&engine->pin_user);
	if (has_evicted)
		cancel_copy(engine, path);
}

NOINLINE void nic_direct_offer_served_key(struct nic_qp *qp)
{
	offer(qp, qp->responder.served_key);
	qp->responder.served_key = 0;
}

void nic_direct_revoke_key(struct nic *nic, uint32_t key)
{
	nic_for_each_engine(engine, nic) {
		for (struct link_path *path = engine->grantees; path; path = path->next_grantee) {
			struct grants *grants = grants_to(engine, path);

			if (grants && grants_withdraw_key(grants, key))
				cancel_copy(engine, path);
		}
	}
}

void nic_direct_revoke_qp(struct nic_qp *qp)
{
	struct grants *grants = grants_to(qp->engine, qp->granted_to);

	if (grants && grants_withdraw_qp(grants, qp->qpn))
		cancel_copy(qp->engine, qp->granted_to);
}

void nic_direct_revoke_all(struct nic_engine *engine)
{
	for (struct link_path *path = engine->grantees; path; path = path->next_grantee) {
		struct grants *grants = grants_to(engine, path);

		if (!grants)
			continue;
		grants_withdraw_all(grants);
		cancel_copy(engine, path);
	}
}

void nic_direct_forget_qp(struct nic_qp *qp)
{
	struct grants *grants = grants_to(qp->engine, qp->granted_to);

	if (grants)
		grants_forget_qp(grants, qp->qpn);
	qp->granted_to = NULL;
}

void nic_direct_catch_up(struct nic_qp *qp)
{
	struct grants *grants = grants_to(qp->engine, qp->granted_to);

	if (grants)
		grants_catch_up(grants, qp->qpn, &qp->responder.expected_psn);
}

/*
 * Whether this WQE is one of a series: more are posted behind it, or the program has not polled
 * since the previous one. A READ always counts, because the peer's program does not reply between
 * two READs.
 */
static bool is_in_series(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_requester *requester = &qp->requester;
	uint32_t polled_before = requester->last_polled_count;

	requester->last_polled_count = load_relaxed(qp->send_cq.cq->polled);
	return requester->last_polled_count == polled_before || wqe->type == HW_WQE_READ ||
	       requester->next + hw_wqe_bytes(&wqe->header) != requester->posted;
}

/*
 * Describes the WQE as a transfer. Returns false for an invalid WQE, which then fails on the packet
 * path.
 */
static bool describe(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                     struct transfer *transfer)
{
	bool reads = wqe->type == HW_WQE_READ;
	struct nic_sgl sgl =
		reads ? nic_completer_response_buffer(qp) : nic_requester_data(qp, wqe);

	transfer->right = reads ? GRANT_READ : GRANT_WRITE;
	transfer->dest_qpn = qp->attr.dest_qp_num;
	transfer->source_qpn = qp->qpn;
	transfer->mtu_log2 = qp->mtu_log2;
	transfer->key = wqe->key;
	transfer->address = wqe->remote_address;
	transfer->length = wqe->header.length;
	transfer->end_psn = psn_add(wqe->psn, psn_count(wqe->header.length, qp->mtu_log2));
	return nic_sgl_list(qp->engine->keys, &sgl, reads ? IBV_ACCESS_LOCAL_WRITE : 0, transfer);
}

bool nic_direct_place(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct link *link = qp->engine->link;
	struct link_path *path = nic_qp_path(qp);
	struct transfer transfer;

	if (!path || path->is_remote || !wqe->header.length ||
	    wqe->header.length > TRANSFER_MAX_BYTES || qp->requester.wqe_error.error ||
	    must_see_packets(qp) || !link->direct_ops->prefers(link, path, is_in_series(qp, wqe)))
		return false;
	pin_enter(&qp->engine->pin_user);

	enum link_placement placement = describe(qp, wqe, &transfer)
	                                        ? link->direct_ops->place(link, path, &transfer)
	                                        : PLACEMENT_DECLINED;

	pin_leave(&qp->engine->pin_user);
	if (placement == PLACEMENT_DONE)
		nic_completer_finish_placed(qp, wqe);
	else if (placement == PLACEMENT_REMOTE_FAULT)
		nic_completer_fail(qp, HW_CQE_IS_SQ | HW_SQ_REQUESTS, HW_ERR_RX_REMOTE_OP_NAK);
	else if (placement == PLACEMENT_LOCAL_FAULT)
		nic_completer_fail(qp, HW_CQE_IS_SQ | HW_SQ_REQUESTS, HW_ERR_TX_ATB_MSG_ACCESS);
	return placement != PLACEMENT_DECLINED;
}
