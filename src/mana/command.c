/* The table of commands, and those that concern the whole function. See command.h. */
#include "mana/command.h"

#include <errno.h>

#include "fault/words.h"
#include "mana/function.h"
#include "mana/wq.h"

enum {
	PROTOCOL = 1,
	KERNEL_PD = MANA_MAX_PDS + 1,
};

static int verify_version(struct mana *mana, struct mana_call *call)
{
	const struct mana_version_request *request = call->request;

	if (request->oldest > PROTOCOL || request->newest < PROTOCOL)
		return REFUSAL(EOPNOTSUPP, "this device speaks only protocol %d", PROTOCOL);
	*(uint64_t *)call->reply = PROTOCOL;
	return 0;
}

static int query_resources(struct mana *mana, struct mana_call *call)
{
	*(struct mana_resources_reply *)call->reply = (struct mana_resources_reply){
		.sqs = MANA_MAX_QPS,
		.rqs = MANA_MAX_QPS,
		.cqs = MANA_MAX_CQS,
		.eqs = MANA_MAX_EQS,
		.doorbell_pages = MANA_MAX_DOORBELL_PAGES,
		.keys = MANA_MAX_MRS,
		.vectors = MANA_VECTORS,
	};
	return 0;
}

static int list_devices(struct mana *mana, struct mana_call *call)
{
	*(struct mana_devices_reply *)call->reply = (struct mana_devices_reply){
		.count = 3,
		.devices = { MANA_DEVICE_CHANNEL, MANA_DEVICE_ETHERNET, MANA_DEVICE_RDMA },
	};
	return 0;
}

static int check_device(struct mana *mana, struct mana_call *call)
{
	uint32_t device = call->header->device;

	return device == MANA_DEVICE_ETHERNET || device == MANA_DEVICE_RDMA
	               ? 0
	               : REFUSAL(ENODEV, "there is no device %#x", device);
}

static int register_device(struct mana *mana, struct mana_call *call)
{
	int error = check_device(mana, call);

	if (!error)
		*(struct mana_registration_reply *)call->reply = (struct mana_registration_reply){
			.pd = KERNEL_PD,
			.physical_key = MANA_PHYSICAL_KEY,
		};
	return error;
}

/* The reply says which statistics it has, so an empty one is true. */
static int report_nothing(struct mana *mana, struct mana_call *call)
{
	return 0;
}

#define COMMAND(code, name, handler)                       \
	{                                                  \
		code, FAULT_COMMAND_##name, handler, false \
	}
/* Its request starts with the adapter's handle. */
#define ADAPTER_COMMAND(code, name, handler)              \
	{                                                 \
		code, FAULT_COMMAND_##name, handler, true \
	}

