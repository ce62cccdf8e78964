/* Making WRs of every kind, good and bad, and posting them. */
#pragma once

#include "oracle.h"

enum {
	MAX_SEND_BYTES = 700, /* three packets of the smallest MTU */
};

/* A send WR that is being made. */
struct request {
	struct work *work;
	struct ibv_send_wr wr;
	struct ibv_sge sges[MAX_SGES];
	struct ibv_mr region; /* for a bind */
};

/* A chain of one to three. One in `spoil_one_in` has a flaw; with 0, none. */
void post_sends(struct end *end, unsigned spoil_one_in);
void post_signaled_send(struct end *end);

/* To its SRQ, if it has one. Does nothing if the queue is full. */
void post_receive(struct end *end, bool is_too_short);

/* For those who make WRs. */
void request_send(struct end *end, struct request *request, enum ibv_wr_opcode opcode);
/* A WRITE or a READ of all of the peer's buffer. */
void request_transfer(struct end *end, struct request *request, enum ibv_wr_opcode opcode,
                      struct buffer *remote);
/* The peer will not carry it out. Only on RC does the sender hear of that. */
void request_is_refused(struct end *end, struct request *request);
