/* The program's CQs, SRQs and connected QPs, each with what the oracle knows of it. */
#pragma once

#include "driver/cq.h"
#include "driver/qp.h"
#include "driver/srq.h"
#include "windows.h"

enum {
	MAX_PAIRS = 3,
	CQS_PER_HOST = 2,
	SRQ_DEPTH = 8,      /* more than a host's QPs can hold on to */
	MAX_SRQ_DEPTH = 64, /* once resized */
	LARGE_CQ = 256,     /* holds all that can be outstanding on a host */
	MAX_SGES = 3,
	MAX_INLINE = 64,
	QKEY = 0x1234,
};

/* Sets of error statuses. */
#define EXCUSE(status) (1U << (status) | 1U << IBV_WC_WR_FLUSH_ERR)
#define ANY_EXCUSE UINT32_MAX

struct cq {
	struct drv_cq drv;
	struct host *host;
	bool is_small; /* it may overflow */
	bool is_broken;
	enum drv_arm arm;   /* what the program has asked for, and not yet had */
	enum drv_arm sleep; /* the same, once it has found the CQ empty since */
	bool needs_wakeup;
	uint64_t last_time_ns; /* in a completion */
};

struct srq {
	struct drv_srq drv;
	struct counters counters;
};

/* WRs in posting order, from the oldest that is not known to have ended. */
struct queue {
	struct end *end;
	struct cq *cq;
	struct work *oldest;
	struct work *newest;
	unsigned count;
	bool has_failed;
	uint64_t outcomes[OUTCOME_COUNT]; /* as the program has seen them */
};

/* One end of a connection. A "life" lasts from one RESET to the next. */
struct end {
	struct drv_qp drv;
	struct drv_ah ah;
	struct counters counters;
	struct host *host;
	struct pair *pair;
	unsigned side;
	uint32_t peer_qpn;
	struct queue sends;
	struct queue receives;
	struct window window;

	bool is_started;
	bool is_in_error;          /* and the program has been told */
	unsigned first_work;       /* of this life */
	unsigned next_message;     /* the peer's WRs before this one can no longer arrive */
	unsigned next_srq_receive; /* nor can the SRQ's before this one complete here */
	struct work *last_write;
	struct work *last_read;
};

struct pair {
	enum ibv_qp_type type;
	struct end *ends[2]; /* NULL once destroyed */
	struct host *hosts[2];
	uint32_t psn;
	bool uses_fleeting_regions;
	bool uses_multicast; /* UD: each end is the only member of a group */
	uint32_t excuses;    /* the errors that have a known cause in this life */
};

struct objects {
	struct cq *cqs[MAX_HOSTS][CQS_PER_HOST]; /* made when first needed */
	struct srq *srqs[MAX_HOSTS];
	struct pair pairs[MAX_PAIRS];
	bool is_kind; /* new objects give no cause for an error */
};

extern struct objects objects;

#define for_each_pair(pair) \
	for (struct pair *pair = objects.pairs; pair < objects.pairs + MAX_PAIRS; pair++)

/* They go over those that exist. Begin with NULL. */
struct end *next_end(const struct end *end);
struct cq *next_cq(const struct cq *cq);

#define for_each_end(end) for (struct end *end = next_end(NULL); end; end = next_end(end))
#define for_each_cq(cq) for (struct cq *cq = next_cq(NULL); cq; cq = next_cq(cq))

static inline struct end *peer_of(const struct end *end)
{
	return end->pair->ends[!end->side];
}

static inline struct region *region_for(const struct pair *pair, unsigned side)
{
	return region_of(pair->hosts[side], pair->uses_fleeting_regions);
}

/* Replaces the pair with a new one, between those hosts. A dead one's end is left out. */
void pair_rebuild(struct pair *pair, struct host *first, struct host *second);
/* Takes both ends through RESET to RTS. */
void pair_reconnect(struct pair *pair);

enum ibv_qp_state end_state(struct end *end);
/* To a state that takes no attributes. */
void end_move(struct end *end, enum ibv_qp_state state);
void end_destroy(struct end *end);

void objects_destroy(void);
