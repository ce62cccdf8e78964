/*
 * Giving back the memory of rings that have fallen idle. A busy ring keeps its pages, since
 * faulting them in again costs more than the copy does. Once every ring is trimmed, no timer runs.
 */
#include "link/shm/private.h"

enum {
	REVIEW_MS = 500,
	BUSY_PACKETS = 64, /* from one review to the next */
	REVIEWS_PER_RUN = 8,
};

static uint32_t packets_of(const struct shm_peer *peer)
{
	return peer->out.packets + peer->in.packets;
}

static COLD void plan_review(struct shm_link *shm, struct shm_peer *peer)
{
	peer->review_ns = clock_now_ns() + REVIEW_MS * NS_PER_MS;
	peer->packets_before = packets_of(peer);
	list_append(&shm->used, &peer->used);
	shm_schedule(shm, min_u64(shm->waker.deadline_ns, peer->review_ns));
}

ALWAYS_INLINE void shm_note_use(struct shm_link *shm, struct shm_peer *peer)
{
	if (unlikely(list_is_empty(&peer->used)))
		plan_review(shm, peer);
}

uint64_t shm_next_review_ns(const struct shm_link *shm)
{
	return list_is_empty(&shm->used)
	               ? TIME_NEVER
	               : container_of(shm->used.next, struct shm_peer, used)->review_ns;
}

/* Returns whether the peer needs no further review. A live peer trims the ring that it writes. */
static bool trim_if_idle(struct shm_link *shm, struct shm_peer *peer)
{
	if (packets_of(peer) - peer->packets_before >= BUSY_PACKETS)
		return false;
	if (!shm_peer_is_alive(shm, peer)) {
		shm_peer_close_inbound(peer);
		return true;
	}
	if (!peer->out.memory)
		return !peer->gone;
	if (!ring_is_drained(&peer->out))
		return false;
	ring_trim(&peer->out);
	return true;
}

void shm_trim_idle_rings(struct shm_link *shm)
{
	uint64_t now_ns = clock_now_ns();

	for (unsigned i = 0; i < REVIEWS_PER_RUN && shm_next_review_ns(shm) <= now_ns; i++) {
		struct shm_peer *peer = container_of(list_pop(&shm->used), struct shm_peer, used);

		if (!trim_if_idle(shm, peer))
			shm_note_use(shm, peer);
	}
}
