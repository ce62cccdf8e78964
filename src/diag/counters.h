/*
 * The fates of the WRs of one QP or SRQ, in totals. The driver writes it, in memory that its user
 * provides and that may be shared, so that the totals outlive a crash. Each counter has one writer
 * at a time. Beside them are the few facts from which a hang can be explained.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum wr_outcome {
	OUTCOME_COMPLETED, /* with a successful completion */
	OUTCOME_SILENT,    /* unsignaled, and known to have succeeded */
	OUTCOME_FAILED,
	OUTCOME_FLUSHED,
	OUTCOME_DISCARDED, /* by RESET or destroy */
	OUTCOME_COUNT,
};

/* What is posted and has no fate is outstanding. */
struct wr_totals {
	_Atomic uint64_t posted;
	_Atomic uint64_t outcomes[OUTCOME_COUNT];
};

enum stall_reason {
	STALL_NONE,
	STALL_NO_RECEIVE,
	STALL_NO_ANSWER,
	STALL_SLOW_PEER,
	STALL_INJECTED,
};

/* Why a QP's oldest send gets nowhere. The device writes it, and only diagnosis reads it. */
struct stall {
	atomic_uint reason;
	_Atomic uint64_t since_ns;
	_Atomic uint64_t last_ns;
};

struct counters {
	atomic_uint number; /* the QP's or SRQ's; 0 until it is created */
	atomic_uint state;  /* enum ibv_qp_state, as the driver last knew it */
	atomic_uint peer_qpn;
	atomic_uint last_signaled; /* what `sends.posted` was after that WR, in 32 bits */
	struct wr_totals sends;
	struct wr_totals receives; /* an SRQ's are all counted on the SRQ */
	uint32_t send_cq;
	uint32_t recv_cq;
	uint32_t srq;
	struct stall stall;
};

enum {
	EMPTY_POLLS_PER_STAMP = 64 /* the clock is read at no others */
};

struct cq_counters {
	atomic_uint number;
	int channel_fd; /* or -1 */
	atomic_bool is_armed;
	atomic_bool is_abandoned;     /* by a strict device that has failed */
	atomic_int poller;            /* a thread's id */
	_Atomic uint64_t empty_polls; /* in a row */
	_Atomic uint64_t first_empty_ns;
	_Atomic uint64_t last_empty_ns;
};

/* Why a process, or one of its peers, must do without direct placement. */
enum direct_disabled {
	DIRECT_ENABLED,
	DIRECT_DISABLED_BY_SETTING,
	DIRECT_DISABLED_BY_KERNEL,
	DIRECT_DISABLED_BY_NAMESPACE,
};

struct direct_counters {
	_Atomic uint64_t placed; /* WRs */
	atomic_uint disabled;
};

static inline void counters_add(_Atomic uint64_t *counter, uint64_t count)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + count,
	                      memory_order_relaxed);
}
