/* Memory regions. */
#include <stdlib.h>
#include <sys/mman.h>

#include "verbs/entry.h"

/* These are macros that choose between the functions below. */
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct shadow_mr {
	struct shadow_object object;
	struct ibv_mr ibv;
	struct drv_mr drv;
};

/* Opaque to programs, and newer than our headers. */
struct ibv_buf {
	void *address;
	size_t size;
};

static int destroy_mr(void *mr)
{
	return drv_mr_destroy(&((struct shadow_mr *)mr)->drv);
}

static const struct object_kind mr_kind = {
	.create_verb = VERB_REG_MR,
	.destroy_verb = VERB_DEREG_MR,
	.size = sizeof(struct shadow_mr),
	.destroy = destroy_mr,
};

static struct ibv_mr *register_region(struct ibv_pd *pd, void *address, size_t length,
                                      uint64_t iova, unsigned access)
{
	struct shadow_mr *mr = object_new(pd->context, &mr_kind);

	if (!mr)
		return NULL;

	int error = drv_mr_create(&pd_of(pd)->drv, &mr->drv, address, length, iova, access);

	mr->ibv = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = address,
		.length = length,
		.handle = mr->drv.key,
		.lkey = mr->drv.key,
		.rkey = mr->drv.key,
	};
	return object_created(&mr->object, error, &mr->ibv);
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

static int reregister(struct shadow_mr *mr, int flags, struct ibv_pd *pd, void *address,
                      size_t length, uint32_t access)
{
	const struct hw_create_mr *old = &mr->drv.extent;
	uint64_t iova = (uintptr_t)address;

	if (!flags || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED))
		return REFUSAL(EINVAL, "flags is %#x, and must name what changes", flags);
	if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return REFUSAL(EINVAL, "access is given without IBV_REREG_MR_CHANGE_ACCESS");
	if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && !address)
		return REFUSAL(EINVAL, "addr is NULL");
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->ibv.pd;
	if (!pd || pd->context != mr->ibv.context)
		return REFUSAL(EINVAL, "the new PD is not of the region's context");
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		access = old->access;
	if (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
		address = old->address;
		length = old->length;
		iova = old->access & IBV_ACCESS_ZERO_BASED ? (uintptr_t)address : old->iova;
	}

	int error = drv_mr_modify(&pd_of(pd)->drv, &mr->drv, address, length, iova, access);

	if (error)
		return error;
	mr->ibv.pd = pd;
	mr->ibv.addr = address;
	mr->ibv.length = length;
	return 0;
}

/* Of the two answers, the second says that the old region still serves. */
EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                        int access)
{
	int error = enter(mr->context, VERB_REREG_MR);

	if (!error)
		error = reregister(container_of(mr, struct shadow_mr, ibv), flags, pd, addr, length,
		                   (uint32_t)access);
	if (!status_of(error))
		return 0;
	return error == EIO ? IBV_REREG_MR_ERR_CMD : IBV_REREG_MR_ERR_INPUT;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return object_destroy(&container_of(mr, struct shadow_mr, ibv)->object);
}

/* Any memory suits this device. */
EXPORT void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **handle)
{
	void *address =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (address == MAP_FAILED)
		return NULL;

	struct ibv_buf *buffer = malloc(sizeof(*buffer));

	if (!buffer) {
		munmap(address, size);
		return fail_with(ENOMEM);
	}
	*buffer = (struct ibv_buf){ .address = address, .size = size };
	*handle = buffer;
	return address;
}

EXPORT void ibv_free_buf(struct ibv_buf *buffer)
{
	munmap(buffer->address, buffer->size);
	free(buffer);
}

EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *addr,
                                     size_t length, int access)
{
	size_t offset = (uintptr_t)addr - (uintptr_t)buffer->address;

	if (offset > buffer->size || length > buffer->size - offset)
		return fail_with(EINVAL);
	return register_region(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}
