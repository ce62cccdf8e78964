/*
 * Receiving. Each run reads only the rings that were recently busy, which are called watched. The
 * writer of any other ring sets its bit in our slot's `bells`, so idle peers cost nothing.
 */
#include "link/shm/private.h"
#include "os/log.h"

enum {
	BATCH_PACKETS = 64,
	BATCH_BYTES = 256 * 1024,
	STREAM_PAUSE_NS = 5000,
	IDLE_RUNS = 256, /* after which a ring is no longer watched */
	/* Counts only a poller's runs; trimming is this rare because it reads the clock. */
	RUNS_PER_TRIM = 256,
	CHECK_MS = 20, /* between looks at whether a peer with a full ring still lives */
};

void shm_watch(struct shm_link *shm, struct shm_peer *peer)
{
	peer->idle_runs = 0;
	if (!list_is_empty(&peer->watched))
		return;
	list_append(&shm->watched, &peer->watched);
	store_relaxed(&peer->in.memory->watched, 1);
}

static void stop_watching(struct shm_peer *peer)
{
	store_relaxed(&peer->in.memory->watched, 0);
	/* After this fence, we see the packet of any writer that still saw the ring as watched. */
	store_load_fence();
	if (ring_has_packet(&peer->in))
		store_relaxed(&peer->in.memory->watched, 1);
	else
		list_remove(&peer->watched);
}

static void reject(struct shm_peer *peer)
{
	log_line("a peer wrote garbage into its ring; its connections with this process will fail");
	peer->in.memory->rejected = 1;
	shm_peer_close_inbound(peer);
	shm_peer_mark_dead(peer);
}

/*
 * A reader that keeps up with a stream takes each slot's cache line away from the writer, and
 * acknowledges every packet. Waiting for a few packets to gather costs both sides far less.
 */
static void let_stream_gather(struct shm_peer *peer)
{
	while (clock_now_ns() < peer->next_read_ns)
		;
	peer->next_read_ns = 0;
}

/* Returns how many packets there were. */
static uint32_t read_batch(struct shm_link *shm, struct shm_peer *peer, struct link_sink *sink)
{
	uint32_t packets = 0;
	uint32_t bytes = 0;
	uint32_t one_sided = 0;
	bool is_stream = false;

	if (peer->next_read_ns)
		let_stream_gather(peer);
	for (; packets < BATCH_PACKETS && bytes < BATCH_BYTES; packets++) {
		struct packet packet;
		const void *payload;
		enum ring_state state = ring_read(&peer->in, &packet, &payload);

		if (unlikely(state == RING_GARBAGE))
			reject(peer);
		if (state != RING_PACKET)
			break;

		sink->deliver(sink, &peer->path, &packet, payload);
		ring_release(&peer->in);
		bytes += packet.length;
		one_sided += packet_is_one_sided(&packet);
		is_stream = packet.flags & PACKET_IN_STREAM;
	}
	if (packets == 0 || peer == shm->self)
		return packets;
	if (is_stream && packets < BATCH_PACKETS / 4)
		peer->next_read_ns = clock_now_ns() + STREAM_PAUSE_NS;
	peer->consumed = true;
	list_append(&shm->touched, &peer->touched);
	if (one_sided)
		shm_note_one_sided(shm, one_sided);
	return packets;
}

/* Watches each ring whose writer has set its bit. `x &= x - 1` clears the lowest set bit. */
static void answer_bells(struct shm_link *shm)
{
	struct fabric_slot *slot = shm->member.slot;

	for (uint64_t words = atomic_exchange(&slot->bell_words, 0); words; words &= words - 1) {
		int word = __builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&slot->bells[word], 0); bits;
		     bits &= bits - 1) {
			struct shm_peer *peer = shm->peers[word * 64 + __builtin_ctzll(bits)];

			if (peer && peer->in.memory && peer != shm->self)
				shm_watch(shm, peer);
		}
	}
}

static void switch_to_next_ring(struct shm_link *shm, struct shm_peer *peer)
{
	struct ring_memory *next = peer->next_in;

	peer->next_in = NULL;
	shm_peer_close_inbound(peer);
	peer->in.memory = next;
	shm_watch(shm, peer);
}

static bool read_watched_rings(struct shm_link *shm, struct link_sink *sink)
{
	bool any = false;

	list_for_each_safe(node, &shm->watched) {
		struct shm_peer *peer = container_of(node, struct shm_peer, watched);
		bool is_alone = node->next == node->prev;

		if (read_batch(shm, peer, sink)) {
			peer->idle_runs = 0;
			any = true;
		} else if (unlikely(peer->next_in)) {
			switch_to_next_ring(shm, peer);
			any = true;
		} else if (!is_alone && peer->in.memory && ++peer->idle_runs > IDLE_RUNS) {
			stop_watching(peer);
		}
	}
	return any;
}

static bool check_is_due(struct shm_link *shm)
{
	uint64_t now_ns = clock_now_ns();

	if (now_ns < shm->next_check_ns)
		return false;
	shm->next_check_ns = now_ns + CHECK_MS * NS_PER_MS;
	return true;
}

bool shm_receive(struct link *link, struct link_sink *sink)
{
	struct shm_link *shm = shm_link_of(link);
	struct fabric_slot *slot = shm->member.slot;
	bool check = (!list_is_empty(&shm->blocked) || shm->mailbox_is_stuck) && check_is_due(shm);

	if (unlikely(load_relaxed(&slot->has_handshake) || (check && shm->mailbox_is_stuck)))
		shm_answer_handshakes(shm, sink);
	if (load_relaxed(&slot->bell_words))
		answer_bells(shm);

	bool worked = read_watched_rings(shm, sink);

	if (link->loopback_pending) {
		worked |= read_batch(shm, shm->self, sink) > 0;
		link->loopback_pending = ring_has_packet(&shm->self->in);
	}
	if (!list_is_empty(&shm->blocked))
		worked |= shm_resume_blocked(shm, sink, check);
	if (unlikely(load_relaxed(&shm->monitor.has_ended_peers)))
		worked |= shm_peer_monitor_report(shm, sink);
	if (!link->is_run_by_program || ++shm->runs % RUNS_PER_TRIM == 0)
		shm_trim_idle_rings(shm);
	return worked;
}
