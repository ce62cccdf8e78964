/*
 * A context after a fork, while the parent still owns it. On Linux either process can create and
 * destroy objects in it. Here a child sends its destroys to the parent, and creates its own objects
 * in a private context that replaces the inherited one.
 *
 * The child's side comes first, then the parent's, and then the fork handlers (see os/fork.h).
 */
#include "verbs/inherited.h"

#include <stdio.h>
#include <unistd.h>

#include "driver/multicast.h"
#include "os/fork.h"
#include "runtime/rules.h"
#include "util/lock.h"
#include "verbs/busy.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "verbs/xrc.h"

/*
 * What a child sends its parent. `context` has the same address in both processes, and `serial`
 * names one of its objects.
 */
struct child_request {
	const struct sn_context *context;
	uint64_t serial;
	pid_t pid;
	bool detaches; /* detach from `group`, in place of a destroy */
	struct gid group;
	struct stack stack; /* under --check */
};

static pthread_mutex_t contexts_lock =
	PTHREAD_MUTEX_INITIALIZER; /* taken before a context's lock */
static struct list contexts = { &contexts, &contexts };
static pthread_mutex_t private_lock =
	PTHREAD_MUTEX_INITIALIZER; /* guards each `child_replacement` */

static struct sn_context *context_in_list(struct list *node)
{
	return container_of(node, struct sn_context, link);
}

void inherited_track(struct sn_context *context)
{
	pthread_mutex_lock(&contexts_lock);
	list_append(&contexts, &context->link);
	pthread_mutex_unlock(&contexts_lock);
}

void inherited_untrack(struct sn_context *context)
{
	pthread_mutex_lock(&contexts_lock);
	list_remove(&context->link);
	pthread_mutex_unlock(&contexts_lock);
}

int explain_inherited_refusal(void)
{
	return REFUSAL(EIO, "the object is from before a fork, and stays the parent's unless that "
	                    "has one thread "
	                    "and exits with no further verbs call");
}

static int checked_poll(struct ibv_cq *cq, int budget, struct ibv_wc *wcs)
{
	if (set_errno_for("ibv_poll_cq", refuse_if_inherited(context_of(cq->context))))
		return -EIO;
	return verbs_poll_cq(cq, budget, wcs);
}

static int checked_arm(struct ibv_cq *cq, int solicited_only)
{
	if (set_errno_for("ibv_req_notify_cq", refuse_if_inherited(context_of(cq->context))))
		return EIO;
	return verbs_req_notify_cq(cq, solicited_only);
}

static int checked_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	if (!set_errno_for("ibv_post_send", refuse_if_inherited(context_of(qp->context))))
		return verbs_post_send(qp, wr, bad_wr);
	*bad_wr = wr;
	return EIO;
}

static int checked_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (!set_errno_for("ibv_post_recv", refuse_if_inherited(context_of(qp->context))))
		return verbs_post_recv(qp, wr, bad_wr);
	*bad_wr = wr;
	return EIO;
}

static int checked_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr,
                            struct ibv_recv_wr **bad_wr)
{
	if (!set_errno_for("ibv_post_srq_recv", refuse_if_inherited(context_of(srq->context))))
		return verbs_post_srq_recv(srq, wr, bad_wr);
	*bad_wr = wr;
	return EIO;
}

/*
 * The table for an inherited context. The usual one omits these checks, to keep the data path fast.
 */
static const struct ibv_context_ops checked_operations = {
	.poll_cq = checked_poll,
	.req_notify_cq = checked_arm,
	.post_send = checked_send,
	.post_recv = checked_recv,
	.post_srq_recv = checked_srq_recv,
	.alloc_mw = verbs_alloc_mw,
	.bind_mw = verbs_bind_mw,
	.dealloc_mw = verbs_dealloc_mw,
};

int replace_inherited_context(struct ibv_context **ibv)
{
	while (context_is_inherited(context_of(*ibv))) {
		struct sn_context *context = context_of(*ibv);

		pthread_mutex_lock(&private_lock);
		if (!context->child_replacement &&
		    (context->child_replacement = ibv_open_device((*ibv)->device)))
			object_counts_remove(&context_of(context->child_replacement)->counted);
		*ibv = context->child_replacement;
		pthread_mutex_unlock(&private_lock);
		if (!*ibv)
			return errno;
	}
	return 0;
}

int replace_inherited_pd(struct ibv_pd **ibv)
{
	while (!pd_of(*ibv)->object.is_destroyed_by_child &&
	       context_is_inherited(context_of((*ibv)->context))) {
		struct sn_pd *pd = pd_of(*ibv);
		struct ibv_context *context = (*ibv)->context;

		if (replace_inherited_context(&context))
			return errno;
		pthread_mutex_lock(&private_lock);
		if (!pd->child_replacement && (pd->child_replacement = ibv_alloc_pd(context)))
			object_counts_remove(&pd_of(pd->child_replacement)->object.counted);
		*ibv = pd->child_replacement;
		pthread_mutex_unlock(&private_lock);
		if (!*ibv)
			return errno;
	}
	return set_errno(refuse_if_destroyed_by_child(&pd_of(*ibv)->object));
}

