/* Polling an extended CQ: ibv_start_poll() and ibv_next_poll() step through it, a WC at a time. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define CQ_EX_TIME_FIELDS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

struct poll_state {
	bool is_shared; /* threads may poll it at the same time */
	/* Guards the rest, from the start of a poll to its end. The driver never waits for it. */
	pthread_mutex_t lock;
	struct ibv_wc wc;
	uint64_t time_ns;
	uint64_t wall_time_ns;  /* 0 until the program asks for it */
	int64_t wall_offset_ns; /* from the device's clock to the wall clock */
};

void cq_ex_init(struct ibv_cq_ex *cq, uint64_t wc_flags, bool is_single_threaded);
