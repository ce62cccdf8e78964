/*
 * Looks peers up by their identity, and frees the rings of those that have died.
 *
 * An identity names a slot of the fabric's table and one generation of that slot's owners (see
 * fabric/table.h).
 */
#include <stdlib.h>

#include "link/shm/private.h"

/* How many peers are checked for each new ring, so that dead ones never pile up. */
enum {
	SWEEP_PEERS = 2
};

static struct shm_peer *peer_in_slot(struct shm_link *shm, uint32_t index)
{
	struct shm_peer *peer = shm->peers[index];

	if (peer)
		return peer;
	peer = calloc(1, sizeof(*peer));
	if (!peer)
		return NULL;
	peer->slot = &shm->member.table->slots[index];
	peer->path.address_version = &peer->slot->address_version;
	peer->gone = true;
	list_init(&peer->path.waiters);
	list_init(&peer->known);
	list_init(&peer->watched);
	list_init(&peer->blocked);
	list_init(&peer->used);
	list_append(&shm->known, &peer->known);
	shm->peers[index] = peer;
	return peer;
}

/*
 * Returns the peer for that identity's slot. If the slot has changed owner, the peer's identity
 * differs.
 */
struct shm_peer *shm_peer_look_up(struct shm_link *shm, uint32_t identity)
{
	struct shm_peer *peer = identity ? peer_in_slot(shm, fabric_slot_index(identity)) : NULL;

	if (!peer || peer->identity == identity || peer->slot->identity != identity)
		return peer;
	/*
	 * Packets from the slot's previous owner are still to be read, so the inbound ring stays.
	 */
	shm_peer_mark_dead(peer);
	peer->identity = identity;
	peer->gone = false;
	return peer;
}

/* shm_resume_blocked() later releases the QPs that wait for this peer's ring. */
void shm_peer_mark_dead(struct shm_peer *peer)
{
	ring_unmap(peer->out.memory);
	peer->out = (struct ring_writer){ 0 };
	peer->placer = (struct shm_placer){ 0 };
	peer->gone = true;
	peer->was_asked = peer->has_asked = false;
}

void shm_peer_close_inbound(struct shm_peer *peer)
{
	shm_direct_close(peer);
	ring_unmap(peer->in.memory);
	ring_unmap(peer->next_in);
	peer->in = (struct ring_reader){ 0 };
	peer->next_in = NULL;
	list_remove(&peer->watched);
}

/* This unmaps nothing, so it is safe between pin_enter() and pin_leave(). */
bool shm_peer_has_died(struct shm_link *shm, struct shm_peer *peer)
{
	return peer->gone || !fabric_is_alive(&shm->member, peer->identity) ||
	       (peer->out.memory && ring_is_broken(&peer->out));
}

bool shm_peer_is_alive(struct shm_link *shm, struct shm_peer *peer)
{
	if (peer == shm->self || !shm_peer_has_died(shm, peer))
		return true;
	shm_peer_mark_dead(peer);
	/*
	 * The peer's last packets may be unread, and it may have died before it could flag its ring
	 * in our `bells` (see receive.c).
	 */
	if (peer->in.memory && (ring_has_packet(&peer->in) || peer->next_in)) {
		shm_watch(shm, peer);
		return true;
	}
	return shm->member.slot->has_handshake;
}

void shm_peer_sweep(struct shm_link *shm)
{
	for (unsigned i = 0; i < SWEEP_PEERS; i++) {
		struct shm_peer *peer = container_of(list_pop(&shm->known), struct shm_peer, known);

		list_append(&shm->known, &peer->known);
		/*
		 * A watched ring may be the one that is being read now. It stops being watched once
		 * it is idle.
		 */
		if (!shm_peer_is_alive(shm, peer) && list_is_empty(&peer->watched))
			shm_peer_close_inbound(peer);
	}
}
