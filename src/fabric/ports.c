/*
 * Binds rdma_cm ports, and finds conflicts within this process and with other processes.
 *
 * A binding is a lock on a range of one file. Each port has FAMILY_BYTES for IPv4 and then as many
 * for IPv6. An address locks the byte that it hashes to, and a wildcard locks its families' bytes.
 */
#include "fabric/ports.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/log.h"
#include "os/streams.h"
#include "util/random.h"
#include "util/text.h"

#define FAMILY_BYTES (INT64_C(1) << 31)

/* Linux's usual range. */
enum {
	FIRST_EPHEMERAL = 32768,
	EPHEMERAL_PORTS = 28232,
};

static int open_file(struct ports *ports, const char *fabric)
{
	char folder[PATH_MAX];
	char path[PATH_MAX];
	int error = fabric_folder(fabric, folder);

	if (error || (error = format_path(path, "%s/ports", folder)))
		return error;
	ports->fd = FD_AVOIDING_STDIO(open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
	if (ports->fd < 0) {
		error = errno;
		log_line("cannot open %s: %s", path, strerror(error));
		return error;
	}
	/*
	 * Mode 0666 is safe because the folder keeps other users out. It lets root and the folder's
	 * owner share the file.
	 */
	(void)fchmod(ports->fd, 0666);
	ports->is_open = true;
	ports->next_free = (uint16_t)(random_unseeded() % EPHEMERAL_PORTS);
	return 0;
}

static struct flock whole_port(const struct port_binding *binding)
{
	return (struct flock){ .l_start = (off_t)port_service(binding) * 2 * FAMILY_BYTES,
		               .l_len = 2 * FAMILY_BYTES };
}

/*
 * The bytes that a binding locks. A wildcard leaves out the port's last byte, so that it can be
 * told from an ephemeral binding, which locks the whole port.
 */
static struct flock range_of(const struct port_binding *binding)
{
	unsigned wildcard = binding->wildcard;
	bool is_ipv6 = wildcard ? !(wildcard & PORT_IPV4) : !gid_is_ipv4(&binding->address);
	uint64_t hash = text_hash(&binding->address, sizeof(binding->address));
	off_t start = whole_port(binding).l_start + is_ipv6 * FAMILY_BYTES;

	if (!wildcard)
		return (struct flock){ .l_start = start + (off_t)(hash % (FAMILY_BYTES - 1)),
			               .l_len = 1 };
	return (struct flock){
		.l_start = start,
		.l_len = __builtin_popcount(wildcard) * FAMILY_BYTES - !!(wildcard & PORT_IPV6),
	};
}

static int set_lock(const struct ports *ports, struct flock range, short type)
{
	range.l_type = type;
	if (fcntl(ports->fd, F_OFD_SETLK, &range) == 0)
		return 0;
	return errno == EAGAIN || errno == EACCES ? EADDRINUSE : errno;
}

/* The length of another process's lock on any of the range, or 0. */
static off_t length_locked(const struct ports *ports, struct flock range)
{
	range.l_type = F_WRLCK;
	return fcntl(ports->fd, F_OFD_GETLK, &range) || range.l_type == F_UNLCK ? 0 : range.l_len;
}

static bool is_under_foreign_wildcard(const struct ports *ports, const struct port_binding *binding)
{
	struct flock port = whole_port(binding);
	struct flock last_byte = { .l_start = port.l_start + port.l_len - 1, .l_len = 1 };

	return length_locked(ports, range_of(binding)) > 1 && !length_locked(ports, last_byte);
}

static int compare(const void *a, const void *b)
{
	return (port_service(a) > port_service(b)) - (port_service(a) < port_service(b));
}

static bool overlap(const struct port_binding *a, const struct port_binding *b)
{
	struct flock x = range_of(a);
	struct flock y = range_of(b);

	return x.l_start < y.l_start + y.l_len && y.l_start < x.l_start + x.l_len;
}

/* Searches this process's own bindings, since the kernel sees no conflict between its locks. */
static const struct port_binding *find_conflict(const struct port_binding *binding, bool may_share)
{
	list_for_each(node, &binding->same_port) {
		const struct port_binding *other =
			container_of(node, struct port_binding, same_port);

		if (overlap(binding, other) && !(may_share && other->is_shared))
			return other;
	}
	return NULL;
}

static int lock_address(const struct ports *ports, const struct port_binding *binding,
                        bool may_share)
{
	const struct port_binding *conflict = find_conflict(binding, may_share);
	int error = conflict ? EADDRINUSE
	                     : set_lock(ports, range_of(binding), may_share ? F_RDLCK : F_WRLCK);

	if (error != EADDRINUSE)
		return error;
	/* As in Linux, a clash is EADDRNOTAVAIL if either address is a wildcard. */
	if (binding->wildcard ||
	    (conflict ? conflict->wildcard : is_under_foreign_wildcard(ports, binding)))
		return EADDRNOTAVAIL;
	return EADDRINUSE;
}

static void remove_binding(struct ports *ports, struct port_binding *binding)
{
	struct port_binding **node = tfind(binding, &ports->bound, compare);

	if (list_is_empty(&binding->same_port))
		tdelete(binding, &ports->bound, compare);
	else
		*node = container_of(binding->same_port.next, struct port_binding, same_port);
	list_remove(&binding->same_port);
}

static int bind_one_port(struct ports *ports, struct port_binding *binding, bool is_ephemeral)
{
	struct port_binding **node = tsearch(binding, &ports->bound, compare);

	if (!node)
		return ENOMEM;
	list_init(&binding->same_port);
	if (*node != binding && is_ephemeral)
		return EADDRINUSE;
	if (*node != binding)
		list_append(&(*node)->same_port, &binding->same_port);
	binding->locks_whole_port = is_ephemeral;

	/*
	 * An ephemeral binding locks its whole port. Such locks on adjacent ports merge, which
	 * keeps the kernel's list short.
	 */
	int error = is_ephemeral ? set_lock(ports, whole_port(binding), F_WRLCK)
	                         : lock_address(ports, binding, binding->is_shared);

	if (!error && is_ephemeral && binding->is_shared)
		error = ports_share(ports, binding);
	if (error)
		remove_binding(ports, binding);
	return error;
}

int ports_bind(struct ports *ports, const char *fabric, struct port_binding *binding)
{
	int error = ports->is_open ? 0 : open_file(ports, fabric);

	if (error || binding->port)
		return error ? error : bind_one_port(ports, binding, false);
	for (unsigned tries = 0; tries < EPHEMERAL_PORTS; tries++) {
		binding->port = (uint16_t)(FIRST_EPHEMERAL + ports->next_free);
		ports->next_free = (uint16_t)((ports->next_free + 1) % EPHEMERAL_PORTS);
		error = bind_one_port(ports, binding, true);
		if (error != EADDRINUSE)
			return error;
	}
	return EADDRNOTAVAIL;
}

int ports_share(struct ports *ports, struct port_binding *binding)
{
	bool is_whole = binding->locks_whole_port && list_is_empty(&binding->same_port);
	int error = set_lock(ports, is_whole ? whole_port(binding) : range_of(binding), F_RDLCK);

	binding->is_shared |= !error;
	return error;
}

/*
 * Returns the binding's range if it ends after `offset` and starts before `first`. Otherwise
 * returns `first`.
 */
static struct flock earlier_range(struct flock first, const struct port_binding *binding,
                                  off_t offset)
{
	struct flock range = range_of(binding);

	return range.l_start + range.l_len > offset && range.l_start < first.l_start ? range
	                                                                             : first;
}

/*
 * Unlocks the parts of the port that none of this process's remaining bindings needs. The kernel
 * has merged their locks, so unlocking one binding's range could free another's.
 */
static void unlock_gaps(const struct ports *ports, const struct port_binding *binding,
                        bool keeps_binding)
{
	struct flock port = whole_port(binding);
	off_t end = port.l_start + port.l_len;

	for (off_t offset = port.l_start; offset < end;) {
		struct flock kept = { .l_start = end };

		if (keeps_binding)
			kept = earlier_range(kept, binding, offset);
		list_for_each(node, &binding->same_port)
			kept = earlier_range(
				kept, container_of(node, struct port_binding, same_port), offset);
		if (kept.l_start > offset)
			set_lock(
				ports,
				(struct flock){ .l_start = offset, .l_len = kept.l_start - offset },
				F_UNLCK);
		offset = kept.l_start + kept.l_len;
	}
}

int ports_make_exclusive(struct ports *ports, struct port_binding *binding)
{
	int error = lock_address(ports, binding, false);

	if (error)
		return error;
	binding->is_shared = binding->locks_whole_port = false;
	unlock_gaps(ports, binding, true);
	return 0;
}

void ports_release(struct ports *ports, struct port_binding *binding)
{
	unlock_gaps(ports, binding, false);
	remove_binding(ports, binding);
}

void ports_close(struct ports *ports)
{
	if (ports->is_open)
		close(ports->fd);
	ports->is_open = false;
}
