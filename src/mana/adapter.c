/* The commands of the RDMA adapter as a whole. See adapter.h. */
#include "mana/adapter.h"

#include <errno.h>

#include "mana/command.h"
#include "mana/cq.h"

int mana_query_adapter(struct mana *mana, struct mana_call *call)
{
	*(struct mana_adapter_reply *)call->reply = (struct mana_adapter_reply){
		.last_sq_id = HW_ID_MASK,
		.last_rq_id = HW_ID_MASK,
		.last_cq_id = MANA_MAX_CQS,
		.qps = MANA_MAX_QPS,
		.cqs = MANA_MAX_CQS,
		.mrs = MANA_MAX_MRS,
		.pds = MANA_MAX_PDS,
		.reads_in = HW_MAX_RD_ATOMIC,
		.reads_out = HW_MAX_RD_ATOMIC,
		.ring_bytes = { MANA_MAX_RING_BYTES, MANA_MAX_RING_BYTES, MANA_MAX_RING_BYTES,
		                MANA_MAX_RING_BYTES },
		.send_sges = HW_MAX_SGE,
		.receive_sges = HW_MAX_SGE,
		.features = MANA_FEATURE_ERROR_CQES,
	};
	return 0;
}

unsigned mana_gid_index(const struct mana_adapter *adapter, const struct gid *gid)
{
	unsigned index = 0;

	while (index < MAX_GIDS &&
	       !(adapter->gid_users[index] && gid_equal(&adapter->gids[index], gid)))
		index++;
	return index;
}

static int set_gid(struct mana *mana, unsigned index, struct gid gid)
{
	int error = mana_command_device(
		mana, &(struct hw_command){ .opcode = HW_SET_GID, .id = index, .gid = gid });

	if (!error)
		mana->adapter.gids[index] = gid;
	return error;
}

/* Takes what a driver left of the adapter with it, as it does when a destroy command fails. */
int mana_destroy_adapter(struct mana *mana, struct mana_call *call)
{
	mana_for_each(node, mana, MANA_QP)
		mana_object_delete(mana, container_of(node, struct mana_object, link));
	mana_for_each(node, mana, MANA_CQ) {
		struct mana_cq *cq = container_of(node, struct mana_cq, object.link);

		if (!cq->is_private)
			mana_object_delete(mana, &cq->object);
	}
	for (unsigned index = 0; index < MAX_GIDS; index++)
		(void)set_gid(mana, index, (struct gid){ 0 });
	mana->adapter = (struct mana_adapter){ 0 };
	return 0;
}

/* It replaces an adapter that the driver failed to destroy. */
int mana_create_adapter(struct mana *mana, struct mana_call *call)
{
	uint32_t eq = *(const uint32_t *)call->request;

	if (!mana_object_of(mana, MANA_EQ, mana_handle(MANA_EQ, eq)))
		return ENOENT;
	if (mana->adapter.handle)
		mana_destroy_adapter(mana, call);
	mana->adapter.fatal_eq = eq;
	*(uint64_t *)call->reply = mana->adapter.handle =
		mana_handle(MANA_TYPE_COUNT, ++mana->serial);
	mana->events.driver_has_rdma = true;
	return 0;
}

static int add_address(struct mana *mana, struct gid gid)
{
	struct mana_adapter *adapter = &mana->adapter;
	unsigned index = mana_gid_index(adapter, &gid);
	int error = 0;

	if (gid_is_zero(&gid) || gid_is_multicast(&gid))
		return REFUSAL(EINVAL, "the address is not a unicast one");
	if (index == MAX_GIDS) {
		for (index = 0; index < MAX_GIDS && adapter->gid_users[index];)
			index++;
		error = index < MAX_GIDS
		                ? set_gid(mana, index, gid)
		                : REFUSAL(ENOMEM, "the port has all of its %d addresses", MAX_GIDS);
	}
	if (!error)
		adapter->gid_users[index]++;
	return error;
}

int mana_configure_ip(struct mana *mana, struct mana_call *call)
{
	const struct mana_ip_request *request = call->request;
	struct gid gid = mana_gid_of(request->reversed_gid);
	unsigned index = mana_gid_index(&mana->adapter, &gid);

	if (request->change == MANA_ADDRESS_ADD)
		return add_address(mana, gid);
	if (request->change != MANA_ADDRESS_REMOVE)
		return REFUSAL(EINVAL, "%u neither adds nor removes an address", request->change);
	if (index == MAX_GIDS)
		return REFUSAL(ENOENT, "the port does not have that address");
	return --mana->adapter.gid_users[index] ? 0 : set_gid(mana, index, (struct gid){ 0 });
}

int mana_query_counters(struct mana *mana, struct mana_call *call)
{
	/* Where the reply has the counters that the device keeps. The others stay 0. */
	static const struct {
		uint8_t place;
		enum port_counter counter;
	} places[] = {
		{ 0, COUNT_ACK_TIMEOUTS },
		{ 1, COUNT_SEQUENCE_NAKS },
		{ 2, COUNT_RNR_NAKS },
		{ 3, COUNT_NO_RECEIVE },
		{ 4, COUNT_OUT_OF_SEQUENCE },
		{ 5, COUNT_DUPLICATE_REQUESTS },
		{ 6, COUNT_IMPLIED_NAKS },
		{ 8, COUNT_REMOTE_INVALID_REQUESTS },
		{ 9, COUNT_REMOTE_ACCESS_ERRORS },
		{ 12, COUNT_RECEIVE_LENGTH_ERRORS },
		{ 14, COUNT_ACCESS_NAKS_SENT },
		{ 18, COUNT_RNR_RETRIES_EXCEEDED },
		{ 19, COUNT_RETRIES_EXCEEDED },
		{ 27, COUNT_TX_BYTES },
		{ 28, COUNT_RX_BYTES },
		{ 32, COUNT_TX_PACKETS },
		{ 33, COUNT_RX_PACKETS },
	};
	struct port_counters counters = { 0 };
	int error = mana_command_device(
		mana, &(struct hw_command){ .opcode = HW_QUERY_COUNTERS, .counters = &counters });

	for (size_t i = 0; i < ARRAY_SIZE(places) && !error; i++)
		((uint64_t *)call->reply)[places[i].place] = counters.values[places[i].counter];
	return error;
}
