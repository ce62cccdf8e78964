/*
 * Makes a finding's timeline: picks the processes, puts their entries in order, folds repeats,
 * picks the entries around the fault and at the end, and gives each a lane.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "tool/explore/timeline/entries.h"

enum {
	MAX_PROCESSES_SHOWN = 4,
	MAX_QUEUE_LANES = 3, /* of one process; its own lane takes the rest */
	MAX_MARKED_ROWS = 4, /* of each of these: faults, and WRs that never came back */
	ROWS_BEFORE_FAULT = 9,
	ROWS_AFTER_FAULT = 12,
	LAST_ROWS_OF_BLAMED = 8,
	LAST_ROWS_OF_PEER = 2,
};

const char *const row_kind_names[ROW_KIND_COUNT] = {
	[ROW_CALL] = "call",   [ROW_POST] = "post",       [ROW_COMPLETION] = "completion",
	[ROW_STATE] = "state", [ROW_EVENT] = "event",     [ROW_ERROR] = "error",
	[ROW_FAULT] = "fault", [ROW_LOST] = "lost",       [ROW_END] = "end",
	[ROW_GAP] = "gap",     [ROW_FINDING] = "finding",
};

struct builder {
	const struct run_state *run_state;
	const struct observation *observation;
	const struct process_info *processes[MAX_PROCESSES_SHOWN];
	unsigned process_count;
	struct entry_list entries;
	struct timeline *timeline;
};

/* How much a process has to do with the finding. A lower rank is more. */
enum rank {
	RANK_BLAMED,
	RANK_FAULTED,
	RANK_NOTIFIED,
	RANK_OTHER,
};

static enum rank rank_of(const struct builder *builder, const struct process_info *process)
{
	if (process->call_log.pid == builder->observation->pid)
		return RANK_BLAMED;
	if (process->call_log.first_fired_ns)
		return RANK_FAULTED;
	return process->last_notified_ns ? RANK_NOTIFIED : RANK_OTHER;
}

static void read_processes(struct builder *builder)
{
	for (enum rank rank = RANK_BLAMED; rank <= RANK_OTHER; rank++) {
		for_each_process(process, builder->run_state) {
			if (rank_of(builder, process) != rank)
				continue;
			if (builder->process_count == MAX_PROCESSES_SHOWN)
				builder->timeline->processes_omitted++;
			else if (entries_add(&builder->entries, builder->run_state, process,
			                     builder->observation))
				builder->processes[builder->process_count++] = process;
		}
	}
}

/* Of the entries at the very end, the finding is the last. */
static int compare_entries(const void *a, const void *b)
{
	const struct entry *first = a;
	const struct entry *second = b;

	if (first->step.time_ns != second->step.time_ns)
		return first->step.time_ns < second->step.time_ns ? -1 : 1;
	if ((first->kind == ROW_FINDING) != (second->kind == ROW_FINDING))
		return first->kind == ROW_FINDING ? 1 : -1;
	return (first->order > second->order) - (first->order < second->order);
}

static bool is_repeat(const struct entry *earlier, const struct entry *entry)
{
	const struct step *a = &earlier->step;
	const struct step *b = &entry->step;
	bool is_of_wr = a->type == STEP_POST || a->type == STEP_COMPLETION;

	return !earlier->text && !entry->text && !entry->overwritten &&
	       earlier->process == entry->process && earlier->kind == entry->kind &&
	       a->type == b->type && a->object == b->object && a->number == b->number &&
	       a->code == b->code && a->length == b->length && a->is_receive == b->is_receive &&
	       a->is_unsignaled == b->is_unsignaled && (is_of_wr || a->value == b->value);
}

/* An event that is read at once needs only the row that says so. */
static bool reads_event_of(const struct entry *earlier, const struct entry *entry)
{
	const struct step *a = &earlier->step;
	const struct step *b = &entry->step;

	return !earlier->text && !entry->text && earlier->process == entry->process &&
	       earlier->count == 1 && !earlier->overwritten && a->code == b->code &&
	       a->number == b->number &&
	       ((a->type == STEP_EVENT && b->type == STEP_EVENT_READ && !a->value) ||
	        (a->type == STEP_CQ_EVENT && b->type == STEP_CQ_EVENT_READ));
}

