#include "verbs/busy.h"

#include <stdio.h>

static bool uses(const struct shadow_object *user, const void *handle, enum object_type type)
{
	const struct ibv_qp *qp = user->handle;

	switch (user->type) {
	case OBJECT_QP:
		return qp->pd == handle || qp->send_cq == handle || qp->recv_cq == handle ||
		       qp->srq == handle;
	case OBJECT_CQ:
		return ((const struct ibv_cq *)user->handle)->channel == handle;
	case OBJECT_SRQ:
		return ((const struct ibv_srq *)user->handle)->pd == handle;
	case OBJECT_MR:
		return ((const struct ibv_mr *)user->handle)->pd == handle;
	case OBJECT_AH:
		return ((const struct ibv_ah *)user->handle)->pd == handle;
	case OBJECT_MW:
		/* Only the device knows which of a domain's windows is bound to a region. */
		return ((const struct ibv_mw *)user->handle)->pd ==
		       (type == OBJECT_MR ? ((const struct ibv_mr *)handle)->pd : handle);
	default:
		return false;
	}
}

/* Only the device knows whether a window uses a region, and its key's removal asks. */
static bool may_have_users(const struct shadow_object *object)
{
	return object->type == OBJECT_PD || object->type == OBJECT_CQ || object->type == OBJECT_SRQ;
}

bool object_is_used(const struct shadow_object *object)
{
	if (!may_have_users(object))
		return false;
	list_for_each(node, &object->context->objects) {
		const struct shadow_object *user = container_of(node, struct shadow_object, link);

		if (!user->is_gone && !user->is_going && uses(user, object->handle, object->type))
			return true;
	}
	return false;
}

struct shadow_object *object_find_gone_user(const struct shadow_object *object)
{
	struct shadow_object *found = NULL;

	if (!may_have_users(object))
		return NULL;
	pthread_mutex_lock(&object->context->lock);
	list_for_each(node, &object->context->objects) {
		struct shadow_object *user = container_of(node, struct shadow_object, link);

		if (user->is_gone && !user->is_released && uses(user, object->handle, object->type))
			found = user;
	}
	pthread_mutex_unlock(&object->context->lock);
	return found;
}

void name_object(enum object_type type, const void *handle, char text[OBJECT_NAME_SIZE])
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

void explain_busy(struct shadow_context *context, struct census_entry *census, const void *handle)
{
	const struct shadow_object *user = NULL;
	struct stack creation = { 0 };
	char theirs[OBJECT_NAME_SIZE] = "another object";
	char ours[OBJECT_NAME_SIZE];
	char sentence[SENTENCE_SIZE];

	pthread_mutex_lock(&context->lock);
	list_for_each(node, &context->objects) {
		const struct shadow_object *object = container_of(node, struct shadow_object, link);

		if (!object->is_released && uses(object, handle, census->type))
			user = object;
		if (user && !user->census.is_spared)
			break;
	}
	if (user)
		name_object(user->type, user->handle, theirs);
	if (user && user->census.creation)
		creation = *user->census.creation;

	bool is_spared = user && user->census.is_spared;

	pthread_mutex_unlock(&context->lock);
	name_object(census->type, handle, ours);
	explain_keep_reason(EBUSY, "%s is still used by %s", ours, theirs);
	if (is_spared) {
		census_spare(census);
	} else if (misuse_is_checked()) {
		(void)snprintf(sentence, sizeof(sentence),
		               "destroying %s failed with EBUSY, since %s still uses it", ours,
		               theirs);
		misuse_report_here(sentence,
		                   (struct misuse_place){ "its user was created", &creation },
		                   "destroyed");
	}
}
