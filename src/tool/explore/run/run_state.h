/* A run in progress, and what its processes have recorded so far. */
#pragma once

#include "diag/call_log_file.h"
#include "tool/common/snapshot.h"
#include "tool/explore/impact.h"
#include "tool/explore/run/run.h"
#include "tool/explore/trace/tracer.h"

/* A process that has called a verb. No other is judged. */
struct process_info {
	struct call_log call_log;
	char file[sizeof(CALL_LOG_PREFIX "XXXXXX")];
	const struct stats_copy *stats; /* NULL until it has opened a device */
	const struct role *role;        /* NULL if no clean run had one like it */
	bool is_alive;
	bool has_status;
	int wait_status;
	bool is_asked_to_stop;   /* by a signal from another process */
	bool is_stopped_at_once; /* that signal did not wait until it was idle */
	bool is_server;          /* --server started it */
	/* When it was last told of an error since the fault, or 0. An unread event counts. */
	uint64_t last_notified_ns;
	bool has_seen_error; /* since the fault; an unread event does not count */
	struct wr_counts sends;
	uint64_t successes; /* WRs of both queues */
};

struct idle_point {
	pid_t pid;
	uint64_t hash;
};

struct run_state {
	const struct run_order *order;
	struct outcome *outcome;
	char folder[PATH_MAX]; /* the fabric's */
	struct run_stats run_stats;
	struct fault_rule_list rules;
	struct impact impact;
	struct tracer tracer;
	pid_t *servers; /* each is also a process group */
	unsigned server_count;
	bool is_stopping_servers;
	struct idle_point *idle_points; /* of a clean run's daemons */
	unsigned idle_point_count;

	/* These times are on the machine's clock, and 0 until then. */
	uint64_t start_ns;
	uint64_t test_start_ns;
	uint64_t test_end_ns;
	uint64_t healed_ns;

	/* As of the last run_state_read(). */
	struct snapshot snapshot;
	struct process_info *processes; /* oldest first */
	unsigned process_count;
	uint64_t first_fired_ns;
	uint64_t last_fired_ns;
	bool has_retrying_qp; /* a device is retrying, and will yet have something to tell */
};

#define for_each_process(process, run_state)                              \
	for (const struct process_info *process = (run_state)->processes; \
	     process && process != (run_state)->processes + (run_state)->process_count; process++)

/* Returns a descriptor, or -1. `file` is the call log's name in the run's folder. */
int run_state_open_call_log(const struct run_state *run_state, const char *file);

/* Reads the processes anew, so pointers to a process_info from before are no longer valid. */
void run_state_read(struct run_state *run_state);

/* The last with that pid, or NULL. */
const struct process_info *run_state_find(const struct run_state *run_state, pid_t pid);

bool run_state_has_kind(const struct run_state *run_state, enum fault_kind kind);
bool run_state_has_ended_process(const struct run_state *run_state);

/* Whether no rule has fired, or only ones that a correct program rides out. */
bool run_state_is_unharmed(const struct run_state *run_state);

/* Whether it is a daemon that runs until it is stopped, and has not been asked to. */
bool daemon_should_be_running(const struct process_info *process);

/* What the thread is blocked in, by the library's own records, or NULL. */
const struct stats_entry *process_find_wait_entry(const struct process_info *process, pid_t tid);

/* When the process last called a verb that asks for a connection, or 0. */
uint64_t process_last_connect_ns(const struct process_info *process);