/* Optional rules only set up the race for the last rule, so those of one kind share a row. */
static bool is_same_fault(const struct entry *a, const struct entry *b)
{
	if (a->rule && b->rule && a->rule->optional && b->rule->optional)
		return a->step.code == b->step.code;
	return a->process == b->process && a->step.value == b->step.value;
}

/* `count` entries have been kept so far. Returns the one that stands for `entry` too, or NULL. */
static struct entry *find_fold_target(struct entry *kept, unsigned count, const struct entry *entry)
{
	for (unsigned i = 0; entry->kind == ROW_FAULT && !entry->overwritten && i < count; i++) {
		if (kept[i].kind == ROW_FAULT && is_same_fault(&kept[i], entry))
			return &kept[i];
	}
	return count && is_repeat(&kept[count - 1], entry) ? &kept[count - 1] : NULL;
}

static void fold_repeats(struct entry_list *list)
{
	unsigned count = 0;

	for (unsigned i = 0; i < list->count; i++) {
		struct entry entry = list->at[i];
		struct entry *target = find_fold_target(list->at, count, &entry);

		if (target) {
			target->count++;
			target->last_value = entry.step.value;
			continue;
		}
		count -= count && reads_event_of(&list->at[count - 1], &entry);
		list->at[count++] = entry;
	}
	list->count = count;
}

static void show_around(struct entry_list *list, unsigned index, unsigned before, unsigned after)
{
	for (unsigned i = index - min_u32(index, before); i <= index + after && i < list->count;
	     i++)
		list->at[i].is_shown = true;
}

/* Shows the process's last `count` steps, how it was left, and its first error. */
static void show_ending_of(struct entry_list *list, const struct process_info *process,
                           unsigned count)
{
	struct entry *first_error = NULL;

	for (unsigned i = list->count; i-- > 0;) {
		struct entry *entry = &list->at[i];

		if (entry->process != process)
			continue;
		first_error = entry->kind == ROW_ERROR ? entry : first_error;
		entry->is_shown |= count > 0 || !entry->has_time;
		count -= count > 0 && entry->has_time;
	}
	if (first_error)
		first_error->is_shown = true;
}

/* The first firing of the last rule, or else of any; or NULL. */
static const struct entry *find_main_fault(const struct builder *builder)
{
	const struct fault_rule_list *rules = &builder->run_state->rules;
	const struct entry *any = NULL;

	for (unsigned i = 0; i < builder->entries.count; i++) {
		const struct entry *entry = &builder->entries.at[i];

		if (entry->rule && entry->rule == &rules->rules[rules->count - 1])
			return entry;
		any = !any && entry->kind == ROW_FAULT ? entry : any;
	}
	return any;
}

static void pick_entries(struct builder *builder, const struct entry *fault)
{
	struct entry_list *list = &builder->entries;
	unsigned marked[ROW_KIND_COUNT] = { 0 };

	for (unsigned i = 0; i < list->count; i++) {
		const struct entry *entry = &list->at[i];

		if (entry == fault)
			show_around(list, i, ROWS_BEFORE_FAULT, ROWS_AFTER_FAULT);
		else if (entry->kind == ROW_FINDING && entry->has_time)
			show_around(list, i, ROWS_BEFORE_FAULT, 0);
		else if ((entry->kind == ROW_FAULT || entry->kind == ROW_LOST) &&
		         marked[entry->kind]++ < MAX_MARKED_ROWS)
			show_around(list, i, 0, 0);
	}
	for (unsigned i = 0; i < builder->process_count; i++) {
		bool is_blamed = !builder->observation->pid ||
		                 rank_of(builder, builder->processes[i]) == RANK_BLAMED;

		show_ending_of(list, builder->processes[i],
		               is_blamed ? LAST_ROWS_OF_BLAMED : LAST_ROWS_OF_PEER);
	}
	/* Show a lone entry between two that are shown, since a row for the gap is no shorter. */
	for (unsigned i = 1; i + 1 < list->count; i++)
		list->at[i].is_shown |= list->at[i - 1].is_shown && list->at[i + 1].is_shown;
}

static const char *queue_of(const struct entry *entry)
{
	const struct step *step = &entry->step;

	if (step->object != STEP_OF_QP && step->object != STEP_OF_SRQ)
		return NULL;
	return arena_format("%s %u", step->object == STEP_OF_QP ? "QP" : "SRQ", step->number);
}

