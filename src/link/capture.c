/* Writes pcap records, and repairs a file in which a killed process left a partial record. */
#include "link/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "os/file_lock.h"
#include "os/log.h"
#include "os/self.h"
#include "os/streams.h"
#include "util/text.h"

enum {
	MAX_FRAME = ETH_HLEN + UINT16_MAX + IPV6_HEADER_BYTES,
	PAGE_BYTES = 4096, /* the real page size is a multiple of this */
};

/* Classic pcap with times in microseconds. Link type 1 is Ethernet. */
static const struct file_header {
	uint32_t magic;
	uint16_t version[2];
	uint32_t unused[2];
	uint32_t snapshot_length;
	uint32_t link_type;
} file_header = {
	.magic = 0xa1b2c3d4, .version = { 2, 4 }, .snapshot_length = 1 << 18, .link_type = 1
};

struct record_header {
	uint32_t seconds;
	uint32_t microseconds;
	uint32_t length;
	uint32_t original_length;
};

/* Ethernet addresses are made up from this prefix and the end of the IP address. */
static const uint8_t mac_prefix[2] = { 0x02, 0x53 };

/* Several processes may write the file header at once, but they all write the same bytes. */
static int prepare(struct capture *capture)
{
	struct stat status;

	if (capture->fd < 0 || file_lock(capture->fd, LOCK_SH) || fstat(capture->fd, &status))
		return errno;
	if (!S_ISREG(status.st_mode))
		return ESPIPE;
	if (status.st_size == 0 && pwrite(capture->fd, &file_header, sizeof(file_header), 0) < 0)
		return errno;

	uint64_t words[] = { status.st_dev, status.st_ino };

	capture->file_id = text_hash(words, sizeof(words)) | 1;
	return fcntl(capture->fd, F_SETFL, O_APPEND) ? errno : 0;
}

static int prepare_or_log(struct capture *capture, const char *path)
{
	int error = prepare(capture);

	if (error) {
		log_line("cannot capture to %.512s: %s", path,
		         error == ESPIPE ? "it is not a regular file" : strerror(error));
		capture_close(capture);
	}
	return error;
}

static int open_file(const char *path)
{
	return FD_AVOIDING_STDIO(open(path, O_RDWR | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666));
}

int capture_open(struct capture *capture, const char *pattern)
{
	char path[PATH_MAX];

	errno = ENAMETOOLONG;
	*capture = (struct capture){ .fd = self_expand_path(pattern, path) ? open_file(path) : -1 };

	return prepare_or_log(capture, pattern);
}

void capture_close(struct capture *capture)
{
	if (capture->fd >= 0)
		close(capture->fd);
	capture->fd = -1;
}

static uint8_t *put_mac(uint8_t *to, const struct gid *address)
{
	return mempcpy(mempcpy(to, mac_prefix, sizeof(mac_prefix)), address->raw + 12, 4);
}

void capture_datagram(struct capture *capture, const struct route *route, const uint8_t *datagram,
                      uint32_t length)
{
	uint8_t headers[ETH_HLEN + IPV6_HEADER_BYTES + UDP_HEADER_BYTES];
	uint8_t *end = put_mac(put_mac(headers, &route->destination), &route->source);
	uint16_t type = gid_is_ipv4(&route->source) ? ETHERTYPE_IP : ETHERTYPE_IPV6;
	struct timespec now;

	if (capture->has_failed)
		return;
	*end++ = (uint8_t)(type >> 8);
	*end++ = (uint8_t)type;
	end += route_write_ip(route, length, end);
	end += route_write_udp(route, length, end);
	clock_gettime(CLOCK_REALTIME, &now);

	uint32_t size = (uint32_t)(end - headers) + length;
	struct record_header record = { .seconds = (uint32_t)now.tv_sec,
		                        .microseconds = (uint32_t)(now.tv_nsec / 1000),
		                        .length = size,
		                        .original_length = size };
	struct iovec parts[] = { { &record, sizeof(record) },
		                 { headers, size - length },
		                 { (void *)datagram, length } };
	/* Not writev(), which is a cancellation point: the caller holds the engine's lock. */
	long written = syscall(SYS_writev, capture->fd, parts, ARRAY_SIZE(parts));

	capture->has_failed = written != (long)(sizeof(record) + size);
	if (capture->has_failed)
		log_line("the capture ends here: %s", strerror(written < 0 ? errno : ENOSPC));
}

void capture_frame(struct capture *capture, const struct route *route, const struct frame *frame)
{
	uint8_t datagram[WIRE_MAX_DATAGRAM];

	capture_datagram(capture, route, datagram, wire_assemble(frame, route, datagram));
}

int capture_truncate(const char *path)
{
	struct capture capture = { .fd = open_file(path) };

	if (capture.fd >= 0 && flock(capture.fd, LOCK_EX | LOCK_NB) == 0)
		(void)!ftruncate(capture.fd, 0);

	int error = prepare_or_log(&capture, path);

	capture_close(&capture);
	return error;
}

/* Returns the size of the record that starts there, or 0 if none of ours does. */
static size_t record_size_at(const uint8_t *file, size_t size, size_t offset)
{
	struct record_header record;
	const uint8_t *frame = file + offset + sizeof(record);

	if (size - offset < sizeof(record) + ETH_HLEN)
		return 0;
	memcpy(&record, file + offset, sizeof(record));
	if (record.length != record.original_length || record.length > MAX_FRAME ||
	    record.length < ETH_HLEN || memcmp(frame, mac_prefix, sizeof(mac_prefix)) != 0 ||
	    memcmp(frame + ETH_ALEN, mac_prefix, sizeof(mac_prefix)) != 0)
		return 0;
	return sizeof(record) + record.length;
}

/*
 * If the record at `offset` was cut short, returns where the next one starts. Otherwise returns 0.
 */
static size_t find_record_after_partial(const uint8_t *file, size_t size, size_t offset)
{
	size_t length = record_size_at(file, size, offset);
	size_t end = offset + length;

	if (length && end <= size && (end == size || record_size_at(file, size, end)))
		return 0;
	for (size_t page = offset - offset % PAGE_BYTES + PAGE_BYTES;
	     page < size && (!length || page < end); page += PAGE_BYTES)
		if (record_size_at(file, size, page))
			return page;
	/* If this record fits in the file, then it is the next record that was cut short. */
	return length && end <= size ? 0 : size;
}

/* Removes the partial records, and returns the file's new size. */
static size_t remove_partial_records(uint8_t *file, size_t size)
{
	size_t kept = sizeof(file_header);

	for (size_t offset = kept; offset < size;) {
		size_t cut = find_record_after_partial(file, size, offset);
		size_t length = cut ? 0 : record_size_at(file, size, offset);

		if (kept != offset)
			memmove(file + kept, file + offset, length);
		kept += length;
		offset = cut ? cut : offset + length;
	}
	return kept;
}

void capture_repair(const char *path)
{
	int fd = FD_AVOIDING_STDIO(open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC));
	struct stat status;

	if (fd < 0)
		return;

	size_t size =
		flock(fd, LOCK_EX | LOCK_NB) || fstat(fd, &status) ? 0 : (size_t)status.st_size;
	uint8_t *file = size > sizeof(file_header)
	                        ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
	                        : MAP_FAILED;

	if (file != MAP_FAILED) {
		size_t kept = memcmp(file, &file_header, sizeof(file_header))
		                      ? size
		                      : remove_partial_records(file, size);

		munmap(file, size);
		if (kept != size)
			(void)!ftruncate(fd, (off_t)kept);
	}
	close(fd);
}
