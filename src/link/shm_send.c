/* Sending, and what happens when a ring is full: RC and UC wait, and UD is queued up to a limit. */
#include <stdlib.h>

#include "link/shm_private.h"
#include "util/dma.h"

enum {
	BACKLOG_LIMIT = 16 * 1024 * 1024
}; /* bytes, for one peer */

struct shm_datagram {
	struct list link;
	struct packet packet;
	uint8_t payload[];
};

static uint32_t size_of(const struct packet *packet)
{
	return (uint32_t)sizeof(struct shm_datagram) + packet->length;
}

/* On failure the reader is sure to see our flag once it has made room. */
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
		/* If its mailbox was full a moment ago, wait for the next check. */
		enum link_room room = list_is_empty(&peer->blocked) || peer->gone
		                              ? shm_peer_connect(shm, peer)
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

static enum link_room reserve_in_backlog(struct shm_link *shm, struct shm_peer *peer,
                                         const struct packet *packet, struct link_buffer *payload)
{
	if (peer->backlog_bytes + size_of(packet) > BACKLOG_LIMIT)
		return LINK_LOST;
	shm->reserved = malloc(size_of(packet));
	if (!shm->reserved)
		return LINK_LOST;
	*payload = (struct link_buffer){ .data = shm->reserved->payload, .copy = dma_memcpy };
	return LINK_READY;
}

enum link_room shm_reserve(struct link *link, struct link_path *path, const struct packet *packet,
                           struct link_buffer *payload)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);
	bool is_datagram = packet->transport == PACKET_UD;
	enum link_room room = LINK_FULL;

	if (unlikely(shm->reserved)) {
		free(shm->reserved);
		shm->reserved = NULL;
	}
	if (!is_datagram || list_is_empty(&peer->backlog))
		room = reserve_in_ring(shm, peer, packet, payload);
	if (likely(room != LINK_FULL))
		return room;
	list_append(&shm->blocked, &peer->blocked);
	return is_datagram ? reserve_in_backlog(shm, peer, packet, payload) : LINK_FULL;
}

static void commit_to_ring(struct shm_link *shm, struct shm_peer *peer, const struct packet *packet)
{
	ring_commit(&peer->out, packet);
	if (peer == shm->self) {
		shm->link.loopback_pending = true;
		return;
	}
	peer->sent = true;
	peer->sent_one_sided |= packet_is_one_sided(packet);
	list_append(&shm->touched, &peer->touched);
}

/*
 * A thread that is busy copying may not poll for a whole nap. If it lost its lease, each ACK would
 * wake the progress thread, only for that to wait for it. So a copy counts as a poll, but it takes
 * no lease: the program may have armed a CQ.
 */
static void end_large_copy(struct shm_link *shm, struct shm_peer *peer, uint32_t length)
{
	copy_chooser_end(&peer->copies, length, RING_BYTES);
	if (!shm->link.is_attended || !load_relaxed(&shm->member.slot->lease))
		return;
	shm->link.is_owed_poll = true;
	shm_attend(&shm->link, LINK_POLLING);
}

void shm_commit(struct link *link, struct link_path *path, const struct packet *packet)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_peer *peer = shm_peer_of(path);
	struct shm_datagram *datagram = shm->reserved;

	if (likely(!datagram)) {
		if (packet->length >= COPY_TIMED_BYTES)
			end_large_copy(shm, peer, packet->length);
		commit_to_ring(shm, peer, packet);
		return;
	}
	shm->reserved = NULL;
	datagram->packet = *packet;
	list_init(&datagram->link);
	list_append(&peer->backlog, &datagram->link);
	peer->backlog_bytes += size_of(packet);
}

static struct shm_datagram *pop_backlog(struct shm_peer *peer)
{
	struct shm_datagram *datagram =
		container_of(list_pop(&peer->backlog), struct shm_datagram, link);

	peer->backlog_bytes -= size_of(&datagram->packet);
	return datagram;
}

void shm_drop_backlog(struct shm_peer *peer)
{
	while (!list_is_empty(&peer->backlog))
		free(pop_backlog(peer));
}

/* Returns whether the ring can now take a packet of any size. */
static bool drain_backlog(struct shm_link *shm, struct shm_peer *peer)
{
	static const struct packet largest = { .length = RING_MAX_PAYLOAD };

	while (!list_is_empty(&peer->backlog)) {
		struct shm_datagram *datagram =
			container_of(peer->backlog.next, struct shm_datagram, link);
		void *payload = reserve_or_ask(peer, &datagram->packet);

		if (!payload)
			return false;
		dma_memcpy(payload, datagram->payload, datagram->packet.length);
		commit_to_ring(shm, peer, &datagram->packet);
		free(pop_backlog(peer));
	}
	return reserve_or_ask(peer, &largest);
}

/* Also true when waiting is pointless, so that the waiters learn that their packets are lost. */
static bool is_unblocked(struct shm_link *shm, struct shm_peer *peer, bool check_peer)
{
	if (check_peer)
		shm_peer_is_alive(shm, peer);
	if (peer->gone)
		return true;
	if (!peer->out.memory) {
		enum link_room room = check_peer ? shm_peer_connect(shm, peer) : LINK_FULL;

		if (room == LINK_LOST)
			shm_drop_backlog(peer);
		if (room != LINK_READY)
			return room == LINK_LOST;
	}
	return drain_backlog(shm, peer);
}

bool shm_resume_blocked(struct shm_link *shm, struct link_sink *sink, bool check_peers)
{
	struct list *last = shm->blocked.prev;
	bool resumed = false;

	/* A peer that blocks again goes to the end of the list, and waits for the next run. */
	for (struct list *node = NULL; node != last;) {
		node = list_pop(&shm->blocked);

		struct shm_peer *peer = container_of(node, struct shm_peer, blocked);

		if (is_unblocked(shm, peer, check_peers)) {
			sink->writable(sink, &peer->path);
			resumed = true;
		} else {
			list_append(&shm->blocked, node);
		}
	}
	return resumed;
}
