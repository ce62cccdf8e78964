/*
 * Receiving. Each run reads only the rings that were recently busy, which are called watched. The
 * writer of any other ring sets its bit in our slot's `bells`, so idle peers cost nothing.
 */
#include "link/shm/private.h"
#include "os/log.h"

enum {
	BATCH_PACKETS = 64,
	BATCH_BYTES = 256 * 1024,
	IDLE_RUNS = 512, /* or polls, after which a ring is no longer watched */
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

static COLD void stop_watching(struct shm_peer *peer)
{
	store_relaxed(&peer->in.memory->watched, 0);
	/* After this fence, we see the packet of any writer that still saw the ring as watched. */
	store_load_fence();
	if (ring_has_packet(&peer->in))
		store_relaxed(&peer->in.memory->watched, 1);
	else
		list_remove(&peer->watched);
}

static COLD void reject(struct shm_peer *peer)
{
	log_line("a peer wrote garbage into its ring; its connections with this process will fail");
	peer->in.memory->rejected = 1;
	shm_peer_close_inbound(peer);
	shm_peer_mark_dead(peer);
}

/* Returns how many packets there were. */
static ALWAYS_INLINE uint32_t read_batch(struct shm_link *shm, struct shm_peer *peer,
                                         struct link_sink *sink)
{
	uint32_t packets = 0;
	uint32_t bytes = 0;
	uint32_t one_sided = 0;
	bool has_claim = false;

	do {
		struct packet packet;
		const void *payload;
		enum ring_state state = ring_read(&peer->in, &packet, &payload);

		if (unlikely(state == RING_GARBAGE)) {
			reject(peer);
			return packets;
		}
		if (state != RING_PACKET)
			break;
		if (packet_is_one_sided(&packet)) {
			if (!has_claim && packet.transport == PACKET_RC &&
			    !(has_claim = ring_claim(&peer->in, &packet, peer->gone)))
				break;
			one_sided++;
		}
		sink->deliver(sink, &peer->path, &packet, payload);
		ring_release(&peer->in);
		packets++;
		bytes += packet.length;
	} while (ring_has_packet(&peer->in) && packets < BATCH_PACKETS && bytes < BATCH_BYTES);
	if (!one_sided)
		return packets;
	if (has_claim)
		ring_end_claim(&peer->in);
	if (peer != shm->self)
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

static COLD void switch_to_next_ring(struct shm_link *shm, struct shm_peer *peer,
                                     struct link_sink *sink)
{
	struct ring_memory *next = peer->next_in;

	peer->next_in = NULL;
	shm_peer_close_inbound(peer);
	peer->in.memory = next;
	shm_watch(shm, peer);
	sink->connected(sink, &peer->path);
}

static bool read_watched_rings(struct shm_link *shm, struct link_sink *sink)
{
	bool any = false;

	list_for_each_safe(node, &shm->watched) {
		struct shm_peer *peer = container_of(node, struct shm_peer, watched);

		if (read_batch(shm, peer, sink)) {
			shm_touch(shm, peer, TOUCH_CONSUMED);
			peer->idle_runs = 0;
			any = true;
		} else if (unlikely(peer->next_in)) {
			switch_to_next_ring(shm, peer, sink);
			any = true;
		} else if (peer->in.memory && ++peer->idle_runs > IDLE_RUNS) {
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

/* The ring goes to the end of the list, so that a busy peer does not starve the others. */
static NOINLINE enum link_poll_result deliver_batch(struct shm_link *shm, struct shm_peer *peer,
                                                    struct link_sink *sink)
{
	if (peer->watched.next != &shm->watched) {
		list_remove(&peer->watched);
		list_append(&shm->watched, &peer->watched);
	}
	peer->idle_runs = 0;
	shm->link.is_run_by_program = true;
	read_batch(shm, peer, sink);
	shm_notify(shm, peer, TOUCH_CONSUMED);
	return LINK_DELIVERED;
}

static NOINLINE enum link_poll_result find_no_input(struct shm_link *shm)
{
	const struct fabric_slot *slot = shm->member.slot;

	if (shm->shares_cpu && shm_partner_needs_cpu(shm))
		return LINK_AWAITS_CPU;
	/*
	 * A ring can be unmapped, so pollers may do without the lock only while none is watched. A
	 * socket has no word that they could look at.
	 */
	if (list_is_empty(&shm->watched) && load_relaxed(&slot->lease) && !shm->link.network)
		store_relaxed(&shm->link.idle.input, &slot->bell_words);
	return LINK_NO_INPUT;
}

/* Reads at most one watched ring. The rest of what shm_receive() does can wait for a run. */
enum link_poll_result shm_poll(struct link *link, struct link_sink *sink)
{
	struct shm_link *shm = shm_link_of(link);

	if (unlikely(shm_count_poll(shm) % HW_POLLS_PER_RUN == 0 ||
	             load_relaxed(&shm->member.slot->bell_words) || !list_is_empty(&shm->blocked)))
		return LINK_NEEDS_RUN;
	list_for_each(node, &shm->watched) {
		struct shm_peer *peer = container_of(node, struct shm_peer, watched);

		if (ring_has_packet(&peer->in))
			return deliver_batch(shm, peer, sink);
		peer->idle_runs++;
	}
	return find_no_input(shm);
}
