#include "tool/explore/run/run_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "tool/common/memory.h"
#include "tool/explore/trace/proc.h"
#include "util/clock.h"

#define STOP_SIGNALS \
	(SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT))

static bool read_call_log(const struct run_state *run_state, const char *file, void *call_log,
                          size_t size)
{
	char path[PATH_MAX];
	int fd = fabric_path(path, "%s/%s", run_state->folder, file)
	                 ? -1
	                 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	bool is_whole = fd >= 0 && read(fd, call_log, size) == (ssize_t)size;

	if (fd >= 0)
		close(fd);
	return is_whole && ((struct call_log *)call_log)->magic == CALL_LOG_MAGIC;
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
		struct process_info process_info = { 0 };
		struct call_log *call_log = &process_info.call_log;

		if (strlen(entry->d_name) != sizeof(process_info.file) - 1 ||
		    strncmp(entry->d_name, CALL_LOG_PREFIX, strlen(CALL_LOG_PREFIX)) != 0 ||
		    !read_call_log(run_state, entry->d_name, call_log, sizeof(*call_log)))
			continue;
		memcpy(process_info.file, entry->d_name, sizeof(process_info.file));
		call_log->program[sizeof(call_log->program) - 1] = '\0';
		call_log->command_line[sizeof(call_log->command_line) - 1] = '\0';
		if (call_log->struck_ns &&
		    (!run_state->struck_ns || call_log->struck_ns < run_state->struck_ns))
			run_state->struck_ns = call_log->struck_ns;
		APPEND(run_state->processes, run_state->process_count, process_info);
	}
	if (folder)
		closedir(folder);
	if (run_state->processes)
		qsort(run_state->processes, run_state->process_count, sizeof(struct process_info),
		      compare_starts);
}

static void read_ending(struct run_state *run_state, struct process_info *process_info)
{
	const struct traced_process *process =
		tracer_process(&run_state->tracer, process_info->call_log.pid);
	const struct stats_header *header =
		process_info->stats ? process_info->stats->header : NULL;

	process_info->is_asked_to_stop = process->foreign_signals & STOP_SIGNALS;
	process_info->has_status = process->has_ended;
	process_info->wait_status = process->wait_status;
	if (run_state->tracer.is_tracing) {
		process_info->is_alive =
			tracer_thread(&run_state->tracer, process_info->call_log.pid);
		return;
	}

	char state = proc_state(process_info->call_log.pid);

	/* The main thread is a zombie too when it has called pthread_exit() and others go on. */
	process_info->is_alive =
		!process->has_ended && state &&
		(state != 'Z' || proc_status(process_info->call_log.pid, "Threads", 10) > 1);
	if (!process_info->is_alive && !process->has_ended && header && header->ending) {
		process_info->has_status = true;
		process_info->wait_status = header->ending == EXIT_STATUS_EXIT
		                                    ? W_EXITCODE(header->ending_number, 0)
		                                    : W_EXITCODE(0, header->ending_number);
	}
}

static bool is_retrying(const struct stats_entry *entry)
{
	const struct counters *counters = &entry->counters;

	return entry->use == ENTRY_OBJECT && counters->state == IBV_QPS_RTS &&
	       counters->stall.reason == STALL_NO_ANSWER;
}

static void read_stats(struct run_state *run_state, struct process_info *process_info)
{
	const struct stats_copy *stats = process_info->stats;
	struct wr_counts sends, receives;

	for (unsigned kind = 0; kind < EXPLAIN_TELLING_KINDS; kind++) {
		uint64_t told_ns = stats->header->told[kind].last_ns;

		if (run_state->struck_ns && told_ns >= run_state->struck_ns)
			process_info->told_ns = max_u64(process_info->told_ns, told_ns);
	}
	process_wr_counts(stats, &sends, &receives);
	process_info->successes = sends.outcomes[OUTCOME_COMPLETED] +
	                          sends.outcomes[OUTCOME_SILENT] +
	                          receives.outcomes[OUTCOME_COMPLETED];
	for (size_t i = 0; process_info->is_alive && i < stats->count; i++)
		run_state->has_retries |= is_retrying(&stats->entries[i]);
}

/* A process that executes another program has a trail and an account for each. */
static const struct stats_copy *find_stats(const struct run_state *run_state,
                                           const struct process_info *process_info)
{
	for (unsigned i = 0; i < run_state->snapshot.process_count; i++) {
		const struct stats_copy *stats = &run_state->snapshot.processes[i];

		if (stats->header->pid == process_info->call_log.pid &&
		    stats->header->start_ns >= process_info->call_log.start_ns)
			return stats;
	}
	return NULL;
}

