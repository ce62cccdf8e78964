/*
 * Sets up the rings between two members (open devices; see fabric/table.h). Whichever member needs
 * them first creates both, so a member that has received a packet can always answer. If both create
 * a pair at once, each writes to a ring of its own pair.
 *
 * The data path needs no other system resources, and a program that sandboxes itself may later be
 * refused these. So the rings are created when a QP is connected, with spare descriptors if need
 * be. A member that still cannot create them asks its peer to.
 */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/shm/private.h"
#include "os/log.h"
#include "util/lock.h"

enum {
	HANDSHAKES_PER_RUN = 32,
	MAKER_WAIT_NS = 20000000,
	MAKER_PAUSE_NS = 20000,
	MAX_UNREAD_PACKETS = RING_SLOTS + RING_BACKLOG_BYTES / CACHE_LINE,
};

static void log_once(struct shm_link *shm, const char *what, int error)
{
	if (!shm->has_logged)
		log_line("cannot %s: %s", what, strerror(error));
	shm->has_logged = true;
}

static void announce_handshake(struct fabric_slot *slot)
{
	slot->has_handshake = 1;
	/* An idle poller reads only `bell_words`, where a bit with no bell does no harm. */
	atomic_fetch_or(&slot->bell_words, 1);
	shm_wake_peer(slot, true);
}

static int connect_to_self(struct shm_link *shm)
{
	int error = ring_create(&shm->self->out.memory);

	shm->self->in.memory = shm->self->out.memory;
	return error;
}

static int send_rings(struct shm_link *shm, struct shm_peer *peer, struct ring_pair *pair)
{
	int fd;
	int error = ring_pair_create(pair, &fd);

	if (error)
		return error;
	error = mailbox_send(&shm->member, &shm->mailbox, peer->identity, fd);
	close(fd);
	if (error) {
		ring_unmap(pair->out);
		ring_unmap(pair->in);
	}
	return error;
}

static int connect_to_other(struct shm_link *shm, struct shm_peer *peer)
{
	struct ring_pair pair;
	int error = peer->next_in ? EAGAIN : send_rings(shm, peer, &pair);

	if (error == EMFILE) {
		mailbox_release_spares(&shm->mailbox);
		error = send_rings(shm, peer, &pair);
	}
	mailbox_restock_spares(&shm->mailbox);
	if (error)
		return error;
	peer->out.memory = pair.out;
	if (peer->in.memory) {
		peer->next_in = pair.in;
		shm_watch(shm, peer);
	} else {
		peer->in.memory = pair.in;
	}
	announce_handshake(peer->slot);
	shm_peer_sweep(shm);
	return 0;
}

/* Asks the peer to create the rings. Returns whether they may yet arrive. */
static bool ask_for_rings(struct shm_link *shm, struct shm_peer *peer)
{
	uint32_t index = fabric_slot_index(shm->member.identity);

	if (!peer->was_asked) {
		atomic_fetch_or(&peer->slot->ring_requests[index / 64], UINT64_C(1) << index % 64);
		announce_handshake(peer->slot);
	}
	peer->was_asked = true;
	return !peer->has_asked && !shm->mailbox_is_stuck;
}

enum link_room shm_connect(struct shm_link *shm, struct shm_peer *peer)
{
	if (peer->gone)
		return LINK_LOST;

	int cancel = cancel_disable();
	int error = peer == shm->self ? connect_to_self(shm) : connect_to_other(shm, peer);

	cancel_restore(cancel);
	if (!error)
		return peer->gone ? LINK_LOST : LINK_READY;
	if (error == ECONNREFUSED || !fabric_is_alive(&shm->member, peer->identity)) {
		shm_peer_mark_dead(peer);
		return LINK_LOST;
	}
	if (error == EAGAIN || (peer != shm->self && ask_for_rings(shm, peer)))
		return LINK_FULL;
	log_once(shm, "make a ring to a peer", error);
	return LINK_LOST;
}

/*
 * Two ends often enter RTR together. They take turns here, so that each has its final rings, and
 * has granted direct access through them, before its verb returns. A peer that dies or stops in its
 * turn delays us only a little.
 */
enum link_room shm_connect_in_turn(struct shm_link *shm, struct shm_peer *peer,
                                   struct link_sink *sink)
{
	uint32_t ours = fabric_slot_index(shm->member.identity);
	uint32_t theirs = fabric_slot_index(peer->identity);
	uint32_t later = max_u32(ours, theirs);
	_Atomic uint64_t *makers =
		&shm->member.table->slots[min_u32(ours, theirs)].ring_makers[later / 64];
	uint64_t bit = UINT64_C(1) << later % 64;
	struct timespec pause = timespec_of(MAKER_PAUSE_NS);
	uint64_t end_ns = clock_now_ns() + MAKER_WAIT_NS;

	while ((atomic_fetch_or(makers, bit) & bit) && clock_now_ns() < end_ns)
		syscall(SYS_nanosleep, &pause, NULL);
	if (shm->member.slot->has_handshake)
		shm_answer_handshakes(shm, sink);

