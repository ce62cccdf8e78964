/*
 * Memory keys: an index into a table, above an 8-bit tag that changes whenever the index is reused.
 * The device translates a key afresh for every packet, so a region that is gone is never touched.
 */
#pragma once

#include "hw/command.h"
#include "hw/vendor_error.h"
#include "os/mapping.h"
#include "pin/pin.h"
#include "util/id_pool.h"

#define KEY_TAG_BITS 8

enum key_check {
	KEY_OK,
	KEY_UNKNOWN,      /* or the key belongs to another protection domain */
	KEY_LACKS_RIGHTS, /* or, under --check, the memory is not mapped for that access */
	KEY_OUT_OF_RANGE,
	KEY_OK_BUT_CHECKED, /* only with KEY_ASK_IF_CHECKED */
};

#define ACCESS_THAT_WRITES \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* An extra access bit, for a caller that writes differently under --check. */
#define KEY_ASK_IF_CHECKED (UINT32_C(1) << 31)

/* A memory region, or a window onto one. */
struct nic_region {
	struct pinned memory;
	uint64_t iova;
	uint64_t length;
	uint32_t key; /* kept while free, for the next tag */
	uint32_t pd;  /* 0 while free */
	uint32_t access;
	uint16_t window_type; /* enum ibv_mw_type; 0 for a region */
	/* --check is on: verify on each access that the memory is still mapped. */
	uint16_t is_checked;
	union {
		uint32_t windows; /* bound to this region */
		uint32_t region;  /* the index of the one that this window is bound to, or 0 */
	};
	uint32_t qp_serial; /* the only QP that a bound window of type 2 serves */
};

/* All zeroes is an empty table. */
struct nic_keys {
	struct nic_region *regions;
	uint32_t capacity;
	/* A key holds its index xored with this. If it is not 0, tags are random. */
	uint32_t secret;
	struct id_pool indices;
	uint32_t region_count;
	uint32_t window_count;
};

/* Makes the keys of an empty table hard to guess. */
void nic_keys_randomize(struct nic_keys *keys);

static inline uint32_t nic_keys_index(const struct nic_keys *keys, uint32_t key)
{
	return key >> KEY_TAG_BITS ^ keys->secret;
}

/* These return 0 or an errno. A region cannot change or go while a window is bound to it. */
int nic_keys_add(struct nic_keys *keys, const struct hw_create_mr *request, uint32_t *key);
int nic_keys_modify(struct nic_keys *keys, uint32_t key, const struct hw_create_mr *request);
int nic_keys_remove(struct nic_keys *keys, uint32_t key);
void nic_keys_destroy(struct nic_keys *keys);

int nic_keys_find_pages(const struct nic_keys *keys, struct hw_find_pages *request);

enum hw_error nic_keys_bind(struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                            uint32_t window_key, const struct hw_bind *bind);

/* Unbinds a window of type 2. Only the QP that bound it, or that QP's peer, may do so. */
enum hw_error nic_keys_invalidate(struct nic_keys *keys, uint32_t pd, uint32_t qp_serial,
                                  uint32_t key);

/* Makes every use of the key fail, with one store. The region stays until it is removed. */
void nic_keys_disable(struct nic_keys *keys, uint32_t key);

/* Returns NULL unless that is the key of a region, as opposed to a window. */
static inline const struct nic_region *nic_keys_region(const struct nic_keys *keys, uint32_t key)
{
	uint32_t index = nic_keys_index(keys, key);
	const struct nic_region *region = index < keys->capacity ? &keys->regions[index] : NULL;

	return region && region->key == key && region->pd && !region->window_type ? region : NULL;
}

/*
 * Finds the memory that `range` names, if `pd` may reach it with all of `access`. For a peer's
 * request, `qp_serial` identifies the QP that serves it. For a local SGE it is 0, because an SGE
 * cannot name a window.
 */
static inline enum key_check nic_keys_translate(const struct nic_keys *keys, uint32_t pd,
                                                uint32_t qp_serial, const struct hw_sge *range,
                                                uint32_t access, struct pinned *memory)
{
	uint32_t index = nic_keys_index(keys, range->key);
	enum key_check if_checked = access & KEY_ASK_IF_CHECKED ? KEY_OK_BUT_CHECKED : KEY_OK;

	access &= ~KEY_ASK_IF_CHECKED;
	if (index >= keys->capacity)
		return KEY_UNKNOWN;

	const struct nic_region *region = &keys->regions[index];
	uint64_t offset = range->address - region->iova;

	if (region->key != range->key || region->pd != pd)
		return KEY_UNKNOWN;

	/* One test keeps both windows and --check off the usual path. */
	bool is_unusual = region->window_type | region->is_checked;

	if (unlikely(is_unusual) && region->window_type &&
	    (!qp_serial || !region->region ||
	     (region->qp_serial && region->qp_serial != qp_serial)))
		return KEY_UNKNOWN;
	if ((region->access & access) != access)
		return KEY_LACKS_RIGHTS;
	if (offset > region->length || range->length > region->length - offset)
		return KEY_OUT_OF_RANGE;
	if (unlikely(is_unusual) && region->is_checked && pin_is_direct(region->memory.pin) &&
	    mapping_check_access(region->memory.address + offset, range->length,
	                         access & ACCESS_THAT_WRITES))
		return KEY_LACKS_RIGHTS;
	*memory = pinned_at(region->memory, offset);
	return unlikely(is_unusual) && region->is_checked ? if_checked : KEY_OK;
}

/*
 * nic_keys_translate() for the fast path, which needs no reason for a refusal. It also refuses a
 * window, an empty range, and any key under --check.
 */
static inline bool nic_keys_translate_plain(const struct nic_keys *keys, uint32_t pd,
                                            const struct hw_sge *range, uint32_t access,
                                            struct pinned *memory)
{
	uint32_t index = nic_keys_index(keys, range->key);

	if (index >= keys->capacity)
		return false;

	const struct nic_region *region = &keys->regions[index];
	uint64_t offset = range->address - region->iova;

	if (region->key != range->key || region->pd != pd ||
	    (region->window_type | region->is_checked) || (region->access & access) != access ||
	    offset >= region->length || !range->length || range->length > region->length - offset)
		return false;
	*memory = pinned_at(region->memory, offset);
	return true;
}
