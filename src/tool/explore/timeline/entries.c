/*
 * Reads a process's steps, messages and counters into entries, and finds the WRs that never came
 * back. The program could have written anything to its file, so each step is checked.
 */
#include "tool/explore/timeline/entries.h"

#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/diagnosis.h"
#include "fault/words.h"
#include "tool/explore/hash_set.h"

enum {
	MAX_BUSY_QUEUES = 3, /* of one process, whose outstanding WRs get a row */
};

struct reader {
	struct entry_list *list;
	const struct fault_rule_list *rules;
	const struct process_info *process;
	const struct observation *observation;
	bool has_finding_row;
};

static void add(struct reader *reader, struct entry entry)
{
	entry.process = reader->process;
	entry.order = reader->list->count;
	entry.count = 1;
	ARENA_APPEND(reader->list->at, reader->list->count, entry);
}

static bool read_file(const struct run_state *run_state, const struct process_info *process,
                      struct timeline_file *file)
{
	int fd = run_state_open_call_log(run_state, process->file);
	bool is_whole = fd >= 0 && pread(fd, file, sizeof(*file), sizeof(struct call_log_file)) ==
	                                   sizeof(*file);

	if (fd >= 0)
		close(fd);
	return is_whole;
}

/* Some calls get no row: queries change nothing, and a QP's state has a step of its own. */
static bool is_left_out(const struct step *step)
{
	if (step->type != STEP_CALL)
		return false;
	return step->code == VERB_NONE || step->code >= VERB_COUNT ||
	       step->code == VERB_MODIFY_QP || step->code == VERB_RDMA_INIT_QP_ATTR ||
	       strstr(fault_verb_name(step->code), "ibv_query_");
}

static const struct fault_rule *find_rule(const struct fault_rule_list *rules,
                                          const struct step *step)
{
	for (unsigned i = 0; step->type == STEP_FAULT && i < rules->count; i++) {
		if (text_hash(rules->rules[i].text, strlen(rules->rules[i].text)) == step->value)
			return &rules->rules[i];
	}
	return NULL;
}

static void add_steps(struct reader *reader, const struct timeline_file *file)
{
	uint64_t last_serial = 0;
	uint64_t overwritten = 0;

	for (uint64_t i = 0; i < TIMELINE_AROUND_FAULT + TIMELINE_RING_SIZE; i++) {
		const struct logged_step *logged =
			i < TIMELINE_AROUND_FAULT
				? &file->around_fault[i]
				: &file->ring[(file->count + 1 + i - TIMELINE_AROUND_FAULT) %
		                              TIMELINE_RING_SIZE];

		if (logged->serial <= last_serial || logged->serial > file->count ||
		    logged->step.type >= STEP_TYPE_COUNT)
			continue;
		overwritten += logged->serial - last_serial - 1;
		last_serial = logged->serial;
		if (is_left_out(&logged->step))
			continue;
		add(reader, (struct entry){ .step = logged->step,
		                            .rule = find_rule(reader->rules, &logged->step),
		                            .kind = step_kind(&logged->step),
		                            .has_time = true,
		                            .overwritten = overwritten });
		overwritten = 0;
	}
}

static bool is_blamed(const struct reader *reader)
{
	return reader->observation->pid == reader->process->call_log.pid;
}

static uint64_t queue_key(const struct step *step)
{
	return hash_of_pair(step->number, 2U * step->object + step->is_receive);
}

/*
 * Marks the oldest signaled WR of each queue that got no completion. It is normal to leave receives
 * posted at the end, so those count only in a process that is stuck.
 */
static void mark_lost_wrs(const struct reader *reader, unsigned first)
{
	bool is_stuck = is_blamed(reader) && observation_types[reader->observation->type].is_stall;
	struct hash_set slots = { 0 }; /* the slots that a later step has used */
	struct hash_set discarding = {
		0
	}; /* the queues that later discarded WRs which count as lost */
	struct hash_set marked = { 0 };
	unsigned start = reader->list->count;

	/* Go back from the end, as far as the first gap: a completion may have been in the gap. */
	for (bool has_gap = false; !has_gap && start > first;) {
		struct entry *entry = &reader->list->at[--start];
		const struct step *step = &entry->step;
		uint64_t queue = queue_key(step);
		bool is_receive_at_destroy = step->code && step->is_receive;

		has_gap = entry->overwritten;
		if (step->type == STEP_DISCARD && !is_receive_at_destroy)
			hash_set_add(&discarding, queue);
		if ((step->type == STEP_POST || step->type == STEP_COMPLETION) &&
		    hash_set_add(&slots, hash_of_pair(queue, step->slot)) &&
		    step->type == STEP_POST && !step->is_unsignaled &&
		    (is_stuck || hash_set_has(&discarding, queue)))
			entry->kind = ROW_LOST;
	}
	for (unsigned i = start; i < reader->list->count; i++) {
		struct entry *entry = &reader->list->at[i];

		if (entry->kind == ROW_LOST && !hash_set_add(&marked, queue_key(&entry->step)))
			entry->kind = ROW_POST;
	}
}

