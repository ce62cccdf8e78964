/*
 * What all objects of a context share: creation, destruction and asynchronous events.
 *
 * Two cases complicate a destroy. A forked child may destroy its parent's object, which the parent
 * then only disables (see inherited.h). And a signal handler may interrupt a post or poll, so that
 * the destroy must wait until that returns (see deferred.h).
 */
#include <stdlib.h>

#include "verbs/busy.h"
#include "verbs/entry.h"
#include "verbs/raise.h"

static _Atomic uint64_t last_serial;

void *object_new(struct ibv_context *ibv_context, const struct object_kind *kind)
{
	struct sn_context *context = context_of(ibv_context);

	if (verb_precheck(ibv_context, kind->create_verb))
		return NULL;

	/* The object's event counters follow it in the same allocation. */
	struct sn_object *object =
		calloc(1, kind->size + kind->event_count * sizeof(*object->events));

	if (!object)
		return null_with_errno(ENOMEM);
	if (quota_take_object(&object->quota, spec_of(ibv_context), kind->create_verb)) {
		free(object);
		return null_with_errno(ENOMEM);
	}
	object->kind = kind;
	object->context = context;
	object->events = (void *)((char *)object + kind->size);
	for (size_t i = 0; i < kind->event_count; i++)
		event_counter_init(&object->events[i], object, kind->event_types[i]);
	list_init(&object->link);
	return object;
}

static enum object_type type_of(const struct object_kind *kind)
{
	static const enum object_type types[VERB_COUNT] = {
		[VERB_DEALLOC_PD] = OBJECT_PD,   [VERB_DEREG_MR] = OBJECT_MR,
		[VERB_DEALLOC_MW] = OBJECT_MW,   [VERB_DESTROY_CQ] = OBJECT_CQ,
		[VERB_DESTROY_SRQ] = OBJECT_SRQ, [VERB_DESTROY_QP] = OBJECT_QP,
		[VERB_DESTROY_AH] = OBJECT_AH,
	};

	return types[kind->destroy_verb] ? types[kind->destroy_verb] : OBJECT_OTHER;
}

void *object_finish_create(struct sn_object *object, int error, void *handle)
{
	struct sn_context *context = object->context;

	if (error) {
		quota_give_back(&object->quota);
		free(object);
		return null_with_errno(error);
	}
	object->handle = handle;
	object->type = type_of(object->kind);
	object->serial = ++last_serial;
	object_counts_add(&object->counted, object->type);
	pthread_mutex_lock(&context->lock);
	list_append(&context->objects, &object->link);
	pthread_mutex_unlock(&context->lock);
	return handle;
}

int refuse_if_destroyed_by_child(const struct sn_object *object)
{
	return object->is_destroyed_by_child
	               ? REFUSAL(ENOENT, "a forked child has destroyed the object")
	               : 0;
}

/*
 * Destroys in the driver the users of `object` that a forked child has destroyed, since the driver
 * still counts them. The recursion is only as deep as a chain such as PD, SRQ, QP.
 */
static void
release_users_destroyed_by_child(struct sn_object *object) /* NOLINT(misc-no-recursion) */
{
	for (struct sn_object *user; (user = object_find_user_destroyed_by_child(object));) {
		release_users_destroyed_by_child(user);
		(void)user->kind->destroy(user);
		user->is_destroyed_in_driver = true;
	}
}

static int destroy_in_driver(struct sn_object *object)
{
	if (object->is_destroyed_in_driver)
		return 0;
	/* Taking the lock waits for any destroy that a forked child has requested. */
	pthread_mutex_lock(&object->context->lock);
	object->is_being_destroyed = true;
	pthread_mutex_unlock(&object->context->lock);

	int error = object->kind->destroy(object);

	if (error == EBUSY && !object->context->closing) {
		pthread_mutex_lock(&object->context->release_lock);
		release_users_destroyed_by_child(object);
		pthread_mutex_unlock(&object->context->release_lock);
		error = object->kind->destroy(object);
	}
	object->is_being_destroyed = !error;
	return error;
}

