/* The commands that make and destroy DMA regions. See region.h. */
#include "mana/region.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "mana/command.h"
#include "mana/function.h"

enum {
	MAX_PAGE_SHIFT_OVER_4K = 9 /* 2 MiB */
};

struct mana_region {
	struct mana_object object;
	struct mana_pages pages;
	uint32_t page_total;
};

static void release(struct mana *mana, void *object)
{
	struct mana_region *region = object;

	mana->listed_pages -= region->page_total;
	free(region->pages.addresses);
}

/* The addresses follow the fixed part of the request. */
static int add_pages(struct mana_region *region, struct mana_call *call, size_t fixed_bytes,
                     uint32_t count)
{
	const uint64_t *addresses =
		(const uint64_t *)((const uint8_t *)call->request + fixed_bytes);
	struct mana_pages *pages = &region->pages;

	if (fixed_bytes + (uint64_t)count * sizeof(*addresses) > call->request_bytes ||
	    count > region->page_total - pages->count)
		return REFUSAL(EINVAL, "%u pages are more than the request or the region holds",
		               count);
	for (uint32_t i = 0; i < count; i++)
		if (addresses[i] % pages->page_bytes || addresses[i] >= MANA_MAX_RAM_ADDRESS)
			return REFUSAL(EINVAL,
			               "%#" PRIx64 " is not the address of a page of %u bytes",
			               addresses[i], pages->page_bytes);
	memcpy(pages->addresses + pages->count, addresses, count * sizeof(*addresses));
	pages->count += count;
	call->status = pages->count < region->page_total ? MANA_STATUS_MORE_PAGES : 0;
	return 0;
}

static int check_shape(const struct mana *mana, const struct mana_create_region_request *request)
{
	if (request->page_shift_over_4k > MAX_PAGE_SHIFT_OVER_4K)
		return REFUSAL(EINVAL, "there is no page type %u", request->page_shift_over_4k);

	uint64_t page_bytes = (uint64_t)MANA_PAGE_BYTES << request->page_shift_over_4k;

	if (request->offset >= page_bytes || !request->length ||
	    request->length > MANA_MAX_RAM_ADDRESS ||
	    request->offset + request->length > request->page_total * page_bytes)
		return REFUSAL(EINVAL,
		               "%" PRIu64 " bytes from offset %u do not lie in %u pages of %" PRIu64
		               " bytes",
		               request->length, request->offset, request->page_total, page_bytes);
	if (request->page_total > MANA_MAX_LISTED_PAGES - mana->listed_pages)
		return REFUSAL(ENOMEM, "the guest's DMA regions would have more than %d pages",
		               MANA_MAX_LISTED_PAGES);
	return 0;
}

int mana_create_dma_region(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_region_request *request = call->request;
	int error = check_shape(mana, request);

	if (error)
		return error;

	struct mana_region *region =
		mana_object_new(mana, MANA_DMA_REGION, sizeof(*region), release);

	if (!region)
		return ENOMEM;
	region->page_total = request->page_total;
	mana->listed_pages += request->page_total;
	region->pages = (struct mana_pages){
		.addresses = calloc(request->page_total, sizeof(uint64_t)),
		.page_bytes = (uint32_t)MANA_PAGE_BYTES << request->page_shift_over_4k,
		.offset = request->offset,
		.length = request->length,
	};
	error = region->pages.addresses
	                ? add_pages(region, call, sizeof(*request), request->page_count)
	                : ENOMEM;
	if (error)
		mana_object_delete(mana, &region->object);
	else
		*(uint64_t *)call->reply = mana_handle_of(&region->object);
	return error;
}

int mana_add_pages(struct mana *mana, struct mana_call *call)
{
	const struct mana_add_pages_request *request = call->request;
	struct mana_region *region = mana_object_of(mana, MANA_DMA_REGION, request->region);

	return region ? add_pages(region, call, sizeof(*request), request->page_count) : ENOENT;
}

int mana_destroy_dma_region(struct mana *mana, struct mana_call *call)
{
	return mana_object_destroy(mana, MANA_DMA_REGION, *(const uint64_t *)call->request);
}

int mana_region_open(struct mana *mana, uint64_t handle, struct mana_window *window)
{
	struct mana_region *region = mana_object_of(mana, MANA_DMA_REGION, handle);

	if (!region)
		return ENOENT;
	if (region->pages.count < region->page_total)
		return REFUSAL(EINVAL, "the DMA region has only %u of its %u pages",
		               region->pages.count, region->page_total);
	return mana_window_open(&mana->ram, &region->pages, window);
}

void mana_region_forget(struct mana *mana, uint64_t handle)
{
	(void)mana_object_destroy(mana, MANA_DMA_REGION, handle);
}
