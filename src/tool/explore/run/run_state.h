/* A run in progress, and what its processes have recorded. */
#pragma once

#include "diag/call_log_file.h"
#include "tool/common/snapshot.h"
#include "tool/explore/run/run.h"
#include "tool/explore/trace/tracer.h"

/* A process that has called a verb. No other is judged. */
struct process_info {
	struct call_log call_log;
	char file[sizeof(CALL_LOG_PREFIX "XXXXXX")];
	const struct stats_copy *stats; /* NULL until it has opened a device */
	bool is_alive;
	bool has_status;
	int wait_status;
	bool is_asked_to_stop; /* by a signal from another process */
	uint64_t told_ns;      /* when it was last told of trouble, since the fault; or 0 */
	uint64_t successes;    /* WRs */
};

struct run_state {
	const struct run_order *order;
	char folder[PATH_MAX]; /* the fabric's */
	struct run_stats run_stats;
	struct tracer tracer;
	uint64_t start_ns;

	/* As of the last run_state_read(). */
	struct snapshot snapshot;
	struct process_info *processes;
	unsigned process_count;
	uint64_t struck_ns; /* 0 if the fault has not fired */
	bool has_retries;   /* a device is retrying, and will yet have something to tell */
};

void run_state_read(struct run_state *run_state);
void run_state_forget(struct run_state *run_state);

/* The last with that pid, or NULL. */
const struct process_info *run_state_find(const struct run_state *run_state, pid_t pid);

/* What the clean runs showed of a process in its role, or NULL. */
const json_t *process_role(const struct run_state *run_state,
                           const struct process_info *process_info);

/* Whether it is a server that runs until it is stopped, and has not been asked to. */
bool process_is_on_duty(const struct run_state *run_state, const struct process_info *process_info);

/* Its role, its ending, the objects that it left, and the places from which it called us. */
json_t *process_to_json(const struct run_state *run_state, const struct process_info *process_info);
