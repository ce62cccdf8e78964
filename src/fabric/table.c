/*
 * Joins and leaves a fabric, and leases blocks of QP numbers.
 *
 * Each open device of a process is a member, and owns one slot of a shared table by locking one
 * byte of its file. The kernel drops that lock when the member dies. A member's identity combines
 * its slot's index with a generation, which counts the slot's owners.
 */
#include "fabric/table.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/file_lock.h"
#include "os/handover.h"
#include "os/log.h"
#include "os/streams.h"

#define TABLE_FILE "table"
#define SIGNATURE (UINT64_C(0x736e6963) << 32 | FABRIC_LAYOUT)

enum {
	SLOTS_CHECKED_PER_JOIN = 32
};

static int log_table_error(const struct fabric_member *member, const char *what, int error)
{
	log_line("cannot %s %s/" TABLE_FILE ": %s", what, member->folder, strerror(error));
	return error;
}

static int refuse_layout(const struct fabric_member *member)
{
	log_line("the fabric in %s is in use by another version of shadownic; choose another "
	         "with --fabric",
	         member->folder);
	return EPROTO;
}

static int open_table(const struct fabric_member *member)
{
	return FD_AVOIDING_STDIO(openat(member->folder_fd, TABLE_FILE,
	                                O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
}

static bool has_other_layout(int fd)
{
	uint64_t signature = 0;

	return pread(fd, &signature, sizeof(signature), 0) > 0 && signature &&
	       signature != SIGNATURE;
}

/*
 * Removes a table that another version has left behind, unless a member still holds a slot in it.
 * The folder's lock keeps one newcomer from removing the table that another has just created.
 */
static void remove_unused_table(const struct fabric_member *member)
{
	int guard = FD_AVOIDING_STDIO(openat(member->folder_fd, ".", O_RDONLY | O_CLOEXEC));

	if (guard < 0)
		return;

	int fd = file_lock(guard, LOCK_EX) ? -1 : open_table(member);

	if (fd >= 0) {
		if (has_other_layout(fd) &&
		    fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) == 0)
			unlinkat(member->folder_fd, TABLE_FILE, 0);
		close(fd);
	}
	close(guard);
}

/* Space is allocated before it is touched, since a store into a full file system raises SIGBUS. */
static int map_file(struct fabric_member *member, int fd)
{
	uint64_t signature = 0;

	if (has_other_layout(fd))
		return refuse_layout(member);
	/*
	 * Mode 0666 is safe because the folder keeps other users out. It lets root and the folder's
	 * owner share the file.
	 */
	(void)fchmod(fd, 0666);
	if (ftruncate(fd, sizeof(struct fabric_table)))
		return log_table_error(member, "size", errno);
	if (fallocate(fd, 0, 0, offsetof(struct fabric_table, slots)) && errno != EOPNOTSUPP)
		return log_table_error(member, "fill", errno);

	struct fabric_table *table =
		mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (table == MAP_FAILED)
		return log_table_error(member, "map", errno);
	if (!atomic_compare_exchange_strong(&table->signature, &signature, SIGNATURE) &&
	    signature != SIGNATURE) {
		munmap(table, sizeof(*table));
		return refuse_layout(member);
	}
	member->table = table;
	return 0;
}

/*
 * Maps the table through a descriptor of its own. A mapping keeps its open file alive, even in a
 * forked child, so a slot's lock on that file would outlive its member.
 */
static int map_table(struct fabric_member *member)
{
	int fd = open_table(member);

	if (fd >= 0 && has_other_layout(fd)) {
		close(fd);
		remove_unused_table(member);
		fd = open_table(member);
	}
	if (fd < 0)
		return log_table_error(member, "open", errno);

	int error = map_file(member, fd);

	close(fd);
	return error;
}

static struct flock slot_lock(uint32_t index)
{
	return (struct flock){ .l_type = F_WRLCK, .l_start = index, .l_len = 1 };
}

static bool is_vacant(const struct fabric_table *table, uint32_t index)
{
	return index >= table->allocated_slots || !table->slots[index].identity;
}

/* Only a hint, since the owner's pid may be of another PID namespace. */
static bool seems_abandoned(const struct fabric_table *table, uint32_t index)
{
	return is_vacant(table, index) || table->slots[index].pid <= 0 ||
	       kill(table->slots[index].pid, 0) != 0;
}

/* Returns 0, EAGAIN if another member has it, or another errno after saying why. */
static int try_slot(const struct fabric_member *member, uint32_t index)
{
	struct flock lock = slot_lock(index);

	if (fcntl(member->lock_fd, F_OFD_SETLK, &lock) == 0)
		return 0;
	return errno == EAGAIN || errno == EACCES ? EAGAIN : log_table_error(member, "lock", errno);
}

/*
 * Only its lock shows whether a slot is free, but each try walks the kernel's list of locks. So a
 * joining member first checks a few slots for dead owners, continuing where the last one stopped.
 * Then it takes a vacant slot. It tries every slot only if the fabric seems full.
 */
static int lock_free_slot(struct fabric_member *member, uint32_t *index)
{
	struct fabric_table *table = member->table;
	uint32_t allocated = min_u32(table->allocated_slots, FABRIC_SLOTS);
	int error = EAGAIN;

	for (uint32_t i = 0; error == EAGAIN && i < min_u32(allocated, SLOTS_CHECKED_PER_JOIN);
	     i++) {
		*index = allocated <= SLOTS_CHECKED_PER_JOIN
		                 ? i
		                 : table->next_slot_to_check++ % allocated;
		if (seems_abandoned(table, *index))
			error = try_slot(member, *index);
	}
	/* The first pass tries vacant slots, and the second tries all. */
	for (uint32_t turn = 0; error == EAGAIN && turn < 2 * FABRIC_SLOTS; turn++) {
		*index = turn % FABRIC_SLOTS;
		if (turn >= FABRIC_SLOTS || is_vacant(table, *index))
			error = try_slot(member, *index);
	}
	if (error != EAGAIN)
		return error;
	log_line("the fabric in %s is full: its processes have %d devices open", member->folder,
	         FABRIC_SLOTS);
	return ENOMEM;
}

/*
 * Allocates file space for this slot and those before it, whose members may not have done so yet.
 */
static int allocate_slots_up_to(const struct fabric_member *member, uint32_t index)
{
	struct fabric_table *table = member->table;

	for (uint32_t allocated = table->allocated_slots; allocated <= index;) {
		off_t start = (char *)&table->slots[allocated] - (char *)table;
		off_t length = (off_t)((index + 1 - allocated) * sizeof(*table->slots));

		if (fallocate(member->lock_fd, 0, start, length) && errno != EOPNOTSUPP)
			return log_table_error(member, "fill", errno);
		if (atomic_compare_exchange_strong(&table->allocated_slots, &allocated, index + 1))
			break;
	}
	return 0;
}

static int take_slot(struct fabric_member *member, const struct gid *gids, unsigned gid_count)
{
	uint32_t index = 0;
	int error = lock_free_slot(member, &index);

	if (!error)
		error = allocate_slots_up_to(member, index);
	if (error)
		return error;

	struct fabric_slot *slot = &member->table->slots[index];

	slot->identity = 0;
	slot->address_version++;
	/* Count from 1, and wrap before the identity would overflow. No identity is 0. */
	slot->generation = slot->generation % (UINT32_MAX / FABRIC_SLOTS) + 1;
	slot->pid = getpid();
	slot->multicast_classes = 0;
	slot->gid_count = gid_count;
	slot->capture_id = 0;
	memcpy(slot->gids, gids, gid_count * sizeof(*gids));
	slot->asleep = slot->lease = slot->served_by_pollers = slot->mailbox_is_stuck = 0;
	for (size_t i = 0; i < ARRAY_SIZE(slot->ring_requests); i++)
		slot->ring_requests[i] = 0;
	slot->cpu = -1;
	member->slot = slot;
	slot->identity = member->identity = slot->generation * FABRIC_SLOTS + index;
	return 0;
}

int fabric_join(struct fabric_member *member, const char *fabric, const struct gid *gids,
                unsigned gid_count)
{
	int error = fabric_folder(fabric, member->folder);

	if (error)
		return error;
	member->folder_fd =
		FD_AVOIDING_STDIO(open(member->folder, O_PATH | O_DIRECTORY | O_CLOEXEC));
	if (member->folder_fd < 0)
		return log_table_error(member, "open", errno);
	error = map_table(member);
	if (error)
		goto close_folder;
	member->lock_fd = open_table(member);
	if (member->lock_fd < 0) {
		error = log_table_error(member, "open", errno);
		goto unmap_table;
	}
	error = take_slot(member, gids, gid_count);
	if (error)
		goto close_lock;
	return 0;

close_lock:
	close(member->lock_fd);
unmap_table:
	munmap(member->table, sizeof(*member->table));
close_folder:
	close(member->folder_fd);
	return error;
}

void fabric_mark_dead(struct fabric_member *member)
{
	member->slot->identity = 0;
	member->slot->address_version++;
}

void fabric_leave(struct fabric_member *member)
{
	fabric_mark_dead(member);
	munmap(member->table, sizeof(*member->table));
	fabric_disown(member);
}

/*
 * Closes the descriptors. A forked child must, or its copy of the lock would hide its parent's
 * death.
 */
void fabric_disown(struct fabric_member *member)
{
	close_unless_handover_pending(member->lock_fd);
	close_unless_handover_pending(member->folder_fd);
}

bool fabric_is_alive(const struct fabric_member *member, uint32_t identity)
{
	struct flock lock = slot_lock(fabric_slot_index(identity));

	if (identity == 0 || fabric_slot_of(member, identity)->identity != identity)
		return false;
	/*
	 * F_OFD_GETLK would not show our own lock. If the call fails, it is safer to assume that
	 * the member is alive.
	 */
	return identity == member->identity || fcntl(member->lock_fd, F_OFD_GETLK, &lock) ||
	       lock.l_type != F_UNLCK;
}

bool fabric_has_address(const struct fabric_member *member, const struct gid *gid)
{
	const struct fabric_table *table = member->table;

	for (uint32_t index = 0; index < min_u32(table->allocated_slots, FABRIC_SLOTS); index++) {
		const struct fabric_slot *slot = &table->slots[index];

		for (uint32_t i = 0; i < min_u32(slot->gid_count, MAX_GIDS); i++)
			if (gid_equal(&slot->gids[i], gid) &&
			    fabric_is_alive(member, slot->identity))
				return true;
	}
	return false;
}

/*
 * Blocks are leased round-robin, so that a packet for a dead member's QP does not reach a new QP.
 */
int fabric_lease_qpns(struct fabric_member *member, uint32_t *first_qpn)
{
	struct fabric_table *table = member->table;

	for (unsigned tries = 0; tries < FABRIC_QPN_BLOCKS; tries++) {
		uint32_t block = atomic_fetch_add(&table->next_block, 1) % FABRIC_QPN_BLOCKS;
		uint32_t owner = table->block_owners[block];

		/* QP numbers 0 and 1 are special. */
		if (block == 0 || fabric_is_alive(member, owner))
			continue;
		if (atomic_compare_exchange_strong(&table->block_owners[block], &owner,
		                                   member->identity)) {
			*first_qpn = block * FABRIC_QPNS_PER_BLOCK;
			return 0;
		}
	}
	log_line("the fabric in %s has no QP numbers left", member->folder);
	return ENOMEM;
}
