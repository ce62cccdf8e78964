/* What the programs of `mistake` share: a device, and two QPs that are connected to each other. */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))

enum {
	PAGE = 4096,
	DEPTH = 64,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
	             IBV_ACCESS_REMOTE_ATOMIC,
};

struct end {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr; /* of two pages */
	char *buffer;
};

struct fixture {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct end a;
	struct end b;
};

struct mistake {
	const char *name;
	void (*make)(struct fixture *fixture);
};

/* Each ends with an entry that has no name. */
extern const struct mistake failures[], hangs[], misuses[];

_Noreturn void give_up(const char *file, int line, const char *condition);

void fixture_open(struct fixture *fixture);
/* Passes over what is NULL. */
void fixture_close(struct fixture *fixture);

struct ibv_qp *create_qp(struct fixture *fixture, struct ibv_cq *cq, enum ibv_qp_type type,
                         struct ibv_srq *srq);
/* From any state. */
void connect_qp(struct ibv_qp *qp, uint32_t peer, uint8_t rnr_retry);
/* The attributes that connect_qp() uses. Change some, and pass them to connect_qp_with(). */
struct ibv_qp_attr usual_attributes(struct ibv_qp *qp, uint32_t peer);
void connect_qp_with(struct ibv_qp *qp, struct ibv_qp_attr attr);
void move_qp(struct ibv_qp *qp, enum ibv_qp_state state);

struct ibv_mr *map_region(struct fixture *fixture, size_t length, int access);
void unmap_region(struct ibv_mr *mr);

/* These return what the verb does. The wr_id is 7 for a send, and 9 for a receive. */
int post_send(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t length, unsigned flags);
int post_remote(struct end *end, enum ibv_wr_opcode opcode, uint32_t length, const void *address,
                uint32_t rkey);
int post_receive(struct ibv_qp *qp, struct ibv_mr *mr, uint32_t length);

enum ibv_wc_status await_completion(struct ibv_cq *cq);

/* Returns an id whose ADDR_RESOLVED is in `event`. */
struct rdma_cm_id *resolve_loopback(struct rdma_cm_event **event);
