/*
 * Direct placement, in which a requester copies straight to or from its peer's memory. This file
 * offers and revokes the permission for that (a grant) as the responder, and uses it as the
 * requester. See direct.h.
 */
#include "nic/direct.h"

#include "nic/completer.h"
#include "nic/counters.h"

static struct grants *grants_to(struct nic_engine *engine, struct link_path *path)
{
	return path && !path->is_remote ? engine->link->direct_ops->grants_to(engine->link, path)
	                                : NULL;
}

static struct grants *existing_grants(struct nic_engine *engine, struct link_path *path)
{
	return path && path->grants ? grants_to(engine, path) : NULL;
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

/* A window may be bound anew by any WR, so it is never granted. */
static void offer_key(struct nic_engine *engine, struct link_path *path, uint32_t key)
{
	const struct nic_region *region = nic_keys_region(engine->keys, key);

	if (!region || !rights_of(region->access) || !region->memory.pin)
		return;

	struct key_grant grant = {
		.key = key,
		.pd = region->pd & 0xfffffff,
		.rights = rights_of(region->access) & 0xfU,
		.iova = region->iova,
		.length = region->length,
		.address = region->memory.address,
	};
	struct grants *grants = grants_to(engine, path);
	bool has_evicted = false;

	pin_enter(&engine->pin_user);
	if (pin_is_direct(region->memory.pin)) {
		store_relaxed(&region->memory.pin->is_granted, true);
		has_evicted = grants_offer_key(grants, &grant);
	}
	pin_leave(&engine->pin_user);
	if (has_evicted)
		cancel_copy(engine, path);
}

/* Returns the peer's grant table, or NULL. A new or emptied table gets the recent keys. */
static struct grants *prepare_grants(struct nic_engine *engine, struct link_path *path)
{
	bool is_new = path && !path->grants;
	struct grants *grants = grants_to(engine, path);

	if (!grants)
		return NULL;
	if (!path->is_grantee) {
		path->next_grantee = engine->grantees;
		engine->grantees = path;
	}
	path->is_grantee = true;
	if (grants_clear_void_keys(grants) || is_new)
		for (size_t i = 0; i < GRANTED_KEYS; i++)
			offer_key(engine, path, engine->nic->recent_keys[i]);
	return grants;
}

/* A strict device grants nothing, because a requester would place everything in order. */
static bool may_grant(const struct nic_engine *engine)
{
	return engine->link->direct_ops && !engine->halted && !engine->faults->options.strict &&
	       !faults_have_rule_at(engine->faults, POINT_PACKET) &&
	       !faults_have_rule_at(engine->faults, POINT_INCOMING);
}

/* Returns the path to the peer, or NULL if the QP cannot be granted. */
static struct link_path *offer_qp(struct nic_qp *qp)
{
	uint8_t rights = rights_of(qp->attr.qp_access_flags) &
	                 (qp->attr.max_dest_rd_atomic ? UINT8_MAX : GRANT_WRITE);

	if (!may_grant(qp->engine) || qp->type != IBV_QPT_RC || qp->is_remote || !rights ||
	    !nic_qp_accepts_packets(qp) || qp->stalled_by || qp->responder.error ||
	    must_see_packets(qp))
		return NULL;

	struct link_path *path = qp->granted_to ? qp->granted_to : nic_qp_path(qp);
	struct grants *grants = prepare_grants(qp->engine, path);