static int ask_parent(struct sn_object *object, struct child_request *request)
{
	request->context = object->context;
	request->serial = object->serial;
	request->pid = getpid();
	if (check_option_is_on())
		stack_capture(&request->stack);

	int error = process_ask_parent(object->context->stats_path, request, sizeof(*request));

	if (error == ENOENT)
		return REFUSAL(error, "another process that shares the context has destroyed it");
	if (error == EBUSY)
		return REFUSAL(error,
		               "another object that is shared with the parent still uses it");
	if (error == ETIMEDOUT)
		return REFUSAL(error,
		               "the object is from before a fork, and the parent does not answer");
	return error;
}

int inherited_destroy(struct sn_object *object)
{
	struct sn_pd *pd = object->type == OBJECT_PD ? (struct sn_pd *)object : NULL;
	int error = refuse_if_destroyed_by_child(object);

	if (!error && pd && pd->child_replacement &&
	    !context_is_inherited(context_of(pd->child_replacement->context)))
		error = ibv_dealloc_pd(pd->child_replacement);
	if (!error && pd)
		pd->child_replacement = NULL;
	if (!error)
		error = ask_parent(object, &(struct child_request){ 0 });
	if (!error)
		object->is_destroyed_by_child = true;
	return error;
}

int inherited_detach(struct sn_object *qp, const struct gid *group)
{
	return ask_parent(qp, &(struct child_request){ .detaches = true, .group = *group });
}

/* Closes only the child's private context. On Linux too, the parent's context stays open. */
int inherited_close(struct sn_context *context)
{
	struct ibv_context *child_replacement = context->child_replacement;

	context->child_replacement = NULL;
	return child_replacement ? ibv_close_device(child_replacement) : 0;
}

static void report_destroy(struct sn_object *object, const struct child_request *request)
{
	char name[OBJECT_NAME_SIZE];
	char message[MESSAGE_SIZE];

	object_format_name(object->type, object->handle, name);
	(void)snprintf(message, sizeof(message),
	               "a forked child (pid %d) destroyed %s, so it is gone for the parent too",
	               request->pid, name);
	explain(EXPLAIN_DISCARD, "%s", message);
	if (check_option_is_on())
		misuse_at(MISUSE_DESTROYED_BY_CHILD,
		          (struct misuse_site){ "created", object->counted.creation },
		          (struct misuse_site){ "destroyed", &request->stack }, "%s", message);
}

/* The parent's threads may still use the object, so this disables it but does not free it. */
static int destroy_for_child(struct sn_object *object, const struct child_request *request)
{
	struct drv_qp *qp =
		object->type == OBJECT_QP ? controlled_qp((struct sn_qp *)object) : NULL;

	if (request->detaches)
		return qp ? drv_qp_detach(qp, &request->group) : EINVAL;
	if (object_is_used(object) || (qp && drv_qp_is_attached(qp)))
		return EBUSY;
	if (object->kind->revoke && object->kind->revoke(object) == EBUSY)
		return EBUSY;
	report_destroy(object, request);
	/* This fails only on a dead device, where the QP has stopped already. */
	if (qp && !xrc_qp_has_other_handles((struct sn_qp *)object))
		(void)drv_qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
		                    IBV_QP_STATE);
	object_counts_remove(&object->counted);
	object->is_destroyed_by_child = true;
	return 0;
}

static int serve_in_context(struct sn_context *context, const struct child_request *request)
{
	int error = ENOENT;

	pthread_mutex_lock(&context->lock);
	list_for_each(node, &context->objects) {
		struct sn_object *object = container_of(node, struct sn_object, link);

		if (object->serial != request->serial)
			continue;
		if (!object->is_destroyed_by_child && !object->is_being_destroyed)
			error = destroy_for_child(object, request);
		break;
	}
	pthread_mutex_unlock(&context->lock);
	return error;
}

/* In a context that the parent has closed, there is nothing left to destroy. */
static int serve_child(const void *message)
{
	struct child_request request;
	int error = 0;

	memcpy(&request, message, sizeof(request));
	request.stack.depth = min_u32(request.stack.depth, STACK_MAX_DEPTH);
	pthread_mutex_lock(&contexts_lock);
	list_for_each(node, &contexts)
		if (context_in_list(node) == request.context && !request.context->inherited)
			error = serve_in_context(context_in_list(node), &request);
	pthread_mutex_unlock(&contexts_lock);
	return error;
}

static void before_fork(void)
{
	pthread_mutex_lock(&contexts_lock);
}

static void after_fork_in_parent(void)
{
	pthread_mutex_unlock(&contexts_lock);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&private_lock, NULL);
	pthread_mutex_unlock(&contexts_lock);
}

static void set_aside_parent_state(void)
{
	list_for_each(node, &contexts) {
		struct sn_context *context = context_in_list(node);

		context->was_owned_by_parent = !context->inherited;
		context->inherited = true;
		context->verbs.context.ops = checked_operations;
	}
}

/* In a child whose parent has exited: the contexts that the parent owned become ours. */
static void take_over(void)
{
	pthread_mutex_lock(&contexts_lock);
	list_for_each(node, &contexts)
		context_in_list(node)->inherited = !context_in_list(node)->was_owned_by_parent;
	pthread_mutex_unlock(&contexts_lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	process_serve_children(serve_child);
	fork_register(FORK_CONTEXTS,
	              (struct fork_handlers){ .before = before_fork,
	                                      .in_parent = after_fork_in_parent,
	                                      .in_child = after_fork_in_child,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
}
