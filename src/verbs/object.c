/* What all of a context's objects share: how they come and go, and their asynchronous events. */
#include <stdlib.h>

#include "verbs/busy.h"
#include "verbs/entry.h"
#include "verbs/raise.h"

void *object_new(struct ibv_context *ibv_context, const struct object_kind *kind)
{
	struct shadow_context *context = context_of(ibv_context);

	if (enter(ibv_context, kind->create_verb))
		return NULL;

	struct shadow_object *object =
		calloc(1, kind->size + kind->event_count * sizeof(*object->events));

	if (!object)
		return fail_with(ENOMEM);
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

void *object_created(struct shadow_object *object, int error, void *handle)
{
	struct shadow_context *context = object->context;

	if (error) {
		free(object);
		return fail_with(error);
	}
	object->handle = handle;
	census_add(&object->census, type_of(object->kind));
	pthread_mutex_lock(&context->lock);
	list_append(&context->objects, &object->link);
	pthread_mutex_unlock(&context->lock);
	return handle;
}

int object_destroy_entered(struct shadow_object *object)
{
	struct shadow_context *context = object->context;
	const struct object_kind *kind = object->kind;
	int error = kind->destroy(object);

	if (error && context->closing)
		return error;
	if (error == EBUSY)
		explain_busy(context, &object->census, object->handle);
	if (error)
		return status_of(error);
	for (size_t i = 0; i < kind->event_count; i++)
		withdraw_events(context, &object->events[i]);
	for (size_t i = 0; i < kind->event_count && !context->closing; i++)
		event_queue_await_acknowledgements(&context->async, &object->events[i],
		                                   verb_name(kind->destroy_verb));
	pthread_mutex_lock(&context->lock);
	list_remove(&object->link);
	pthread_mutex_unlock(&context->lock);
	if (context->closing)
		census_abandon(&object->census);
	else
		census_remove(&object->census);
	free(object);
	return 0;
}

int object_destroy(struct shadow_object *object)
{
	if (object->context->inherited)
		return 0;

	int error = enter(&object->context->verbs.context, object->kind->destroy_verb);

	if (error)
		census_spare(&object->census);
	return error ? error : object_destroy_entered(object);
}

/* Newest first. A window may be older than the region that it holds, which then takes two goes. */
void object_destroy_all(struct shadow_context *context)
{
	context->closing = true;
	for (int pass = 0; pass < 2; pass++) {
		for (struct list *node = context->objects.prev, *older; node != &context->objects;
		     node = older) {
			/* What is freed has left the list. NOLINTNEXTLINE(*unix.Malloc) */
			older = node->prev;
			object_destroy_entered(container_of(node, struct shadow_object, link));
		}
	}
}

static struct event_counter *counter_for(struct shadow_object *object, enum ibv_event_type type)
{
	for (size_t i = 0; i < object->kind->event_count; i++)
		if (object->events[i].type == (int)type)
			return &object->events[i];
	return NULL;
}

void object_raise(struct shadow_object *object, enum ibv_event_type type, struct fault_site site,
                  uint32_t number)
{
	struct event_counter *counter = counter_for(object, type);

	if (counter)
		raise_event(object->context, counter, site, number);
}

void object_acknowledge(struct shadow_object *object, enum ibv_event_type type)
{
	struct event_counter *counter = counter_for(object, type);

	if (counter && !object->context->inherited)
		event_queue_acknowledge(&object->context->async, counter, 1);
}
