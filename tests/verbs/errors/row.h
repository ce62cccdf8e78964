/* One cause of a transport error, and all that both ends see of it. */
#pragma once

#include "harness/harness.h"

/* What is wrong with a buffer, or with the way that a WR names it. */
enum flaw {
	SOUND,
	BAD_KEY,
	OTHER_DOMAIN,
	PAST_THE_END,
	NO_RIGHTS,
	MISALIGNED,
};

/* What is wrong apart from the buffers. */
enum twist {
	PLAIN,
	NO_RECEIVE,
	NO_RECEIVE_NO_RETRY,
	LATE_RECEIVE,
	SHORT_RECEIVE,
	QP_LACKS_RIGHTS,
	NO_READ_RESOURCES,
	ZERO_LENGTH,
	EMPTY_SGE_WITH_BAD_KEY,
	FOUR_BYTES,
	OVER_THE_MTU,
	WRONG_QPN,
	WRONG_QPN_NO_TIMEOUT,
	WRONG_QKEY,
	PEER_DESTROYED,
	PEER_IN_RESET,
	PEER_IN_INIT,
	PEER_IN_ERR,
};

/* In place of a status or an event. */
enum {
	NONE = -1,
	REFUSED = -2, /* by the post */
};

struct sight {
	int status;      /* of the WR that the row is about, or of the responder's receive */
	int event;       /* the first */
	int state;       /* at the end */
	bool is_touched; /* its buffer has changed */
};

struct row {
	const char *name;
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
	enum flaw local;
	enum flaw remote; /* for a SEND, of the receive */
	enum twist twist;
	struct sight requester;
	struct sight responder;
};

extern const struct row rows[];
extern const size_t row_count;

/* The two halves of a row. They assume nothing about the device that they could report instead. */
struct sight row_request(const struct row *row, struct peer *responder);
struct sight row_respond(const struct row *row, struct peer *requester);
