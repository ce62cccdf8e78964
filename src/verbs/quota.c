/* See quota.h. */
#include "verbs/quota.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "os/fork.h"
#include "os/privilege.h"
#include "verbs/adapter.h"

enum {
	LOCKED_PAGES = MAX_DEVICES * LIMIT_OBJECT_KINDS, /* it follows each device's counts */
	TOTAL_COUNT,
};

static _Atomic uint64_t totals[TOTAL_COUNT];
static uint64_t parent_totals[TOTAL_COUNT]; /* set aside by a fork */

/* Adds to a total, unless that would take it past `most`. */
static bool add_up_to(_Atomic uint64_t *total, uint64_t amount, uint64_t most)
{
	uint64_t before = *total;

	while (amount <= most && before <= most - amount)
		if (atomic_compare_exchange_weak(total, &before, before + amount))
			return true;
	return false;
}

int quota_take_object(struct quota *quota, const struct device_spec *spec, enum fault_verb verb)
{
	static const enum fault_verb verbs[LIMIT_OBJECT_KINDS] = {
		[LIMIT_QP] = VERB_CREATE_QP,   [LIMIT_CQ] = VERB_CREATE_CQ,
		[LIMIT_MR] = VERB_REG_MR,      [LIMIT_MW] = VERB_ALLOC_MW,
		[LIMIT_PD] = VERB_ALLOC_PD,    [LIMIT_AH] = VERB_CREATE_AH,
		[LIMIT_SRQ] = VERB_CREATE_SRQ,
	};

	for (enum adapter_limit limit = 0; limit < LIMIT_OBJECT_KINDS; limit++) {
		_Atomic uint64_t *count = &totals[spec->index * LIMIT_OBJECT_KINDS + limit];
		uint64_t most = spec->adapter.limits[limit];

		if (verbs[limit] != verb || most == default_adapter.limits[limit])
			continue;
		if (!add_up_to(count, 1, most))
			return adapter_refuse(ENOMEM, "%s has %s=%" PRIu64 ", and all are in use",
			                      spec->name, adapter_keys[limit], most);
		quota->object_count = count;
	}
	return 0;
}

static uint64_t memlock_bytes(const struct adapter *adapter)
{
	struct rlimit limit;

	if (adapter->memlock != MEMLOCK_RLIMIT)
		return adapter->memlock;
	if (has_capability(CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &limit))
		return MEMLOCK_NONE;
	return limit.rlim_cur;
}

/* Each region counts every page that it touches, even if another region has the same pages. */
int quota_lock_pages(struct quota *quota, const struct device_spec *spec, const void *address,
                     size_t length)
{
	if (spec->adapter.memlock == MEMLOCK_NONE || !length)
		return 0;

	uint64_t page_bytes = (unsigned)getpagesize();
	uint64_t offset = (uintptr_t)address % page_bytes;
	uint64_t pages =
		(length - 1) / page_bytes + (offset + (length - 1) % page_bytes) / page_bytes + 1;
	uint64_t most = memlock_bytes(&spec->adapter);

	if (add_up_to(&totals[LOCKED_PAGES], pages, most / page_bytes)) {
		quota->locked_pages = pages;
		return 0;
	}
	return adapter_refuse(most ? ENOMEM : EPERM,
	                      "the region would lock %" PRIu64 " KiB, with %" PRIu64
	                      " KiB locked already, and %s allows %" PRIu64 " KiB",
	                      pages * (page_bytes / 1024),
	                      totals[LOCKED_PAGES] * (page_bytes / 1024),
	                      spec->adapter.memlock == MEMLOCK_RLIMIT ? "ulimit -l (RLIMIT_MEMLOCK)"
	                                                              : "the device's memlock",
	                      most / 1024);
}

void quota_unlock_pages(struct quota *quota)
{
	if (quota->locked_pages)
		totals[LOCKED_PAGES] -= quota->locked_pages;
	quota->locked_pages = 0;
}

void quota_give_back(struct quota *quota)
{
	quota_unlock_pages(quota);
	if (quota->object_count)
		--*quota->object_count;
	quota->object_count = NULL;
}

static void set_aside_parent_state(void)
{
	for (size_t i = 0; i < TOTAL_COUNT; i++)
		parent_totals[i] = atomic_exchange(&totals[i], 0);
}

static void take_over(void)
{
	for (size_t i = 0; i < TOTAL_COUNT; i++)
		totals[i] += parent_totals[i];
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_QUOTAS,
	              (struct fork_handlers){ .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
}