static const struct command {
	uint32_t code;
	enum fault_command name;
	mana_handler *handler;
	bool names_adapter;
} commands[] = {
	COMMAND(1, VERIFY_VERSION, verify_version),
	COMMAND(2, QUERY_RESOURCES, query_resources),
	COMMAND(3, LIST_DEVICES, list_devices),
	COMMAND(4, REGISTER_DEVICE, register_device),
	COMMAND(5, DEREGISTER_DEVICE, check_device),
	COMMAND(10, TEST_EQ, mana_test_eq),
	COMMAND(12, CREATE_EQ, mana_create_eq),
	COMMAND(13, DESTROY_EQ, mana_destroy_eq),
	COMMAND(22, CREATE_DOORBELL, mana_create_doorbell),
	COMMAND(24, DESTROY_DOORBELL, mana_destroy_doorbell),
	COMMAND(25, CREATE_DMA_REGION, mana_create_dma_region),
	COMMAND(26, ADD_PAGES, mana_add_pages),
	COMMAND(27, DESTROY_DMA_REGION, mana_destroy_dma_region),
	COMMAND(29, CREATE_PD, mana_create_pd),
	COMMAND(30, DESTROY_PD, mana_destroy_pd),
	COMMAND(31, CREATE_MR, mana_create_mr),
	COMMAND(32, DESTROY_MR, mana_destroy_mr),
	COMMAND(0x20001, QUERY_ETH_DEVICE, mana_query_eth_device),
	COMMAND(0x20002, QUERY_ETH_STATS, report_nothing),
	COMMAND(0x20003, CONFIGURE_ETH_TX, mana_configure_eth_tx),
	COMMAND(0x20004, CREATE_ETH_QUEUE, mana_create_eth_queue),
	COMMAND(0x20005, DESTROY_ETH_QUEUE, mana_destroy_eth_queue),
	COMMAND(0x20006, FENCE_ETH_QUEUE, mana_fence_eth_queue),
	COMMAND(0x20007, CONFIGURE_ETH_RX, mana_configure_eth_port),
	COMMAND(0x20008, QUERY_ETH_PORT, mana_query_eth_port),
	COMMAND(0x2000a, QUERY_ETH_LINK, mana_query_eth_link),
	COMMAND(0x30001, QUERY_ADAPTER, mana_query_adapter),
	COMMAND(0x30002, CREATE_ADAPTER, mana_create_adapter),
	ADAPTER_COMMAND(0x30003, DESTROY_ADAPTER, mana_destroy_adapter),
	ADAPTER_COMMAND(0x30004, CONFIGURE_IP, mana_configure_ip),
	/* The fabric finds a device by its IP address, so the MAC has no effect. */
	ADAPTER_COMMAND(0x30005, CONFIGURE_MAC, report_nothing),
	ADAPTER_COMMAND(0x30006, CREATE_UD_QP, mana_create_ud_qp),
	ADAPTER_COMMAND(0x30007, DESTROY_UD_QP, mana_destroy_qp),
	ADAPTER_COMMAND(0x30008, CREATE_CQ, mana_create_cq),
	ADAPTER_COMMAND(0x30009, DESTROY_CQ, mana_destroy_cq),
	ADAPTER_COMMAND(0x3000a, CREATE_RC_QP, mana_create_rc_qp),
	ADAPTER_COMMAND(0x3000b, DESTROY_QP, mana_destroy_qp),
	ADAPTER_COMMAND(0x3000d, SET_QP_STATE, mana_set_qp_state),
	ADAPTER_COMMAND(0x30020, CREATE_UC_QP, mana_create_uc_qp),
	ADAPTER_COMMAND(0x30022, QUERY_COUNTERS, mana_query_counters),
};

_Static_assert(ARRAY_SIZE(commands) == FAULT_COMMAND_COUNT - 2, "each name but 'any' has a row");

static const struct command *find(uint32_t code)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (commands[i].code == code)
			return &commands[i];
	return NULL;
}

enum fault_command mana_command_of(uint32_t code)
{
	const struct command *command = find(code);

	return command ? command->name : FAULT_COMMAND_NONE;
}

static int check_adapter(const struct mana *mana, const struct mana_call *call)
{
	uint64_t handle = *(const uint64_t *)call->request;

	return handle && handle == mana->adapter.handle
	               ? 0
	               : REFUSAL(ENOENT, "the request does not name the adapter");
}

void mana_execute(struct mana *mana, struct mana_call *call)
{
	const struct command *command = find(call->header->message.code);

	if (!command) {
		explain(EXPLAIN_FAILURE, "the guest sent command %#x, which this device lacks",
		        call->header->message.code);
		call->status = MANA_STATUS_UNSUPPORTED;
		return;
	}

	const char *name = fault_command_name(command->name);

	explain_set_current_verb(name);

	int error = command->names_adapter ? check_adapter(mana, call) : 0;

	if (error || (error = command->handler(mana, call))) {
		explain_failed_verb(name, error);
		call->status = error == EOPNOTSUPP ? MANA_STATUS_UNSUPPORTED : MANA_STATUS_FAILED;
	}
}
