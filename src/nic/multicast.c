/* Keeps the device's multicast attachments, and sends and delivers multicast datagrams. */
#include "nic/multicast.h"

#include <errno.h>
#include <stdlib.h>

#include "ib/grh.h"
#include "nic/dispatch.h"

struct nic_attachment {
	struct nic_attachment *next; /* in its class */
	struct gid group;
	uint32_t qpn;
};

static unsigned class_of(const struct gid *group)
{
	return (unsigned)(text_hash(group, sizeof(*group)) % NIC_GROUP_CLASSES);
}

static void subscribe(struct nic_engine *engine)
{
	uint64_t classes = 0;

	for (unsigned i = 0; i < NIC_GROUP_CLASSES; i++)
		classes |= (uint64_t)(engine->groups.classes[i] != NULL) << i;
	engine->link->ops->subscribe(engine->link, classes);
}

int nic_multicast_attach(struct nic_qp *qp, const struct gid *group)
{
	struct nic_groups *groups = &qp->engine->groups;
	struct nic_attachment **first = &groups->classes[class_of(group)];
	struct nic_attachment *attachment = qp->engine->nic->attachment_count < HW_MAX_ATTACHMENTS
	                                            ? malloc(sizeof(*attachment))
	                                            : NULL;

	if (!attachment)
		return ENOMEM;
	*attachment = (struct nic_attachment){ .next = *first, .group = *group, .qpn = qp->qpn };
	*first = attachment;
	qp->engine->nic->attachment_count++;
	subscribe(qp->engine);
	return 0;
}

int nic_multicast_detach(struct nic_qp *qp, const struct gid *group)
{
	struct nic_groups *groups = &qp->engine->groups;

	for (struct nic_attachment **at = &groups->classes[class_of(group)]; *at;
	     at = &(*at)->next) {
		struct nic_attachment *attachment = *at;

		if (attachment->qpn != qp->qpn || !gid_equal(&attachment->group, group))
			continue;
		*at = attachment->next;
		free(attachment);
		qp->engine->nic->attachment_count--;
		subscribe(qp->engine);
		return 0;
	}
	return EINVAL;
}

void nic_multicast_destroy(struct nic_groups *groups)
{
	for (unsigned i = 0; i < NIC_GROUP_CLASSES; i++) {
		for (struct nic_attachment *at = groups->classes[i], *next; at; at = next) {
			next = at->next;
			free(at);
		}
	}
}

bool nic_multicast_has_room(struct nic_qp *qp, const struct packet *packet, const uint8_t *payload)
{
	struct link *link = qp->engine->link;
	struct gid group = grh_destination(payload);
	uint64_t classes = UINT64_C(1) << class_of(&group);
	uint32_t cursor = 0;

	for (struct link_path *path; (path = link->ops->next_subscriber(link, classes, &cursor));)
		if (nic_reserve(qp, path, packet, &(struct link_buffer){ 0 }) == LINK_FULL)
			return false;
	return true;
}

void nic_multicast_send(struct nic_qp *qp, const struct packet *packet, const uint8_t *payload)
{
	struct link *link = qp->engine->link;
	struct gid group = grh_destination(payload);
	uint64_t classes = UINT64_C(1) << class_of(&group);
	uint32_t cursor = 0;

	nic_count_sent(qp, packet);
	for (struct link_path *path; (path = link->ops->next_subscriber(link, classes, &cursor));) {
		struct link_buffer copy;

		if (nic_reserve(qp, path, packet, &copy) != LINK_READY)
			continue;
		copy.copy(copy.data, payload, packet->length);
		nic_commit(qp, path, packet, copy.data);
	}
}

void nic_multicast_deliver(struct nic_engine *engine, struct link_path *from,
                           const struct packet *packet, const void *payload)
{
	if (packet->length < HW_GRH_BYTES)
		return;

	struct gid group = grh_destination(payload);
	struct packet copy = *packet;

	for (const struct nic_attachment *at = engine->groups.classes[class_of(&group)]; at;
	     at = at->next) {
		copy.dest_qpn = at->qpn;
		if (gid_equal(&at->group, &group))
			engine->sink.deliver(&engine->sink, from, &copy, payload);
	}
}
