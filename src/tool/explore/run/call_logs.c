/*
 * Reads the call sites and the errors' stacks from each process's call log, the file in which the
 * library records them.
 *
 * The program could have written anything there, so each count and index is checked.
 */
#include "tool/explore/run/call_logs.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

struct reader {
	const struct call_log_file *file; /* NULL if it cannot be read */
	const char *modules[CALL_LOG_MAX_MODULES];
};

static struct reader reader_open(const struct run_state *run_state,
                                 const struct process_info *process)
{
	struct stat status;
	void *file = MAP_FAILED;
	int fd = run_state_open_call_log(run_state, process->file);

	if (fd >= 0 && fstat(fd, &status) == 0 &&
	    status.st_size >= (off_t)sizeof(struct call_log_file))
		file = mmap(NULL, sizeof(struct call_log_file), PROT_READ, MAP_SHARED, fd, 0);
	if (fd >= 0)
		close(fd);
	return (struct reader){ .file = file == MAP_FAILED ? NULL : file };
}

static void reader_close(struct reader *reader)
{
	if (reader->file)
		munmap((void *)reader->file, sizeof(*reader->file));
}

static void read_stack(struct reader *reader, const struct call_log_stack *stack,
                       struct call_site *site)
{
	site->depth = min_u32(stack->depth, STACK_MAX_DEPTH);
	site->stack = arena_allocate(site->depth * sizeof(*site->stack));
	for (unsigned i = 0; i < site->depth; i++) {
		unsigned module = stack->modules[i] % CALL_LOG_MAX_MODULES;

		if (!reader->modules[module])
			reader->modules[module] =
				arena_format("%.*s", PATH_MAX - 1, reader->file->modules[module]);
		site->stack[i] =
			(struct code_address){ reader->modules[module], stack->offsets[i] };
	}
}

/* A second fault can fire only after the first has, and before the rules are healed. */
static bool is_recovery(const struct run_state *run_state, const struct call_log_site *logged,
                        const struct call_site *site)
{
	return run_state->first_fired_ns && logged->first_ns > run_state->first_fired_ns &&
	       (!run_state->healed_ns || logged->first_ns < run_state->healed_ns) &&
	       !history_knows_site(run_state->order->history, site);
}

static void report_sites(const struct run_state *run_state, const struct process_info *process,
                         struct process_report *report)
{
	struct reader reader = reader_open(run_state, process);
	unsigned count = min_u32(process->call_log.site_count, CALL_LOG_MAX_SITES);

	for (unsigned i = 0; reader.file && i < count; i++) {
		const struct call_log_site *logged = &reader.file->sites[i];
		struct call_site site = { .process = report,
			                  .exact_hash = logged->hash,
			                  .loose_hash = logged->loose_hash,
			                  .uses = logged->uses,
			                  .verb = (enum fault_verb)(logged->verb % VERB_COUNT),
			                  .is_reliable = logged->is_reliable,
			                  .posts_chains = logged->posts_chains };

		if (run_state->order->purpose != RUN_CLEAN &&
		    !is_recovery(run_state, logged, &site))
			continue;
		read_stack(&reader, &logged->stack, &site);
		ARENA_APPEND(report->sites, report->site_count, site);
	}
	reader_close(&reader);
}

static void report_process(const struct run_state *run_state, const struct process_info *process,
                           struct process_report *report)
{
	const struct call_log *call_log = &process->call_log;
	int signal = WIFSIGNALED(process->wait_status) ? WTERMSIG(process->wait_status) : 0;
	bool has_known_role = process->role && process->role->first->role == call_log->role &&
	                      !process->role->first->has_varying_arguments;

	*report = (struct process_report){
		.role = call_log->role,
		.loose_role = call_log->loose_role,
		.program = arena_text(call_log->program),
		.command_line = arena_text(call_log->command_line),
		.has_varying_arguments = run_state->order->purpose != RUN_CLEAN && !has_known_role,
		.has_device = process->stats,
		.is_daemon = process->is_alive || signal == SIGKILL || signal == SIGTERM ||
		             (process->is_asked_to_stop && !run_state->is_stopping_servers),
		.wait_status = process->wait_status,
		.sends_posted = process->sends.posted,
		.has_more_sites = call_log->has_more_sites,
	};
	for (unsigned type = 0; process->stats && type < OBJECT_TYPE_COUNT; type++)
		report->objects_left[type] =
			object_count_leaked(&process->stats->header->objects[type]);
	for (unsigned i = 0; i < run_state->idle_point_count; i++) {
		if (run_state->idle_points[i].pid == call_log->pid)
			ARENA_APPEND(report->idle_points, report->idle_point_count,
			             run_state->idle_points[i].hash);
	}
	report->is_daemon |= report->idle_point_count > 0;
	report_sites(run_state, process, report);
}

void call_logs_report(const struct run_state *run_state, struct outcome *outcome)
{
	outcome->processes = arena_allocate(run_state->process_count * sizeof(*outcome->processes));
	for_each_process(process, run_state) {
		report_process(run_state, process, &outcome->processes[outcome->process_count++]);
		outcome->last_start_ns = process->call_log.start_ns - run_state->start_ns;
	}
}

pid_t call_logs_find_error(const struct run_state *run_state, const struct process_info *process,
                           uint64_t since_ns, struct frames *frames)
{
	struct reader reader =
		process->has_seen_error ? reader_open(run_state, process) : (struct reader){ 0 };
	unsigned count = process->call_log.error_count;
	const struct call_log_error *error = NULL;
	struct call_site site = { 0 };

	for (unsigned i = count - min_u32(count, CALL_LOG_MAX_ERRORS); reader.file && i != count;
	     i++) {
		error = &reader.file->errors[i % CALL_LOG_MAX_ERRORS];
		if (error->last_ns >= since_ns)
			break;
	}

	pid_t thread = error ? error->thread : 0;

	if (error)
		read_stack(&reader, &error->stack, &site);
	call_site_frames(&site, frames);
	reader_close(&reader);
	return thread;
}
