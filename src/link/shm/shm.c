/* Opens and closes the shared-memory link, and resolves addresses. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/listeners.h"
#include "ib/lid.h"
#include "link/shm/private.h"

_Static_assert(FABRIC_QPNS_PER_BLOCK == 4 * LINK_QPN_BLOCK, "the link leases whole blocks");

static uint64_t now_ns(struct link *link)
{
	(void)link;
	return clock_now_ns();
}

static int lease_qpns(struct link *link, uint32_t *first_qpn)
{
	return fabric_lease_qpns(&shm_link_of(link)->member, first_qpn);
}

static struct link_path *resolve(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct shm_link *shm = shm_link_of(link);
	uint32_t owner = fabric_owner_of(&shm->member, qpn);
	struct shm_peer *peer = shm->peers[fabric_slot_index(owner)];

	if (unlikely(!peer || peer->identity != owner))
		peer = shm_peer_look_up(shm, owner);
	if (!peer || peer->gone || load_relaxed(&peer->slot->identity) != owner)
		return NULL;
	for (uint32_t i = 0; i < min_u32(peer->slot->gid_count, MAX_GIDS); i++)
		if (port_answers_to(&peer->slot->gids[i], gid))
			return &peer->path;
	return NULL;
}

static void subscribe(struct link *link, uint64_t classes)
{
	shm_link_of(link)->member.slot->multicast_classes = classes;
}

static struct link_path *next_subscriber(struct link *link, uint64_t classes, uint32_t *cursor)
{
	struct shm_link *shm = shm_link_of(link);
	const struct fabric_table *table = shm->member.table;

	while (*cursor < min_u32(table->allocated_slots, FABRIC_SLOTS)) {
		const struct fabric_slot *slot = &table->slots[(*cursor)++];
		uint32_t identity = slot->identity;
		struct shm_peer *peer =
			slot->multicast_classes & classes ? shm_peer_look_up(shm, identity) : NULL;

		if (peer && !peer->gone && peer->identity == identity)
			return &peer->path;
	}
	return NULL;
}

static bool is_alive(struct link *link, struct link_path *path)
{
	struct shm_peer *peer = shm_peer_of(path);

	/*
	 * A peer that cannot map our ring will never answer a probe (see ib/packet.h), and must not
	 * be waited for.
	 */
	if (peer->slot->mailbox_is_stuck && peer->out.memory && !peer->out.memory->consumed &&
	    !peer->out.memory->watched)
		return false;
	return shm_peer_is_alive(shm_link_of(link), peer);
}

static void readdress(struct link *link, const struct gid *gids)
{
	struct fabric_slot *slot = shm_link_of(link)->member.slot;

	memcpy(slot->gids, gids, min_u32(slot->gid_count, MAX_GIDS) * sizeof(*gids));
	slot->address_version++;
}

static void unplug(struct link *link)
{
	struct shm_link *shm = shm_link_of(link);

	shm_cm_ops.set_blocked_peers(link, &(struct blocked_peers){ .is_total = true });
	listeners_withdraw(&shm->member);
	fabric_mark_dead(&shm->member);
	shm_schedule(shm, TIME_NEVER);
}

static const struct link_ops shm_ops = {
	.now_ns = now_ns,
	.lease_qpns = lease_qpns,
	.resolve = resolve,
	.connect = shm_connect_soon,
	.subscribe = subscribe,
	.next_subscriber = next_subscriber,
	.is_alive = is_alive,
	.reserve = shm_reserve,
	.commit = shm_commit,
	.send = shm_send,
	.poll = shm_poll,
	.receive = shm_receive,
	.flush = shm_flush,
	.hint_activity = shm_hint_activity,
	.readdress = readdress,
	.unplug = unplug,
};

int shm_link_open(const char *fabric, const struct gid *gids, unsigned gid_count,
                  struct link **link)
{
	struct shm_link *shm = calloc(1, sizeof(*shm));
	int error = shm ? fabric_join(&shm->member, fabric, gids, gid_count) : ENOMEM;

	if (error)
		goto free_link;
	error = mailbox_open(&shm->member, &shm->mailbox);
	if (error)
		goto leave_fabric;
	shm->link = (struct link){ .ops = &shm_ops,
		                   .cm_ops = &shm_cm_ops,
		                   .max_payload = RING_MAX_PAYLOAD };
	shm->waker.deadline_ns = TIME_NEVER;
	list_init(&shm->known);
	list_init(&shm->watched);
	list_init(&shm->blocked);
	list_init(&shm->used);
	shm->self = shm_peer_look_up(shm, shm->member.identity);
	if (!shm->self) {
		error = ENOMEM;
		goto close_mailbox;
	}
	*link = &shm->link;
	return 0;

close_mailbox:
	mailbox_close(&shm->member, &shm->mailbox);
leave_fabric:
	fabric_leave(&shm->member);
free_link:
	free(shm);
	return error;
}

void shm_link_close(struct link *link)
{
	struct shm_link *shm = shm_link_of(link);

	shm_peer_monitor_stop(shm);
	/* Both ends of the ring to ourselves are one mapping. */
	shm->self->in.memory = NULL;
	while (!list_is_empty(&shm->known)) {
		struct shm_peer *peer = container_of(list_pop(&shm->known), struct shm_peer, known);

		shm_peer_mark_dead(peer);
		shm_peer_close_inbound(peer);
		free(peer);
	}
	copy_party_destroy(&shm->party);
	mailbox_close(&shm->member, &shm->mailbox);
	fabric_leave(&shm->member);
	free(shm);
}

bool shm_link_can_join(struct link *link, struct link *first)
{
	const struct fabric_member *member = &shm_link_of(link)->member;
	struct stat ours, theirs;

	return fstat(member->lock_fd, &ours) == 0 &&
	       fstat(shm_link_of(first)->member.lock_fd, &theirs) == 0 &&
	       ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino &&
	       fabric_slot_index(member->identity) < FABRIC_SLOTS / 4;
}

void shm_link_disown(struct link *link)
{
	struct shm_link *shm = shm_link_of(link);

	shm_peer_monitor_disown(shm);
	mailbox_disown(&shm->mailbox);
	fabric_disown(&shm->member);
}

static void share_with_child(struct ring_memory *memory)
{
	if (memory)
		madvise(memory, sizeof(*memory), MADV_DOFORK);
}

/*
 * Prepares for a fork after which the child may take over (see os/handover.h). Revokes direct
 * access, since data placed in the parent's memory after the fork would never reach the child.
 */
void shm_link_prepare_offer(struct link *link)
{
	list_for_each(node, &shm_link_of(link)->known) {
		struct shm_peer *peer = container_of(node, struct shm_peer, known);

		shm_direct_close(peer);
		share_with_child(peer->in.memory);
		share_with_child(peer->next_in);
		share_with_child(peer->out.memory);
	}
}

int shm_link_take_over(struct link *link)
{
	struct shm_link *shm = shm_link_of(link);

	shm->member.slot->pid = getpid();
	shm->member.slot->lease = LEASE_NONE;
	if (link->direct_ops)
		copy_party_init(&shm->party);
	mailbox_restock_spares(&shm->mailbox);
	return shm_peer_monitor_take_over(shm);
}
