/*
 * Reads each process's call log, stats file and exit status into the run's state, and answers
 * questions about the result.
 *
 * A role identifies a process across runs, by its program, rank and arguments. The loose role
 * leaves out the arguments' text, for programs whose arguments vary.
 */
#include "tool/explore/run/run_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/diagnosis.h"
#include "fabric/folder.h"
#include "tool/common/memory.h"

int run_state_open_call_log(const struct run_state *run_state, const char *file)
{
	char path[PATH_MAX];

	if (format_path(path, "%s/%s", run_state->folder, file))
		return -1;
	/* The program could have put a FIFO there. */
	return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static bool read_call_log(const struct run_state *run_state, const char *file,
                          struct call_log *call_log)
{
	int fd = run_state_open_call_log(run_state, file);
	bool is_whole = fd >= 0 && read(fd, call_log, sizeof(*call_log)) == sizeof(*call_log);

	if (fd >= 0)
		close(fd);
	return is_whole && call_log->magic == CALL_LOG_MAGIC;
}

static int compare_starts(const void *a, const void *b)
{
	uint64_t first = ((const struct process_info *)a)->call_log.start_ns;
	uint64_t second = ((const struct process_info *)b)->call_log.start_ns;

	return (first > second) - (first < second);
}

static void find_processes(struct run_state *run_state)
{
	DIR *folder = opendir(run_state->folder);

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		struct process_info process = { 0 };
		struct call_log *call_log = &process.call_log;

		if (strlen(entry->d_name) != sizeof(process.file) - 1 ||
		    strncmp(entry->d_name, CALL_LOG_PREFIX, strlen(CALL_LOG_PREFIX)) != 0 ||
		    !read_call_log(run_state, entry->d_name, call_log))
			continue;
		memcpy(process.file, entry->d_name, sizeof(process.file));
		call_log->program[sizeof(call_log->program) - 1] = '\0';
		call_log->command_line[sizeof(call_log->command_line) - 1] = '\0';
		if (call_log->first_fired_ns &&
		    (!run_state->first_fired_ns ||
		     call_log->first_fired_ns < run_state->first_fired_ns))
			run_state->first_fired_ns = call_log->first_fired_ns;
		run_state->last_fired_ns =
			max_u64(run_state->last_fired_ns, call_log->last_fired_ns);
		APPEND(run_state->processes, run_state->process_count, process);
	}
	if (folder)
		closedir(folder);
	if (run_state->processes)
		qsort(run_state->processes, run_state->process_count, sizeof(struct process_info),
		      compare_starts);
}

static void read_liveness_and_status(struct run_state *run_state, struct process_info *process)
{
	const struct traced_process *traced =
		tracer_process(&run_state->tracer, process->call_log.pid);
	const struct stats_header *header = process->stats ? process->stats->header : NULL;

	/* A signal that we are still holding back has not reached the process yet. */
	process->is_asked_to_stop =
		((traced->signals_from_others & STOP_SIGNALS) && !traced->deferred_signal) ||
		run_state->is_stopping_servers;
	process->is_stopped_at_once = traced->is_stopped_at_once;
	process->has_status = traced->has_ended;
	process->wait_status = traced->wait_status;
	if (run_state->tracer.is_tracing) {
		process->is_alive = tracer_thread(&run_state->tracer, process->call_log.pid);
		return;
	}

	char state = proc_state(process->call_log.pid);

	/* The main thread is a zombie too when it has called pthread_exit() and others go on. */
	process->is_alive = !traced->has_ended && state &&
	                    (state != 'Z' || proc_status(process->call_log.pid, "Threads", 10) > 1);
	if (!process->is_alive && !traced->has_ended && header && header->exit_kind) {
		process->has_status = true;
		process->wait_status = header->exit_kind == EXIT_STATUS_EXIT
		                               ? W_EXITCODE(header->exit_number, 0)
		                               : W_EXITCODE(0, header->exit_number);
	}
}

static bool is_retrying(const struct stats_entry *entry)
{
	const struct counters *counters = &entry->counters;

	return entry->use == ENTRY_OBJECT && counters->state == IBV_QPS_RTS &&
	       counters->stall.reason == STALL_NO_ANSWER;
}

static void read_stats(struct run_state *run_state, struct process_info *process)
{
	const struct stats_copy *stats = process->stats;
	struct wr_counts receives;

	for (unsigned kind = 0; kind < ERROR_NOTIFICATION_KINDS; kind++) {
		uint64_t last_notified_ns = stats->header->notified[kind].last_ns;

		if (run_state->first_fired_ns && last_notified_ns >= run_state->first_fired_ns)
			process->last_notified_ns =
				max_u64(process->last_notified_ns, last_notified_ns);
	}
	process_wr_counts(stats, &process->sends, &receives);
	process->successes = process->sends.outcomes[OUTCOME_COMPLETED] +
	                     process->sends.outcomes[OUTCOME_SILENT] +
	                     receives.outcomes[OUTCOME_COMPLETED];
	for (size_t i = 0; process->is_alive && i < stats->count; i++)
		run_state->has_retrying_qp |= is_retrying(&stats->entries[i]);
}

