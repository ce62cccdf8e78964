/* Memory regions. */
#include <stdlib.h>
#include <sys/mman.h>

#include "diag/misuse.h"
#include "verbs/adapter.h"
#include "verbs/entry.h"
#include "verbs/operations.h"

/* verbs.h defines these two names as macros, and we define the functions behind them. */
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct sn_mr {
	struct sn_object object;
	struct ibv_mr ibv;
	struct drv_mr drv;
};

/* What ibv_alloc_buf() returns. It is opaque to programs, and newer than our oldest headers. */
struct ibv_buf {
	struct ibv_pd *pd;
	void *address;
	size_t size;
};

struct ibv_mr_init_attr;

/* The layout of struct ibv_mr_init_attr, which older headers lack in whole or in part. */
struct mr_attributes {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct ibv_buf *buf;
};

enum {
	MR_HAS_IOVA = 1 << 0,
	MR_HAS_ADDR = 1 << 1,
	MR_HAS_FD = 1 << 2,
	MR_HAS_FD_OFFSET = 1 << 3,
	MR_HAS_BUF = 1 << 5,
};

/* IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, which older headers lack. */
#define PREFETCH_NO_FAULT 2

static int destroy_mr(void *mr)
{
	return drv_mr_destroy(&((struct sn_mr *)mr)->drv);
}

static int revoke_mr(void *mr)
{
	return drv_mr_revoke(&((struct sn_mr *)mr)->drv);
}

static const struct object_kind mr_kind = {
	.create_verb = VERB_REG_MR,
	.destroy_verb = VERB_DEREG_MR,
	.size = sizeof(struct sn_mr),
	.destroy = destroy_mr,
	.revoke = revoke_mr,
};

/* An on-demand region locks no pages. */
static int admit_region(struct quota *quota, const struct ibv_pd *pd, const void *address,
                        size_t length, unsigned *access)
{
	int error = adapter_check_region(spec_of(pd->context), length, access);

	if (error || (*access & IBV_ACCESS_ON_DEMAND))
		return error;
	return quota_lock_pages(quota, spec_of(pd->context), address, length);
}

static struct ibv_mr *finish_region(struct sn_mr *mr, int error, struct ibv_pd *pd, void *address,
                                    size_t length)
{
	mr->ibv = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = address,
		.length = length,
		.handle = mr->drv.key,
		.lkey = mr->drv.key,
		.rkey = mr->drv.key,
	};
	return object_finish_create(&mr->object, error, &mr->ibv);
}

static struct ibv_mr *register_region(struct ibv_pd *pd, void *address, size_t length,
                                      uint64_t iova, unsigned access)
{
	if (replace_inherited_pd(&pd))
		return NULL;

	struct sn_mr *mr = object_new(pd->context, &mr_kind);

	if (!mr)
		return NULL;

	int error = admit_region(&mr->object.quota, pd, address, length, &access);

	if (!error)
		error = drv_mr_create(&pd_of(pd)->drv, &mr->drv, address, length, iova, access);
	return finish_region(mr, error, pd, address, length);
}

struct ibv_mr *verbs_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
                               unsigned access)
{
	if (replace_inherited_pd(&pd))
		return NULL;

	struct sn_mr *mr = object_new(pd->context, &mr_kind);

	if (!mr)
		return NULL;

	int error = dm->context == pd->context
	                    ? refuse_if_destroyed_by_child(&dm_of(dm)->object)
	                    : REFUSAL(EINVAL, "the device memory is not of the PD's context");

	if (!error)
		error = adapter_check_region(spec_of(pd->context), length, &access);
	if (!error)
		error = drv_mr_create_in_dm(&pd_of(pd)->drv, &mr->drv, &dm_of(dm)->drv, offset,
		                            length, access);
	return finish_region(mr, error, pd, NULL, length);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return register_region(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                      int access)
{
	return register_region(pd, addr, length, iova, (unsigned)access);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                       unsigned access)
{
	return register_region(pd, addr, length, iova, access);
}

/* Refuses the arguments that libibverbs refuses before it asks the kernel. Returns 0 or EINVAL. */
static int check_reregistration(int flags, const void *address, size_t length, int access)
{
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		return REFUSAL(EINVAL, "flags is %#x, which has an unknown bit", flags);
	if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return REFUSAL(EINVAL, "access is given without IBV_REREG_MR_CHANGE_ACCESS");
	if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!address || !length))
		return REFUSAL(EINVAL, "addr is NULL, or length is 0");
	return 0;
}

static int reregister(struct sn_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
                      uint32_t access)
{
	const struct hw_create_mr *old = &mr->drv.extent;
	uint64_t iova = (uintptr_t)address;

	if (!flags)
		return REFUSAL(EINVAL, "flags is 0, and must name what changes");
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->ibv.pd;
	if (!pd || pd->context != mr->ibv.context)
		return REFUSAL(EINVAL, "the new PD is not of the region's context");
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		access = old->access;
	if (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
		/* A NULL address tells the driver to keep the region's memory. */
		address = NULL;
		length = old->length;
		iova = old->access & IBV_ACCESS_ZERO_BASED ? (uintptr_t)old->memory.address
		                                           : old->iova;
	}

	/* As on Linux, the new pages are locked before the old ones are let go. */
	struct quota pages = { 0 };
	bool changes_pages = address || ((access ^ old->access) & IBV_ACCESS_ON_DEMAND);
	int error = changes_pages
	                    ? admit_region(&pages, pd, address ? address : old->memory.address,
	                                   length, &access)
	                    : adapter_check_region(spec_of(pd->context), length, &access);

	if (!error)
		error = drv_mr_modify(&pd_of(pd)->drv, &mr->drv, address, length, iova, access);
	if (error) {
		quota_unlock_pages(&pages);
		return error;
	}
	if (changes_pages) {
		quota_unlock_pages(&mr->object.quota);
		mr->object.quota.locked_pages = pages.locked_pages;
	}
	/* A search for a PD's users reads this under the lock. */
	pthread_mutex_lock(&mr->object.context->lock);
	mr->ibv.pd = pd;
	pthread_mutex_unlock(&mr->object.context->lock);
	mr->ibv.addr = mr->drv.extent.memory.address;
	mr->ibv.length = length;
	return 0;
}

