/*
 * The set-up that the field cases share. It has no bug. A program exits with 0 if it works, with 1
 * if it gives up after an error, and with 3 if its own check finds a wrong result.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef FIXED
#define IS_FIXED true
#else
#define IS_FIXED false
#endif

enum {
	BUFFER_SIZE = 64 << 10,
	MESSAGE_SIZE = 64,
	FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

_Noreturn void give_up(const char *why);
_Noreturn void report_wrong_result(const char *what);

#define require(condition) ((condition) ? (void)0 : give_up("not true: " #condition))

/* Verbs. A function that returns no error gives up on one. */

struct host {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t port;
	union ibv_gid gid;
	int gid_index;
	int peer_fd; /* a socket to the other process, or -1 */
};

extern struct host host;

struct endpoint {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
};

/* What the other end has to know. */
struct address {
	union ibv_gid gid;
	uint32_t qpn;
	uint32_t rkey;
	uint64_t buffer;
};

void host_open(void);
void host_close(void);
/* Makes `context` the one whose asynchronous events the waits below read. */
void host_use(struct ibv_context *context);

struct ibv_qp *create_qp(struct ibv_cq *send_cq, struct ibv_cq *recv_cq, uint32_t depth);
int connect_qp(struct ibv_qp *qp, struct address peer);

struct endpoint endpoint_open(uint32_t depth, struct ibv_comp_channel *channel);
void endpoint_close(struct endpoint *endpoint);
struct address address_of(const struct endpoint *endpoint);
void endpoints_connect(struct endpoint *one, struct endpoint *other);

/* These return the post's errno. An RDMA request uses the same offset in both buffers. */
int post_rdma(struct endpoint *endpoint, enum ibv_wr_opcode opcode, size_t offset, uint32_t length,
              struct address peer, unsigned flags);
int post_write(struct endpoint *endpoint, size_t offset, uint32_t length, struct address peer);
int post_send(struct endpoint *endpoint, size_t offset, uint32_t length, unsigned flags);
int post_receive(struct endpoint *endpoint, size_t offset, uint32_t length);

/* Gives up if the device or a CQ has failed, or the other process has gone. Each wait calls it. */
void check_health(void);
void await_readable(int fd);
enum ibv_wc_status next_status(struct ibv_cq *cq);
void await_success(struct ibv_cq *cq);
/* Polls once, and returns whether there was a completion. It must be a success. */
bool poll_success(struct ibv_cq *cq);

/* Two processes, joined by a socket. */

/* Returns true in the child. */
bool fork_peer(void);
void peer_write(const void *data, size_t size);
void peer_read(void *data, size_t size);
/* Returns once the other process has called it too. */
void peer_meet(void);
struct address connect_to_peer(struct endpoint *endpoint);
/* Returns the child's exit status in the parent, and 0 in the child. */
int wait_for_child(void);

/* rdma_cm, on the loopback address. */

/* Writes the address on which it listens to the other process. */
struct rdma_cm_id *cm_listen(struct rdma_event_channel *channel);
/* Returns the id of the next event, which must be of that type. */
struct rdma_cm_id *cm_expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
struct rdma_cm_id *cm_resolve(struct rdma_event_channel *channel, struct sockaddr *server);
struct endpoint cm_endpoint_open(struct rdma_cm_id *id);
/* Destroys the id too. */
void cm_endpoint_close(struct endpoint *endpoint, struct rdma_cm_id *id);
/* Accepts one connection, and keeps it until the client calls peer_meet(). */
void cm_serve_one(void);