	enum link_room room = peer->out.memory ? LINK_READY : shm_connect(shm, peer);

	atomic_fetch_and(makers, ~bit);
	if (room == LINK_READY)
		sink->connected(sink, &peer->path);
	return room;
}

/* Defers the connection to the next round, since reading the mailbox needs the sink. */
void shm_connect_soon(struct link *link, struct link_path *path)
{
	struct shm_peer *peer = shm_peer_of(path);

	if (peer->out.memory)
		return;
	peer->connects_next_run = true;
	list_append(&shm_link_of(link)->blocked, &peer->blocked);
	link->needs_full_poll = true;
}

/* Delivers the ring's remaining packets. Its writer is dead, so no more can arrive. */
static void read_to_end(struct ring_reader *reader, struct shm_peer *peer, struct link_sink *sink)
{
	struct packet packet;
	const void *payload;

	for (uint32_t count = 0; reader->memory && count < MAX_UNREAD_PACKETS &&
	                         ring_read(reader, &packet, &payload) == RING_PACKET;
	     count++)
		sink->deliver(sink, &peer->path, &packet, payload);
}

static void adopt_rings(struct shm_link *shm, struct link_sink *sink, struct shm_peer *peer,
                        struct ring_pair pair)
{
	if (peer->out.memory || peer->gone)
		ring_unmap(pair.out);
	else
		peer->out.memory = pair.out;
	/*
	 * Each of these rings is from an earlier generation of the slot, or is one of ours that the
	 * peer will never use.
	 */
	read_to_end(&peer->in, peer, sink);
	read_to_end(&(struct ring_reader){ .memory = peer->next_in }, peer, sink);
	shm_peer_close_inbound(peer);
	peer->in.memory = pair.in;
	shm_watch(shm, peer);
	sink->connected(sink, &peer->path);
	shm_peer_sweep(shm);
}

/* Returns 0, EPROTO if `fd` is not a pair of rings, or the errno of a resource shortage. */
static int take_rings(struct shm_link *shm, struct link_sink *sink, uint32_t from, int fd)
{
	struct shm_peer *peer = shm_peer_look_up(shm, from);
	struct ring_pair pair;

	if (!from || peer == shm->self)
		return EPROTO;

	int error = peer ? ring_pair_map(&pair, fd) : ENOMEM;

	if (error)
		return error;
	if (peer->identity == from) {
		adopt_rings(shm, sink, peer, pair);
		return 0;
	}
	read_to_end(&(struct ring_reader){ .memory = pair.in }, peer, sink);
	ring_unmap(pair.out);
	ring_unmap(pair.in);
	return 0;
}

/*
 * Returns 0, EAGAIN if no handshake is waiting, or another errno, in which case the handshake stays
 * queued.
 */
static int answer_handshake(struct shm_link *shm, struct link_sink *sink)
{
	uint32_t from;
	int fd;
	int error = mailbox_peek(&shm->member, &shm->mailbox, &from, &fd);

	if (error == EMFILE) {
		mailbox_release_spares(&shm->mailbox);
		error = mailbox_peek(&shm->member, &shm->mailbox, &from, &fd);
	}
	if (!error) {
		error = take_rings(shm, sink, from, fd);
		close(fd);
	}
	if (error == EPROTO)
		log_once(shm, "map a peer's ring", error);
	if (error && error != EPROTO && error != EBADMSG)
		return error;
	mailbox_discard(&shm->mailbox);
	return 0;
}

static void answer_ring_requests(struct shm_link *shm)
{
	_Atomic uint64_t *words = shm->member.slot->ring_requests;

	for (uint32_t word = 0; word < FABRIC_SLOTS / 64; word++) {
		uint64_t bits = words[word] ? atomic_exchange(&words[word], 0) : 0;

		/* Visit each set bit, lowest first. */
		for (; bits; bits &= bits - 1) {
			uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(bits);
			struct shm_peer *peer =
				index < shm->member.table->allocated_slots
					? shm_peer_look_up(shm,
			                                   shm->member.table->slots[index].identity)
					: NULL;

			if (!peer)
				continue;
			peer->has_asked = true;
			shm_connect_soon(&shm->link, &peer->path);
		}
	}
}

void shm_answer_handshakes(struct shm_link *shm, struct link_sink *sink)
{
	struct fabric_slot *slot = shm->member.slot;
	int cancel = cancel_disable();
	int error = 0;

	slot->has_handshake = 0;
	for (unsigned count = 0; !error && count < HANDSHAKES_PER_RUN; count++)
		error = answer_handshake(shm, sink);
	mailbox_restock_spares(&shm->mailbox);
	if (!error)
		slot->has_handshake = 1;
	slot->mailbox_is_stuck = shm->mailbox_is_stuck = error && error != EAGAIN;
	if (shm->mailbox_is_stuck)
		log_once(shm, "accept a peer's ring yet", error);
	answer_ring_requests(shm);
	cancel_restore(cancel);
}