/* After any error but IBV_REREG_MR_ERR_INPUT, the program may no longer use the old region. */
EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                        int access)
{
	if (set_errno(check_reregistration(flags, addr, length, access)) ||
	    set_errno(adapter_require(spec_of(mr->context), FEATURE_REREG, "ibv_rereg_mr")))
		return IBV_REREG_MR_ERR_INPUT;

	int error =
		verb_precheck_object(&container_of(mr, struct sn_mr, ibv)->object, VERB_REREG_MR);

	if (!error)
		error = reregister(container_of(mr, struct sn_mr, ibv), flags, pd, addr, length,
		                   (uint32_t)access);
	return set_errno(error) ? IBV_REREG_MR_ERR_CMD : 0;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	misuse_crash_if_null(mr, __func__);
	return object_destroy(&container_of(mr, struct sn_mr, ibv)->object);
}

static int advise(struct ibv_pd *pd, unsigned advice, uint32_t flags, const struct ibv_sge *sges,
                  uint32_t count)
{
	struct drv_prefetch how = {
		.faults = advice != PREFETCH_NO_FAULT,
		.writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
		.is_synchronous = flags & IBV_ADVISE_MR_FLAG_FLUSH,
	};
	int error = adapter_require(spec_of(pd->context), FEATURE_ODP, "on-demand paging");

	if (error)
		return error;
	if (advice > PREFETCH_NO_FAULT)
		return REFUSAL(EOPNOTSUPP, "advice %u is none that this device has", advice);
	if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
		return REFUSAL(EINVAL, "flags is %#x, which has an unknown bit", flags);
	for (uint32_t i = 0; i < count && !error; i++)
		error = drv_mr_prefetch(&pd_of(pd)->drv, &sges[i], how);
	return error;
}

int verbs_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                    struct ibv_sge *sges, uint32_t count)
{
	if (replace_inherited_pd(&pd) || verb_precheck_object(&pd_of(pd)->object, VERB_ADVISE_MR))
		return errno;
	return set_errno(advise(pd, advice, flags, sges, count));
}

/* This device needs no special memory, so the buffer is an ordinary mapping. */
EXPORT void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **handle)
{
	void *address =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (address == MAP_FAILED)
		return NULL;

	struct ibv_buf *buffer = malloc(sizeof(*buffer));

	if (!buffer) {
		munmap(address, size);
		return null_with_errno(ENOMEM);
	}
	*buffer = (struct ibv_buf){ .pd = pd, .address = address, .size = size };
	*handle = buffer;
	return address;
}

EXPORT void ibv_free_buf(struct ibv_buf *buffer)
{
	munmap(buffer->address, buffer->size);
	free(buffer);
}

EXPORT int ibv_export_buf_dmabuf_fd(struct ibv_buf *buffer)
{
	set_errno(REFUSAL(ENODATA, "the buffer is ordinary memory, with no dma-buf behind it"));
	return -1;
}

static int check_buffer(const struct ibv_buf *buffer, const struct ibv_pd *pd, const void *address,
                        size_t length)
{
	size_t offset = (uintptr_t)address - (uintptr_t)buffer->address;

	if (pd != buffer->pd)
		return REFUSAL(EINVAL, "the buffer was allocated for another PD");
	if (offset > buffer->size || length > buffer->size - offset)
		return REFUSAL(EINVAL, "the range is not inside the buffer");
	return 0;
}

EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *addr,
                                     size_t length, int access)
{
	if (set_errno(check_buffer(buffer, pd, addr, length)))
		return NULL;
	return register_region(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

static int check_attributes(const struct ibv_pd *pd, const struct mr_attributes *attr)
{
	uint64_t mask = attr->comp_mask;
	uint64_t supported = MR_HAS_IOVA | MR_HAS_ADDR | MR_HAS_BUF;
	uint64_t of_dma_buf = MR_HAS_FD | MR_HAS_FD_OFFSET;

	if (mask & ~(supported | of_dma_buf))
		return REFUSAL(EOPNOTSUPP,
		               "comp_mask asks for a DMA handle, or has an unknown bit");
	if (mask == (of_dma_buf | MR_HAS_IOVA))
		return REFUSAL(EOPNOTSUPP, "the device has no dma-buf regions");
	if (!(mask & MR_HAS_ADDR) || (mask & of_dma_buf))
		return REFUSAL(EINVAL,
		               "comp_mask must name either addr, or fd, fd_offset and iova");
	return mask & MR_HAS_BUF ? check_buffer(attr->buf, pd, attr->addr, attr->length) : 0;
}

EXPORT struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *init)
{
	const struct mr_attributes *attr = (const struct mr_attributes *)init;

	if (set_errno(check_attributes(pd, attr)))
		return NULL;

	uint64_t iova = attr->comp_mask & MR_HAS_IOVA ? attr->iova : (uintptr_t)attr->addr;

	return register_region(pd, attr->addr, attr->length, iova, (unsigned)attr->access);
}
