/* What a run has done: a hash of every event, the events in words on request, and totals. */
#pragma once

#include "fault/rule.h"
#include "ib/rdma_abi.h"

struct totals {
	uint64_t seeds;
	uint64_t hash; /* the sum of the seeds' own, so that their order does not count */
	uint64_t packets;
	uint64_t placements;
	uint64_t retractions;
	uint64_t second_engines;
	uint64_t wakeups;
	/* What only a strict device does. */
	uint64_t silent_arms;
	uint64_t overtaken_reads;
	uint64_t overtaken_writes;
	uint64_t receives;
	uint64_t xrc_receives;
	uint64_t xrc_flushes;
	uint64_t successes[IBV_WR_ATOMIC_WRITE + 1];
	uint64_t failures;
	uint64_t flushes;
	uint64_t firings[FAULT_KIND_COUNT];
};

extern struct totals totals;
extern bool is_tracing;

void trace_begin(void);
void trace_end(void);

/* Its only conversions are %u and %s. Addresses differ from run to run, so they are never noted. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Ends the process. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define require(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
