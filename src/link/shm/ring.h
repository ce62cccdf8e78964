/*
 * A one-way ring of packets in memory that two processes share.
 *
 * Each packet has a slot of one cache line, which holds a small payload too; a larger one lies in a
 * ring of bytes. The writer stamps the slot last, so a small message costs the reader one cache
 * miss and a writer that dies halfway leaves nothing to be seen. Each side keeps its own position
 * in private memory and checks whatever it reads of the other's.
 *
 * A packet that may not wait for room goes to the backlog, a large queue whose pages exist only
 * while it is in use. The reader takes packets from both in the order in which they were written.
 */
#pragma once

#include "link/link.h"
#include "link/shm/remote_copy.h"
#include "util/barrier.h"

enum {
	RING_SLOTS = 1024,
	RING_CONTROL_SLOTS = 128, /* that only control packets may take */
	RING_BYTES = 512 * 1024,
	RING_MAX_PAYLOAD = 32 * 1024,
	RING_SMALL_PAYLOAD = 16,
	RING_BACKLOG_BYTES = 16 * 1024 * 1024,
};

struct ring_slot {
	atomic_uint stamp; /* one more than the packet's number */
	/* The payload's offset in the byte ring, before it is reduced modulo the size. */
	uint32_t position;
	struct packet packet;
	uint8_t small[RING_SMALL_PAYLOAD];
};

_Static_assert(sizeof(struct ring_slot) == CACHE_LINE, "a slot is one cache line");

struct backlog_entry {
	uint32_t follows; /* how many packets the ring had carried before this one */
	struct packet packet;
	uint8_t payload[];
};

enum ring_claim {
	CLAIM_NONE,
	CLAIM_READER,
	CLAIM_WRITER,
};

/* Fields are two lines apart, since processors fetch lines in pairs. */
struct ring_memory {
	/*
	 * The reader writes the first four fields. While `watched` is set, the reader polls this
	 * ring, so the writer need not flag it in the reader's `bells` (see receive.c).
	 */
	_Alignas(2 * CACHE_LINE) atomic_uint watched;
	/* The reader found garbage, and has stopped. */
	atomic_uint rejected;
	/* Packets in the low half, bytes in the high half. */
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t consumed;
	atomic_uint backlog_consumed;
	/* Either side takes it, to serve or to retract one-sided requests. An enum ring_claim. */
	_Alignas(2 * CACHE_LINE) atomic_uint claim;
	/* Set by the writer, cleared by the reader. */
	_Alignas(2 * CACHE_LINE) atomic_uint wants_room;
	/* Written by the writer. */
	_Alignas(2 * CACHE_LINE) atomic_uint backlog_written;

	/* For the writer to copy straight into the reader's memory; see link/grants.h. */
	_Alignas(2 * CACHE_LINE) struct copy_slot copy;
	_Alignas(2 * CACHE_LINE) struct copy_party target;
	struct grants grants;

	_Alignas(2 * CACHE_LINE) struct ring_slot slots[RING_SLOTS];
	_Alignas(4096) uint8_t bytes[RING_BYTES];
	/* An entry is never split: it runs on past RING_BACKLOG_BYTES instead. */
	uint8_t backlog[RING_BACKLOG_BYTES + sizeof(struct backlog_entry) + RING_MAX_PAYLOAD];
};

struct ring_writer {
	struct ring_memory *memory;
	uint32_t packets;
	uint32_t bytes;
	uint32_t backlog;
	uint64_t consumed; /* the reader's `consumed`, as last loaded */
};

struct ring_reader {
	struct ring_memory *memory;
	uint32_t packets;
	uint32_t bytes;
	uint32_t backlog;
};

/* The two rings between two members, as one of them sees them. They share one file. */
struct ring_pair {
	struct ring_memory *out;
	struct ring_memory *in;
};

enum ring_state {
	RING_EMPTY,
	RING_PACKET,
	RING_GARBAGE,
};

/* These return 0 or an errno. The first makes a ring within this process. */
int ring_create(struct ring_memory **memory);
/* The caller closes `fd`, once it has sent it to the peer, which maps it. */
int ring_pair_create(struct ring_pair *pair, int *fd);
int ring_pair_map(struct ring_pair *pair, int fd);
void ring_unmap(struct ring_memory *memory);

/* Returns where to put the payload, or NULL if there is no room. */
void *ring_reserve(struct ring_writer *writer, const struct packet *packet);
void ring_commit(struct ring_writer *writer, const struct packet *packet);

/* Reserves, copies the payload and commits. Returns false if there is no room. */
bool ring_send(struct ring_writer *writer, const struct packet *packet, const void *payload);

/* Like ring_reserve(), but in the backlog. */
void *ring_reserve_backlog(struct ring_writer *writer, const struct packet *packet);
void ring_commit_backlog(struct ring_writer *writer, const struct packet *packet);

/*
 * Addresses a QP's unread requests to no QP, if the first of them has that PSN and the reader is
 * not serving a one-sided request just now. Returns whether it did.
 */
bool ring_retract(struct ring_writer *writer, uint32_t source_qpn, uint32_t first_psn);

/* Whether the reader has released every packet. */
bool ring_is_drained(const struct ring_writer *writer);

/* Gives the pages of a drained ring back to the system. They return as they are written. */
void ring_trim(struct ring_writer *writer);

static inline uint32_t ring_unread_packets(const struct ring_writer *writer)
{
	return writer->packets - (uint32_t)load_relaxed(&writer->memory->consumed);
}

/* Whether the reader has given up, or claims to have read what was never written. */
bool ring_is_broken(const struct ring_writer *writer);

/* Copies and checks the next packet. Its payload stays valid until ring_release(). */
enum ring_state ring_read(struct ring_reader *reader, struct packet *packet, const void **payload);

/*
 * The reader calls this before it serves a WRITE or READ that it has just read, unless it has the
 * claim already. It updates the packet, which may have been retracted. If the writer has the claim,
 * it puts the packet back and returns false.
 */
bool ring_claim(struct ring_reader *reader, struct packet *packet, bool is_writer_dead);

static inline void ring_end_claim(struct ring_reader *reader)
{
	store_release(&reader->memory->claim, CLAIM_NONE);
}

static inline bool ring_has_packet(const struct ring_reader *reader)
{
	return load_relaxed(&reader->memory->slots[reader->packets % RING_SLOTS].stamp) ==
	               reader->packets + 1 ||
	       load_relaxed(&reader->memory->backlog_written) != reader->backlog;
}

static inline void ring_release(struct ring_reader *reader)
{
	/* Pair with the loads in ring_reserve(), ring_reserve_backlog() and ring_is_drained(). */
	store_release(&reader->memory->backlog_consumed, reader->backlog);
	store_release(&reader->memory->consumed, (uint64_t)reader->bytes << 32 | reader->packets);
}
