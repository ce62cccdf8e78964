#include "nic/keys.h"

#include <errno.h>
#include <stdlib.h>

#include "hw/limits.h"

#define KEY_TAG_MASK ((1U << KEY_TAG_BITS) - 1)

static int make_room(struct nic_keys *keys, uint32_t index)
{
	if (index < keys->capacity)
		return 0;

	uint32_t capacity = round_up_pow2(index + 1);
	struct nic_region *regions = realloc(keys->regions, capacity * sizeof(*regions));

	if (!regions)
		return ENOMEM;
	memset(regions + keys->capacity, 0, (capacity - keys->capacity) * sizeof(*regions));
	keys->regions = regions;
	keys->capacity = capacity;
	return 0;
}

int nic_keys_add(struct nic_keys *keys, const struct hw_create_mr *request, uint32_t *key)
{
	uint32_t index;

	if (id_pool_take_up_to(&keys->indices, HW_MAX_MR, &index))
		return ENOMEM;
	if (make_room(keys, index)) {
		id_pool_give_back(&keys->indices, index);
		return ENOMEM;
	}

	struct nic_region *region = &keys->regions[index];
	/* Neighbours start with different tags, so that a slip in the index names no region. */
	uint32_t tag = region->key ? region->key + 1 : index * 37;

	*key = index << KEY_TAG_BITS | (tag & KEY_TAG_MASK);
	*region = (struct nic_region){
		.address = request->address,
		.iova = request->iova,
		.length = request->length,
		.key = *key,
		.pd = request->pd,
		.access = request->access,
	};
	return 0;
}

int nic_keys_remove(struct nic_keys *keys, uint32_t key)
{
	uint32_t index = key >> KEY_TAG_BITS;

	if (index >= keys->capacity || keys->regions[index].key != key || !keys->regions[index].pd)
		return ENOENT;
	keys->regions[index].pd = 0;
	id_pool_give_back(&keys->indices, index);
	return 0;
}

void nic_keys_destroy(struct nic_keys *keys)
{
	id_pool_destroy(&keys->indices);
	free(keys->regions);
}