/* Completions, events and discards have steps of their own. */
static void add_message(const struct diagnosis *diagnosis, void *context)
{
	struct reader *reader = context;
	bool is_finding = !reader->has_finding_row &&
	                  (diagnosis->kind == EXPLAIN_MISUSE || diagnosis->kind == EXPLAIN_LIMIT) &&
	                  strstr(reader->observation->cause, diagnosis->message);

	if (!is_finding && diagnosis->kind != EXPLAIN_REFUSAL && diagnosis->kind != EXPLAIN_FAILURE)
		return;
	reader->has_finding_row |= is_finding;
	add(reader, (struct entry){ .step.time_ns = diagnosis->time_ns,
	                            .text = arena_text(diagnosis->message),
	                            .kind = is_finding ? ROW_FINDING : ROW_ERROR,
	                            .has_time = true });
}

static uint64_t count_outstanding(const struct wr_totals *totals)
{
	struct wr_counts counts = wr_counts_of(totals);

	return wr_counts_outstanding(&counts);
}

static const char *describe_outstanding(uint64_t sends, uint64_t receives)
{
	return arena_format(
		"%s%s%s outstanding",
		sends ? arena_format("%" PRIu64 " send%s", sends, plural(sends)) : "",
		sends && receives ? " and " : "",
		receives ? arena_format("%" PRIu64 " receive%s", receives, plural(receives)) : "");
}

static void add_outstanding_wrs(struct reader *reader)
{
	const struct stats_copy *stats = reader->process->stats;

	for (size_t i = 0, added = 0; stats && i < stats->count && added < MAX_BUSY_QUEUES; i++) {
		const struct stats_entry *queue = &stats->entries[i];

		if (queue->use != ENTRY_OBJECT)
			continue;

		uint64_t sends = count_outstanding(&queue->counters.sends);
		uint64_t receives = count_outstanding(&queue->counters.receives);

		if (!sends && !receives)
			continue;
		add(reader,
		    (struct entry){
			    .step = { .time_ns = TIME_NEVER,
		                      .object = queue->kind == STATS_SRQ ? STEP_OF_SRQ : STEP_OF_QP,
		                      .number = queue->counters.number },
			    .text = describe_outstanding(sends, receives),
			    .kind = ROW_END });
		added++;
	}
}

static const char *describe_ending(const struct process_info *process)
{
	int status = process->wait_status;

	if (process->is_alive || !process->has_status)
		return process->is_alive ? "still running" : "has ended";
	if (WIFEXITED(status))
		return arena_format("exits with status %d", WEXITSTATUS(status));

	const char *name = sigabbrev_np(WTERMSIG(status));

	return arena_format("dies of SIG%s", name ? name : "RT");
}

/* The time at which a process ended is not known, so that goes straight after its last entry. */
static void add_ending(struct reader *reader, unsigned first)
{
	enum observation_type type = reader->observation->type;
	bool is_finding =
		is_blamed(reader) && (type == OBSERVED_CRASH || observation_types[type].is_stall);
	uint64_t last_ns = reader->process->is_alive && !(is_finding && type == OBSERVED_CRASH)
	                           ? TIME_NEVER
	                           : 0;

	for (unsigned i = first; i < reader->list->count; i++)
		last_ns = max_u64(last_ns, reader->list->at[i].step.time_ns);
	if (last_ns == TIME_NEVER)
		add_outstanding_wrs(reader);
	add(reader, (struct entry){ .step.time_ns = last_ns,
	                            .text = is_finding ? reader->observation->cause
	                                               : describe_ending(reader->process),
	                            .kind = is_finding ? ROW_FINDING : ROW_END });
}

bool entries_add(struct entry_list *list, const struct run_state *run_state,
                 const struct process_info *process, const struct observation *observation)
{
	static struct timeline_file file;
	struct reader reader = { .list = list,
		                 .rules = &run_state->rules,
		                 .process = process,
		                 .observation = observation };
	unsigned first = list->count;

	if (read_file(run_state, process, &file))
		add_steps(&reader, &file);
	if (list->count == first)
		return false;
	mark_lost_wrs(&reader, first);
	if (process->stats)
		diagnose_history(process->stats, add_message, &reader);
	add_ending(&reader, first);
	return true;
}
