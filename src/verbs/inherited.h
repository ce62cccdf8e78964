/*
 * A context in a forked child, while the parent still owns it. On Linux the two share one file, so
 * either can create and destroy. Here the child's destroys are sent to the parent, and what the
 * child creates goes into a private context of its own.
 */
#pragma once

#include "verbs/context.h"

/* Records why an inherited object cannot be used, and returns EIO. */
int explain_inherited_refusal(void);

/* Returns 0, or EIO for a context whose objects only the parent can use. */
static inline int refuse_if_inherited(struct sn_context *context)
{
	handover_wait_if_pending(HANDOVER_WAIT_LONG);
	return unlikely(context->inherited) ? explain_inherited_refusal() : 0;
}

/* Add a context to, and remove it from, the list of those that a fork marks as inherited. */
void inherited_track(struct sn_context *context);
void inherited_untrack(struct sn_context *context);

/*
 * A create verb calls one of these first. It replaces an inherited argument by the child's private
 * one. Returns 0 or an errno, which it also sets.
 */
int replace_inherited_context(struct ibv_context **context);
int replace_inherited_pd(struct ibv_pd **pd);

/* The child's side of these verbs. Each returns 0 or an errno. */
int inherited_destroy(struct sn_object *object);
int inherited_detach(struct sn_object *qp, const struct gid *group);
int inherited_close(struct sn_context *context);

/* Whether the PD belongs to `context`, or to a private context that replaces it in a child. */
static inline bool is_of_context(const struct ibv_pd *pd, struct ibv_context *context)
{
	while (context && context != pd->context)
		context = context_of(context)->child_replacement;
	return context;
}
