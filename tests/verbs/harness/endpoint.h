/* One QP with all that it needs: a context of its own, two CQs and a registered buffer. */
#pragma once

#include <infiniband/verbs.h>

#include "harness/peer.h"

enum {
	PORT = 1,
	QKEY = 0x1234,
	GRH_BYTES = 40,
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

struct endpoint_options {
	enum ibv_qp_type type;
	int device;    /* its place in the list */
	size_t size;   /* of the buffer */
	uint64_t iova; /* of the buffer; 0 for its address */
	struct ibv_qp_cap cap;
	int cq_size; /* 0 for the depth of its queue */
	bool with_channel;
	bool with_srq;
	unsigned qp_access;
	enum ibv_mtu mtu; /* lowered to the port's */
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t min_rnr_timer;
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
};

/* What the other end has to know. */
struct address {
	union ibv_gid gid;
	uint32_t qpn;
	uint32_t psn;
	uint64_t iova;
	uint64_t rkey;
};

struct endpoint {
	struct endpoint_options options;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel; /* of both CQs */
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah; /* on UD, once connected */
	struct ibv_mr *mr;
	uint8_t *buffer;
	struct address local;
	struct address remote;
};

/* 64 KiB, 64 WRs each way, every right, and as many retries as there can be. */
struct endpoint_options endpoint_defaults(enum ibv_qp_type type);

struct ibv_context *open_device(int index);
/* Zeroed pages, for munmap(). */
void *map_memory(size_t size);

/* Leaves the QP in RESET. */
struct endpoint *endpoint_open(struct endpoint_options options);
/* Every destroy must return 0. Skips the objects that the test has set to NULL. */
void endpoint_close(struct endpoint *endpoint);

/* Another QP like the endpoint's own, for the test to destroy. */
struct ibv_qp_init_attr endpoint_qp_attributes(const struct endpoint *endpoint);
struct ibv_qp *endpoint_create_qp(const struct endpoint *endpoint);
/* An extended QP for those `operations`, or NULL with errno set. */
struct ibv_qp *endpoint_create_qp_ex(const struct endpoint *endpoint, uint64_t operations);

/* The attributes for the usual step to INIT, RTR or RTS. Returns the mask that it requires. */
int endpoint_step(const struct endpoint *endpoint, enum ibv_qp_state to, struct ibv_qp_attr *attr);
/* From RESET, by each step up to `state`, with `remote` as the other end. */
void endpoint_bring_to(struct endpoint *endpoint, struct address remote, enum ibv_qp_state state);
/* With no attribute but the state. */
void move_qp(struct ibv_qp *qp, enum ibv_qp_state state);

/* Each leaves both ends in RTS. A peer makes the same call. */
void endpoints_connect(struct endpoint *one, struct endpoint *other);
void endpoint_connect_peer(struct endpoint *endpoint, struct peer *peer);
struct endpoint *endpoint_open_to(struct peer *peer, struct endpoint_options options);

/* Two connected endpoints in this process. */
struct pair {
	struct endpoint *sender;
	struct endpoint *receiver;
};

struct pair pair_open(struct endpoint_options options);
void pair_close(struct pair pair);
