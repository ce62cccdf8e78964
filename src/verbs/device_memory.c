/* Allocates device memory, and copies to and from it. Its regions are in memory.c. */
#include <sys/mman.h>

#include "verbs/adapter.h"
#include "verbs/entry.h"
#include "verbs/operations.h"

static int destroy_dm(void *object)
{
	struct drv_dm *dm = &((struct sn_dm *)object)->drv;
	int error = drv_dm_destroy(dm);

	if (!error)
		munmap(dm->bytes, dm->length);
	return error;
}

static const struct object_kind dm_kind = {
	.create_verb = VERB_ALLOC_DM,
	.destroy_verb = VERB_FREE_DM,
	.size = sizeof(struct sn_dm),
	.destroy = destroy_dm,
};

static int copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	return set_errno_for("ibv_memcpy_to_dm",
	                     drv_dm_write(&dm_of(dm)->drv, offset, from, length));
}

static int copy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return set_errno_for("ibv_memcpy_from_dm",
	                     drv_dm_read(&dm_of(dm)->drv, offset, to, length));
}

/* Regions of device memory are zero-based, so a program cannot see how it is aligned. */
static int check_attributes(const struct ibv_alloc_dm_attr *attr)
{
	unsigned most = __builtin_ctz(HW_MAX_DM_BYTES);

	if (attr->comp_mask)
		return REFUSAL(EINVAL, "comp_mask is %#x, and must be 0", attr->comp_mask);
	if (attr->log_align_req > most)
		return REFUSAL(EINVAL, "log_align_req is %u, and must be at most %u",
		               attr->log_align_req, most);
	return 0;
}

/* The mapping is shared, so that a forked child sees the same bytes, as it would on an adapter. */
static int allocate(struct drv_device *device, struct drv_dm *dm, size_t length)
{
	int error = drv_dm_create(device, dm, length);

	if (error)
		return error;
	dm->bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (dm->bytes != MAP_FAILED)
		return 0;
	drv_dm_destroy(dm);
	return ENOMEM;
}

struct ibv_dm *verbs_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	if (replace_inherited_context(&context))
		return NULL;

	struct sn_dm *dm = object_new(context, &dm_kind);

	if (!dm)
		return NULL;

	int error = adapter_require(spec_of(context), FEATURE_DEVICE_MEMORY, "device memory");

	if (!error)
		error = check_attributes(attr);
	if (!error)
		error = allocate(context_of(context)->device, &dm->drv, attr->length);
	dm->ibv = (struct ibv_dm){
		.context = context,
		.memcpy_to_dm = copy_to_dm,
		.memcpy_from_dm = copy_from_dm,
	};
	return object_finish_create(&dm->object, error, &dm->ibv);
}

int verbs_free_dm(struct ibv_dm *dm)
{
	return object_destroy(&dm_of(dm)->object);
}
