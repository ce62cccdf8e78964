/* Attaches and detaches the UDP link, and chooses between it and shared memory for each peer. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "link/shm/private.h"
#include "link/udp/private.h"
#include "os/handover.h"
#include "util/random.h"

enum {
	STUCK_RETRY_NS = 50000
};

bool udp_can_route(const struct udp_link *udp, const struct gid *gid)
{
	return !gid_equal(gid, &udp->address) && address_is_unicast(gid) &&
	       gid_is_ipv4(gid) == gid_is_ipv4(&udp->address) &&
	       address_is_loopback(gid) == address_is_loopback(&udp->address);
}

static bool is_idle(const struct udp_path *path)
{
	return !path->path.is_remote || (list_is_empty(&path->path.waiters) && !path->path.held[0]);
}

static bool is_path_to(const struct udp_path *path, const struct gid *gid, struct ip_fields fields)
{
	return path && gid_equal(&path->address, gid) && ip_fields_equal(path->ip_fields, fields);
}

/* The paths are a set-associative cache. A miss takes over an idle path in the set. */
static struct udp_path *find_path(struct udp_link *udp, const struct gid *gid,
                                  struct ip_fields fields)
{
	uint64_t hash = text_hash(gid, sizeof(*gid)) ^ text_hash(&fields, sizeof(fields));
	struct udp_path *set = udp->paths[hash % UDP_PATH_SETS];

	for (unsigned way = 0; way < UDP_PATH_WAYS; way++)
		if (is_path_to(&set[way], gid, fields))
			return &set[way];
	for (unsigned tries = 0; tries < UDP_PATH_WAYS; tries++) {
		struct udp_path *path = &set[udp->evictions++ % UDP_PATH_WAYS];

		if (!is_idle(path))
			continue;
		if (!path->path.is_remote) {
			list_init(&path->path.waiters);
			list_init(&path->blocked);
		}
		path->path.is_remote = true;
		path->address = *gid;
		path->ip_fields = fields;
		return path;
	}
	return NULL;
}

struct link_path *udp_path_to(struct udp_link *udp, const struct gid *gid)
{
	const struct ip_fields none = { 0 };

	if (!is_path_to(udp->last_path, gid, none))
		udp->last_path = udp_can_route(udp, gid) ? find_path(udp, gid, none) : NULL;
	return udp->last_path ? &udp->last_path->path : NULL;
}

static struct link_path *with_ip_fields(struct link *link, struct link_path *path,
                                        struct ip_fields fields)
{
	struct udp_link *udp = udp_link_of(link);
	/* A copy, since the lookup may reuse `path`. */
	struct gid gid = container_of(path, struct udp_path, path)->address;

	if (!is_path_to(udp->last_path_with_fields, &gid, fields))
		udp->last_path_with_fields = find_path(udp, &gid, fields);
	return udp->last_path_with_fields ? &udp->last_path_with_fields->path : NULL;
}

static struct link_path *resolve(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct udp_link *udp = udp_link_of(link);
	struct link_path *path = udp->local->resolve(link, gid, qpn);

	if (path || (qpn == GSI_QPN && udp->local_cm->reaches(link, gid)))
		return path;
	return udp_path_to(udp, gid);
}

static int lease_qpns(struct link *link, uint32_t *first_qpn)
{
	struct udp_link *udp = udp_link_of(link);

	if (udp->network.needs_random_ids)
		udp->member->table->next_block = (uint32_t)random_unseeded();

	int error = udp->local->lease_qpns(link, first_qpn);

	if (!error)
		udp_steer(udp);
	return error;
}

static bool is_alive(struct link *link, struct link_path *path)
{
	return !path->is_remote && udp_link_of(link)->local->is_alive(link, path);
}

static enum link_room reserve(struct link *link, struct link_path *path,
                              const struct packet *packet, struct link_buffer *payload)
{
	struct udp_link *udp = udp_link_of(link);

	return path->is_remote ? udp_reserve(udp, path, packet, payload)
	                       : udp->local->reserve(link, path, packet, payload);
}

static void commit(struct link *link, struct link_path *path, const struct packet *packet)
{
	struct udp_link *udp = udp_link_of(link);

	if (path->is_remote)
		udp_commit(udp, path, packet);
	else
		udp->local->commit(link, path, packet);
}

static enum link_poll_result poll_link(struct link *link, struct link_sink *sink)
{
	struct udp_link *udp = udp_link_of(link);

	udp_hint_activity(udp, LINK_POLLING);
	if (udp_should_read(udp) || !list_is_empty(&udp->outbox.blocked) || link->has_unsent) {
		udp->local->hint_activity(link, LINK_POLLING);
		return LINK_NEEDS_RUN;
	}
	return udp->local->poll(link, sink);
}

