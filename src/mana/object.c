/* Makes, finds and deletes a guest's objects. See object.h. */
#include "mana/object.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "mana/function.h"

static const struct {
	const char *name;
	uint32_t limit;
} types[MANA_TYPE_COUNT] = {
	[MANA_QP] = { "QP", MANA_MAX_QPS },
	[MANA_ETH_QUEUE] = { "Ethernet queue", MANA_MAX_ETH_QUEUES },
	[MANA_MR] = { "MR", MANA_MAX_MRS },
	[MANA_CQ] = { "CQ", MANA_MAX_CQS },
	[MANA_EQ] = { "EQ", MANA_MAX_EQS },
	[MANA_PD] = { "PD", MANA_MAX_PDS },
	[MANA_DMA_REGION] = { "DMA region", MANA_MAX_DMA_REGIONS },
	[MANA_DOORBELL_PAGE] = { "doorbell page", MANA_MAX_DOORBELL_PAGES },
};

void mana_objects_init(struct mana *mana)
{
	for (enum mana_type type = 0; type < MANA_TYPE_COUNT; type++)
		list_init(&mana->objects[type].all);
}

void mana_objects_clear(struct mana *mana)
{
	for (enum mana_type type = 0; type < MANA_TYPE_COUNT; type++) {
		struct mana_objects *objects = &mana->objects[type];

		mana_for_each(node, mana, type)
			mana_object_delete(mana, container_of(node, struct mana_object, link));
		id_table_destroy(&objects->by_id, NULL);
		id_pool_destroy(&objects->ids);
		*objects = (struct mana_objects){ 0 };
		list_init(&objects->all);
	}
}

void *mana_object_new(struct mana *mana, enum mana_type type, size_t size,
                      void (*release)(struct mana *mana, void *object))
{
	struct mana_objects *objects = &mana->objects[type];
	uint32_t id;

	if (id_pool_take_up_to(&objects->ids, types[type].limit, &id)) {
		explain_keep_reason(ENOMEM, "the guest has all of its %u %ss", types[type].limit,
		                    types[type].name);
		return NULL;
	}

	struct mana_object *object = calloc(1, size);

	if (!object || id_table_insert(&objects->by_id, id, object)) {
		id_pool_give_back(&objects->ids, id);
		free(object);
		return NULL;
	}
	*object = (struct mana_object){ .type = type, .id = id, .release = release };
	list_init(&object->link);
	list_append(&objects->all, &object->link);
	return object;
}

void mana_object_delete(struct mana *mana, struct mana_object *object)
{
	struct mana_objects *objects = &mana->objects[object->type];

	if (object->release)
		object->release(mana, object);
	list_remove(&object->link);
	id_table_remove(&objects->by_id, object->id);
	id_pool_give_back(&objects->ids, object->id);
	free(object);
}

void *mana_object_with_id(struct mana *mana, enum mana_type type, uint32_t id)
{
	return id_table_find(&mana->objects[type].by_id, id);
}

void *mana_object_of(struct mana *mana, enum mana_type type, uint64_t handle)
{
	struct mana_object *object = mana_object_with_id(mana, type, (uint32_t)handle);

	if (object && mana_handle_of(object) == handle)
		return object;
	explain_keep_reason(ENOENT, "%#" PRIx64 " names no %s", handle, types[type].name);
	return NULL;
}

int mana_object_destroy(struct mana *mana, enum mana_type type, uint64_t handle)
{
	struct mana_object *object = mana_object_of(mana, type, handle);

	if (!object)
		return ENOENT;
	if (object->users)
		return REFUSAL(EBUSY, "%s %u is still in use", types[type].name, object->id);
	mana_object_delete(mana, object);
	return 0;
}
