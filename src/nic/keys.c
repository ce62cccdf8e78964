/*
 * The table of memory regions and windows (IBA 10.6): adding, binding, invalidating and removing.
 *
 * In the error codes, ATB is the unit that translates keys and addresses, and PT is a region's page
 * table.
 */
#include "nic/keys.h"

#include <errno.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "hw/limits.h"
#include "util/random.h"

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

/*
 * Sets the top bit of the 24-bit index field in the secret. No index has that bit, so no key is 0.
 */
void nic_keys_randomize(struct nic_keys *keys)
{
	keys->secret = ((uint32_t)random_unseeded() | 1U << 31) >> KEY_TAG_BITS;
}

int nic_keys_add(struct nic_keys *keys, const struct hw_create_mr *request, uint32_t *key)
{
	uint32_t *count = request->window_type ? &keys->window_count : &keys->region_count;
	uint32_t index;

	if (*count == (request->window_type ? HW_MAX_MW : HW_MAX_MR) ||
	    id_pool_take_up_to(&keys->indices, HW_MAX_MR + HW_MAX_MW, &index))
		return ENOMEM;
	if (make_room(keys, index)) {
		id_pool_give_back(&keys->indices, index);
		return ENOMEM;
	}

	struct nic_region *region = &keys->regions[index];
	/*
	 * Adjacent entries start with different tags, so that a key with a slightly wrong index
	 * names no region.
	 */
	uint32_t tag = region->key ? region->key + 1 : index * 37;

	if (keys->secret)
		tag += (uint32_t)(random_unseeded() % KEY_TAG_MASK);
	*key = (index ^ keys->secret) << KEY_TAG_BITS | (tag & KEY_TAG_MASK);
	*region = (struct nic_region){
		.memory = request->memory,
		.iova = request->iova,
		.length = request->length,
		.key = *key,
		.pd = request->pd,
		.access = request->access,
		.window_type = (uint16_t)request->window_type,
		.is_checked = check_option_is_on(),
	};
	++*count;
	return 0;
}

/* Finds the entry in use at the key's index, and ignores the key's tag. */
static struct nic_region *find(struct nic_keys *keys, uint32_t key)
{
	uint32_t index = nic_keys_index(keys, key);

	return index < keys->capacity && keys->regions[index].pd ? &keys->regions[index] : NULL;
}

int nic_keys_modify(struct nic_keys *keys, uint32_t key, const struct hw_create_mr *request)
{
	struct nic_region *region = find(keys, key);

	if (!region || region->window_type)
		return ENOENT;
	if (region->windows)
		return EBUSY;
	region->memory = request->memory;
	region->iova = request->iova;
	region->length = request->length;
	region->pd = request->pd;
	region->access = request->access;
	return 0;
}

int nic_keys_find_pages(const struct nic_keys *keys, struct hw_find_pages *request)
{
	const struct nic_region *region = nic_keys_region(keys, request->range.key);
	struct pinned memory;

	if (!region || !(region->access & IBV_ACCESS_ON_DEMAND))
		return ENOENT;

	enum key_check check =
		nic_keys_translate(keys, request->pd, 0, &request->range,
	                           request->writes ? IBV_ACCESS_LOCAL_WRITE : 0, &memory);

	if (check)
		return check == KEY_OUT_OF_RANGE ? EFAULT : EPERM;
	request->address = memory.address;
	return 0;
}

void nic_keys_disable(struct nic_keys *keys, uint32_t key)
{
	struct nic_region *region = find(keys, key);

	if (region)
		region->length = 0;
}

static void unbind(struct nic_keys *keys, struct nic_region *window)
{
	if (window->region)
		keys->regions[window->region].windows--;
	window->region = 0;
}

int nic_keys_remove(struct nic_keys *keys, uint32_t key)
{
	struct nic_region *region = find(keys, key);

	if (!region)
		return ENOENT;
	if (!region->window_type && region->windows)
		return EBUSY;
	if (region->window_type)
		unbind(keys, region);
	--*(region->window_type ? &keys->window_count : &keys->region_count);
	region->pd = 0;
	id_pool_give_back(&keys->indices, nic_keys_index(keys, key));
	return 0;
}

static enum hw_error find_target(struct nic_keys *keys, uint32_t pd, const struct hw_bind *bind,
                                 struct nic_region **found)
{
	struct nic_region *region = *found = find(keys, bind->region_key);
	bool changes_memory = bind->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);

	if (!region || region->window_type || region->key != bind->region_key)
		return HW_ERR_TX_ATB_CMD_MISS;
	if (region->pd != pd)
		return HW_ERR_TX_ATB_CMD_PD_MISMATCH;
	if (!(region->access & IBV_ACCESS_MW_BIND) ||
	    (changes_memory && !(region->access & IBV_ACCESS_LOCAL_WRITE)))
		return HW_ERR_TX_ATB_CMD_RIGHTS;
	if (bind->address - region->iova > region->length ||
	    bind->length > region->length - (bind->address - region->iova))
		return HW_ERR_TX_ATB_CMD_PT_LENGTH;
	return HW_OK;
}

/*
 * A type 1 window can be bound again at any time, and a length of 0 unbinds it. It cannot be
 * zero-based. A type 2 window needs a length, and must be invalidated before it is bound again.
 */
enum hw_error nic_keys_bind(struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                            uint32_t window_key, const struct hw_bind *bind)
{
	struct nic_region *window = find(keys, window_key);
	struct nic_region *region = NULL;

	if (!window || !window->window_type)
		return HW_ERR_TX_ATB_CMD_MISS;
	if (window->pd != pd)
		return HW_ERR_TX_ATB_CMD_PD_MISMATCH;

	bool is_type_2 = window->window_type == IBV_MW_TYPE_2;
	bool zero_based = bind->access & IBV_ACCESS_ZERO_BASED;

	if (is_type_2 && (window->region || !bind->length))
		return HW_ERR_TX_ATB_CMD_ILLEGAL;
	if (!is_type_2 && zero_based)
		return HW_ERR_TX_ATB_CMD_ILLEGAL;

	enum hw_error error = bind->length ? find_target(keys, pd, bind, &region) : HW_OK;

	if (error)
		return error;
	unbind(keys, window);
	window->key = (window->key & ~KEY_TAG_MASK) | (bind->new_key & KEY_TAG_MASK);
	if (!region)
		return HW_OK;
	region->windows++;
	window->region = nic_keys_index(keys, bind->region_key);
	window->memory = pinned_at(region->memory, bind->address - region->iova);
	window->iova = zero_based ? 0 : bind->address;
	window->length = bind->length;
	window->access = bind->access;
	window->qp_serial = is_type_2 ? qp_serial : 0;
	return HW_OK;
}

enum hw_error nic_keys_invalidate(struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                                  uint32_t key)
{
	struct nic_region *window = find(keys, key);

	if (!window)
		return HW_ERR_TX_ATB_CMD_MISS;
	if (window->key != key)
		return HW_ERR_TX_ATB_CMD_TAG_MISMATCH;
	if (window->pd != pd)
		return HW_ERR_TX_ATB_CMD_PD_MISMATCH;
	if (window->window_type != IBV_MW_TYPE_2 || !window->region ||
	    qp_serial != window->qp_serial)
		return HW_ERR_TX_ATB_CMD_ILLEGAL;
	unbind(keys, window);
	return HW_OK;
}

void nic_keys_destroy(struct nic_keys *keys)
{
	id_pool_destroy(&keys->indices);
	free(keys->regions);
}
