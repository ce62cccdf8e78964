/*
 * What connection managers need of the shared-memory link: finding listeners, and learning when a
 * peer's process ends. The peer monitor, a thread of its own, waits for that, since an idle process
 * must not poll.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "fabric/listeners.h"
#include "fabric/liveness.h"
#include "link/shm/private.h"
#include "os/handover.h"
#include "os/log.h"
#include "os/streams.h"
#include "os/thread.h"
#include "util/lock.h"

enum {
	/*
	 * Each watch takes one of the program's descriptors. Peers beyond the limit are polled
	 * instead.
	 */
	MAX_WATCHES = 64
};

struct watch {
	struct list link;
	uint32_t identity;
	int fd;
	atomic_bool has_ended; /* the monitor thread's last access to this watch */
};

static void *monitor_peers(void *argument)
{
	struct shm_link *shm = argument;
	struct epoll_event event;

	for (;;) {
		int count = epoll_wait(shm->monitor.epoll, &event, 1, -1);

		if (count < 0 && errno == EINTR)
			continue;
		if (count < 0 || !event.data.ptr)
			return NULL;

		struct watch *watch = event.data.ptr;
		uint32_t identity = watch->identity;

		/*
		 * Mark the slot as left, since the kernel may not have dropped the dead peer's lock
		 * yet.
		 */
		atomic_compare_exchange_strong(&fabric_slot_of(&shm->member, identity)->identity,
		                               &identity, 0);
		watch->has_ended = true;
		shm->monitor.has_ended_peers = true;
		shm_wake_peer(shm->member.slot, true);
	}
}

static int start_monitor(struct shm_link *shm)
{
	struct shm_peer_monitor *monitor = &shm->monitor;
	int error = liveness_pipe_open(&shm->member, &monitor->liveness_pipe);

	if (error)
		return error;
	monitor->epoll = FD_AVOIDING_STDIO(epoll_create1(EPOLL_CLOEXEC));
	error = monitor->epoll < 0
	                ? errno
	                : thread_start(&monitor->thread, "shadownic-peers", monitor_peers, shm);
	if (error && monitor->epoll >= 0)
		close(monitor->epoll);
	if (error)
		liveness_pipe_close(&shm->member, monitor->liveness_pipe);
	list_init(&monitor->watches);
	monitor->is_started = !error;
	return error;
}

static int allow_watching(struct link *link)
{
	struct shm_link *shm = shm_link_of(link);
	int cancel = cancel_disable();
	int error = shm->monitor.is_started ? 0 : start_monitor(shm);

	if (error)
		log_line("cannot make a pipe in %s and a thread to watch others: %s",
		         shm->member.folder, strerror(error));
	cancel_restore(cancel);
	return error;
}

static void end_watch(struct watch *watch)
{
	int cancel = cancel_disable();

	list_remove(&watch->link);
	close(watch->fd);
	free(watch);
	cancel_restore(cancel);
}

void shm_peer_monitor_stop(struct shm_link *shm)
{
	struct shm_peer_monitor *monitor = &shm->monitor;

	if (!monitor->is_started)
		return;
	/* Our own pipe always has room, so this wakes the thread. */
	if (epoll_ctl(monitor->epoll, EPOLL_CTL_ADD, monitor->liveness_pipe,
	              &(struct epoll_event){ .events = EPOLLOUT }))
		pthread_cancel(monitor->thread);
	pthread_join(monitor->thread, NULL);
	list_for_each_safe(node, &monitor->watches)
		end_watch(container_of(node, struct watch, link));
	close(monitor->epoll);
	liveness_pipe_close(&shm->member, monitor->liveness_pipe);
}

void shm_peer_monitor_disown(struct shm_link *shm)
{
	if (!shm->monitor.is_started)
		return;
	close_unless_handover_pending(shm->monitor.epoll);
	close_unless_handover_pending(shm->monitor.liveness_pipe);
}

static int arm_watch(struct shm_link *shm, struct watch *watch, int operation)
{
	struct epoll_event event = { .events = EPOLLHUP | EPOLLONESHOT, .data.ptr = watch };

	return epoll_ctl(shm->monitor.epoll, operation, watch->fd, &event);
}

/* The parent's monitor thread may have consumed a peer's hang-up without acting on it. */
int shm_peer_monitor_take_over(struct shm_link *shm)
{
	struct shm_peer_monitor *monitor = &shm->monitor;
	int arm_error = 0;

	if (!monitor->is_started)
		return 0;
	list_for_each(node, &monitor->watches) {
		struct watch *watch = container_of(node, struct watch, link);

		if (!watch->has_ended && arm_watch(shm, watch, EPOLL_CTL_MOD))
			arm_error = errno;
	}
	monitor->has_ended_peers = true;

	int error = thread_start(&monitor->thread, "shadownic-peers", monitor_peers, shm);

	monitor->is_started = !error;
	return error ? error : arm_error;
}

