/* The commands that make and destroy PDs and MRs. See memory.h. */
#include "mana/memory.h"

#include <errno.h>

#include "mana/command.h"
#include "mana/function.h"
#include "mana/region.h"

struct mana_mr {
	struct mana_object object;
	struct mana_pd *pd;
	bool is_physical;
	/* The rest is for one that is not. */
	struct mana_window window;
	struct pin *pin;
	uint32_t key;
};

static int add_key(struct mana *mana, struct hw_create_mr request, struct pin **pin, uint32_t *key)
{
	*pin = request.memory.pin = pin_create(request.memory.address, request.length, true);

	struct hw_command command = { .opcode = HW_CREATE_MR, .create_mr = request };
	int error = *pin ? mana_command_device(mana, &command) : ENOMEM;

	if (!error)
		*key = command.id;
	return error;
}

/* The command fails only on a device that has stopped, and then nothing uses the key. */
static void remove_key(struct mana *mana, struct pin *pin, uint32_t key)
{
	if (key)
		(void)mana_command_device(
			mana, &(struct hw_command){ .opcode = HW_DESTROY_MR, .id = key });
	pin_destroy(pin);
}

static void release_pd(struct mana *mana, void *object)
{
	struct mana_pd *pd = object;

	remove_key(mana, pd->physical_pin, pd->physical_key);
}

int mana_create_pd(struct mana *mana, struct mana_call *call)
{
	struct mana_pd *pd = mana_object_new(mana, MANA_PD, sizeof(*pd), release_pd);
	int error = 0;

	if (!pd)
		return ENOMEM;
	if (*(const uint32_t *)call->request & MANA_PD_ALLOWS_PHYSICAL)
		error = add_key(mana,
		                (struct hw_create_mr){ .memory.address = mana->ram.base,
		                                       .length = MANA_MAX_RAM_ADDRESS,
		                                       .pd = pd->object.id,
		                                       .access = IBV_ACCESS_LOCAL_WRITE },
		                &pd->physical_pin, &pd->physical_key);
	if (error)
		mana_object_delete(mana, &pd->object);
	else
		*(struct mana_handle_reply *)call->reply =
			(struct mana_handle_reply){ mana_handle_of(&pd->object), pd->object.id };
	return error;
}

int mana_destroy_pd(struct mana *mana, struct mana_call *call)
{
	return mana_object_destroy(mana, MANA_PD, *(const uint64_t *)call->request);
}

static void release_mr(struct mana *mana, void *object)
{
	struct mana_mr *mr = object;

	remove_key(mana, mr->pin, mr->key);
	mana_window_close(&mana->ram, &mr->window);
	mr->pd->physical_mrs -= mr->is_physical;
	mr->pd->object.users--;
}

static uint32_t access_of(uint32_t rights)
{
	return (rights & MANA_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
	       (rights & MANA_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	       (rights & MANA_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
}

static int register_region(struct mana *mana, struct mana_mr *mr,
                           const struct mana_create_mr_request *request)
{
	bool is_zero_based = request->type == MANA_MR_ZERO_BASED;
	int error = mana_region_open(mana, request->region, &mr->window);

	if (!error)
		error = add_key(
			mana,
			(struct hw_create_mr){
				.memory.address = mr->window.bytes,
				.iova = is_zero_based ? 0 : request->iova,
				.length = mr->window.length,
				.pd = mr->pd->object.id,
				.access = access_of(is_zero_based ? request->zero_based_rights
		                                                  : request->rights),
			},
			&mr->pin, &mr->key);
	if (!error)
		mana_region_forget(mana, request->region);
	return error;
}

int mana_create_mr(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_mr_request *request = call->request;
	struct mana_pd *pd = mana_object_of(mana, MANA_PD, request->pd);
	bool is_physical = request->type == MANA_MR_PHYSICAL;

	if (!pd)
		return ENOENT;
	if (!is_physical && request->type != MANA_MR_VIRTUAL && request->type != MANA_MR_ZERO_BASED)
		return REFUSAL(EOPNOTSUPP, "this device has no MRs of type %u", request->type);
	if (is_physical && !pd->physical_key)
		return REFUSAL(EACCES, "PD %u was not made for physical MRs", pd->object.id);

	struct mana_mr *mr = mana_object_new(mana, MANA_MR, sizeof(*mr), release_mr);

	if (!mr)
		return ENOMEM;
	mr->pd = pd;
	mr->is_physical = is_physical;
	pd->object.users++;
	pd->physical_mrs += is_physical;

	int error = is_physical ? 0 : register_region(mana, mr, request);
	uint32_t key = is_physical ? pd->physical_key : mr->key;

	if (error)
		mana_object_delete(mana, &mr->object);
	else
		*(struct mana_create_mr_reply *)call->reply =
			(struct mana_create_mr_reply){ mana_handle_of(&mr->object), key, key };
	return error;
}

int mana_destroy_mr(struct mana *mana, struct mana_call *call)
{
	return mana_object_destroy(mana, MANA_MR, *(const uint64_t *)call->request);
}

void mana_pd_check_sge(const struct mana *mana, const struct mana_pd *pd, struct hw_sge *sge)
{
	if (sge->key != pd->physical_key)
		return;
	if (!pd->physical_mrs)
		sge->key = 0;
	else if (!mana_ram_at(&mana->ram, sge->address, sge->length))
		sge->address = MANA_MAX_RAM_ADDRESS;
}

bool mana_pd_read(const struct mana *mana, const struct mana_pd *pd, const struct hw_sge *sge,
                  void *to, size_t length)
{
	const uint8_t *from = mana_ram_at(&mana->ram, sge->address, length);

	if (!from || !pd->physical_mrs || sge->key != pd->physical_key || sge->length < length)
		return false;
	memcpy(to, from, length);
	return true;
}