void run_state_read(struct run_state *run_state)
{
	const char *rule = run_state->order->rule;
	bool fails_verb = rule && strncmp(rule, "verb-fail,", strlen("verb-fail,")) == 0;

	run_state_forget(run_state);
	find_processes(run_state);
	snapshot_add_kept_processes(&run_state->snapshot, &run_state->run_stats);
	for (unsigned i = 0; i < run_state->process_count; i++) {
		struct process_info *process_info = &run_state->processes[i];

		process_info->stats = find_stats(run_state, process_info);
		/* It may have no account to say so. */
		if (fails_verb)
			process_info->told_ns = process_info->call_log.struck_ns;
		if (run_state_find(run_state, process_info->call_log.pid) == process_info)
			read_ending(run_state, process_info);
		if (process_info->stats)
			read_stats(run_state, process_info);
	}
}

void run_state_forget(struct run_state *run_state)
{
	snapshot_free(&run_state->snapshot);
	free(run_state->processes);
	run_state->snapshot = (struct snapshot){ 0 };
	run_state->processes = NULL;
	run_state->process_count = 0;
	run_state->has_retries = false;
}

const struct process_info *run_state_find(const struct run_state *run_state, pid_t pid)
{
	for (unsigned i = run_state->process_count; i-- > 0;) {
		if (run_state->processes[i].call_log.pid == pid)
			return &run_state->processes[i];
	}
	return NULL;
}

const json_t *process_role(const struct run_state *run_state,
                           const struct process_info *process_info)
{
	const json_t *same_program = NULL;

	for_each_item(role, run_state->order->history->roles) {
		if (number_of(role, "role") == process_info->call_log.role)
			return role;
		if (!same_program && text_is(role, "program", process_info->call_log.program))
			same_program = role;
	}
	return same_program;
}

bool process_is_on_duty(const struct run_state *run_state, const struct process_info *process_info)
{
	return flag_of(process_role(run_state, process_info), "is_daemon") &&
	       !process_info->is_asked_to_stop;
}

static json_t *place_to_json(struct call_log_baseline *snapshot, const struct call_log_site *place)
{
	json_t *stack = json_array();

	for (unsigned i = 0; i < min_u32(place->depth, STACK_MAX_DEPTH); i++) {
		char *module = snapshot->modules[place->modules[i] % CALL_LOG_MAX_MODULES];

		module[PATH_MAX - 1] = '\0';
		json_array_append_new(stack, json_pack("{so sI}", "module", json_of_text(module),
		                                       "offset", (json_int_t)place->offsets[i]));
	}
	return json_pack("{sI sI si sb sb so}", "site", (json_int_t)place->site, "uses",
	                 (json_int_t)place->uses, "verb", place->verb, "is_reliable",
	                 place->is_reliable, "names_qp", place->names_qp, "stack", stack);
}

static json_t *read_places(const struct run_state *run_state,
                           const struct process_info *process_info)
{
	struct call_log_baseline *snapshot = memory_or_exit(malloc(sizeof(*snapshot)));
	json_t *places = json_array();

	if (read_call_log(run_state, process_info->file, snapshot, sizeof(*snapshot))) {
		for (unsigned i = 0;
		     i < min_u32(snapshot->call_log.place_count, CALL_LOG_MAX_SITES); i++)
			json_array_append_new(places,
			                      place_to_json(snapshot, &snapshot->places[i]));
	}
	free(snapshot);
	return places;
}

json_t *process_to_json(const struct run_state *run_state, const struct process_info *process_info)
{
	json_t *process = json_object();
	json_t *left = json_array();
	int signal =
		WIFSIGNALED(process_info->wait_status) ? WTERMSIG(process_info->wait_status) : 0;

	for (unsigned type = 0; process_info->stats && type < OBJECT_TYPE_COUNT; type++)
		json_array_append_new(left, json_integer(object_count_leaked(
						    &process_info->stats->header->objects[type])));
	put_number(process, "role", process_info->call_log.role);
	put_text(process, "program", "%s", process_info->call_log.program);
	put_text(process, "command_line", "%s", process_info->call_log.command_line);
	put(process, "has_device", json_boolean(process_info->stats));
	put(process, "is_daemon",
	    json_boolean(process_info->is_alive || process_info->is_asked_to_stop ||
	                 signal == SIGKILL || signal == SIGTERM));
	put_number(process, "wait_status", (uint64_t)process_info->wait_status);
	put(process, "left", left);
	put(process, "has_more_places", json_boolean(process_info->call_log.has_more_places));
	put(process, "places", read_places(run_state, process_info));
	return process;
}
