/* The shared-memory link's own state. The engine's lock guards all of it but `struct shm_waker`. */
#pragma once

#include <pthread.h>

#include "fabric/mailbox.h"
#include "link/shm/copy.h"
#include "link/shm/ring.h"
#include "link/shm/shm.h"
#include "pin/pin.h"
#include "util/backoff.h"

/* Recent history of direct placement into one peer's memory; see direct.c. */
struct shm_placer {
	bool is_disabled;
	uint32_t chances;    /* counts requests, to send every so many as a trial packet */
	uint32_t run_length; /* requests that followed each other closely */
	uint64_t last_end_ns;
	bool has_retracted;
	uint64_t consumed_at_retraction; /* the outbound ring's `consumed` */
};

/* What this run has done with a peer, for flush() to follow up. */
enum shm_touch {
	TOUCH_SENT = 1 << 0,
	TOUCH_SENT_ONE_SIDED = 1 << 1,
	TOUCH_WROTE_DIRECTLY = 1 << 2,
	TOUCH_READ_DIRECTLY = 1 << 3,
	TOUCH_CONSUMED = 1 << 4,
};

/* The member that holds one slot of the fabric. It is reused for the slot's next generation. */
struct shm_peer {
	struct link_path path;
	uint32_t identity;
	struct fabric_slot *slot;
	bool gone;
	/* The identity whose end the peer monitor is waiting for, or 0. */
	uint32_t monitored_identity;
	struct ring_writer out; /* no memory until the two are connected */
	struct copy_chooser copies;
	struct ring_reader in;
	/* Replaces `in` once that ring, from an earlier generation, has been read. */
	struct ring_memory *next_in;
	bool connects_next_run;
	bool was_asked; /* we could not create the rings, and asked the peer to */
	bool has_asked; /* the peer could not, and asked us to */
	struct shm_placer placer;
	struct pin_user grantee;

	struct list known;
	struct list watched; /* each run looks at its ring */
	uint32_t idle_runs;

	struct list blocked; /* something waits for its ring, or for room there */

	/* Its rings have carried packets since they were last trimmed; see trim.c. */
	struct list used;
	uint64_t review_ns;
	uint32_t packets_before;

	uint8_t touches; /* enum shm_touch */
	struct shm_peer *next_touched;
};

/* Shared by the program's threads and the progress thread, with no lock. */
struct shm_waker {
	_Atomic uint64_t deadline_ns;
	_Atomic uint64_t sleeps_until_ns; /* 0 while the progress thread is awake */
	atomic_bool stopping;
	_Atomic pthread_t server;   /* the progress thread */
	atomic_uint polls_at_lapse; /* the link's `idle.polls` when the lease last ended */
	atomic_uint idle_polls;     /* since the last packet */
	_Atomic(struct fabric_slot *) partner; /* the peer that we last sent to */
	struct backoff yielding;
};

/* The thread that waits for peers to end; see cm.c. */
struct shm_peer_monitor {
	bool is_started;
	int liveness_pipe; /* our own */
	int epoll;
	pthread_t thread;
	struct list watches;
	unsigned watch_count;
	atomic_bool has_ended_peers;
};

struct shm_link {
	struct link link;
	struct fabric_member member;
	struct mailbox mailbox;
	bool mailbox_is_stuck;
	bool has_logged;
	struct shm_peer *self;
	struct list known;
	struct list watched;
	struct list blocked;
	struct shm_peer *touched;
	struct list used; /* in the order of their reviews */
	uint32_t runs;
	bool shares_cpu;        /* with the partner, as of the last flush */
	uint64_t next_check_ns; /* when to check blocked peers and a stuck mailbox again */
	uint32_t burst_bytes;   /* sent in this run */
	bool reserved_backlog;
	struct shm_waker waker;
	struct shm_peer_monitor monitor;
	enum direct_mode direct;
	struct copy_party party;
	struct direct_counters *counters;
	struct shm_peer *peers[FABRIC_SLOTS];
};

