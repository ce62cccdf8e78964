/* The commands of a guest's driver. Each is served in the file of the object that it names. */
#pragma once

#include "fault/command.h"
#include "mana/messages.h"

struct mana;

/* Both bodies are our own copies, aligned, and zero for MANA_MESSAGE_BYTES past what they hold. */
struct mana_call {
	const struct mana_request_header *header;
	const void *request;
	uint32_t request_bytes;
	void *reply;
	uint32_t status;
};

/* Returns 0, or an errno with a reason kept. A command that fails changes nothing. */
typedef int mana_handler(struct mana *mana, struct mana_call *call);

mana_handler mana_create_eq, mana_test_eq, mana_destroy_eq, mana_create_cq, mana_destroy_cq;
mana_handler mana_create_dma_region, mana_add_pages, mana_destroy_dma_region;
mana_handler mana_create_pd, mana_destroy_pd, mana_create_mr, mana_destroy_mr;
mana_handler mana_create_doorbell, mana_destroy_doorbell;
mana_handler mana_query_eth_device, mana_query_eth_port, mana_query_eth_link,
	mana_configure_eth_port, mana_configure_eth_tx, mana_create_eth_queue, mana_fence_eth_queue,
	mana_destroy_eth_queue;
mana_handler mana_query_adapter, mana_create_adapter, mana_destroy_adapter, mana_configure_ip,
	mana_query_counters;
mana_handler mana_create_ud_qp, mana_create_uc_qp, mana_create_rc_qp, mana_destroy_qp,
	mana_set_qp_state;

/* What rules call the command with that code, or FAULT_COMMAND_NONE if there is no such command. */
enum fault_command mana_command_of(uint32_t code);

/* Carries out the command, and sets `status`. A failure is explained. */
void mana_execute(struct mana *mana, struct mana_call *call);
