/*
 * Maps the shared-memory rings between two processes, and writes and reads their packets. See
 * ring.h.
 */
#include "link/shm/ring.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/streams.h"

/* Where the second ring of a pair lies in their file. No page is larger than 64 KiB. */
#define RING_STRIDE ((off_t)align_up(sizeof(struct ring_memory), 64 * 1024))

static int map(struct ring_memory **memory, int fd, off_t offset)
{
	int flags = MAP_SHARED | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
	size_t size = sizeof(**memory);
	void *mapping = mmap(NULL, size, PROT_NONE, flags, fd, offset);

	if (mapping == MAP_FAILED)
		return errno;
	/* After mlockall(), a mapping that was accessible at once would be filled and pinned. */
	syscall(SYS_munlock, mapping, size);
	if (mprotect(mapping, size, PROT_READ | PROT_WRITE)) {
		munmap(mapping, size);
		return ENOMEM;
	}
	/* A forked child must not keep its parent's rings alive. */
	madvise(mapping, size, MADV_DONTFORK);
	/* A core dump or a huge page would fill it too. */
	madvise(mapping, size, MADV_DONTDUMP);
	madvise(mapping, size, MADV_NOHUGEPAGE);
	*memory = mapping;
	return 0;
}

static int map_pair(struct ring_pair *pair, int fd, bool is_creator)
{
	int error = map(&pair->out, fd, is_creator ? 0 : RING_STRIDE);

	if (error)
		return error;
	error = map(&pair->in, fd, is_creator ? RING_STRIDE : 0);
	if (error)
		ring_unmap(pair->out);
	return error;
}

int ring_create(struct ring_memory **memory)
{
	return map(memory, -1, 0);
}

