/*
 * Joining multicast groups. As on RoCE, the address is the group's GID, and no subnet administrator
 * is asked.
 */
#include <stdlib.h>

#include "rdmacm/event.h"
#include "rdmacm/locate.h"
#include "rdmacm/resolution_faults.h"

enum {
	MULTICAST_LID = 0xc000
};

struct membership {
	struct list link;
	union ibv_gid group;
	bool only_sends;
	struct acknowledgements acknowledgements; /* of its join */
};

static struct membership *find_membership(struct rcm_id *id, const void *group)
{
	list_for_each(node, &id->memberships) {
		struct membership *membership = container_of(node, struct membership, link);

		if (memcmp(&membership->group, group, sizeof(membership->group)) == 0)
			return membership;
	}
	return NULL;
}

static int raise_join_event(struct rcm_id *id, const union ibv_gid *group, void *context)
{
	bool fails = rcm_resolution_times_out(id, RDMA_CM_EVENT_MULTICAST_ERROR,
	                                      (const struct gid *)group);
	struct rcm_event *event =
		fails ? rcm_event_new(id, RDMA_CM_EVENT_MULTICAST_ERROR, -ETIMEDOUT)
		      : rcm_event_new(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);

	if (!event)
		return ENOMEM;

	struct rdma_ud_param *ud = &event->rdma.param.ud;

	*ud = (struct rdma_ud_param){ .private_data = context,
		                      .qp_num = MULTICAST_QPN,
		                      .qkey = RDMA_UDP_QKEY };
	rcm_id_peer_ah_attr(id, &ud->ah_attr);
	ud->ah_attr.grh.dgid = *group;
	ud->ah_attr.grh.traffic_class = id->type_of_service;
	ud->ah_attr.dlid = MULTICAST_LID;
	rcm_event_raise(event);
	return 0;
}

static int join(struct rcm_id *id, const struct sockaddr *address, bool only_sends, void *context)
{
	struct ip_address ip;
	int error = address ? ip_address_read(&ip, address) : EINVAL;

	if (error)
		return error;
	if (!gid_is_multicast(&ip.address) || !id->device || !id_is_datagram(id) ||
	    (id->state != ID_BOUND && id->state != ID_ADDRESS_RESOLVED))
		return EINVAL;
	if (find_membership(id, &ip.address))
		return EADDRINUSE;

	struct membership *membership = calloc(1, sizeof(*membership));

	if (!membership)
		return ENOMEM;
	memcpy(&membership->group, &ip.address, sizeof(membership->group));
	membership->only_sends = only_sends;
	error = raise_join_event(id, &membership->group, context);
	if (error) {
		free(membership);
		return error;
	}
	list_init(&membership->link);
	list_append(&id->memberships, &membership->link);
	return 0;
}

static int lock_and_join(struct rcm_id *id, const struct sockaddr *address, bool only_sends,
                         void *context)
{
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_JOIN_MULTICAST);

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_wait_if_sync(id, join(id, address, only_sends, context));
}

EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *address, void *context)
{
	return lock_and_join(id_of(id), address, false, context);
}

EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr,
                                  void *context)
{
	if (attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED)
		return rcm_set_errno(EOPNOTSUPP);
	if (attr->comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
	    attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return rcm_set_errno(EINVAL);
	return lock_and_join(id_of(id), attr->addr,
	                     attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
}

void rcm_on_join_read(struct rcm_id *id, struct rdma_cm_event *event)
{
	/* The membership still exists, because leaving a group withdraws its unread join event. */
	struct membership *membership = find_membership(id, &event->param.ud.ah_attr.grh.dgid);

	container_of(event, struct rcm_event, rdma)->join_acknowledgements =
		&membership->acknowledgements;
	membership->acknowledgements.missing++;
	if (!event->status && id->rdma.qp && !membership->only_sends)
		event->status = -ibv_attach_mcast(id->rdma.qp, &membership->group, MULTICAST_LID);
	if (event->status)
		event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

/*
 * Discards the group's join event if it is unread. The event points to the program's context, which
 * the program may free once it has left the group.
 */
static void withdraw_unread_join(struct rcm_id *id, const struct membership *membership)
{
	rcm_unqueue_events(id);
	list_for_each_safe(node, &id->unqueued_events) {
		struct rcm_event *event = container_of(node, struct rcm_event, in_owner_list);

		if (rcm_event_is_join_result(&event->rdma) &&
		    find_membership(id, &event->rdma.param.ud.ah_attr.grh.dgid) == membership) {
			list_remove(node);
			free(event);
		}
	}
	rcm_queue_due_events(id);
}

static int leave(struct rcm_id *id, const struct sockaddr *address)
{
	struct ip_address ip;

	if (!address || ip_address_read(&ip, address))
		return EINVAL;

	struct membership *membership = find_membership(id, &ip.address);

	if (!membership)
		return EADDRNOTAVAIL;
	/*
	 * This fails harmlessly if the join's event was never read, since reading it attaches the
	 * QP.
	 */
	if (id->rdma.qp && !membership->only_sends)
		(void)ibv_detach_mcast(id->rdma.qp, &membership->group, MULTICAST_LID);
	withdraw_unread_join(id, membership);
	list_remove(&membership->link);
	rcm_await_acknowledgements(&membership->acknowledgements, "rdma_leave_multicast");
	free(membership);
	return 0;
}

/* Leaving a group is part of teardown, so it works even on an id whose device has gone. */
EXPORT int rdma_leave_multicast(struct rdma_cm_id *rdma, struct sockaddr *address)
{
	int error = rcm_id_precheck(id_of(rdma), VERB_RDMA_LEAVE_MULTICAST);

	if (error)
		return rcm_set_errno(error);
	rcm_lock();
	return rcm_unlock_and_set_errno(leave(id_of(rdma), address));
}

void rcm_id_free_memberships(struct rcm_id *id)
{
	list_for_each_safe(node, &id->memberships)
		free(container_of(node, struct membership, link));
}
