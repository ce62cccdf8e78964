/* Tells peers that a ring has packets or room, and ends a run. */
#include <sched.h>

#include "link/shm/private.h"

/* Tells the peer to look at our ring, which it is not watching; see receive.c. */
static NOINLINE void ring_bell(struct shm_link *shm, struct fabric_slot *slot)
{
	uint32_t index = fabric_slot_index(shm->member.identity);

	atomic_fetch_or(&slot->bells[index / 64], UINT64_C(1) << index % 64);
	atomic_fetch_or(&slot->bell_words, UINT64_C(1) << index / 64);
}

static bool shares_cpu(const struct shm_link *shm, const struct fabric_slot *slot)
{
	return slot && load_relaxed(&slot->cpu) == load_relaxed(&shm->member.slot->cpu);
}

/* A peer on this CPU may be spinning on a WRITE, unless that is one of a stream. */
static NOINLINE void plan_yield_after_write(struct shm_link *shm, struct shm_peer *peer,
                                            bool was_direct)
{
	if (shares_cpu(shm, peer->slot) &&
	    (was_direct || (peer->out.memory && ring_unread_packets(&peer->out) <= 1)))
		store_release(&shm->link.yields_after_post, true);
}

static ALWAYS_INLINE void notify_after_fence(struct shm_link *shm, struct shm_peer *peer,
                                             unsigned touches)
{
	bool wakes = touches & TOUCH_SENT;

	if (wakes && peer->out.memory && unlikely(!load_relaxed(&peer->out.memory->watched)))
		ring_bell(shm, peer->slot);
	if ((touches & TOUCH_CONSUMED) && peer->in.memory &&
	    unlikely(load_relaxed(&peer->in.memory->wants_room))) {
		peer->in.memory->wants_room = 0;
		wakes = true;
	}
	if (wakes)
		shm_wake_peer(peer->slot, touches & TOUCH_SENT_ONE_SIDED);
	if (wakes || (touches & TOUCH_WROTE_DIRECTLY))
		store_relaxed(&shm->waker.partner, peer->slot);
	if (touches & (TOUCH_SENT_ONE_SIDED | TOUCH_WROTE_DIRECTLY))
		plan_yield_after_write(shm, peer, touches & TOUCH_WROTE_DIRECTLY);
	store_relaxed(&shm->waker.idle_polls, 0);
	shm_note_use(shm, peer);
}

/*
 * A peer announces that it will sleep and then checks its rings. With the fence, at least one side
 * sees the other's store.
 */
ALWAYS_INLINE void shm_notify(struct shm_link *shm, struct shm_peer *peer, enum shm_touch touches)
{
	store_load_fence();
	notify_after_fence(shm, peer, touches);
}

void shm_flush(struct link *link, uint64_t deadline_ns)
{
	struct shm_link *shm = shm_link_of(link);
	int cpu = sched_getcpu();

	store_relaxed(&link->idle.input, NULL);
	if (load_relaxed(&shm->member.slot->cpu) != cpu)
		store_relaxed(&shm->member.slot->cpu, cpu);
	if (shm->touched)
		store_load_fence();
	for (struct shm_peer *peer = shm->touched; peer; peer = peer->next_touched) {
		notify_after_fence(shm, peer, peer->touches);
		peer->touches = 0;
	}
	shm->touched = NULL;
	shm->shares_cpu = shares_cpu(shm, load_relaxed(&shm->waker.partner));
	if (!list_is_empty(&shm->blocked) || shm->mailbox_is_stuck)
		deadline_ns = min_u64(deadline_ns, shm->next_check_ns);
	if (shm_burst_is_over(shm) || load_relaxed(&shm->member.slot->has_handshake))
		deadline_ns = 0;
	shm->burst_bytes = 0;
	shm_schedule(shm, min_u64(deadline_ns, shm_next_review_ns(shm)));
}
