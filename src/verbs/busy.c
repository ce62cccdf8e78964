#include "verbs/busy.h"

#include <stdio.h>

static bool uses(const struct shadow_object *user, const void *handle, enum object_type type)
{
	const struct ibv_qp *qp = user->handle;

	switch (user->census.type) {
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

static void name(const struct census_entry *census, const void *handle, char *text, size_t size)
{
	if (census->type == OBJECT_QP)
		(void)snprintf(text, size, "QP %u", ((const struct ibv_qp *)handle)->qp_num);
	else if (census->type == OBJECT_CQ)
		(void)snprintf(text, size, "CQ %u", ((const struct ibv_cq *)handle)->handle);
	else if (census->type == OBJECT_SRQ)
		(void)snprintf(text, size, "SRQ %u", ((const struct ibv_srq *)handle)->handle);
	else if (census->type == OBJECT_PD)
		(void)snprintf(text, size, "PD %u", ((const struct ibv_pd *)handle)->handle);
	else if (census->type == OBJECT_MR)
		(void)snprintf(text, size, "the region with lkey %#x",
		               ((const struct ibv_mr *)handle)->lkey);
	else
		(void)snprintf(text, size, "%s", object_type_names[census->type].one);
}

void explain_busy(struct shadow_context *context, struct census_entry *census, const void *handle)
{
	const struct shadow_object *user = NULL;
	struct stack creation = { 0 };
	char theirs[64] = "another object";
	char ours[64];
	char sentence[SENTENCE_SIZE];

	pthread_mutex_lock(&context->lock);
	list_for_each(node, &context->objects) {
		const struct shadow_object *object = container_of(node, struct shadow_object, link);

		if (uses(object, handle, census->type))
			user = object;
		if (user && !user->census.is_spared)
			break;
	}
	if (user)
		name(&user->census, user->handle, theirs, sizeof(theirs));
	if (user && user->census.creation)
		creation = *user->census.creation;

	bool is_spared = user && user->census.is_spared;

	pthread_mutex_unlock(&context->lock);
	name(census, handle, ours, sizeof(ours));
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
