/*
 * The addresses of the ids that the program destroyed last. A call on one reads freed memory, and
 * whether that crashes would otherwise depend on the allocator.
 */
#pragma once

#include <rdma/rdma_cma.h>

/* These two need rcm.lock. Remove the address of each new id, since malloc() reuses addresses. */
void rcm_destroyed_add(const struct rdma_cm_id *id);
void rcm_destroyed_remove(const struct rdma_cm_id *id);

/* Crashes if `id` is among them. It needs no lock, and does not read the id. */
void rcm_crash_if_destroyed(const struct rdma_cm_id *id, const char *verb);
