/* Protection domains, thread domains, and the parent domains that join the two. */
#include "diag/misuse.h"
#include "verbs/entry.h"
#include "verbs/operations.h"

struct sn_td {
	struct sn_object object;
	struct ibv_td ibv;
	atomic_uint users;
};

static int destroy_pd(void *object)
{
	struct sn_pd *pd = object;
	int error = drv_pd_destroy(&pd->drv);

	if (!error && pd->td)
		pd->td->users--;
	return error;
}

static const struct object_kind pd_kind = {
	.create_verb = VERB_ALLOC_PD,
	.destroy_verb = VERB_DEALLOC_PD,
	.size = sizeof(struct sn_pd),
	.destroy = destroy_pd,
};

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	/* A forked child creates its objects in a context of its own; see inherited.h. */
	if (replace_inherited_context(&context))
		return NULL;

	struct sn_pd *pd = object_new(context, &pd_kind);

	if (!pd)
		return NULL;

	int error = drv_pd_create(context_of(context)->device, &pd->drv);

	pd->ibv = (struct ibv_pd){ .context = context, .handle = pd->drv.id };
	return object_finish_create(&pd->object, error, &pd->ibv);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	misuse_crash_if_null(pd, __func__);
	return object_destroy(&pd_of(pd)->object);
}

static int destroy_td(void *td)
{
	return ((struct sn_td *)td)->users ? EBUSY : 0;
}

static const struct object_kind td_kind = {
	.create_verb = VERB_ALLOC_TD,
	.destroy_verb = VERB_DEALLOC_TD,
	.size = sizeof(struct sn_td),
	.destroy = destroy_td,
};

static int refuse_if_device_failed(struct ibv_context *context)
{
	return context_of(context)->device->failed ? EIO : 0;
}

struct ibv_td *verbs_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *init)
{
	if (init->comp_mask)
		return null_with_errno(EINVAL);

	struct sn_td *td = object_new(context, &td_kind);

	if (!td)
		return NULL;
	td->ibv.context = context;
	return object_finish_create(&td->object, refuse_if_device_failed(context), &td->ibv);
}

int verbs_dealloc_td(struct ibv_td *td)
{
	return object_destroy(&container_of(td, struct sn_td, ibv)->object);
}

struct ibv_pd *verbs_alloc_parent_domain(struct ibv_context *context,
                                         struct ibv_parent_domain_init_attr *init)
{
	bool allocates = init->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
	bool has_context = init->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

	if (init->comp_mask & ~(uint32_t)(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
	                                  IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT))
		return null_with_errno(EOPNOTSUPP);
	if (!init->pd || init->pd->context != context ||
	    (init->td && init->td->context != context) ||
	    (allocates && (!init->alloc || !init->free)))
		return null_with_errno(EINVAL);

	struct sn_pd *pd = object_new(context, &pd_kind);

	if (!pd)
		return NULL;
	/* Given an error, this frees the object and returns NULL. */
	if (refuse_if_device_failed(context))
		return object_finish_create(&pd->object, EIO, NULL);
	pd->ibv = *init->pd;
	if (allocates)
		pd->allocator = (struct drv_allocator){
			.alloc = init->alloc,
			.free = init->free,
			.pd = &pd->ibv,
			.context = has_context ? init->pd_context : NULL,
		};
	/* A parent domain is the same PD to the device, with perhaps an allocator of its own. */
	drv_pd_create_alias(&pd_of(init->pd)->drv, &pd->drv, allocates ? &pd->allocator : NULL);
	if (init->td) {
		pd->td = container_of(init->td, struct sn_td, ibv);
		pd->td->users++;
	}
	return object_finish_create(&pd->object, 0, &pd->ibv);
}
