/* See destroyed.h. */
#include "rdmacm/destroyed.h"

#include <stdatomic.h>

#include "diag/misuse.h"

enum {
	REMEMBERED_IDS = 32
};

static _Atomic uintptr_t addresses[REMEMBERED_IDS];
static unsigned destroyed_count;

void rcm_destroyed_add(const struct rdma_cm_id *id)
{
	addresses[destroyed_count++ % REMEMBERED_IDS] = (uintptr_t)id;
}

void rcm_destroyed_remove(const struct rdma_cm_id *id)
{
	for (unsigned i = 0; i < REMEMBERED_IDS; i++) {
		if (addresses[i] == (uintptr_t)id)
			addresses[i] = 0;
	}
}

void rcm_crash_if_destroyed(const struct rdma_cm_id *id, const char *verb)
{
	for (unsigned i = 0; id && i < REMEMBERED_IDS; i++) {
		if (addresses[i] == (uintptr_t)id)
			misuse_crash("%s was called on an id that has been destroyed", verb);
	}
}