int object_destroy_prechecked(struct sn_object *object)
{
	struct sn_context *context = object->context;
	const struct object_kind *kind = object->kind;
	/* Once its last object has left the list, rdma_cm may close and free the context. */
	bool is_closing = context->closing;
	int error = destroy_in_driver(object);

	if (error && is_closing)
		return error;
	if (error == EBUSY)
		explain_busy(context, &object->counted, object->handle);
	if (error)
		return set_errno(error);
	for (size_t i = 0; i < kind->event_count; i++)
		discard_events(context, &object->events[i]);
	for (size_t i = 0; i < kind->event_count && !is_closing; i++)
		event_queue_await_acknowledgements(&context->async, &object->events[i],
		                                   verb_name(kind->destroy_verb));
	pthread_mutex_lock(&context->lock);
	list_remove(&object->link);
	pthread_mutex_unlock(&context->lock);
	if (is_closing)
		object_counts_note_leaked(&object->counted);
	else
		object_counts_remove(&object->counted);
	quota_give_back(&object->quota);
	free(object);
	return 0;
}

static void destroy_later(void *object)
{
	(void)object_destroy_prechecked(object);
}

/* For a signal handler: revokes the object's key now, if it has one, and destroys it later. */
static int defer_destroy(struct sn_object *object)
{
	pthread_mutex_lock(&object->context->lock);

	bool is_busy = object_is_used(object);

	pthread_mutex_unlock(&object->context->lock);
	if (is_busy || (object->kind->revoke && object->kind->revoke(object) == EBUSY))
		return EBUSY;

	int error = defer_call(destroy_later, object);

	object->is_being_destroyed = !error;
	if (error)
		return error;
	/* This frees the stack of the object's creation, which explain_busy() reads under the lock.
	 */
	pthread_mutex_lock(&object->context->lock);
	object_counts_remove(&object->counted);
	pthread_mutex_unlock(&object->context->lock);
	return 0;
}

/* Whether the destroy must go to the parent process, or wait until an interrupted verb returns. */
bool object_destroy_is_handed_off(struct sn_object *object)
{
	return context_is_inherited(object->context) ||
	       (in_signal_handler_over_data_path() && !object->is_destroyed_by_child);
}

int object_destroy(struct sn_object *object)
{
	if (object_destroy_is_handed_off(object)) {
		explain_set_current_verb(verb_name(object->kind->destroy_verb));
		return set_errno(object->context->inherited ? inherited_destroy(object)
		                                            : defer_destroy(object));
	}

	int error = verb_precheck_object(object, object->kind->destroy_verb);

	if (error)
		object_counts_exempt_from_leaks(&object->counted);
	return error ? error : object_destroy_prechecked(object);
}

/* Destroys the newest first. A region that an older window is bound to needs the second pass. */
void object_destroy_all(struct sn_context *context)
{
	context->closing = true;
	for (int pass = 0; pass < 2; pass++) {
		for (struct list *node = context->objects.prev, *older; node != &context->objects;
		     node = older) {
			/* What is freed has left the list. NOLINTNEXTLINE(*unix.Malloc) */
			older = node->prev;
			object_destroy_prechecked(container_of(node, struct sn_object, link));
		}
	}
}

void object_revoke_all(struct sn_context *context)
{
	pthread_mutex_lock(&context->lock);
	for (struct list *node = context->objects.prev; node != &context->objects;
	     node = node->prev) {
		struct sn_object *object = container_of(node, struct sn_object, link);

		if (object->kind->revoke && !object->is_being_destroyed &&
		    !object->is_destroyed_by_child)
			(void)object->kind->revoke(object);
		object_counts_note_leaked(&object->counted);
	}
	pthread_mutex_unlock(&context->lock);
}

static struct event_counter *counter_for(struct sn_object *object, enum ibv_event_type type)
{
	for (size_t i = 0; i < object->kind->event_count; i++)
		if (object->events[i].type == (int)type)
			return &object->events[i];
	return NULL;
}

void object_raise_event(struct sn_object *object, enum ibv_event_type type,
                        struct fault_context fault_context, uint32_t number)
{
	struct event_counter *counter = counter_for(object, type);

	if (counter)
		raise_event(object->context, counter, fault_context, number);
}

void object_acknowledge_event(struct sn_object *object, enum ibv_event_type type)
{
	struct event_counter *counter = counter_for(object, type);

	if (counter && !context_is_inherited(object->context))
		event_queue_acknowledge(&object->context->async, counter, 1);
}
