/* Claims an address for a fabric, and maps the file that its processes with --listen share. */
#include "link/udp/port_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/interface.h"
#include "os/log.h"
#include "os/streams.h"

#define PREFIX "listen-"

/*
 * A claim is a lock on this per-user file, which has a range for each address and, in the range, a
 * byte for each fabric.
 */
#define CLAIMS_FILE "listening"
#define FABRICS (INT64_C(1) << 24)

static int open_claims(void)
{
	char folder[PATH_MAX];
	char path[PATH_MAX];

	errno = fabric_user_folder(folder);
	if (errno || (errno = format_path(path, "%s/" CLAIMS_FILE, folder)))
		return -1;
	return FD_AVOIDING_STDIO(open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
}

/* Hashes the file's identity and not its path, which may differ from container to container. */
static uint64_t hash_with_file(uint64_t hash, const char *path)
{
	struct stat status = { 0 };

	(void)stat(path, &status);

	uint64_t words[] = { hash, status.st_dev, status.st_ino };

	return text_hash(words, sizeof(words));
}

static off_t range_of(const char *address)
{
	uint64_t hash =
		hash_with_file(text_hash(address, strlen(address)), "/proc/thread-self/ns/net");

	return (off_t)(hash % (UINT64_C(1) << 38)) * FABRICS;
}

static off_t byte_of(const char *address, const char *folder)
{
	return range_of(address) + 1 + (off_t)(hash_with_file(0, folder) % (FABRICS - 2));
}

static bool is_claimed(int claims, off_t start, off_t end)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = start, .l_len = end - start };

	return fcntl(claims, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

int roce_port_claim(const char *folder, const struct gid *address, int *claim)
{
	char text[INET6_ADDRSTRLEN];
	off_t range = range_of(address_text(address, text));
	struct flock ours = { .l_type = F_RDLCK, .l_start = byte_of(text, folder), .l_len = 1 };
	int fd = open_claims();
	int error = fd < 0 || fcntl(fd, F_OFD_SETLK, &ours) ? errno : 0;

	if (error) {
		log_line("cannot claim %s for this fabric: %s", text, strerror(error));
	} else if (is_claimed(fd, range, ours.l_start) ||
	           is_claimed(fd, ours.l_start + 1, range + FABRICS)) {
		log_line(
			"cannot listen at %s: a job on another fabric does; give this one the same "
			"--fabric, or another address",
			text);
		error = EADDRINUSE;
	}
	if (error && fd >= 0)
		close(fd);
	*claim = error ? -1 : fd;
	return error;
}

struct roce_port *roce_port_map(const char *folder, const struct gid *address)
{
	char text[INET6_ADDRSTRLEN];
	char path[PATH_MAX];
	struct roce_port *port = MAP_FAILED;

	errno = format_path(path, "%s/" PREFIX "%s", folder, address_text(address, text));

	int fd = errno ? -1
	               : FD_AVOIDING_STDIO(
				 open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));

	/* Space is allocated before it is touched, or a full file system would raise SIGBUS. */
	if (fd >= 0 && ftruncate(fd, sizeof(*port)) == 0 &&
	    (fallocate(fd, 0, 0, sizeof(*port)) == 0 || errno == EOPNOTSUPP))
		port = mmap(NULL, sizeof(*port), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (port == MAP_FAILED)
		log_line("cannot map %s: %s", path, strerror(errno));
	if (fd >= 0)
		close(fd);
	return port == MAP_FAILED ? NULL : port;
}

void roce_port_unmap(struct roce_port *port)
{
	munmap(port, sizeof(*port));
}

static bool read_counters(DIR *folder, const char *name, struct roce_port_counters *counters)
{
	int fd = FD_AVOIDING_STDIO(openat(dirfd(folder), name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC));

	if (fd < 0)
		return false;

	bool is_whole = read(fd, counters, sizeof(*counters)) == sizeof(*counters);

	close(fd);
	return is_whole;
}

void roce_ports_visit(const char *folder,
                      void (*visit)(const char *address, const struct roce_port_counters *counters,
                                    void *context),
                      void *context)
{
	DIR *entries = AVOIDING_STDIO(opendir(folder));
	int claims = open_claims();

	for (const struct dirent *entry; entries && (entry = readdir(entries));) {
		if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
			continue;

		const char *address = entry->d_name + strlen(PREFIX);
		off_t byte = byte_of(address, folder);
		struct roce_port_counters counters;

		if (is_claimed(claims, byte, byte + 1) &&
		    read_counters(entries, entry->d_name, &counters))
			visit(address, &counters, context);
	}
	if (claims >= 0)
		close(claims);
	if (entries)
		closedir(entries);
}
