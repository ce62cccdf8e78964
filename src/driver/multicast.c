/* Attaches UD QPs to multicast groups and detaches them. */
#include "driver/multicast.h"

#include <errno.h>
#include <stdlib.h>

#include "diag/explain.h"

struct drv_group {
	struct drv_group *next;
	struct gid gid;
};

/* Returns the list link that points to the group, or the NULL link at the end of the list. */
static struct drv_group **find(struct drv_qp *qp, const struct gid *gid)
{
	struct drv_group **at = &qp->groups;

	while (*at && !gid_equal(&(*at)->gid, gid))
		at = &(*at)->next;
	return at;
}

static int group_command(struct drv_qp *qp, enum hw_opcode opcode, const struct gid *gid)
{
	struct hw_device *hw = qp->device->hw;

	return hw->command(hw,
	                   &(struct hw_command){ .opcode = opcode, .id = qp->qpn, .group = *gid });
}

static int add(struct drv_qp *qp, struct drv_group **end, const struct gid *gid)
{
	struct drv_group *group = malloc(sizeof(*group));
	int error = group ? group_command(qp, HW_ATTACH_QP, gid) : ENOMEM;

	if (error) {
		free(group);
		return error;
	}
	*group = (struct drv_group){ .gid = *gid };
	*end = group;
	return 0;
}

/* Ignores the command's result: a device that refuses is dead, and delivers nothing. */
static void drop(struct drv_qp *qp, struct drv_group **at)
{
	struct drv_group *group = *at;

	(void)group_command(qp, HW_DETACH_QP, &group->gid);
	*at = group->next;
	free(group);
}

static int unlock_with(struct drv_qp *qp, int error)
{
	lock_release(&qp->modify_lock);
	drv_service(qp->device);
	return error;
}

int drv_qp_attach(struct drv_qp *qp, const struct gid *group)
{
	if (qp->type != IBV_QPT_UD)
		return REFUSAL(EINVAL, "QP %u is not a UD QP", qp->qpn);
	if (!gid_is_multicast(group))
		return REFUSAL(EINVAL, "the GID is in neither ff00::/8 nor ::ffff:224.0.0.0/100");
	lock_acquire(&qp->modify_lock);

	struct drv_group **at = find(qp, group);

	return unlock_with(qp, *at ? 0 : add(qp, at, group));
}

int drv_qp_detach(struct drv_qp *qp, const struct gid *group)
{
	lock_acquire(&qp->modify_lock);

	struct drv_group **at = find(qp, group);

	if (!*at)
		return unlock_with(qp,
		                   REFUSAL(EINVAL, "QP %u is not attached to that group", qp->qpn));
	drop(qp, at);
	return unlock_with(qp, 0);
}

void drv_qp_detach_all(struct drv_qp *qp)
{
	lock_acquire(&qp->modify_lock);
	while (qp->groups)
		drop(qp, &qp->groups);
	unlock_with(qp, 0);
}

bool drv_qp_is_attached(struct drv_qp *qp)
{
	lock_acquire(&qp->modify_lock);

	bool is_attached = qp->groups;

	lock_release(&qp->modify_lock);
	return is_attached;
}
