/* Maps the guest's RAM, and lists of its pages. See ram.h. */
#include "mana/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diag/explain.h"
#include "mana/limits.h"

#define UNBACKED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static void *reserve(size_t bytes)
{
	void *base = mmap(NULL, bytes, PROT_NONE, UNBACKED, -1, 0);

	return base == MAP_FAILED ? NULL : base;
}

static int map_file(void *at, uint64_t length, int fd, uint64_t offset)
{
	return mmap(at, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
	            (off_t)offset) == MAP_FAILED
	               ? errno
	               : 0;
}

int mana_ram_init(struct mana_ram *ram)
{
	*ram = (struct mana_ram){ .base = reserve(MANA_MAX_RAM_ADDRESS) };
	return ram->base ? 0 : errno;
}

static void close_files(const struct mana_ram *ram)
{
	for (unsigned i = 0; i < ram->count; i++)
		close(ram->ranges[i].fd);
}

void mana_ram_destroy(struct mana_ram *ram)
{
	close_files(ram);
	munmap(ram->base, MANA_MAX_RAM_ADDRESS);
}

static int add_range(struct mana_ram *ram, struct mana_ram_range range)
{
	struct stat file;

	if (fstat(range.fd, &file))
		return errno;
	if (range.length > MANA_MAX_RAM_ADDRESS ||
	    range.address > MANA_MAX_RAM_ADDRESS - range.length)
		return ERANGE;
	if (!range.length || (range.address | range.length | range.offset) % MANA_PAGE_BYTES ||
	    range.offset > (uint64_t)file.st_size ||
	    range.length > (uint64_t)file.st_size - range.offset)
		return EINVAL;
	range.fd = fcntl(range.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (range.fd < 0)
		return errno;
	ram->files[ram->count] = file.st_ino;
	ram->ranges[ram->count++] = range;
	return 0;
}

static bool has_range_of(const struct mana_ram *ram, const struct mana_ram *other, unsigned index)
{
	const struct mana_ram_range *range = &other->ranges[index];

	for (unsigned i = 0; i < ram->count; i++)
		if (ram->files[i] == other->files[index] &&
		    ram->ranges[i].address == range->address &&
		    ram->ranges[i].length == range->length &&
		    ram->ranges[i].offset == range->offset)
			return true;
	return false;
}

/* A range that stays is never without its pages, since the device may be copying to it. */
int mana_ram_replace(struct mana_ram *ram, const struct mana_ram_range *ranges, unsigned count)
{
	struct mana_ram new = { .base = ram->base,
		                .run_count = ram->run_count,
		                .mapping_bytes = ram->mapping_bytes };
	int error = count > MANA_MAX_RAM_RANGES ? E2BIG : 0;

	for (unsigned i = 0; i < count && !error; i++)
		error = add_range(&new, ranges[i]);
	for (unsigned i = 0; i < ram->count && !error; i++)
		if (!has_range_of(&new, ram, i) &&
		    mmap(ram->base + ram->ranges[i].address, ram->ranges[i].length,
		         PROT_READ | PROT_WRITE, UNBACKED | MAP_FIXED, -1, 0) == MAP_FAILED)
			error = errno;
	for (unsigned i = 0; i < new.count && !error; i++)
		if (!has_range_of(ram, &new, i))
			error = map_file(new.base + new.ranges[i].address, new.ranges[i].length,
			                 new.ranges[i].fd, new.ranges[i].offset);
	close_files(error ? &new : ram);
	if (!error)
		*ram = new;
	return error;
}

static const struct mana_ram_range *range_at(const struct mana_ram *ram, uint64_t address)
{
	for (unsigned i = 0; i < ram->count; i++)
		if (address - ram->ranges[i].address < ram->ranges[i].length)
			return &ram->ranges[i];
	return NULL;
}

static uint64_t bytes_from(const struct mana_ram_range *range, uint64_t address)
{
	return range->address + range->length - address;
}

uint8_t *mana_ram_at(const struct mana_ram *ram, uint64_t address, uint64_t length)
{
	uint64_t checked = 0;

	do {
		const struct mana_ram_range *range = range_at(ram, address + checked);

		if (!range)
			return NULL;
		checked += bytes_from(range, address + checked);
	} while (checked < length);
	return ram->base + address;
}

/* A part of a list of pages that is in one piece in the guest. */
struct run {
	uint64_t address;
	uint64_t length;
};

/* The run from byte `start` of the pages on, up to byte `end` at most. */
static struct run run_at(const struct mana_pages *pages, uint64_t start, uint64_t end)
{
	uint64_t page = start / pages->page_bytes;
	uint64_t address = pages->addresses[page] + start % pages->page_bytes;

	while (++page * pages->page_bytes < end &&
	       pages->addresses[page] == pages->addresses[page - 1] + pages->page_bytes)
		continue;
	return (struct run){ address, min_u64(page * pages->page_bytes, end) - start };
}

static int refuse_address(uint64_t address)
{
	return REFUSAL(EFAULT, "the pages at %#" PRIx64 " are not all in the guest's RAM", address);
}

static int map_run(struct mana_ram *ram, struct run run, uint8_t *at, struct mana_window *window)
{
	for (uint64_t done = 0, length; done < run.length; done += length) {
		uint64_t address = run.address + done;
		const struct mana_ram_range *range = range_at(ram, address);

		if (!range)
			return refuse_address(run.address);
		if (ram->run_count == MANA_MAX_PAGE_RUNS)
			return REFUSAL(ENOMEM, "the guest's regions lie in more than %d pieces",
			               MANA_MAX_PAGE_RUNS);
		ram->run_count++;
		window->run_count++;
		length = min_u64(run.length - done, bytes_from(range, address));

		int error = map_file(at + done, length, range->fd,
		                     range->offset + (address - range->address));

		if (error)
			return error;
	}
	return 0;
}

int mana_window_open(struct mana_ram *ram, const struct mana_pages *pages,
                     struct mana_window *window)
{
	uint64_t lead = pages->offset % MANA_PAGE_BYTES;
	uint64_t start = pages->offset - lead;
	uint64_t bytes = (lead + pages->length + MANA_PAGE_BYTES - 1) & -(uint64_t)MANA_PAGE_BYTES;
	struct run run = run_at(pages, start, start + bytes);
	int error = 0;

	*window = (struct mana_window){ .length = pages->length };
	if (run.length == bytes) {
		uint8_t *first = mana_ram_at(ram, run.address, bytes);

		window->bytes = first ? first + lead : NULL;
		return first ? 0 : refuse_address(run.address);
	}
	if (bytes > MANA_MAX_MAPPED_BYTES - ram->mapping_bytes)
		return REFUSAL(ENOMEM,
		               "the guest's scattered regions would have more than %llu GiB",
		               MANA_MAX_MAPPED_BYTES >> 30);

	uint8_t *mapping = reserve(bytes);

	if (!mapping)
		return errno;
	window->mapping = mapping;
	window->mapping_bytes = bytes;
	ram->mapping_bytes += bytes;
	window->bytes = mapping + lead;
	for (uint64_t done = 0; done < bytes && !error; done += run.length) {
		run = run_at(pages, start + done, start + bytes);
		error = map_run(ram, run, mapping + done, window);
	}
	if (error)
		mana_window_close(ram, window);
	return error;
}

void mana_window_close(struct mana_ram *ram, struct mana_window *window)
{
	if (window->mapping)
		munmap(window->mapping, window->mapping_bytes);
	ram->run_count -= window->run_count;
	ram->mapping_bytes -= window->mapping_bytes;
	*window = (struct mana_window){ 0 };
}
