/* The things that a guest makes by commands, and the handles by which it names them. */
#pragma once

#include "util/id_pool.h"
#include "util/id_table.h"
#include "util/list.h"

struct mana;

/* An object uses only those of later types. */
enum mana_type {
	MANA_QP,
	MANA_ETH_QUEUE,
	MANA_MR,
	MANA_CQ,
	MANA_EQ,
	MANA_PD,
	MANA_DMA_REGION,
	MANA_DOORBELL_PAGE,
	MANA_TYPE_COUNT,
};

/* The first member of each object. */
struct mana_object {
	struct list link;
	enum mana_type type;
	uint32_t id; /* from 1 */
	unsigned users;
	/* Optional. Frees what the object holds, however little of it has been made. */
	void (*release)(struct mana *mana, void *object);
};

struct mana_objects {
	struct list all; /* oldest first */
	struct id_table by_id;
	struct id_pool ids;
};

void mana_objects_init(struct mana *mana);
/* Deletes every object, whoever uses it. */
void mana_objects_clear(struct mana *mana);

/* Returns a zeroed object, or NULL with a reason kept for ENOMEM. */
void *mana_object_new(struct mana *mana, enum mana_type type, size_t size,
                      void (*release)(struct mana *mana, void *object));
void mana_object_delete(struct mana *mana, struct mana_object *object);

void *mana_object_with_id(struct mana *mana, enum mana_type type, uint32_t id);
/* Returns NULL with a reason kept for ENOENT, if the handle names no object of that type. */
void *mana_object_of(struct mana *mana, enum mana_type type, uint64_t handle);

/* For a command: deletes the object unless another uses it. Returns 0 or an errno. */
int mana_object_destroy(struct mana *mana, enum mana_type type, uint64_t handle);

static inline uint64_t mana_handle(enum mana_type type, uint32_t id)
{
	return (uint64_t)(type + 1) << 32 | id;
}

static inline uint64_t mana_handle_of(const struct mana_object *object)
{
	return mana_handle(object->type, object->id);
}

/* The body may delete `object`. */
#define mana_for_each(object, mana, type) list_for_each_safe(object, &(mana)->objects[type].all)
