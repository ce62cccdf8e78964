/* Scatter and gather: moving bytes between a packet and the buffers that a WQE lists. */
#pragma once

#include "hw/vendor_error.h"
#include "link/link.h"
#include "nic/keys.h"

struct nic_engine;

/* A list of SGEs in a ring. If `count` is 0, the ring holds inline data at `position` instead. */
struct nic_sgl {
	const struct hw_ring *ring;
	uint32_t position;
	uint32_t count;
	uint32_t pd;
};

/* Checks that every buffer can be read. The key of an empty SGE is not checked. */
enum hw_error nic_sgl_check(const struct nic_keys *keys, const struct nic_sgl *sgl);

/* For a packet that is lost before it is filled: fails if nic_gather() would find a page lost. */
enum hw_error nic_sgl_check_pages(const struct nic_keys *keys, const struct nic_sgl *sgl,
                                  uint32_t offset, uint32_t length);

/* Both start `offset` bytes into the message, and check the buffers that they touch. */
enum hw_error nic_gather(struct nic_engine *engine, const struct nic_sgl *sgl, uint32_t offset,
                         struct link_buffer to, uint32_t length);
enum hw_error nic_scatter(struct nic_engine *engine, const struct nic_sgl *sgl, uint32_t offset,
                          const void *from, uint32_t length);

/*
 * Lists the transfer's buffers, from `offset` bytes into the message, for use until pin_leave().
 * Returns false unless all of them allow `access` and are at their registered addresses.
 */
bool nic_sgl_list(const struct nic_keys *keys, const struct nic_sgl *sgl, uint32_t offset,
                  uint32_t access, struct transfer *transfer);