static bool receive(struct link *link, struct link_sink *sink)
{
	struct udp_link *udp = udp_link_of(link);
	bool worked = udp->local->receive(link, sink);

	if (udp_should_read(udp))
		worked |= udp_read_socket(udp, sink);
	if (!list_is_empty(&udp->outbox.blocked))
		worked |= udp_resume_blocked(udp, sink);
	return worked;
}

static void flush(struct link *link, uint64_t deadline_ns)
{
	struct udp_link *udp = udp_link_of(link);
	struct udp_outbox *outbox = &udp->outbox;

	if (link->has_unsent && !outbox->socket_is_full)
		udp_push(link);
	outbox->burst = 0;
	if (outbox->socket_is_full)
		deadline_ns = min_u64(deadline_ns, clock_now_ns() + STUCK_RETRY_NS);
	else if (!list_is_empty(&outbox->blocked))
		deadline_ns = 0;
	udp->local->flush(link, deadline_ns);
}

static void hint_activity(struct link *link, enum link_activity activity)
{
	struct udp_link *udp = udp_link_of(link);

	udp->local->hint_activity(link, activity);
	udp_hint_activity(udp, activity);
}

static void readdress(struct link *link, const struct gid *gids)
{
	struct udp_link *udp = udp_link_of(link);

	udp->lacks_address = !gid_equal(&gids[0], &udp->address);
	udp->local->readdress(link, gids);
}

/* A socket that nobody reads would still get other members' packets, so the watcher closes it. */
static void unplug(struct link *link)
{
	struct udp_link *udp = udp_link_of(link);

	link->cm_ops->set_blocked_peers(link, &(struct blocked_peers){ .is_total = true });
	udp->local->unplug(link);
	udp->outbox.first = udp->outbox.end;
	udp->lacks_address = true;
	udp->watcher.is_unplugged = true;
	udp_wake_watcher(udp);
}

static void extend_ops(struct udp_link *udp)
{
	struct link *link = udp->link;

	udp->local = link->ops;
	udp->ops = *link->ops;
	udp->ops.lease_qpns = lease_qpns;
	udp->ops.resolve = resolve;
	udp->ops.is_alive = is_alive;
	udp->ops.reserve = reserve;
	udp->ops.commit = commit;
	udp->ops.poll = poll_link;
	udp->ops.receive = receive;
	udp->ops.flush = flush;
	udp->ops.hint_activity = hint_activity;
	udp->ops.readdress = readdress;
	udp->ops.unplug = unplug;
	udp->network.with_ip_fields = with_ip_fields;
	udp->network.push = udp_push;
	udp->network.drain = udp_drain;
	udp->network.take_forwarded = udp_take_forwarded;
	udp_extend_cm_ops(udp);
	link->ops = &udp->ops;
	link->network = &udp->network;
}

int udp_link_attach(struct link *link, const struct udp_options *options)
{
	/* Most of it is buffers, which cost nothing until they are used. */
	struct udp_link *udp = calloc(1, sizeof(*udp));

	if (!udp)
		return ENOMEM;
	udp->link = link;
	udp->member = &shm_link_of(link)->member;
	udp->address = options->address;
	udp->exit_mads = options->exit_mads;
	udp->network.needs_random_ids = !options->is_seeded;
	udp->inbound.is_remote = true;
	udp->watcher.wake_fd = -1;
	list_init(&udp->inbound.waiters);
	list_init(&udp->outbox.blocked);
	/* A peer on another host uses up its retries while our threads are idle after a fork. */
	handover_set_max_idle(200 * NS_PER_MS);

	int error = udp_join_port(udp);

	if (error)
		free(udp);
	else
		extend_ops(udp);
	return error;
}

void udp_link_detach(struct link *link)
{
	if (!link->network)
		return;

	struct udp_link *udp = udp_link_of(link);

	udp_leave_port(udp);
	roce_port_unmap(udp->port);
	exit_mad_file_close(&udp->exit_mad_file);
	if (udp->watcher.wake_fd >= 0)
		close(udp->watcher.wake_fd);
	link->ops = udp->local;
	link->cm_ops = udp->local_cm;
	link->network = NULL;
	free(udp);
}

void udp_link_disown(struct link *link)
{
	if (!link->network)
		return;

	struct udp_link *udp = udp_link_of(link);

	if (udp->socket >= 0) {
		close_unless_handover_pending(udp->socket);
		close_unless_handover_pending(udp->claim);
	}
	close_unless_handover_pending(udp->watcher.wake_fd);
	exit_mad_file_disown(&udp->exit_mad_file);
}