int ring_pair_create(struct ring_pair *pair, int *fd)
{
	*fd = FD_AVOIDING_STDIO(memfd_create("shadownic-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0)
		return errno;

	bool sized =
		ftruncate(*fd, 2 * RING_STRIDE) == 0 && fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
	int error = sized ? map_pair(pair, *fd, true) : errno;

	if (error)
		close(*fd);
	return error;
}

/* A file that is short, or could become so, would raise SIGBUS here. */
int ring_pair_map(struct ring_pair *pair, int fd)
{
	struct stat status;
	int seals = fcntl(fd, F_GET_SEALS);

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    status.st_size != 2 * RING_STRIDE)
		return EPROTO;
	return map_pair(pair, fd, false);
}

void ring_unmap(struct ring_memory *memory)
{
	if (memory)
		munmap(memory, sizeof(*memory));
}

/* A payload is never split: it skips the end of the ring instead. */
static uint32_t position_for(const struct ring_writer *writer, uint32_t length)
{
	bool fits = writer->bytes % RING_BYTES + length <= RING_BYTES;

	return fits ? writer->bytes : align_up(writer->bytes, RING_BYTES);
}

static bool has_room(const struct ring_writer *writer, const struct packet *packet)
{
	uint32_t slots = packet_is_control(packet) ? RING_SLOTS : RING_SLOTS - RING_CONTROL_SLOTS;
	uint32_t end = position_for(writer, packet->length) + packet->length;

	if (writer->packets - (uint32_t)writer->consumed >= slots)
		return false;
	return packet->length <= RING_SMALL_PAYLOAD ||
	       end - (uint32_t)(writer->consumed >> 32) <= RING_BYTES;
}

void *ring_reserve(struct ring_writer *writer, const struct packet *packet)
{
	struct ring_memory *memory = writer->memory;

	assert(packet->length <= RING_MAX_PAYLOAD);
	if (!has_room(writer, packet)) {
		writer->consumed = load_acquire(&memory->consumed);
		if (!has_room(writer, packet))
			return NULL;
	}
	if (packet->length <= RING_SMALL_PAYLOAD)
		return memory->slots[writer->packets % RING_SLOTS].small;
	return memory->bytes + position_for(writer, packet->length) % RING_BYTES;
}

void ring_commit(struct ring_writer *writer, const struct packet *packet)
{
	struct ring_slot *slot = &writer->memory->slots[writer->packets % RING_SLOTS];

	if (packet->length > RING_SMALL_PAYLOAD) {
		uint32_t position = position_for(writer, packet->length);

		assert(position % CACHE_LINE == 0);
		assert(position % RING_BYTES + packet->length <= RING_BYTES);
		slot->position = position;
		writer->bytes = position + align_up(packet->length, CACHE_LINE);
	}
	slot->packet = *packet;
	/* Pairs with the load in ring_read(). */
	store_release(&slot->stamp, ++writer->packets);
}

static NOINLINE bool reserve_copy_and_commit(struct ring_writer *writer,
                                             const struct packet *packet, const void *payload)
{
	void *room = ring_reserve(writer, packet);

	if (!room)
		return false;
	dma_memcpy(room, payload, packet->length);
	ring_commit(writer, packet);
	return true;
}

ALWAYS_INLINE bool ring_send(struct ring_writer *writer, const struct packet *packet,
                             const void *payload)
{
	struct ring_slot *slot = &writer->memory->slots[writer->packets % RING_SLOTS];

	if (packet->length > RING_SMALL_PAYLOAD ||
	    unlikely(writer->packets - (uint32_t)writer->consumed >=
	             RING_SLOTS - RING_CONTROL_SLOTS))
		return reserve_copy_and_commit(writer, packet, payload);
	dma_copy_small(slot->small, payload, packet->length);
	slot->packet = *packet;
	store_release(&slot->stamp, ++writer->packets);
	return true;
}

static struct backlog_entry *entry_at(struct ring_memory *memory, uint32_t position)
{
	/* Each side passes its own private position. */
	assert(position % CACHE_LINE == 0);
	return (struct backlog_entry *)(memory->backlog + position % RING_BACKLOG_BYTES);
}

static uint32_t entry_bytes(const struct packet *packet)
{
	return align_up((uint32_t)sizeof(struct backlog_entry) + packet->length, CACHE_LINE);
}

void *ring_reserve_backlog(struct ring_writer *writer, const struct packet *packet)
{
	uint32_t used = writer->backlog - load_acquire(&writer->memory->backlog_consumed);

	assert(packet->length <= RING_MAX_PAYLOAD);
	if (used > RING_BACKLOG_BYTES - entry_bytes(packet))
		return NULL;
	return entry_at(writer->memory, writer->backlog)->payload;
}

void ring_commit_backlog(struct ring_writer *writer, const struct packet *packet)
{
	struct backlog_entry *entry = entry_at(writer->memory, writer->backlog);

	entry->follows = writer->packets;
	entry->packet = *packet;
	writer->backlog += entry_bytes(packet);
	/* Pairs with the load in ring_read(). */
	store_release(&writer->memory->backlog_written, writer->backlog);
}

static bool take_claim(struct ring_memory *memory, enum ring_claim side)
{
	uint32_t none = CLAIM_NONE;

	return atomic_compare_exchange_strong(&memory->claim, &none, side);
}

/* The reader cannot pass the first request, which is one-sided, without the claim. */
bool ring_retract(struct ring_writer *writer, uint32_t source_qpn, uint32_t first_psn)
{
	struct ring_memory *memory = writer->memory;
	bool has_retracted = false;

	if (!take_claim(memory, CLAIM_WRITER))
		return false;
	for (uint32_t unread = min_u32(ring_unread_packets(writer), RING_SLOTS); unread; unread--) {
		struct packet *packet =
			&memory->slots[(writer->packets - unread) % RING_SLOTS].packet;

		if (packet->transport != PACKET_RC || packet->source_qpn != source_qpn ||
		    !packet_is_request(packet) || !packet->dest_qpn)
			continue;
		if (!has_retracted && packet->psn != first_psn)
			break;
		packet->dest_qpn = 0;
		has_retracted = true;
	}
	store_release(&memory->claim, CLAIM_NONE);
	return has_retracted;
}

NOINLINE bool ring_claim(struct ring_reader *reader, struct packet *packet, bool is_writer_dead)
{
	if (!take_claim(reader->memory, CLAIM_READER) && !is_writer_dead) {
		reader->packets--;
		return false;
	}
	packet->dest_qpn =
		reader->memory->slots[(reader->packets - 1) % RING_SLOTS].packet.dest_qpn;
	return true;
}

bool ring_is_drained(const struct ring_writer *writer)
{
	return (uint32_t)load_acquire(&writer->memory->consumed) == writer->packets &&
	       load_acquire(&writer->memory->backlog_consumed) == writer->backlog;
}

void ring_trim(struct ring_writer *writer)
{
	struct ring_memory *memory = writer->memory;
	/* A slot of zeroes reads as empty, except to a reader whose next stamp wraps round to 0. */
	bool keeps_slots = writer->packets > UINT32_MAX - RING_SLOTS;
	uint8_t *start = keeps_slots ? memory->bytes : (uint8_t *)memory->slots;

	/* Round up to a page. */
	start += -(uintptr_t)start % (uintptr_t)getpagesize();
	madvise(start, (size_t)((uint8_t *)(memory + 1) - start), MADV_REMOVE);
}

bool ring_is_broken(const struct ring_writer *writer)
{
	uint64_t consumed = load_relaxed(&writer->memory->consumed);

	return writer->memory->rejected || writer->packets - (uint32_t)consumed > RING_SLOTS ||
	       writer->bytes - (uint32_t)(consumed >> 32) > RING_BYTES;
}

static ALWAYS_INLINE bool copy_packet(struct packet *packet, const struct packet *shared)
{
	*packet = *shared;
	/* From here on the compiler must use our copies, which the writer cannot change. */
	atomic_signal_fence(memory_order_seq_cst);
	return packet_is_well_formed(packet) && packet->length <= RING_MAX_PAYLOAD;
}

static COLD enum ring_state read_backlog(struct ring_reader *reader, struct packet *packet,
                                         const void **payload)
{
	struct backlog_entry *entry = entry_at(reader->memory, reader->backlog);

	if (!copy_packet(packet, &entry->packet))
		return RING_GARBAGE;
	*payload = entry->payload;
	reader->backlog += entry_bytes(packet);
	return RING_PACKET;
}

ALWAYS_INLINE enum ring_state ring_read(struct ring_reader *reader, struct packet *packet,
                                        const void **payload)
{
	struct ring_slot *slot = &reader->memory->slots[reader->packets % RING_SLOTS];
	/* Load the stamp first: that makes every backlog entry written before it visible too. */
	uint32_t stamp = load_acquire(&slot->stamp);

	if (unlikely(load_acquire(&reader->memory->backlog_written) != reader->backlog)) {
		if (entry_at(reader->memory, reader->backlog)->follows == reader->packets)
			return read_backlog(reader, packet, payload);
		stamp = load_acquire(&slot->stamp);
		if (stamp != reader->packets + 1)
			return RING_GARBAGE;
	}
	/* An empty slot is unused, or has the stamp of the lap before. */
	if (stamp != reader->packets + 1)
		return stamp == 0 || stamp == reader->packets + 1 - RING_SLOTS ? RING_EMPTY
		                                                               : RING_GARBAGE;

	uint32_t position = slot->position;

	if (!copy_packet(packet, &slot->packet))
		return RING_GARBAGE;
	*payload = slot->small;
	if (packet->length > RING_SMALL_PAYLOAD) {
		if (position % RING_BYTES + packet->length > RING_BYTES)
			return RING_GARBAGE;
		*payload = reader->memory->bytes + position % RING_BYTES;
		reader->bytes = position + align_up(packet->length, CACHE_LINE);
	}
	reader->packets++;
	return RING_PACKET;
}
