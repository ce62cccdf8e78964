/* Posting WRs in one line, and reading completions as text. */
#pragma once

#include "endpoint.h"

/* All zeroes is a signaled WRITE of 8 bytes. */
struct operation {
	uint64_t id;
	enum ibv_wr_opcode opcode;
	uint32_t length;
	uint32_t offset; /* in the memory of both hosts */
	uint32_t value;  /* the immediate, or what an atomic adds */
	bool unsignaled;
	bool solicited;
	bool bad_lkey;
	bool bad_rkey;
};

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

void request_init(struct request *request, struct qp *qp, struct operation operation);

/* Both return the driver's errno. A receive takes the whole of its host's memory. */
int try_post(struct qp *qp, struct operation operation);
int try_post_receive(struct qp *qp, uint64_t id);

#define post(qp, ...) assert_int_equal(try_post(qp, (struct operation){ __VA_ARGS__ }), 0)

/* With the ids from `first` to `last`. The requests are signaled WRITEs, or on UD SENDs. */
void post_requests(struct qp *qp, uint64_t first, uint64_t last);
void post_receives(struct qp *qp, uint64_t first, uint64_t last);

/*
 * The WCs of one poll, or of as many as it takes to empty the CQ, in words: "1-3 4:LOC_PROT
 * 5-9:FLUSH" is three successes, a failure and five flushes. The text lasts until the next call.
 */
const char *poll_once(struct cq *cq, int budget);
const char *poll_all(struct cq *cq, int budget);

#define expect_completions(cq, text) assert_string_equal(poll_all(cq, 16), text)

/* There must be one. */
struct ibv_wc poll_one(struct cq *cq);