static inline struct shm_link *shm_link_of(struct link *link)
{
	return container_of(link, struct shm_link, link);
}

static inline struct shm_peer *shm_peer_of(struct link_path *path)
{
	return container_of(path, struct shm_peer, path);
}

static inline void shm_touch(struct shm_link *shm, struct shm_peer *peer, enum shm_touch touch)
{
	if (!peer->touches) {
		peer->next_touched = shm->touched;
		shm->touched = peer;
	}
	peer->touches |= (uint8_t)touch;
}

/*
 * Bounds a run, so that a long message to a fast reader does not hold the engine's lock for long.
 */
static inline bool shm_burst_is_over(const struct shm_link *shm)
{
	return shm->burst_bytes >= 2 * RING_BYTES;
}

/*
 * While a program polls, peers need not wake its progress thread. This says for which packets; see
 * wake.c.
 */
enum lease {
	LEASE_NONE,
	LEASE_COMPLETIONS, /* for packets that the program will poll for */
	LEASE_ALL,
};

/* peer.c */
struct shm_peer *shm_peer_look_up(struct shm_link *shm, uint32_t identity);
bool shm_peer_has_died(struct shm_link *shm, struct shm_peer *peer);
bool shm_peer_is_alive(struct shm_link *shm, struct shm_peer *peer);
void shm_peer_mark_dead(struct shm_peer *peer);
void shm_peer_close_inbound(struct shm_peer *peer);
void shm_peer_sweep(struct shm_link *shm);

/* connect.c */
enum link_room shm_connect(struct shm_link *shm, struct shm_peer *peer);
enum link_room shm_connect_in_turn(struct shm_link *shm, struct shm_peer *peer,
                                   struct link_sink *sink);
void shm_connect_soon(struct link *link, struct link_path *path);
void shm_answer_handshakes(struct shm_link *shm, struct link_sink *sink);

/* send.c */
enum link_room shm_reserve(struct link *link, struct link_path *path, const struct packet *packet,
                           struct link_buffer *payload);
void shm_commit(struct link *link, struct link_path *path, const struct packet *packet);
bool shm_send(struct link *link, struct link_path *path, const struct packet *packet,
              const void *payload);
bool shm_resume_blocked(struct shm_link *shm, struct link_sink *sink, bool check_peers);

/* receive.c */
enum link_poll_result shm_poll(struct link *link, struct link_sink *sink);
bool shm_receive(struct link *link, struct link_sink *sink);
void shm_watch(struct shm_link *shm, struct shm_peer *peer);

/* trim.c */
void shm_note_use(struct shm_link *shm, struct shm_peer *peer);
void shm_trim_idle_rings(struct shm_link *shm);
uint64_t shm_next_review_ns(const struct shm_link *shm);

/* notify.c. shm_notify() notifies one peer at once, and shm_flush() each that the run touched. */
void shm_notify(struct shm_link *shm, struct shm_peer *peer, enum shm_touch touches);
void shm_flush(struct link *link, uint64_t deadline_ns);

/* wake.c */
void shm_wake_peer(struct fabric_slot *slot, bool one_sided);
void shm_schedule(struct shm_link *shm, uint64_t deadline_ns);
void shm_note_one_sided(struct shm_link *shm, uint32_t packets);
/* Returns the number of polls so far. */
uint32_t shm_count_poll(struct shm_link *shm);
bool shm_partner_needs_cpu(const struct shm_link *shm);
void shm_hint_activity(struct link *link, enum link_activity activity);

/* cm.c */
extern const struct link_cm_ops shm_cm_ops;
bool shm_peer_monitor_report(struct shm_link *shm, struct link_sink *sink);
void shm_peer_monitor_stop(struct shm_link *shm);
void shm_peer_monitor_disown(struct shm_link *shm);
int shm_peer_monitor_take_over(struct shm_link *shm);

/* direct.c */
void shm_direct_close(struct shm_peer *peer);
