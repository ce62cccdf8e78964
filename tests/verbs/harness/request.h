/* Work requests on an endpoint's buffer. */
#pragma once

#include "harness/endpoint.h"

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

struct ibv_sge sge_at(const struct endpoint *endpoint, size_t offset, size_t length);

/* Signaled, between the starts of the two buffers. A fetch-and-add adds 1. */
void request_init(struct request *request, const struct endpoint *endpoint,
                  enum ibv_wr_opcode opcode, uint64_t id, size_t length);
/* Changes where an RDMA or atomic request goes. */
void request_aim(struct request *request, uint64_t address, uint32_t rkey);

/* These return the post's errno. A receive goes to the SRQ, if there is one. */
int request_try(const struct endpoint *endpoint, struct request *request);
int try_send(const struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint64_t id,
             size_t length);
int try_recv(const struct endpoint *endpoint, uint64_t id, struct ibv_sge *sges, int count);

void request_post(const struct endpoint *endpoint, struct request *request);
void post_send(const struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint64_t id,
               size_t length);
void post_recv(const struct endpoint *endpoint, uint64_t id, size_t offset, size_t length);

/* One SEND, checked byte for byte, with both of its completions. */
void expect_delivery(const struct endpoint *from, const struct endpoint *to);
