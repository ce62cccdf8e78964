/*
 * The fates of the WRs of one QP or SRQ, in totals. The driver writes it, in memory that its user
 * provides and that may be shared, so that the totals outlive a crash. Each counter has one writer
 * at a time.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum wr_fate {
	FATE_COMPLETED, /* with a successful completion */
	FATE_SILENT,    /* unsignaled, and known to have succeeded */
	FATE_FAILED,
	FATE_FLUSHED,
	FATE_DISCARDED, /* by RESET or destroy */
	FATE_COUNT,
};

/* What is posted and has no fate is outstanding. */
struct wr_totals {
	_Atomic uint64_t posted;
	_Atomic uint64_t fates[FATE_COUNT];
};

struct ledger {
	atomic_uint number; /* the QP's or SRQ's; 0 until it is created */
	atomic_uint state;  /* enum ibv_qp_state, as the driver last knew it */
	atomic_uint peer_qpn;
	struct wr_totals sends;
	struct wr_totals receives; /* an SRQ's are all counted on the SRQ */
};

static inline void ledger_add(_Atomic uint64_t *counter, uint64_t count)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + count,
	                      memory_order_relaxed);
}
