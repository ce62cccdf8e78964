/* The RDMA and Ethernet parts of the tests' guest driver. */
#pragma once

#include "guest.h"
#include "traffic.h"

struct guest_adapter {
	uint64_t handle;
	struct guest_ring eq;
	uint64_t pd;
	uint32_t physical_key;
	uint64_t memory; /* the address of guest.host.memory */
};

extern struct guest_adapter adapter;

struct guest_qp {
	struct qp stand_in; /* as its peer on the rig sees it */
	struct qp *peer;
	uint64_t handle;
	uint64_t cq_handle;
	struct guest_ring cq; /* of all its queues */
	struct guest_ring sends, receives, response_buffers;
	uint32_t psn; /* of the next send */
};

/* Gives a started guest an adapter with its address, a PD, and an MR for all of its memory. */
void guest_probe(void);

uint32_t guest_change_address(enum mana_address_change change, const struct gid *gid);
void guest_reverse_gid(uint8_t reversed[16], const struct gid *gid);

/* A UD one is the GSI QP. */
void guest_qp_create(struct guest_qp *qp, enum ibv_qp_type type);

/* What moves the QP to that state, with a new QP on the remote host as its peer. */
struct mana_qp_state_request guest_qp_change(struct guest_qp *qp, enum ibv_qp_state state);
void guest_qp_move(struct guest_qp *qp, enum ibv_qp_state state);
/* From RESET to RTS. */
void guest_qp_start(struct guest_qp *qp);

/* Starts and probes the guest, and makes a QP in RTS. */
void guest_start_with(struct guest_qp *qp, enum ibv_qp_type type);

/* Only writes the WQE. Returns where it is, so that a test can damage it. */
struct mana_wqe_header *guest_write_send(struct guest_qp *qp, struct operation operation);
/* Rings the SQ, asks for a CQE when an RC QP's sends are done, and lets the rig settle. */
void guest_ring_sends(struct guest_qp *qp);

#define guest_post(qp, ...) \
	(guest_write_send(qp, (struct operation){ __VA_ARGS__ }), guest_ring_sends(qp))

/* For that much of the guest's memory, from its start. */
void guest_post_receive(struct guest_qp *qp, uint32_t length);

void guest_write_mad(struct guest_qp *gsi, const struct gid *to, const uint8_t mad[MAD_BYTES]);

/*
 * The new CQEs in words, each after the letter of its queue: S for sends, R for receives and B for
 * response buffers. "S:3 R:8 S:error-1c7" is RC's PSN 3 or else a WQE at position 3, a receive of 8
 * bytes, and an error.
 */
const char *guest_poll(struct guest_qp *qp);
#define expect_cqes(qp, text) assert_string_equal(guest_poll(qp), text)

struct guest_eth_queue {
	struct guest_ring ring, cq;
};

void guest_eth_queue_create(struct guest_eth_queue *queue, enum mana_queue_type type);
/* Sends the frame, or posts a buffer if it is NULL. Returns the frame's place in the guest. */
uint8_t *guest_eth_post(struct guest_eth_queue *queue, const void *frame, uint32_t length);
