/* What the fault tests add to the verbs harness. `near` is in the test's process; `far` is not. */
#pragma once

#include "support/remote.h"

enum {
	MTU = 4096,
	MESSAGE = 100, /* bytes, where the length does not matter */
	TIMEOUT_OF_HOURS = 31,
};

/* For a variable of the library, before the first verb. Remotes inherit all but the rules. */
void configure(const char *variable, const char *value);

__attribute__((format(printf, 1, 2))) void inject(const char *format, ...);
void heal(const char *name);
bool has_fired(const char *name);

/* Checks that at least `ms` have passed. No test here sets an upper limit on a time. */
void expect_ms_since(uint64_t start_ns, unsigned ms);

/* As endpoint_defaults(), but it gives up on a dead peer within 35 ms. */
struct endpoint_options short_timeout_options(enum ibv_qp_type type);
enum ibv_port_state port_state(struct ibv_context *context);

/* In one call, so that a fault at the first does not make the post of the others fail. */
void post_sends(const struct endpoint *near, enum ibv_wr_opcode opcode, uint64_t first_id,
                unsigned count);
/* Each is for the whole buffer. */
void post_receives(const struct endpoint *near, uint64_t first_id, unsigned count);

/* The buffer starts with that much of the one pattern, and the rest is zero. */
void fill(const struct endpoint *near, size_t length);
/* A copy of the buffer, which lasts until the next call. */
const uint8_t *memory_of(const struct endpoint *near);
/* Of `length` bytes, the first `landed` are the pattern and the rest are zero. */
void expect_landed(const uint8_t *memory, size_t landed, size_t length);

#define expect_flushes(cq, first_id, count)                                \
	for (uint64_t flushed = 0; flushed < (uint64_t)(count); flushed++) \
	expect_flush(cq, (first_id) + flushed)

/* An event that names a QP must name this endpoint's. */
void expect_own_event(const struct endpoint *near, enum ibv_event_type type);
/* CQ_ERR for the CQ and QP_FATAL for each QP, in any order. `other` may be NULL. */
void expect_cq_to_fail(struct ibv_cq *cq, struct ibv_qp *one, struct ibv_qp *other);
/* No completion and no event is waiting. */
void expect_quiet(const struct endpoint *near);
void expect_both_quiet(const struct endpoint *near, struct remote *far);

/* One WRITE, with its completion. */
#define expect_write(near, status)                              \
	(post_send(near, IBV_WR_RDMA_WRITE, __LINE__, MESSAGE), \
	 expect_wc((near)->send_cq, __LINE__, status))
/* One SEND, checked byte for byte, with both of its completions. */
void expect_send_arrives(const struct endpoint *near, struct remote *far);
/* The far QP has noticed nothing, until a WRITE of its own runs out of retries. */
void expect_far_to_time_out(struct remote *far);

/* Neither may have anything left to report. */
void close_both(struct endpoint *near, struct remote *far);
/* On a strict device that has died, every destroy fails and only closing it succeeds. */
void close_dead(struct endpoint *near);