/* The lane of the entry's queue, or else that of its process. */
static unsigned find_lane(const struct timeline *timeline, const struct entry *entry)
{
	const char *queue = queue_of(entry);
	unsigned own = 0;

	for (unsigned i = 0; i < timeline->lane_count; i++) {
		const struct timeline_lane *lane = &timeline->lanes[i];

		if (lane->pid != entry->process->call_log.pid)
			continue;
		if (lane->queue && queue && strcmp(lane->queue, queue) == 0)
			return i;
		own = lane->queue ? own : i;
	}
	return own;
}

static uint32_t find_peer(const struct process_info *process, const struct step *step)
{
	for (size_t i = 0;
	     step->object == STEP_OF_QP && process->stats && i < process->stats->count; i++) {
		const struct stats_entry *queue = &process->stats->entries[i];

		if (entry_has_counters(queue) && queue->use != ENTRY_OBJECT_SUM &&
		    queue->kind != STATS_SRQ && queue->counters.number == step->number)
			return queue->counters.peer_qpn;
	}
	return 0;
}

/* The queues with a fault, an error or a lost WR get their lanes first. */
static void add_lanes(struct builder *builder, const struct process_info *process)
{
	struct timeline *timeline = builder->timeline;
	struct timeline_lane lane = { .program = arena_text(process->call_log.program),
		                      .pid = process->call_log.pid };
	unsigned own = timeline->lane_count;

	ARENA_APPEND(timeline->lanes, timeline->lane_count, lane);
	for (unsigned pass = 0; pass < 2; pass++) {
		for (unsigned i = 0; i < builder->entries.count; i++) {
			const struct entry *entry = &builder->entries.at[i];
			bool is_notable = entry->kind == ROW_ERROR || entry->kind == ROW_FAULT ||
			                  entry->kind == ROW_LOST;

			if (!entry->is_shown || entry->process != process ||
			    !(pass || is_notable) || timeline->lane_count - own > MAX_QUEUE_LANES ||
			    !(lane.queue = queue_of(entry)) || find_lane(timeline, entry) != own)
				continue;
			lane.peer_qpn = find_peer(process, &entry->step);
			ARENA_APPEND(timeline->lanes, timeline->lane_count, lane);
		}
	}
}

static void add_row(struct timeline *timeline, struct timeline_row row)
{
	ARENA_APPEND(timeline->rows, timeline->row_count, row);
}

static void add_rows(struct builder *builder, uint64_t origin_ns)
{
	struct timeline *timeline = builder->timeline;
	bool has_finding = false;
	uint64_t omitted = 0;

	for (unsigned i = 0; i < builder->entries.count; i++) {
		const struct entry *entry = &builder->entries.at[i];

		omitted += entry->overwritten + (entry->is_shown ? 0 : entry->count);
		if (!entry->is_shown)
			continue;
		if (omitted)
			add_row(timeline, (struct timeline_row){
						  .kind = ROW_GAP,
						  .text = arena_format("%" PRIu64 " other step%s",
			                                               omitted, plural(omitted)) });
		omitted = 0;

		unsigned lane = find_lane(timeline, entry);
		const char *text = entry_describe(entry);

		if (queue_of(entry) && !timeline->lanes[lane].queue)
			text = arena_format("%s: %s", queue_of(entry), text);
		add_row(timeline,
		        (struct timeline_row){
				entry->kind, lane, entry->has_time,
				entry->has_time ? (int64_t)(entry->step.time_ns - origin_ns) : 0,
				text });
		has_finding |= entry->kind == ROW_FINDING;
	}
	if (!has_finding)
		add_row(timeline, (struct timeline_row){ .kind = ROW_FINDING,
		                                         .text = builder->observation->cause });
}

const struct timeline *timeline_of(const struct run_state *run_state,
                                   const struct observation *observation)
{
	struct builder builder = { .run_state = run_state,
		                   .observation = observation,
		                   .timeline = arena_allocate(sizeof(struct timeline)) };

	read_processes(&builder);
	if (!builder.process_count)
		return NULL;
	qsort(builder.entries.at, builder.entries.count, sizeof(struct entry), compare_entries);
	fold_repeats(&builder.entries);

	const struct entry *fault = find_main_fault(&builder);

	pick_entries(&builder, fault);
	for (unsigned i = 0; i < builder.process_count; i++)
		add_lanes(&builder, builder.processes[i]);
	add_rows(&builder, (fault ? fault : builder.entries.at)->step.time_ns);
	return builder.timeline;
}
