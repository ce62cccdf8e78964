/*
 * What connection managers need of the shared-memory link: finding listeners, and hearing when a
 * peer's process ends. A thread of its own waits for that, since an idle process must not poll.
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
	/* Each takes one of the program's descriptors. Further peers are asked after in turn. */
	MAX_VIGILS = 64
};

struct vigil {
	struct list link;
	uint32_t identity;
	int fd;
	atomic_bool has_ended; /* the thread's last touch */
};

static void *keep_lookout(void *argument)
{
	struct shm_link *shm = argument;
	struct epoll_event event;

	for (;;) {
		int count = epoll_wait(shm->lookout.epoll, &event, 1, -1);

		if (count < 0 && errno == EINTR)
			continue;
		if (count < 0 || !event.data.ptr)
			return NULL;

		struct vigil *vigil = event.data.ptr;
		uint32_t identity = vigil->identity;

		/* The kernel may be yet to drop its lock. */
		atomic_compare_exchange_strong(&fabric_slot_of(&shm->member, identity)->identity,
		                               &identity, 0);
		vigil->has_ended = true;
		shm->lookout.has_news = true;
		shm_wake_peer(shm->member.slot, true);
	}
}

static int start_lookout(struct shm_link *shm)
{
	struct shm_lookout *lookout = &shm->lookout;
	int error = lifeline_open(&shm->member, &lookout->lifeline);

	if (error)
		return error;
	lookout->epoll = FD_ABOVE_STREAMS(epoll_create1(EPOLL_CLOEXEC));
	error = lookout->epoll < 0
	                ? errno
	                : thread_start(&lookout->thread, "shadownic-peers", keep_lookout, shm);
	if (error && lookout->epoll >= 0)
		close(lookout->epoll);
	if (error)
		lifeline_close(&shm->member, lookout->lifeline);
	list_init(&lookout->vigils);
	lookout->is_started = !error;
	return error;
}

static int enrol(struct link *link)
{
	struct shm_link *shm = shm_link_of(link);
	int cancel = cancel_disable();
	int error = shm->lookout.is_started ? 0 : start_lookout(shm);

	if (error)
		log_line("cannot make a pipe in %s and a thread to watch others: %s",
		         shm->member.folder, strerror(error));
	cancel_restore(cancel);
	return error;
}

static void end_vigil(struct vigil *vigil)
{
	int cancel = cancel_disable();

	list_remove(&vigil->link);
	close(vigil->fd);
	free(vigil);
	cancel_restore(cancel);
}

void shm_lookout_stop(struct shm_link *shm)
{
	struct shm_lookout *lookout = &shm->lookout;

	if (!lookout->is_started)
		return;
	/* Our own pipe always has room, so this wakes the thread. */
	if (epoll_ctl(lookout->epoll, EPOLL_CTL_ADD, lookout->lifeline,
	              &(struct epoll_event){ .events = EPOLLOUT }))
		pthread_cancel(lookout->thread);
	pthread_join(lookout->thread, NULL);
	list_for_each_safe(node, &lookout->vigils)
		end_vigil(container_of(node, struct vigil, link));
	close(lookout->epoll);
	lifeline_close(&shm->member, lookout->lifeline);
}

void shm_lookout_disown(struct shm_link *shm)
{
	if (!shm->lookout.is_started)
		return;
	handover_disown(shm->lookout.epoll);
	handover_disown(shm->lookout.lifeline);
}

static int arm_vigil(struct shm_link *shm, struct vigil *vigil, int operation)
{
	struct epoll_event event = { .events = EPOLLHUP | EPOLLONESHOT, .data.ptr = vigil };

	return epoll_ctl(shm->lookout.epoll, operation, vigil->fd, &event);
}

/* The parent's thread may have taken the news of a death with it. */
int shm_lookout_take_over(struct shm_link *shm)
{
	struct shm_lookout *lookout = &shm->lookout;

	if (!lookout->is_started)
		return 0;
	list_for_each(node, &lookout->vigils) {
		struct vigil *vigil = container_of(node, struct vigil, link);

		if (!vigil->has_ended && arm_vigil(shm, vigil, EPOLL_CTL_MOD))
			return errno;
	}
	lookout->has_news = true;

	int error = thread_start(&lookout->thread, "shadownic-peers", keep_lookout, shm);

	lookout->is_started = !error;
	return error;
}

