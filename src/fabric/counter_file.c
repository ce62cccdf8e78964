/* Hands out the tables of the file of port counters, and sums them. See counter_file.h. */
#include "fabric/counter_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/log.h"
#include "os/streams.h"
#include "util/random.h"

/* Change the number with the layout of a record. */
#define COUNTER_FILE "%s/counters-1"

enum {
	TABLES_IN_ORDER = 16
};

static int open_file(const char *folder, int flags)
{
	char path[PATH_MAX];
	int error = format_path(path, COUNTER_FILE, folder);

	if (error) {
		errno = error;
		return -1;
	}
	return FD_AVOIDING_STDIO(open(path, flags | O_NOFOLLOW | O_CLOEXEC, 0600));
}

static int set_lock(int fd, off_t offset, short type)
{
	struct flock lock = { .l_type = type, .l_start = offset, .l_len = 1 };

	return fcntl(fd, F_OFD_SETLK, &lock) ? errno : 0;
}

/* Returns 0, EAGAIN if the table is in use or is another device's, or another errno. */
static int try_table(int fd, off_t offset, uint32_t key)
{
	uint64_t first_key = 0;
	int error = set_lock(fd, offset, F_WRLCK);

	if (error)
		return error;
	if (pread(fd, &first_key, sizeof(first_key), offset) < 0)
		return errno;
	if (first_key && first_key != key) {
		set_lock(fd, offset, F_UNLCK);
		return EAGAIN;
	}
	/* The file has no holes, since touching one in a full file system would raise SIGBUS. */
	return posix_fallocate(fd, 0, offset + (off_t)sizeof(struct port_counter_table));
}

/*
 * Tries the first tables in order, so that a small job reuses them and the file stops growing. It
 * then tries random ones in a growing range, so that a thousand processes need few tries each. The
 * mapping keeps the open file, and with it the lock, after the descriptor is closed.
 */
static int map_free_table(int fd, uint32_t key, struct port_counter_table **table)
{
	uint64_t random = random_unseeded();
	int error = EAGAIN;
	off_t offset = 0;

	for (uint64_t range = 1; error == EAGAIN;
	     range += range < TABLES_IN_ORDER ? 1 : range / 4) {
		uint64_t index =
			range <= TABLES_IN_ORDER ? range - 1 : random_next(&random) % range;

		offset = (off_t)index * getpagesize();
		error = try_table(fd, offset, key);
	}
	if (error)
		return error;

	void *mapping = mmap(NULL, sizeof(**table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

	if (mapping == MAP_FAILED)
		return errno;
	*table = mapping;
	(*table)->records[0].key = key;
	return 0;
}

int counter_file_take_table(const char *folder, uint32_t key, struct port_counter_table **table)
{
	int fd = open_file(folder, O_RDWR | O_CREAT);
	int error = fd < 0 ? errno : map_free_table(fd, key, table);

	if (fd >= 0) {
		/* The folder keeps other users out. This lets root and its owner share the file. */
		(void)fchmod(fd, 0666);
		close(fd);
	}
	if (error)
		log_line("cannot keep the port's counters in %s: %s", folder, strerror(error));
	return error;
}

void counter_file_release_table(struct port_counter_table *table)
{
	if (table)
		munmap(table, sizeof(*table));
}

void counter_file_add_one(const char *folder, uint32_t key, enum port_counter counter)
{
	struct port_counter_table *table = NULL;

	if (counter_file_take_table(folder, key, &table) == 0 && table)
		table->records[0].values[counter]++;
	counter_file_release_table(table);
}

int counter_file_open(const char *folder)
{
	return open_file(folder, O_RDONLY);
}

void counter_file_sum(int fd, const char *device, unsigned port, struct port_counters *sum)
{
	const uint64_t keys[] = { port_key(device, port), port_key(device, 0), port_key("", port),
		                  port_key("", 0) };
	struct stat status;

	memset(sum, 0, sizeof(*sum));
	if (fstat(fd, &status) != 0)
		return;

	/* The file is mapped, since a read() could copy a counter in halves while it changes. */
	size_t size = (size_t)status.st_size;
	const volatile struct port_counters *records =
		mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

	if (records == MAP_FAILED)
		return;
	for (size_t i = 0; i < size / sizeof(*records); i++) {
		uint64_t key = records[i].key;

		if (key != keys[0] && key != keys[1] && key != keys[2] && key != keys[3])
			continue;
		for (unsigned counter = 0; counter < PORT_COUNTER_COUNT; counter++)
			sum->values[counter] += records[i].values[counter];
	}
	munmap((void *)records, size);
}
