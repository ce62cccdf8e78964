/*
 * Direct placement between processes, in which a requester copies straight to or from its peer's
 * memory (see link/grants.h), and the choice between that and the rings.
 *
 * A placement costs a system call, which is far less than waking the peer and far more than a ring
 * to a peer that is awake. A stream is also quicker through the ring, where two cores share the
 * copying.
 */
#include "link/shm/private.h"

enum {
	STREAM_GAP_NS = 4000, /* between one placement's end and the next one's start */
	STREAM_LENGTH = 3,
	TRIAL_PERIOD = 256,
};

/* Runs without the engine's lock. The ring stays mapped for as long as the peer is a pin user. */
static void revoke_keys(struct pin_user *grantee)
{
	struct ring_memory *memory = container_of(grantee, struct shm_peer, grantee)->in.memory;

	grants_void_keys(&memory->grants);
	remote_copy_cancel(&memory->copy);
}

static struct grants *grants_to(struct link *link, struct link_path *path)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);
	struct ring_memory *memory = peer->in.memory;

	if (!memory || peer == shm->self || !shm->party.guard)
		return NULL;
	if (!peer->path.grants) {
		memory->target = shm->party;
		pin_user_add(&peer->grantee, revoke_keys);
	}
	path->grants = &memory->grants;
	return &memory->grants;
}

static void cancel_copy(struct link *link, struct link_path *path)
{
	remote_copy_cancel(&shm_peer_of(path)->in.memory->copy);
}

void shm_direct_close(struct shm_peer *peer)
{
	if (!peer->path.grants)
		return;
	grants_withdraw_all(&peer->in.memory->grants);
	/* Deregistration skips a closed table, so its keys are voided now. */
	grants_void_keys(&peer->in.memory->grants);
	remote_copy_cancel(&peer->in.memory->copy);
	pin_user_remove(&peer->grantee);
	peer->path.grants = NULL;
}

/* Whether the peer is awake, or has pollers that serve one-sided packets; see wake.c. */
static bool is_serving(const struct fabric_slot *slot)
{
	uint32_t lease = load_relaxed(&slot->lease);

	return lease == LEASE_ALL || !load_relaxed(&slot->asleep) ||
	       (lease && load_relaxed(&slot->served_by_pollers));
}

/* One request in TRIAL_PERIOD goes as a packet, to learn whether a polling peer serves it. */
static bool is_time_for_trial(struct shm_peer *peer)
{
	return load_relaxed(&peer->slot->lease) && ++peer->placer.chances % TRIAL_PERIOD == 0;
}

static bool is_streaming(struct shm_placer *placer, bool is_in_series)
{
	bool follows_closely = is_in_series && clock_now_ns() - placer->last_end_ns < STREAM_GAP_NS;

	placer->run_length = follows_closely ? placer->run_length + 1 : 0;
	return placer->run_length >= STREAM_LENGTH;
}

static bool is_stalled(struct link *link, struct link_path *path)
{
	struct shm_peer *peer = shm_peer_of(path);

	if (unlikely(peer->placer.has_retracted))
		peer->placer.has_retracted =
			peer->out.memory->consumed == peer->placer.consumed_at_retraction;
	return peer->placer.has_retracted;
}

static bool can_place(const struct shm_link *shm, const struct shm_peer *peer)
{
	return peer->out.memory && !peer->placer.is_disabled && peer != shm->self;
}

static bool may_prefer(struct link *link, struct link_path *path)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);

	return can_place(shm, peer) &&
	       (shm->direct == DIRECT_ALWAYS || !is_serving(peer->slot) || is_stalled(link, path));
}

static bool prefers(struct link *link, struct link_path *path, bool is_in_series)
{
	struct shm_peer *peer = shm_peer_of(path);

	return may_prefer(link, path) &&
	       (shm_link_of(link)->direct == DIRECT_ALWAYS || is_stalled(link, path) ||
	        (!is_time_for_trial(peer) && !is_streaming(&peer->placer, is_in_series)));
}

static bool retract(struct link *link, struct link_path *path, const struct transfer *oldest)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);
	uint32_t version;

	if (!can_place(shm, peer) || !grants_look_up(&peer->out.memory->grants, oldest, &version))
		return false;

	uint64_t consumed = peer->out.memory->consumed;
	bool has_retracted = ring_retract(&peer->out, oldest->source_qpn, oldest->first_psn);

	/* The reader may have found the claim taken, and gone to sleep. */
	shm_touch(shm, peer, TOUCH_SENT | TOUCH_SENT_ONE_SIDED);
	if (has_retracted) {
		peer->placer.has_retracted = true;
		peer->placer.consumed_at_retraction = consumed;
	}
	return has_retracted;
}

static enum link_placement disable_placement(struct shm_link *shm, struct shm_peer *peer,
                                             enum direct_disabled why)
{
	peer->placer.is_disabled = true;
	store_relaxed(&shm->counters->disabled, why);
	return PLACEMENT_DECLINED;
}

static enum link_placement place(struct link *link, struct link_path *path,
                                 struct transfer *transfer)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);
	struct ring_memory *memory = peer->out.memory;

	/*
	 * The target publishes its pid and guard page (see remote_copy.h) before its first grant.
	 */
	if (!load_acquire(&memory->grants.version))
		return PLACEMENT_DECLINED;
	if (memory->target.pid_namespace != shm->party.pid_namespace)
		return disable_placement(shm, peer, DIRECT_DISABLED_BY_NAMESPACE);
	switch (remote_copy(&memory->copy, &shm->party, &memory->target, &memory->grants,
	                    transfer)) {
	case COPY_DONE:
		break;
	case COPY_DECLINED:
		return PLACEMENT_DECLINED;
	case COPY_FORBIDDEN:
		return disable_placement(shm, peer, DIRECT_DISABLED_BY_KERNEL);
	case COPY_LOCAL_FAULT:
		return PLACEMENT_LOCAL_FAULT;
	case COPY_REMOTE_FAULT:
		/* If the target died during the copy, the failure is not an access error. */
		return shm_peer_has_died(shm, peer) ? PLACEMENT_DECLINED : PLACEMENT_REMOTE_FAULT;
	}
	grants_note_placement(&memory->grants, transfer);
	atomic_fetch_add_explicit(&shm->counters->placed, 1, memory_order_relaxed);
	peer->placer.last_end_ns = clock_now_ns();
	shm_touch(shm, peer,
	          transfer->right == GRANT_WRITE ? TOUCH_WROTE_DIRECTLY : TOUCH_READ_DIRECTLY);
	return PLACEMENT_DONE;
}

static const struct link_direct_ops direct_ops = {
	.grants_to = grants_to,
	.cancel_copy = cancel_copy,
	.may_prefer = may_prefer,
	.prefers = prefers,
	.retract = retract,
	.is_stalled = is_stalled,
	.place = place,
};

void shm_link_allow_placement(struct link *link, enum direct_mode mode,
                              struct direct_counters *counters)
{
	struct shm_link *shm = shm_link_of(link);

	if (mode == DIRECT_NEVER) {
		counters->disabled = DIRECT_DISABLED_BY_SETTING;
		return;
	}
	shm->direct = mode;
	shm->counters = counters;
	copy_party_init(&shm->party);
	link->direct_ops = &direct_ops;
}
