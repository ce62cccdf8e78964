/*
 * Counters of the WR outcomes of one QP or SRQ. The driver writes them in memory that its caller
 * provides, which may be a shared file, so that they outlive a crash. Each counter has one writer
 * at a time. Beside them are the few facts that are needed to explain a hang.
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

/* A WR that has been posted and has no outcome yet is outstanding. */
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

/* Why a QP's oldest send makes no progress. The device writes this, and only diagnosis reads it. */
struct stall {
	atomic_uint reason;
	atomic_uint timeout_cause; /* with STALL_NO_ANSWER; see ib/timeout_cause.h */
	_Atomic uint64_t since_ns;
	_Atomic uint64_t last_ns;
};

struct counters {
	atomic_uint number; /* the QP's or SRQ's; 0 until it is created */
	atomic_uint state;  /* enum ibv_qp_state, as the driver last knew it */
	atomic_uint peer_qpn;
	/* The low 32 bits of `sends.posted` just after the last signaled WR. */
	atomic_uint last_signaled;
	struct wr_totals sends;
	/* The receives of an SRQ are counted on the SRQ, not on its QPs. */
	struct wr_totals receives;
	uint32_t send_cq;
	uint32_t recv_cq;
	uint32_t srq;
	struct stall stall;
};

enum {
	EMPTY_POLLS_PER_STAMP = 64 /* only one empty poll in this many reads the clock */
};

struct cq_counters {
	atomic_uint number;
	int channel_fd; /* or -1 */
	atomic_bool is_armed;
	/* A device under --strict has failed, and will never complete these WRs. */
	atomic_bool is_abandoned;
	atomic_int poller;            /* the id of the thread that polls */
	_Atomic uint64_t empty_polls; /* in a row */
	_Atomic uint64_t first_empty_ns;
	_Atomic uint64_t last_empty_ns;
};

/*
 * Why direct placement, which copies to or from a peer with no packets (see link/grants.h), is
 * disabled for a process or for one of its peers.
 */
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