	if (!grants)
		return NULL;
	qp->granted_to = path;
	grants_offer_qp(grants,
	                &(struct qp_grant){ .qpn = qp->qpn,
	                                    .peer_qpn = qp->attr.dest_qp_num,
	                                    .pd = qp->pd,
	                                    .expected_psn = qp->responder.expected_psn & PSN_MASK,
	                                    .rights = rights & 0xfU,
	                                    .mtu_log2 = qp->mtu_log2 & 0xfU,
	                                    .port_key = (uint32_t)qp->counters->key });
	return path;
}

void nic_direct_offer_qp(struct nic_qp *qp)
{
	offer_qp(qp);
}

NOINLINE void nic_direct_offer_served_key(struct nic_qp *qp)
{
	struct link_path *path = offer_qp(qp);

	if (path)
		offer_key(qp->engine, path, qp->responder.served_key);
	qp->responder.served_key = 0;
}

void nic_direct_offer_key(struct nic *nic, uint32_t key)
{
	const struct nic_region *region = nic_keys_region(&nic->keys, key);

	if (!region || !rights_of(region->access))
		return;
	nic->recent_keys[(key >> KEY_TAG_BITS) % GRANTED_KEYS] = key;
	nic_for_each_engine(engine, nic)
		for (struct link_path *path = engine->grantees; path; path = path->next_grantee)
			if (path->grants && prepare_grants(engine, path))
				offer_key(engine, path, key);
}

void nic_direct_offer_all(struct nic_engine *engine)
{
	if (!may_grant(engine))
		return;
	list_for_each(node, &engine->all_qps)
		offer_qp(container_of(node, struct nic_qp, link));
}

void nic_direct_on_connected(struct link_sink *sink, struct link_path *path)
{
	struct nic_engine *engine = container_of(sink, struct nic_engine, sink);

	list_for_each(node, &engine->all_qps)
		if (container_of(node, struct nic_qp, link)->path == path)
			offer_qp(container_of(node, struct nic_qp, link));
}

void nic_direct_revoke_key(struct nic *nic, uint32_t key)
{
	nic_for_each_engine(engine, nic) {
		for (struct link_path *path = engine->grantees; path; path = path->next_grantee) {
			struct grants *grants = existing_grants(engine, path);

			if (grants && grants_withdraw_key(grants, key))
				cancel_copy(engine, path);
		}
	}
}

void nic_direct_revoke_qp(struct nic_qp *qp)
{
	struct grants *grants = existing_grants(qp->engine, qp->granted_to);

	if (grants && grants_withdraw_qp(grants, qp->qpn))
		cancel_copy(qp->engine, qp->granted_to);
}

void nic_direct_revoke_all(struct nic_engine *engine)
{
	for (struct link_path *path = engine->grantees; path; path = path->next_grantee) {
		struct grants *grants = existing_grants(engine, path);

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

/* A table that a fork has closed still holds the PSN of the last placement. */
void nic_direct_catch_up(struct nic_qp *qp)
{
	struct grants *grants = grants_to(qp->engine, qp->granted_to);

	/* A placement may have finished a WRITE that began as packets. */
	if (grants && grants_catch_up(grants, qp->qpn, &qp->responder.expected_psn))
		qp->responder.in_message = qp->responder.has_sent_nak = false;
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

/* Describes the piece of the WQE that starts at `offset` and `psn`, but not its local buffers. */
static void describe(const struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t offset,
                     uint32_t psn, struct transfer *transfer)
{
	transfer->right = wqe->type == HW_WQE_READ ? GRANT_READ : GRANT_WRITE;
	transfer->dest_qpn = qp->attr.dest_qp_num;
	transfer->source_qpn = qp->qpn;
	transfer->mtu_log2 = qp->mtu_log2;
	transfer->key = wqe->key;
	transfer->address = wqe->remote_address + offset;
	transfer->reach = wqe->header.length - offset;
	transfer->length = min_u32(transfer->reach, TRANSFER_MAX_BYTES);
	transfer->must_match_psn = !qp->requester.was_answered;
	transfer->first_psn = psn;
	transfer->end_psn = psn_add(psn, psn_count(transfer->length, qp->mtu_log2));
}

static bool may_place(const struct nic_qp *qp, const struct link_path *path,
                      const struct hw_send_wqe *wqe)
{
	return path && !path->is_remote && wqe->header.length && !qp->requester.wqe_error.error &&
	       !must_see_packets(qp);
}

/* Unless the peer has stalled, the first request and any long one go as packets. */
static bool should_place(struct nic_qp *qp, struct link_path *path, const struct hw_send_wqe *wqe)
{
	struct link *link = qp->engine->link;

	if (!qp->requester.was_answered || wqe->header.length > TRANSFER_MAX_BYTES ||
	    qp->requester.next_offset)
		return link->direct_ops->is_stalled(link, path);
	return link->direct_ops->prefers(link, path, is_in_series(qp, wqe));
}

/* An invalid WQE is declined here, and then fails on the packet path. */
bool nic_direct_place(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct link *link = qp->engine->link;
	struct link_path *path = nic_qp_path(qp);
	uint32_t offset = qp->requester.next_offset;
	bool reads = wqe->type == HW_WQE_READ;
	struct transfer transfer;

	if (!may_place(qp, path, wqe) || !should_place(qp, path, wqe))
		return false;

	struct nic_sgl sgl =
		reads ? nic_completer_response_buffer(qp) : nic_requester_data(qp, wqe);

	describe(qp, wqe, offset, qp->requester.next_psn, &transfer);
	pin_enter(&qp->engine->pin_user);

	enum link_placement placement = nic_sgl_list(qp->engine->keys, &sgl, offset,
	                                             reads ? IBV_ACCESS_LOCAL_WRITE : 0, &transfer)
	                                        ? link->direct_ops->place(link, path, &transfer)
	                                        : PLACEMENT_DECLINED;

	pin_leave(&qp->engine->pin_user);
	if (placement == PLACEMENT_DONE) {
		nic_count_placement(qp, transfer.target_port_key, reads, transfer.length);
		nic_completer_accept_placed(qp, wqe, transfer.length);
	} else if (placement == PLACEMENT_REMOTE_FAULT) {
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_RX_REMOTE_OP_NAK);
	} else if (placement == PLACEMENT_LOCAL_FAULT) {
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_TX_ATB_MSG_ACCESS);
	}
	return placement != PLACEMENT_DECLINED;
}

/*
 * A request that was ever sent twice may have been served already, although its copy is unread.
 * Placing it would serve it again.
 */
bool nic_direct_take_over(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, requester->oldest);
	struct link *link = qp->engine->link;
	struct link_path *path = nic_qp_path(qp);
	struct transfer transfer;

	if (!nic_direct_suits(qp, wqe) || !may_place(qp, path, wqe) || requester->has_resent)
		return false;
	describe(qp, wqe, psn_distance(wqe->psn, requester->unacked_psn) << qp->mtu_log2,
	         requester->unacked_psn, &transfer);
	if (!link->direct_ops->retract(link, path, &transfer))
		return false;
	/* Wake the QPs that wait for room in the ring, since placement needs none. */
	while (!list_is_empty(&path->waiters))
		nic_qp_wake(container_of(list_pop(&path->waiters), struct nic_qp, turn));
	requester->unsent_psn = requester->unacked_psn;
	nic_requester_go_back(qp);
	return true;
}
