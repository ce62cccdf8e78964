/* Creates and destroys protection domains, memory regions, memory windows and address handles. */
#include "driver/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "diag/explain.h"
#include "diag/misuse.h"
#include "driver/check.h"
#include "ib/feth.h"
#include "ib/lid.h"
#include "os/log.h"
#include "os/mapping.h"

#define REMOTE_CHANGES (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS                                                                             \
	(IBV_ACCESS_LOCAL_WRITE | REMOTE_CHANGES | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND | \
	 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IBV_ACCESS_ON_DEMAND |                     \
	 IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_OPTIONAL_RANGE)
#define DEVICE_MEMORY_ACCESS                                                \
	(IBV_ACCESS_LOCAL_WRITE | REMOTE_CHANGES | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_OPTIONAL_RANGE)

int drv_pd_create(struct drv_device *device, struct drv_pd *pd)
{
	if (device->failed)
		return EIO;
	*pd = (struct drv_pd){ .device = device };
	lock_acquire(&device->list_lock);

	int error = id_pool_take_up_to(&device->pd_ids, HW_MAX_PD, &pd->id);

	lock_release(&device->list_lock);
	return error;
}

void drv_pd_create_alias(struct drv_pd *base, struct drv_pd *alias,
                         const struct drv_allocator *allocator)
{
	*alias = (struct drv_pd){
		.device = base->device, .id = base->id, .base = base, .allocator = allocator
	};
	base->users++;
}

int drv_pd_destroy(struct drv_pd *pd)
{
	if (pd->users)
		return EBUSY;
	if (pd->base) {
		pd->base->users--;
		return 0;
	}
	lock_acquire(&pd->device->list_lock);
	id_pool_give_back(&pd->device->pd_ids, pd->id);
	lock_release(&pd->device->list_lock);
	return 0;
}