/* A process that executes another program has a call log and a stats file for each. */
static const struct stats_copy *find_stats(const struct run_state *run_state,
                                           const struct process_info *process)
{
	for (unsigned i = 0; i < run_state->snapshot.process_count; i++) {
		const struct stats_copy *stats = &run_state->snapshot.processes[i];

		if (stats->header->pid == process->call_log.pid &&
		    stats->header->start_ns >= process->call_log.start_ns)
			return stats;
	}
	return NULL;
}

static bool is_server(const struct run_state *run_state, const struct call_log *call_log)
{
	for (unsigned i = 0; i < run_state->server_count; i++) {
		if (call_log->process_group == run_state->servers[i])
			return true;
	}
	/* Any other process that started before the test command belongs to a server too. */
	return !run_state->test_start_ns || call_log->start_ns < run_state->test_start_ns;
}

/* Under a stall that never ends, a post fails because its queue is full. That tells of no error. */
static bool has_only_met_full_queues(const struct run_state *run_state,
                                     const struct process_info *process)
{
	const struct fault_rule *rule = run_state->rules.rules;
	const struct stats_header *stats = process->stats ? process->stats->header : NULL;

	return stats && run_state->rules.count == 1 && rule->kind == FAULT_QP_STALL &&
	       !rule->for_ns && !run_state->healed_ns &&
	       stats->notified[EXPLAIN_COMPLETION].last_ns < run_state->first_fired_ns &&
	       stats->notified[EXPLAIN_EVENT].last_ns < run_state->first_fired_ns;
}

static void read_process(struct run_state *run_state, struct process_info *process)
{
	const struct call_log *call_log = &process->call_log;

	process->stats = find_stats(run_state, process);
	process->role = history_find_role(run_state->order->history, call_log->role,
	                                  call_log->loose_role, call_log->program);
	process->is_server = is_server(run_state, call_log);
	process->has_seen_error =
		run_state->first_fired_ns && call_log->last_error_ns >= run_state->first_fired_ns;
	if (process->has_seen_error)
		process->last_notified_ns = call_log->last_error_ns;
	/*
	 * After an exec a pid has several call logs, and only the latest is of a running program.
	 */
	if (run_state_find(run_state, call_log->pid) == process)
		read_liveness_and_status(run_state, process);
	if (process->stats)
		read_stats(run_state, process);
	if (has_only_met_full_queues(run_state, process)) {
		process->has_seen_error = false;
		process->last_notified_ns = 0;
	}
}

void run_state_read(struct run_state *run_state)
{
	snapshot_free(&run_state->snapshot);
	free(run_state->processes);
	run_state->snapshot = (struct snapshot){ 0 };
	run_state->processes = NULL;
	run_state->process_count = 0;
	run_state->has_retrying_qp = false;
	find_processes(run_state);
	snapshot_add_kept_processes(&run_state->snapshot, &run_state->run_stats);
	for (unsigned i = 0; i < run_state->process_count; i++)
		read_process(run_state, &run_state->processes[i]);
}

const struct process_info *run_state_find(const struct run_state *run_state, pid_t pid)
{
	for (unsigned i = run_state->process_count; i-- > 0;) {
		if (run_state->processes[i].call_log.pid == pid)
			return &run_state->processes[i];
	}
	return NULL;
}

bool run_state_has_kind(const struct run_state *run_state, enum fault_kind kind)
{
	for (unsigned i = 0; i < run_state->rules.count; i++) {
		if (run_state->rules.rules[i].kind == kind)
			return true;
	}
	return false;
}

bool run_state_has_ended_process(const struct run_state *run_state)
{
	for_each_process(process, run_state) {
		if (process->stats && !process->is_alive)
			return true;
	}
	return false;
}

static void find_first_error(const struct diagnosis *diagnosis, void *first_ns)
{
	if (diagnosis->kind == EXPLAIN_COMPLETION)
		*(uint64_t *)first_ns = min_u64(*(uint64_t *)first_ns, diagnosis->time_ns);
}

/* A WR that fails this early has a timeout of the program's own that is shorter than the outage. */
static bool has_outlasted_timeout(const struct run_state *run_state)
{
	uint64_t error_ns = TIME_NEVER;

	for_each_process(process, run_state) {
		if (process->stats)
			diagnose_history(process->stats, find_first_error, &error_ns);
	}
	return error_ns >= run_state->first_fired_ns &&
	       error_ns < run_state->last_fired_ns + 2 * run_state->impact.duration_ns;
}

bool run_state_is_unharmed(const struct run_state *run_state)
{
	const struct impact *impact = &run_state->impact;

	return !run_state->first_fired_ns ||
	       (impact->severity == SEVERITY_HARMLESS &&
	        !(impact->holds_packets && has_outlasted_timeout(run_state)));
}

bool daemon_should_be_running(const struct process_info *process)
{
	return process->role && process->role->is_daemon && !process->is_asked_to_stop;
}

const struct stats_entry *process_find_wait_entry(const struct process_info *process, pid_t tid)
{
	for (size_t i = 0; process->stats && i < process->stats->count; i++) {
		const struct stats_entry *entry = &process->stats->entries[i];

		if (entry->use == ENTRY_WAIT && entry->wait.thread == tid)
			return entry;
	}
	return NULL;
}

uint64_t process_last_connect_ns(const struct process_info *process)
{
	const struct call_log *call_log = &process->call_log;

	return max_u64(call_log->last_call_ns[VERB_RDMA_RESOLVE_ADDR],
	               call_log->last_call_ns[VERB_RDMA_CONNECT]);
}
