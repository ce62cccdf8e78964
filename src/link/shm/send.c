/*
 * Sending, and what happens when a ring is full. Requests and READ responses wait. A datagram or an
 * ACK goes to the ring's backlog (an overflow queue; see ring.h), since the completion that follows
 * it lets the program exit.
 */
#include "link/shm/private.h"
#include "pin/dma.h"

/*
 * Reserves room, or else sets `wants_room`, which the reader is sure to see once it has made room.
 */
static void *reserve_or_ask(struct shm_peer *peer, const struct packet *packet)
{
	void *payload = ring_reserve(&peer->out, packet);

	if (likely(payload) || load_relaxed(&peer->out.memory->wants_room))
		return payload;
	store_relaxed(&peer->out.memory->wants_room, 1);
	store_load_fence();
	return ring_reserve(&peer->out, packet);
}

static enum link_room reserve_in_ring(struct shm_link *shm, struct shm_peer *peer,
                                      const struct packet *packet, struct link_buffer *payload)
{
	if (unlikely(!peer->out.memory)) {
		/* If the peer's mailbox was full a moment ago, wait for the next check. */
		enum link_room room = list_is_empty(&peer->blocked) || peer->gone
		                              ? shm_connect(shm, peer)
		                              : LINK_FULL;

		if (room != LINK_READY)
			return room;
	}
	payload->data = reserve_or_ask(peer, packet);
	if (!payload->data)
		return LINK_FULL;
	payload->copy =
		packet->length < COPY_TIMED_BYTES ? dma_memcpy : copy_chooser_begin(&peer->copies);
	return LINK_READY;
}

static bool reserve_in_backlog(struct shm_link *shm, struct shm_peer *peer,
                               const struct packet *packet, struct link_buffer *payload)
{
	payload->data = ring_reserve_backlog(&peer->out, packet);
	payload->copy = dma_memcpy;
	shm->reserved_backlog = payload->data;
	return shm->reserved_backlog;
}

enum link_room shm_reserve(struct link *link, struct link_path *path, const struct packet *packet,
                           struct link_buffer *payload)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);
	bool is_datagram = packet->transport == PACKET_UD;
	enum link_room room = LINK_FULL;

	shm->reserved_backlog = false;
	if (likely(!shm_burst_is_over(shm)) || is_datagram || packet_is_control(packet))
		room = reserve_in_ring(shm, peer, packet, payload);
	if (likely(room != LINK_FULL))
		return room;
	if (peer->out.memory && is_datagram)
		return reserve_in_backlog(shm, peer, packet, payload) ? LINK_READY : LINK_LOST;
	if (peer->out.memory && packet->opcode == PACKET_ACK &&
	    reserve_in_backlog(shm, peer, packet, payload))
		return LINK_READY;
	list_append(&shm->blocked, &peer->blocked);
	return LINK_FULL;
}

/*
 * Counts a large copy as a poll. While a program polls, it holds a lease that keeps peers from
 * waking the progress thread (see wake.c). A thread that is busy copying may not poll for so long
 * that the lease ends, and then each ACK would wake the progress thread, only for it to wait for
 * the engine's lock. A copy does not start a lease, since the program may have armed a CQ.
 */
static void end_large_copy(struct shm_link *shm, struct shm_peer *peer, uint32_t length)
{
	copy_chooser_end(&peer->copies, length, RING_BYTES);
	if (!shm->link.is_run_by_program || !load_relaxed(&shm->member.slot->lease))
		return;
	shm->link.needs_full_poll = true;
	shm_hint_activity(&shm->link, LINK_POLLING);
}

static ALWAYS_INLINE void note_loopback(struct shm_link *shm)
{
	shm->link.loopback_pending = true;
	shm_note_use(shm, shm->self);
}

void shm_commit(struct link *link, struct link_path *path, const struct packet *packet)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);

	if (packet->length >= COPY_TIMED_BYTES)
		end_large_copy(shm, peer, packet->length);
	if (unlikely(shm->reserved_backlog))
		ring_commit_backlog(&peer->out, packet);
	else
		ring_commit(&peer->out, packet);
	shm->burst_bytes += packet->length;
	if (peer == shm->self)
		note_loopback(shm);
	else
		shm_touch(shm, peer,
		          packet_is_one_sided(packet) ? TOUCH_SENT | TOUCH_SENT_ONE_SIDED
		                                      : TOUCH_SENT);
}

/* A packet does not overtake those of other QPs that wait for room. */
bool shm_send(struct link *link, struct link_path *path, const struct packet *packet,
              const void *payload)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);

	if (unlikely(!peer->out.memory || !list_is_empty(&peer->blocked) ||
	             !ring_send(&peer->out, packet, payload)))
		return false;
	if (unlikely(peer == shm->self))
		note_loopback(shm);
	else if (packet->opcode == PACKET_WRITE && packet_is_one_sided(packet))
		shm_notify(shm, peer, TOUCH_SENT | TOUCH_SENT_ONE_SIDED);
	else
		shm_notify(shm, peer, TOUCH_SENT);
	return true;
}

/* Also true when waiting is pointless, so that the waiters learn that their packets are lost. */
static bool is_unblocked(struct shm_link *shm, struct shm_peer *peer, struct link_sink *sink,
                         bool check_peer)
{
	static const struct packet largest = { .length = RING_MAX_PAYLOAD };
	bool may_connect = check_peer || peer->connects_next_run;

	peer->connects_next_run = false;
	if (check_peer)
		shm_peer_is_alive(shm, peer);
	if (peer->gone)
		return true;
	if (!peer->out.memory)
		return may_connect && shm_connect_in_turn(shm, peer, sink) != LINK_FULL;
	return reserve_or_ask(peer, &largest);
}

bool shm_resume_blocked(struct shm_link *shm, struct link_sink *sink, bool check_peers)
{
	struct list *last = shm->blocked.prev;
	bool resumed = false;

	/* A peer that blocks again goes to the end of the list, and waits for the next run. */
	for (struct list *node = NULL; node != last && !shm_burst_is_over(shm);) {
		node = list_pop(&shm->blocked);

		struct shm_peer *peer = container_of(node, struct shm_peer, blocked);

		if (is_unblocked(shm, peer, sink, check_peers)) {
			sink->writable(sink, &peer->path);
			resumed = true;
		} else {
			list_append(&shm->blocked, node);
		}
	}
	return resumed;
}