static int start_watch(struct shm_link *shm, struct watch *watch)
{
	int error = liveness_pipe_watch(&shm->member, watch->identity, &watch->fd);

	if (error)
		return error;
	list_init(&watch->link);
	if (arm_watch(shm, watch, EPOLL_CTL_ADD) == 0)
		return 0;
	error = errno;
	close(watch->fd);
	return error;
}

static int watch(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct shm_link *shm = shm_link_of(link);
	uint32_t identity = fabric_owner_of(&shm->member, qpn);
	struct shm_peer *peer = shm_peer_look_up(shm, identity);

	if (!peer || peer->identity != identity)
		return ESRCH;
	if (peer == shm->self || peer->monitored_identity == identity)
		return 0;
	if (shm->monitor.watch_count == MAX_WATCHES)
		return EMFILE;

	struct watch *watch = calloc(1, sizeof(*watch));

	if (!watch)
		return ENOMEM;
	watch->identity = identity;

	int cancel = cancel_disable();
	int error = start_watch(shm, watch);

	cancel_restore(cancel);
	if (error) {
		free(watch);
		return error;
	}
	list_append(&shm->monitor.watches, &watch->link);
	shm->monitor.watch_count++;
	peer->monitored_identity = identity;
	return 0;
}

static bool may_have_unread_packets(struct shm_link *shm, struct shm_peer *peer, uint32_t identity)
{
	return peer->identity == identity && shm_peer_is_alive(shm, peer);
}

bool shm_peer_monitor_report(struct shm_link *shm, struct link_sink *sink)
{
	shm->monitor.has_ended_peers = false;
	list_for_each_safe(node, &shm->monitor.watches) {
		struct watch *watch = container_of(node, struct watch, link);
		struct shm_peer *peer = shm->peers[fabric_slot_index(watch->identity)];

		if (!watch->has_ended)
			continue;
		if (may_have_unread_packets(shm, peer, watch->identity)) {
			shm->monitor.has_ended_peers = true;
			continue;
		}
		if (peer->monitored_identity == watch->identity)
			peer->monitored_identity = 0;
		end_watch(watch);
		shm->monitor.watch_count--;
		sink->departed(sink);
	}
	return true;
}

/* Whether a fault at that peer has cut it off from us, so that we must not see it exit. */
static bool has_blocked_us(const struct shm_link *shm, uint32_t identity)
{
	const struct fabric_slot *theirs = fabric_slot_of(&shm->member, identity);
	const struct fabric_slot *ours = shm->member.slot;

	for (uint32_t i = 0; i < min_u32(ours->gid_count, MAX_GIDS); i++)
		if (theirs->blocked_peers_owner == identity &&
		    blocked_peers_covers(&theirs->blocked_peers, &ours->gids[i]))
			return true;
	return false;
}

static bool is_behind(const struct shm_peer *peer)
{
	return peer->out.memory ? !ring_is_drained(&peer->out) : !list_is_empty(&peer->blocked);
}

static enum peer_state peer_state_of(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct shm_link *shm = shm_link_of(link);
	uint32_t identity = fabric_owner_of(&shm->member, qpn);
	struct shm_peer *peer = shm_peer_look_up(shm, identity);

	if (!peer)
		return PEER_STATE_UNREACHABLE;
	/*
	 * Only the peer monitor may declare a watched peer dead, or we might miss the peer's last
	 * packets.
	 */
	if (peer->monitored_identity == identity || fabric_is_alive(&shm->member, identity))
		return has_blocked_us(shm, identity) ? PEER_STATE_UNREACHABLE
		       : is_behind(peer)             ? PEER_STATE_HAS_UNREAD
		                                     : PEER_STATE_RESPONSIVE;
	return has_blocked_us(shm, identity) ? PEER_STATE_UNREACHABLE : PEER_STATE_EXITED;
}

static void set_blocked_peers(struct link *link, const struct blocked_peers *blocked_peers)
{
	struct fabric_member *member = &shm_link_of(link)->member;

	/*
	 * Keep the blocked peers of the slot's previous owner until this process has some of its
	 * own.
	 */
	if (!blocked_peers->is_total && !blocked_peers->has_peer &&
	    member->slot->blocked_peers_owner != member->identity)
		return;
	member->slot->blocked_peers = *blocked_peers;
	member->slot->blocked_peers_owner = member->identity;
}

static int set_listener(struct link *link, uint64_t key, uint32_t qpn, bool is_on)
{
	return listeners_set(&shm_link_of(link)->member, key, qpn, is_on);
}

static uint32_t find_listener(struct link *link, uint64_t key)
{
	return listeners_find(&shm_link_of(link)->member, key);
}

static bool reaches(struct link *link, const struct gid *gid)
{
	return fabric_has_address(&shm_link_of(link)->member, gid);
}

const struct link_cm_ops shm_cm_ops = {
	.allow_watching = allow_watching,
	.set_listener = set_listener,
	.find_listener = find_listener,
	.reaches = reaches,
	.watch = watch,
	.peer_state_of = peer_state_of,
	.set_blocked_peers = set_blocked_peers,
};
