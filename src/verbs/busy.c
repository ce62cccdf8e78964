/*
 * Finds the objects that use an object, and so make its destroy fail with EBUSY. Names them in
 * messages.
 *
 * A forked child may destroy its parent's object. The parent then only disables the object, and
 * destroys it in the driver later.
 */
#include "verbs/busy.h"

#include <stdio.h>

#include "verbs/objects.h"

static bool depends_on(const struct sn_object *user, const void *handle, enum object_type type)
{
	const struct ibv_qp *qp = user->handle;
	const struct sn_srq *srq = (const struct sn_srq *)user;

	switch (user->type) {
	case OBJECT_QP:
		return qp->pd == handle || qp->send_cq == handle || qp->recv_cq == handle ||
		       qp->srq == handle || ((const struct sn_qp *)user)->xrcd == handle;
	case OBJECT_CQ:
		return ((const struct ibv_cq *)user->handle)->channel == handle;
	case OBJECT_SRQ:
		return srq->ibv.pd == handle || srq->cq == handle || srq->xrcd == handle;
	case OBJECT_MR:
		return ((const struct ibv_mr *)user->handle)->pd == handle;
	case OBJECT_AH:
		return ((const struct ibv_ah *)user->handle)->pd == handle;
	case OBJECT_MW:
		/*
		 * Only the device knows which windows are bound to a region, so count every window
		 * in the region's PD.
		 */
		return ((const struct ibv_mw *)user->handle)->pd ==
		       (type == OBJECT_MR ? ((const struct ibv_mr *)handle)->pd : handle);
	default:
		return false;
	}
}

/* Regions are left out: for those, the device itself reports a bound window. */
static bool may_have_users(const struct sn_object *object)
{
	return object->type == OBJECT_PD || object->type == OBJECT_CQ ||
	       object->type == OBJECT_SRQ || object->kind->destroy_verb == VERB_CLOSE_XRCD;
}

bool object_is_used(const struct sn_object *object)
{
	if (!may_have_users(object))
		return false;
	list_for_each(node, &object->context->objects) {
		const struct sn_object *user = container_of(node, struct sn_object, link);

		if (!user->is_destroyed_by_child && !user->is_being_destroyed &&
		    depends_on(user, object->handle, object->type))
			return true;
	}
	return false;
}

struct sn_object *object_find_user_destroyed_by_child(const struct sn_object *object)
{
	struct sn_object *found = NULL;

	if (!may_have_users(object))
		return NULL;
	pthread_mutex_lock(&object->context->lock);
	list_for_each(node, &object->context->objects) {
		struct sn_object *user = container_of(node, struct sn_object, link);

		if (user->is_destroyed_by_child && !user->is_destroyed_in_driver &&
		    depends_on(user, object->handle, object->type))
			found = user;
	}
	pthread_mutex_unlock(&object->context->lock);
	return found;
}

void object_format_name(enum object_type type, const void *handle, char text[OBJECT_NAME_SIZE])
{
	size_t size = OBJECT_NAME_SIZE;

	if (type == OBJECT_QP)
		(void)snprintf(text, size, "QP %u", ((const struct ibv_qp *)handle)->qp_num);
	else if (type == OBJECT_CQ)
		(void)snprintf(text, size, "CQ %u", ((const struct ibv_cq *)handle)->handle);
	else if (type == OBJECT_SRQ)
		(void)snprintf(text, size, "SRQ %u", ((const struct ibv_srq *)handle)->handle);
	else if (type == OBJECT_PD)
		(void)snprintf(text, size, "PD %u", ((const struct ibv_pd *)handle)->handle);
	else if (type == OBJECT_MR)
		(void)snprintf(text, size, "the region with lkey %#x",
		               ((const struct ibv_mr *)handle)->lkey);
	else
		(void)snprintf(text, size, "%s", object_type_names[type].one);
}

void explain_busy(struct sn_context *context, struct counted_object *counted, const void *handle)
{
	const struct sn_object *user = NULL;
	struct stack creation = { 0 };
	char user_name[OBJECT_NAME_SIZE] = "another object";
	char object_name[OBJECT_NAME_SIZE];

	pthread_mutex_lock(&context->lock);
	list_for_each(node, &context->objects) {
		const struct sn_object *object = container_of(node, struct sn_object, link);

		if (!object->is_destroyed_in_driver && depends_on(object, handle, counted->type))
			user = object;
		/*
		 * Prefer a user that the program is to blame for. An exempt one exists only because
		 * a fault made its destroy fail.
		 */
		if (user && !user->counted.is_exempt)
			break;
	}
	if (user)
		object_format_name(user->type, user->handle, user_name);
	if (user && user->counted.creation)
		creation = *user->counted.creation;

	bool is_exempt = user && user->counted.is_exempt;

	pthread_mutex_unlock(&context->lock);
	object_format_name(counted->type, handle, object_name);
	explain_keep_reason(EBUSY, "%s is still used by %s", object_name, user_name);
	if (is_exempt) {
		object_counts_exempt_from_leaks(counted);
	} else if (check_option_is_on()) {
		misuse_here(MISUSE_DESTROY_BUSY,
		            (struct misuse_site){ "its user was created", &creation }, "destroyed",
		            "destroying %s failed with EBUSY, since %s still uses it", object_name,
		            user_name);
	}
}
