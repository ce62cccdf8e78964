#include "fabric/ports.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "util/log.h"
#include "util/self.h"
#include "util/streams.h"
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

	if (error || (error = fabric_path(path, "%s/ports", folder)))
		return error;
	ports->fd = FD_ABOVE_STREAMS(open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
	if (ports->fd < 0) {
		error = errno;
		log_line("cannot open %s: %s", path, strerror(error));
		return error;
	}
	/* The folder keeps others out. Root may share it with its owner. */
	(void)fchmod(ports->fd, 0666);
	ports->is_open = true;
	ports->next_free = (uint16_t)(self_random() % EPHEMERAL_PORTS);
	return 0;
}

static struct flock range_of(const struct port_binding *binding, unsigned wildcard)
{
	bool is_ipv6 = wildcard ? !(wildcard & PORT_IPV4) : !gid_is_ipv4(&binding->address);
	uint64_t hash = text_hash(&binding->address, sizeof(binding->address));

	return (struct flock){
		.l_start = ((off_t)port_service(binding) * 2 + is_ipv6) * FAMILY_BYTES +
		           (wildcard ? 0 : (off_t)(hash % FAMILY_BYTES)),
		.l_len = wildcard ? __builtin_popcount(wildcard) * FAMILY_BYTES : 1,
	};
}

static int set_lock(const struct ports *ports, struct flock range, short type)
{
	range.l_type = type;
	if (fcntl(ports->fd, F_OFD_SETLK, &range) == 0)
		return 0;
	return errno == EAGAIN || errno == EACCES ? EADDRINUSE : errno;
}

static int compare(const void *a, const void *b)
{
	return (port_service(a) > port_service(b)) - (port_service(a) < port_service(b));
}

static bool overlap(const struct port_binding *a, const struct port_binding *b)
{
	struct flock x = range_of(a, a->wildcard);
	struct flock y = range_of(b, b->wildcard);

	return x.l_start < y.l_start + y.l_len && y.l_start < x.l_start + x.l_len;
}

/* The kernel sees no conflict between the locks of one process. */
static bool has_rival(const struct port_binding *binding, bool may_share)
{
	list_for_each(node, &binding->rivals) {
		const struct port_binding *other = container_of(node, struct port_binding, rivals);

		if (overlap(binding, other) && !(may_share && other->is_shared))
			return true;
	}
	return false;
}

static void forget(struct ports *ports, struct port_binding *binding)
{
	struct port_binding **node = tfind(binding, &ports->bound, compare);

	if (list_is_empty(&binding->rivals))
		tdelete(binding, &ports->bound, compare);
	else
		*node = container_of(binding->rivals.next, struct port_binding, rivals);
	list_remove(&binding->rivals);
}

static int take(struct ports *ports, struct port_binding *binding, bool is_ephemeral)
{
	struct port_binding **node = tsearch(binding, &ports->bound, compare);

	if (!node)
		return ENOMEM;
	list_init(&binding->rivals);
	if (*node != binding && is_ephemeral)
		return EADDRINUSE;
	if (*node != binding)
		list_append(&(*node)->rivals, &binding->rivals);

	/* Whole ports in a row merge into one lock, which keeps the kernel's list short. */
	struct flock range =
		range_of(binding, is_ephemeral ? PORT_IPV4 | PORT_IPV6 : binding->wildcard);
	int error = has_rival(binding, binding->is_shared)
	                    ? EADDRINUSE
	                    : set_lock(ports, range,
	                               binding->is_shared && !is_ephemeral ? F_RDLCK : F_WRLCK);

	if (error)
		forget(ports, binding);
	return error;
}

int ports_bind(struct ports *ports, const char *fabric, struct port_binding *binding)
{
	int error = ports->is_open ? 0 : open_file(ports, fabric);

	if (error || binding->port)
		return error ? error : take(ports, binding, false);
	for (unsigned tries = 0; tries < EPHEMERAL_PORTS; tries++) {
		binding->port = (uint16_t)(FIRST_EPHEMERAL + ports->next_free);
		ports->next_free = (uint16_t)((ports->next_free + 1) % EPHEMERAL_PORTS);
		error = take(ports, binding, true);
		if (error != EADDRINUSE)
			return error;
	}
	return EADDRNOTAVAIL;
}

int ports_make_exclusive(struct ports *ports, struct port_binding *binding)
{
	int error = has_rival(binding, false)
	                    ? EADDRINUSE
	                    : set_lock(ports, range_of(binding, binding->wildcard), F_WRLCK);

	binding->is_shared &= error != 0;
	return error;
}

/* Of the binding's rivals, the range that starts first of those that end after `offset`. */
static struct flock next_kept(const struct port_binding *binding, off_t offset, off_t end)
{
	struct flock first = { .l_start = end };

	list_for_each(node, &binding->rivals) {
		const struct port_binding *other = container_of(node, struct port_binding, rivals);
		struct flock range = range_of(other, other->wildcard);

		if (range.l_start + range.l_len > offset && range.l_start < first.l_start)
			first = range;
	}
	return first;
}

/* The process's locks on a port have merged, so it unlocks the gaps between those that stay. */
void ports_release(struct ports *ports, struct port_binding *binding)
{
	struct flock port = range_of(binding, PORT_IPV4 | PORT_IPV6);
	off_t end = port.l_start + port.l_len;

	for (off_t offset = port.l_start; offset < end;) {
		struct flock kept = next_kept(binding, offset, end);

		if (kept.l_start > offset)
			set_lock(
				ports,
				(struct flock){ .l_start = offset, .l_len = kept.l_start - offset },
				F_UNLCK);
		offset = kept.l_start + kept.l_len;
	}
	forget(ports, binding);
}

void ports_close(struct ports *ports)
{
	if (ports->is_open)
		close(ports->fd);
	ports->is_open = false;
}
