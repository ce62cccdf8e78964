#include "link/shm_ring.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/streams.h"

static int map(struct ring_memory **memory, int flags, int fd)
{
	void *mapping = mmap(NULL, sizeof(**memory), PROT_READ | PROT_WRITE, flags, fd, 0);

	if (mapping == MAP_FAILED)
		return errno;
	/* A forked child must not keep its parent's rings alive. */
	madvise(mapping, sizeof(**memory), MADV_DONTFORK);
	*memory = mapping;
	return 0;
}

int ring_create(struct ring_memory **memory, int *fd)
{
	if (!fd)
		return map(memory, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	*fd = FD_ABOVE_STREAMS(memfd_create("shadownic-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0)
		return errno;

	bool sized = ftruncate(*fd, sizeof(**memory)) == 0 &&
	             fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
	int error = sized ? map(memory, MAP_SHARED, *fd) : errno;

	if (error)
		close(*fd);
	return error;
}

/* A file that is short, or could become so, would raise SIGBUS in the reader. */
int ring_map(struct ring_memory **memory, int fd)
{
	struct stat status;
	int seals = fcntl(fd, F_GET_SEALS);

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    status.st_size != sizeof(**memory))
		return EPROTO;
	return map(memory, MAP_SHARED, fd);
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

		slot->position = position;
		writer->bytes = position + align_up(packet->length, CACHE_LINE);
	}
	slot->packet = *packet;
	/* Pairs with the load in ring_read(). */
	store_release(&slot->stamp, ++writer->packets);
	/* The reader of a stream keeps away from these for a while. */
	if (packet->flags & PACKET_IN_STREAM) {
		prefetch_for_writing(&writer->memory->slots[writer->packets % RING_SLOTS]);
		prefetch_for_writing(&writer->memory->slots[(writer->packets + 2) % RING_SLOTS]);
	}
}

bool ring_is_broken(const struct ring_writer *writer)
{
	uint64_t consumed = load_relaxed(&writer->memory->consumed);

	return writer->memory->rejected || writer->packets - (uint32_t)consumed > RING_SLOTS ||
	       writer->bytes - (uint32_t)(consumed >> 32) > RING_BYTES;
}

enum ring_state ring_read(struct ring_reader *reader, struct packet *packet, const void **payload)
{
	struct ring_slot *slot = &reader->memory->slots[reader->packets % RING_SLOTS];
	uint32_t stamp = load_acquire(&slot->stamp);

	if (stamp != reader->packets + 1)
		return stamp == 0 || stamp == reader->packets + 1 - RING_SLOTS ? RING_EMPTY
		                                                               : RING_GARBAGE;

	uint32_t position = slot->position;

	*packet = slot->packet;
	/* From here on the compiler must use our copies, which the writer cannot change. */
	atomic_signal_fence(memory_order_seq_cst);
	if (!packet_is_well_formed(packet) || packet->length > RING_MAX_PAYLOAD)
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
