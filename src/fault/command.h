/* The commands of a guest's driver that a rule can name. */
#pragma once

#define FAULT_COMMANDS(COMMAND)                           \
	COMMAND(ANY, "any")                               \
	COMMAND(VERIFY_VERSION, "verify-version")         \
	COMMAND(QUERY_RESOURCES, "query-resources")       \
	COMMAND(LIST_DEVICES, "list-devices")             \
	COMMAND(REGISTER_DEVICE, "register-device")       \
	COMMAND(DEREGISTER_DEVICE, "deregister-device")   \
	COMMAND(CREATE_EQ, "create-eq")                   \
	COMMAND(TEST_EQ, "test-eq")                       \
	COMMAND(DESTROY_EQ, "destroy-eq")                 \
	COMMAND(CREATE_DOORBELL, "create-doorbell")       \
	COMMAND(DESTROY_DOORBELL, "destroy-doorbell")     \
	COMMAND(CREATE_DMA_REGION, "create-dma-region")   \
	COMMAND(ADD_PAGES, "add-pages")                   \
	COMMAND(DESTROY_DMA_REGION, "destroy-dma-region") \
	COMMAND(CREATE_PD, "create-pd")                   \
	COMMAND(DESTROY_PD, "destroy-pd")                 \
	COMMAND(CREATE_MR, "create-mr")                   \
	COMMAND(DESTROY_MR, "destroy-mr")                 \
	COMMAND(QUERY_ETH_DEVICE, "query-eth-device")     \
	COMMAND(QUERY_ETH_PORT, "query-eth-port")         \
	COMMAND(QUERY_ETH_LINK, "query-eth-link")         \
	COMMAND(QUERY_ETH_STATS, "query-eth-stats")       \
	COMMAND(CONFIGURE_ETH_TX, "configure-eth-tx")     \
	COMMAND(CONFIGURE_ETH_RX, "configure-eth-rx")     \
	COMMAND(CREATE_ETH_QUEUE, "create-eth-queue")     \
	COMMAND(FENCE_ETH_QUEUE, "fence-eth-queue")       \
	COMMAND(DESTROY_ETH_QUEUE, "destroy-eth-queue")   \
	COMMAND(QUERY_ADAPTER, "query-adapter")           \
	COMMAND(CREATE_ADAPTER, "create-adapter")         \
	COMMAND(DESTROY_ADAPTER, "destroy-adapter")       \
	COMMAND(CONFIGURE_IP, "configure-ip")             \
	COMMAND(CONFIGURE_MAC, "configure-mac")           \
	COMMAND(QUERY_COUNTERS, "query-counters")         \
	COMMAND(CREATE_CQ, "create-cq")                   \
	COMMAND(DESTROY_CQ, "destroy-cq")                 \
	COMMAND(CREATE_UD_QP, "create-ud-qp")             \
	COMMAND(DESTROY_UD_QP, "destroy-ud-qp")           \
	COMMAND(CREATE_RC_QP, "create-rc-qp")             \
	COMMAND(CREATE_UC_QP, "create-uc-qp")             \
	COMMAND(DESTROY_QP, "destroy-qp")                 \
	COMMAND(SET_QP_STATE, "set-qp-state")

enum fault_command {
	FAULT_COMMAND_NONE,
#define COMMAND(constant, name) FAULT_COMMAND_##constant,
	FAULT_COMMANDS(COMMAND)
#undef COMMAND
	FAULT_COMMAND_COUNT,
};