static bool lets_device_write(uint32_t access)
{
	return access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

static int check_region(void *address, size_t length, uint64_t iova, uint32_t access)
{
	if (access & IBV_ACCESS_FLUSH_PERSISTENT)
		return REFUSAL(EOPNOTSUPP, "this device has no IBV_ACCESS_FLUSH_PERSISTENT");
	if (access & ~(uint32_t)KNOWN_ACCESS)
		return REFUSAL(EINVAL, "access has the unknown flags %#x",
		               access & ~(uint32_t)KNOWN_ACCESS);
	if ((access & REMOTE_CHANGES) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return REFUSAL(EINVAL,
		               "access has IBV_ACCESS_REMOTE_%s, which needs "
		               "IBV_ACCESS_LOCAL_WRITE as well",
		               access & IBV_ACCESS_REMOTE_WRITE ? "WRITE" : "ATOMIC");
	if (length == SIZE_MAX && (access & IBV_ACCESS_HUGETLB))
		return REFUSAL(EINVAL, "an implicit region cannot have IBV_ACCESS_HUGETLB");
	if (length == 0 || (uintptr_t)address + length < length || iova + (length - 1) < iova)
		return REFUSAL(
			EINVAL,
			"length is %zu, and must be at least 1 and end within the address space",
			length);
	return 0;
}

static int pin_region(const struct drv_device *device, struct hw_create_mr *request)
{
	bool writes = lets_device_write(request->access);
	void *address = request->memory.address;

	if (request->access & IBV_ACCESS_ON_DEMAND) {
		request->memory.pin = pin_create_on_demand(writes);
		return request->memory.pin ? 0 : ENOMEM;
	}
	if (mapping_check_access(address, request->length, writes))
		return REFUSAL(EFAULT, "the %zu bytes at %p are not all mapped and %s",
		               (size_t)request->length, address,
		               writes ? "writable, as that access needs" : "readable");
	if (writes && device->strict && mapping_shares_disk_file(address, request->length))
		return REFUSAL(EFAULT, "under --strict, as since Linux 6.5, a shared mapping of a "
		                       "file on a disk cannot be registered for writing");
	request->memory.pin = pin_create(address, request->length, writes);
	return request->memory.pin ? 0 : ENOMEM;
}

static int create_key(struct drv_pd *pd, struct drv_mr *mr, struct hw_create_mr request)
{
	struct hw_command command = { .opcode = HW_CREATE_MR, .create_mr = request };
	int error = drv_command(pd->device, &command);

	if (error)
		return error;
	*mr = (struct drv_mr){ .pd = pd, .key = command.id, .extent = request };
	pd->users++;
	return 0;
}

/* Gives a new pin what reports say of its region. */
static void describe_pin(struct pin *pin, uint32_t key)
{
	pin->key = key;
	if (check_option_is_on() && (pin->registration = malloc(sizeof(*pin->registration))))
		stack_capture(pin->registration);
}

/* Takes over the request's pin. */
static int add_region(struct drv_pd *pd, struct drv_mr *mr, struct hw_create_mr request)
{
	int error = create_key(pd, mr, request);

	if (error) {
		pin_destroy(request.memory.pin);
		return error;
	}
	describe_pin(request.memory.pin, mr->key);
	check_region_added(mr);
	return 0;
}

static int describe_region(const struct drv_pd *pd, struct hw_create_mr *request, void *address,
                           size_t length, uint64_t iova, uint32_t access)
{
	*request = (struct hw_create_mr){
		.memory.address = address,
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.pd = pd->id,
		.access = access,
	};

	int error = check_region(address, length, iova, access);

	/*
	 * Hardware translates whole pages, so Linux requires iova and addr to have the same page
	 * offset.
	 */
	if (!error && pd->device->strict && (iova - (uintptr_t)address) % (unsigned)getpagesize())
		error = REFUSAL(EINVAL,
		                "under --strict, iova must lie as far into its page as addr does");
	return error;
}

int drv_mr_create(struct drv_pd *pd, struct drv_mr *mr, void *address, size_t length, uint64_t iova,
                  uint32_t access)
{
	struct hw_create_mr request;
	int error = describe_region(pd, &request, address, length, iova, access);

	if (!error)
		error = pin_region(pd->device, &request);
	return error ? error : add_region(pd, mr, request);
}

/* The pin covers the whole allocation, since a region of device memory may be empty. */
int drv_mr_create_in_dm(struct drv_pd *pd, struct drv_mr *mr, struct drv_dm *dm, uint64_t offset,
                        size_t length, uint32_t access)
{
	if (!(access & IBV_ACCESS_ZERO_BASED) || (access & ~(uint32_t)DEVICE_MEMORY_ACCESS))
		return REFUSAL(EINVAL,
		               "access is %#x, and device memory takes IBV_ACCESS_ZERO_BASED with "
		               "only the rights to read, write and do atomics",
		               access);
	if (!drv_dm_covers(dm, offset, length))
		return REFUSAL(EINVAL, "the range is not inside the %zu bytes of device memory",
		               dm->length);

	struct hw_create_mr request = { .length = length, .pd = pd->id, .access = access };
	int error = check_region(dm->bytes, dm->length, 0, access);

	if (error)
		return error;
	request.memory =
		(struct pinned){ pin_create(dm->bytes, dm->length, true), dm->bytes + offset };
	error = request.memory.pin ? add_region(pd, mr, request) : ENOMEM;
	if (error)
		return error;
	mr->dm = dm;
	dm->users++;
	return 0;
}

int drv_mr_modify(struct drv_pd *pd, struct drv_mr *mr, void *address, size_t length, uint64_t iova,
                  uint32_t access)
{
	struct hw_command command = { .opcode = HW_MODIFY_MR, .id = mr->key };
	struct hw_create_mr *request = &command.create_mr;
	struct pinned old = mr->extent.memory;
	/* As on Linux, pages that were pinned for reading are pinned anew for writing. */
	bool keeps_pin = !address && (old.pin->is_writable || !lets_device_write(access)) &&
	                 !((access ^ mr->extent.access) & IBV_ACCESS_ON_DEMAND);
	int error =
		describe_region(pd, request, address ? address : old.address, length, iova, access);

	if (mr->dm)
		return REFUSAL(EINVAL, "a region of device memory cannot be re-registered");
	if (!error && !keeps_pin)
		error = pin_region(pd->device, request);
	if (error)
		return error;
	if (keeps_pin)
		request->memory = old;
	else
		describe_pin(request->memory.pin, mr->key);
	error = drv_command(pd->device, &command);
	if (error) {
		pin_destroy(keeps_pin ? NULL : request->memory.pin);
		return error;
	}

	bool has_moved = request->memory.address != old.address || length != mr->extent.length ||
	                 request->iova != mr->extent.iova;

	if (has_moved)
		check_region_removed(mr);
	pd->users++;
	mr->pd->users--;
	mr->pd = pd;
	mr->extent = *request;
	if (has_moved)
		check_region_added(mr);
	else
		check_region_repinned(mr);
	pin_destroy(keeps_pin ? NULL : old.pin);
	return 0;
}

static int find_pages(struct drv_pd *pd, const struct ibv_sge *sge, bool writes, void **address)
{
	struct hw_command command = {
		.opcode = HW_FIND_PAGES,
		.find_pages = { .range = { sge->addr, sge->lkey, sge->length },
		                .pd = pd->id,
		                .writes = writes },
	};
	int error = drv_command(pd->device, &command);

	*address = command.find_pages.address;
	if (error == ENOENT)
		return REFUSAL(error, "lkey %#x names no on-demand region", sge->lkey);
	if (error == EPERM)
		return REFUSAL(error, "lkey %#x belongs to another PD%s", sge->lkey,
		               writes ? ", or lacks IBV_ACCESS_LOCAL_WRITE" : "");
	if (error == EFAULT)
		return REFUSAL(error, "the range is not inside the region with lkey %#x",
		               sge->lkey);
	return error;
}

/* The device has no page table, so a prefetch that may not fault pages in only checks the range. */
int drv_mr_prefetch(struct drv_pd *pd, const struct ibv_sge *sge, struct drv_prefetch how)
{
	void *address;
	int error = find_pages(pd, sge, how.writes, &address);

	if (error || !how.faults || !sge->length)
		return error;
	if (mapping_populate(address, sge->length, how.writes) && how.is_synchronous)
		return REFUSAL(EFAULT, "the %u bytes at %p are not all mapped and %s", sge->length,
		               address, how.writes ? "writable" : "readable");
	return 0;
}

int drv_mw_create(struct drv_pd *pd, struct drv_mr *mw, enum ibv_mw_type type)
{
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return REFUSAL(EINVAL, "type is %d, and must be 1 or 2", type);
	return create_key(pd, mw, (struct hw_create_mr){ .pd = pd->id, .window_type = type });
}

int drv_mr_revoke(struct drv_mr *mr)
{
	struct hw_device *hw = mr->pd->device->hw;
	struct hw_command command = { .opcode = HW_REVOKE_MR, .id = mr->key };
	int error = mr->is_revoked ? 0 : hw->command(hw, &command);

	mr->is_revoked = !error;
	return error;
}

int drv_mr_destroy(struct drv_mr *mr)
{
	/* A device that refuses for any other reason is dead, and touches nothing. */
	if (!mr->is_revoked &&
	    drv_command(mr->pd->device,
	                &(struct hw_command){ .opcode = HW_DESTROY_MR, .id = mr->key }) == EBUSY)
		return EBUSY;
	check_region_removed(mr);
	pin_destroy(mr->extent.memory.pin);
	if (mr->dm)
		mr->dm->users--;
	mr->pd->users--;
	return 0;
}

/* Only a fault moves the GIDs, so without one there is no need to ask the device. */
static unsigned first_gid_index(struct drv_device *device)
{
	struct hw_port_status status = { 0 };

	if (faults_are_on(device->faults))
		drv_query_port(device, &status);
	return status.first_gid_index;
}

static int check_address(struct drv_device *device, const struct ibv_ah_attr *attr)
{
	static atomic_flag hinted = ATOMIC_FLAG_INIT;
	const struct device_spec *spec = device->spec;
	const struct gid *dgid = (const struct gid *)&attr->grh.dgid;

	if (!attr->is_global && spec->is_infiniband)
		return 0;
	if (!attr->is_global) {
		if (!atomic_flag_test_and_set(&hinted))
			log_line("%s is a RoCE port, so an address needs a GID: give the program a "
			         "GID index (often -g 0 or -x 0), or use --link-layer infiniband",
			         spec->name);
		return REFUSAL(EINVAL, "the address's is_global is 0, and on a RoCE port must be "
		                       "1, with a GID in grh.dgid");
	}

	unsigned first = first_gid_index(device);
	unsigned source = gid_position_at_index(first, attr->grh.sgid_index);

	if (source >= spec->gid_count)
		return REFUSAL(EINVAL, "grh.sgid_index is %u, and must be %u to %u%s",
		               attr->grh.sgid_index, first,
		               gid_index_of_position(first, spec->gid_count - 1),
		               first ? ", since a flap has moved the GIDs" : "");
	if (!gid_is_multicast(dgid) && gid_is_ipv4(&spec->gids[source]) != gid_is_ipv4(dgid))
		return REFUSAL(
			EINVAL,
			"grh.dgid is %s IPv4 address, so grh.sgid_index must name a GID that is %s",
			gid_is_ipv4(dgid) ? "an" : "no",
			gid_is_ipv4(dgid) ? "one too" : "none either");
	return 0;
}

int drv_find_route(struct drv_device *device, const struct ibv_ah_attr *attr,
                   struct ibv_global_route *route)
{
	struct gid by_lid = gid_encoding_lid(attr->dlid);

	*route = attr->is_global ? attr->grh : (struct ibv_global_route){ 0 };
	if (!attr->is_global)
		memcpy(&route->dgid, &by_lid, sizeof(route->dgid));
	return check_address(device, attr);
}

int drv_ah_create(struct drv_pd *pd, struct drv_ah *ah, const struct ibv_ah_attr *attr)
{
	struct drv_device *device = pd->device;
	struct ibv_global_route route;
	int error = device->failed ? EIO : drv_find_route(device, attr, &route);

	if (error)
		return error;
	if (device->ah_count++ >= HW_MAX_AH) {
		device->ah_count--;
		return ENOMEM;
	}
	ah->pd = pd;
	ah->vector = (struct hw_address_vector){
		.pd = pd->id,
		.flow_label = route.flow_label,
		.sgid_index = route.sgid_index,
		.hop_limit = route.hop_limit,
		.traffic_class = route.traffic_class,
	};
	memcpy(&ah->vector.dgid, &route.dgid, sizeof(ah->vector.dgid));
	pd->users++;
	return 0;
}

void drv_ah_destroy(struct drv_ah *ah)
{
	ah->pd->device->ah_count--;
	ah->pd->users--;
}
