/*
 * The table that a fabric's members share: who is here, who owns which QP numbers, and how to wake
 * each member. A member is one engine of a device that a process has opened.
 *
 * Any member may be killed between any two stores, so nothing here is a lock that another waits
 * for. A member holds its slot by a lock on one byte of the file. The kernel drops that lock when
 * the member dies, and a member that joins later reuses the slot.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "ib/gid.h"
#include "ib/peer_state.h"
#include "util/base.h"

/* Covers the table, the rings and the handshakes. Change it when any of their layouts changes. */
#define FABRIC_LAYOUT 7U

enum {
	FABRIC_SLOTS = 4096,
	FABRIC_QPN_BLOCKS = 16384,
	FABRIC_QPNS_PER_BLOCK = 1024, /* of which every fourth is used */
};

/*
 * An identity has the slot's index in its low bits and the slot's generation above them, so it
 * names only one member.
 */
static inline uint32_t fabric_slot_index(uint32_t identity)
{
	return identity % FABRIC_SLOTS;
}

struct fabric_slot {
	/* Stored last on joining, and zeroed on leaving. A member that was killed leaves it set. */
	_Alignas(CACHE_LINE) atomic_uint identity;
	uint32_t generation;
	atomic_int pid; /* only a hint that the slot is taken: it may be of another namespace */
	atomic_uint address_version; /* changes after the GIDs or the owner have */
	uint32_t gid_count;
	_Atomic uint64_t multicast_classes; /* see link/link.h */
	struct gid gids[MAX_GIDS];
	_Atomic uint64_t capture_id; /* of the file in which it records what it sends, or 0 */
	/*
	 * The peers that a fault has cut off, and that must not learn when `blocked_peers_owner`
	 * ends. That may be an earlier owner of the slot.
	 */
	struct blocked_peers blocked_peers;
	atomic_uint blocked_peers_owner;

	/* How awake the member is; see link/shm/wake.c. */
	_Alignas(CACHE_LINE) atomic_uint asleep;
	atomic_uint lease; /* an enum lease: the program polls, so peers need not wake it */
	atomic_int cpu;
	atomic_uint served_by_pollers; /* one-sided packets in a row */
	/* WRITEs outside a stream, to peers on its own CPU */
	_Alignas(CACHE_LINE) atomic_uint lone_writes;

	/*
	 * Set by peers: a handshake is in the member's mailbox, or a bit is set in `ring_requests`.
	 */
	_Alignas(CACHE_LINE) atomic_uint has_handshake;
	/* Set by the member when it lacks the resources to accept a handshake. */
	atomic_uint mailbox_is_stuck;
	_Atomic uint64_t bell_words; /* which of `bells` may not be 0 */
	/* A bit for each peer: its ring, which the member is not watching, has packets. */
	_Alignas(CACHE_LINE) _Atomic uint64_t bells[FABRIC_SLOTS / 64];
	/*
	 * A bit for each peer: the peer cannot create the rings between them, and asks the member
	 * to.
	 */
	_Atomic uint64_t ring_requests[FABRIC_SLOTS / 64];
	/* A bit for each peer in a later slot: one of the two is creating their rings just now. */
	_Atomic uint64_t ring_makers[FABRIC_SLOTS / 64];
};

struct fabric_table {
	_Atomic uint64_t signature;
	atomic_uint next_block;
	/* Slots with file space; touching a later one could raise SIGBUS. */
	atomic_uint allocated_slots;
	atomic_uint next_slot_to_check; /* where the next member to join looks for dead owners */
	_Alignas(CACHE_LINE) atomic_uint block_owners[FABRIC_QPN_BLOCKS];
	struct fabric_slot slots[FABRIC_SLOTS];
};

struct fabric_member {
	struct fabric_table *table;
	struct fabric_slot *slot;
	uint32_t identity;
	int lock_fd;
	int folder_fd;
	char folder[PATH_MAX];
};

/* Returns 0, or an errno after saying why. */
int fabric_join(struct fabric_member *member, const char *fabric, const struct gid *gids,
                unsigned gid_count);

/* Peers take the member for dead from now on, though it keeps its slot. */
void fabric_mark_dead(struct fabric_member *member);
void fabric_leave(struct fabric_member *member);

/* In a forked child: lets go of the descriptors, which would hide the parent's death. */
void fabric_disown(struct fabric_member *member);

/* Makes a system call, unless that member has left cleanly. */
bool fabric_is_alive(const struct fabric_member *member, uint32_t identity);

/* Whether any member has that GID. */
bool fabric_has_address(const struct fabric_member *member, const struct gid *gid);

/* Returns 0 and the first number of a block, or ENOMEM. It is the member's until it goes. */
int fabric_lease_qpns(struct fabric_member *member, uint32_t *first_qpn);

static inline struct fabric_slot *fabric_slot_of(const struct fabric_member *member,
                                                 uint32_t identity)
{
	return &member->table->slots[fabric_slot_index(identity)];
}

/* Returns an identity, which may be a dead member's, or 0. */
static inline uint32_t fabric_owner_of(const struct fabric_member *member, uint32_t qpn)
{
	return member->table->block_owners[qpn / FABRIC_QPNS_PER_BLOCK % FABRIC_QPN_BLOCKS];
}