static int start_vigil(struct shm_link *shm, struct vigil *vigil)
{
	int error = lifeline_watch(&shm->member, vigil->identity, &vigil->fd);

	if (error)
		return error;
	list_init(&vigil->link);
	if (arm_vigil(shm, vigil, EPOLL_CTL_ADD) == 0)
		return 0;
	error = errno;
	close(vigil->fd);
	return error;
}

static int watch(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct shm_link *shm = shm_link_of(link);
	uint32_t identity = fabric_owner_of(&shm->member, qpn);
	struct shm_peer *peer = shm_peer_meet(shm, identity);

	if (!peer || peer->identity != identity)
		return ESRCH;
	if (peer == shm->self || peer->awaited == identity)
		return 0;
	if (shm->lookout.vigil_count == MAX_VIGILS)
		return EMFILE;

	struct vigil *vigil = calloc(1, sizeof(*vigil));

	if (!vigil)
		return ENOMEM;
	vigil->identity = identity;

	int cancel = cancel_disable();
	int error = start_vigil(shm, vigil);

	cancel_restore(cancel);
	if (error) {
		free(vigil);
		return error;
	}
	list_append(&shm->lookout.vigils, &vigil->link);
	shm->lookout.vigil_count++;
	peer->awaited = identity;
	return 0;
}

static bool has_last_words(struct shm_link *shm, struct shm_peer *peer, uint32_t identity)
{
	return peer->identity == identity && shm_peer_is_alive(shm, peer);
}

bool shm_lookout_report(struct shm_link *shm, struct link_sink *sink)
{
	shm->lookout.has_news = false;
	list_for_each_safe(node, &shm->lookout.vigils) {
		struct vigil *vigil = container_of(node, struct vigil, link);
		struct shm_peer *peer = shm->peers[fabric_slot_index(vigil->identity)];

		if (!vigil->has_ended)
			continue;
		if (has_last_words(shm, peer, vigil->identity)) {
			shm->lookout.has_news = true;
			continue;
		}
		if (peer->awaited == vigil->identity)
			peer->awaited = 0;
		end_vigil(vigil);
		shm->lookout.vigil_count--;
		sink->departed(sink);
	}
	return true;
}

static bool fell_silent(const struct shm_link *shm, uint32_t identity)
{
	const struct fabric_slot *theirs = fabric_slot_of(&shm->member, identity);
	const struct fabric_slot *ours = shm->member.slot;

	for (uint32_t i = 0; i < min_u32(ours->gid_count, MAX_GIDS); i++)
		if (theirs->silent_identity == identity &&
		    silence_covers(&theirs->silence, &ours->gids[i]))
			return true;
	return false;
}

static bool is_behind(const struct shm_peer *peer)
{
	return peer->out.memory ? !ring_is_drained(&peer->out) : !list_is_empty(&peer->blocked);
}

static enum presence presence_of(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct shm_link *shm = shm_link_of(link);
	uint32_t identity = fabric_owner_of(&shm->member, qpn);
	struct shm_peer *peer = shm_peer_meet(shm, identity);

	if (!peer)
		return PRESENCE_SILENT;
	/* While it is watched, only the lookout may call it dead, or we might miss its last words.
	 */
	if (peer->awaited == identity || fabric_is_alive(&shm->member, identity))
		return fell_silent(shm, identity) ? PRESENCE_SILENT
		       : is_behind(peer)          ? PRESENCE_BEHIND
		                                  : PRESENCE_HERE;
	return fell_silent(shm, identity) ? PRESENCE_SILENT : PRESENCE_LEFT;
}

static void fall_silent(struct link *link, const struct silence *silence)
{
	struct fabric_member *member = &shm_link_of(link)->member;

	/* Its last tenant's silence stands for as long as it can. */
	if (!silence->is_total && !silence->has_peer &&
	    member->slot->silent_identity != member->identity)
		return;
	member->slot->silence = *silence;
	member->slot->silent_identity = member->identity;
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
	.enrol = enrol,
	.set_listener = set_listener,
	.find_listener = find_listener,
	.reaches = reaches,
	.watch = watch,
	.presence_of = presence_of,
	.fall_silent = fall_silent,
};
