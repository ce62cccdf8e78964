/*
 * Converts a snapshot, which is a copy of the rules' counts and the processes' stats files, to the
 * JSON of docs/report.md.
 */
#include "tool/common/json.h"

#include <sys/wait.h>

#include "fault/words.h"
#include "os/self.h"
#include "tool/common/exit_checks.h"
#include "tool/common/explanation.h"
#include "tool/common/listener.h"
#include "tool/common/memory.h"
#include "util/clock.h"

enum {
	FORMAT_VERSION = 1
};

const char *const stats_kind_names[STATS_KIND_COUNT] = { "rc", "uc", "ud", "srq" };

static void *allocate(size_t size)
{
	return memory_or_exit(malloc(size));
}

void json_prepare(void)
{
	json_set_alloc_funcs(allocate, free);
}

/* The length of the character that `text` begins with, or 0 if it is not valid UTF-8. */
static size_t character_length(const char *text)
{
	uint8_t lead = (uint8_t)*text;
	size_t length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
	json_t *probe = json_stringn(text, strnlen(text, length));

	length = probe ? length : 0;
	json_decref(probe);
	return length;
}

json_t *json_of_text(const char *text)
{
	json_t *string = json_string(text);

	if (string)
		return string;

	char *valid = allocate(3 * strlen(text) + 1);
	char *end = valid;

	while (*text) {
		size_t length = character_length(text);

		end = length ? mempcpy(end, text, length) : stpcpy(end, "\xef\xbf\xbd");
		text += length ? length : 1;
	}
	string = json_stringn(valid, (size_t)(end - valid));
	free(valid);
	return string;
}

static void set(json_t *object, const char *key, json_t *value)
{
	json_object_set_new(object, key, value);
}

static json_t *number(uint64_t value)
{
	return json_integer((json_int_t)min_u64(value, INT64_MAX));
}

static json_t *number_if(bool is_known, uint64_t value)
{
	return is_known ? number(value) : json_null();
}

static json_t *of_counts(struct wr_counts counts)
{
	static const char *const outcomes[OUTCOME_COUNT] = {
		[OUTCOME_COMPLETED] = "completed", [OUTCOME_SILENT] = "silent",
		[OUTCOME_FAILED] = "failed",       [OUTCOME_FLUSHED] = "flushed",
		[OUTCOME_DISCARDED] = "discarded",
	};
	json_t *object = json_object();

	set(object, "posted", number(counts.posted));
	for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		set(object, outcomes[outcome], number(counts.outcomes[outcome]));
	set(object, "outstanding", number(wr_counts_outstanding(&counts)));
	return object;
}

static json_t *of_counters(const struct stats_header *header, const struct stats_entry *entry)
{
	const struct counters *counters = &entry->counters;
	/* A sum stands for many destroyed QPs or SRQs, and so has no number, state or peer. */
	bool is_one = entry->use != ENTRY_OBJECT_SUM;
	json_t *object = json_object();

	set(object, "device", json_of_text(header->devices[entry->device]));
	set(object, "number", number_if(is_one, counters->number));
	set(object, "count", number(entry->count));
	set(object, "destroyed", json_boolean(entry->use != ENTRY_OBJECT));
	if (entry->kind != STATS_SRQ) {
		set(object, "type", json_string(stats_kind_names[entry->kind]));
		set(object, "state",
		    is_one ? json_string(fault_state_name(counters->state)) : json_null());
		set(object, "peer_qp", number_if(is_one && counters->peer_qpn, counters->peer_qpn));
		set(object, "sends", of_counts(wr_counts_of(&counters->sends)));
	}
	set(object, "receives", of_counts(wr_counts_of(&counters->receives)));
	return object;
}

static json_t *of_event(const struct stats_header *header, const struct stats_entry *entry)
{
	return json_pack("{so ss so so so}", "device", json_of_text(header->devices[entry->device]),
	                 "event", fault_event_name(entry->kind), "number",
	                 number_if(entry->subject, entry->subject), "count", number(entry->count),
	                 "time_ns", number(entry->time_ns - header->start_ns));
}

static json_t *of_firing(const struct snapshot *snapshot, const struct stats_header *header,
                         const struct stats_entry *entry)
{
	const struct snapshot_rule *rule = snapshot_find_rule(snapshot, entry->subject);

	return json_pack("{so so so}", "rule", rule ? json_of_text(rule->text) : json_null(),
	                 "firings", number(entry->count), "time_ns",
	                 number(entry->time_ns - header->start_ns));
}

static int compare_times(const void *a, const void *b)
{
	uint64_t first = (*(const struct stats_entry *const *)a)->time_ns;
	uint64_t second = (*(const struct stats_entry *const *)b)->time_ns;

	return (first > second) - (first < second);
}

/* Sorts events and firings by time. The stats file reuses entries, so it has them in no order. */
static void add_history(json_t *object, const struct snapshot *snapshot,
                        const struct stats_copy *process)
{
	const struct stats_entry **sorted = allocate((process->count + 1) * sizeof(*sorted));
	json_t *faults = json_array();
	json_t *events = json_array();
	size_t count = 0;

	for (size_t i = 0; i < process->count; i++) {
		/* Events, their sums and faults are the last three types of entry. */
		if (process->entries[i].use >= ENTRY_EVENT)
			sorted[count++] = &process->entries[i];
	}
	qsort(sorted, count, sizeof(*sorted), compare_times);
	for (size_t i = 0; i < count; i++) {
		if (sorted[i]->use == ENTRY_FAULT)
			json_array_append_new(faults,
			                      of_firing(snapshot, process->header, sorted[i]));
		else
			json_array_append_new(events, of_event(process->header, sorted[i]));
	}
	set(object, "faults", faults);
	set(object, "events", events);
	free(sorted);
}

static void add_counters(json_t *object, const struct stats_copy *process)
{
	json_t *qps = json_array();
	json_t *srqs = json_array();
	struct wr_counts sends;
	struct wr_counts receives;

	for (size_t i = 0; i < process->count; i++) {
		const struct stats_entry *entry = &process->entries[i];

		if (entry_has_counters(entry))
			json_array_append_new(entry->kind == STATS_SRQ ? srqs : qps,
			                      of_counters(process->header, entry));
	}
	process_wr_counts(process, &sends, &receives);
	set(object, "sends", of_counts(sends));
	set(object, "receives", of_counts(receives));
	set(object, "qps", qps);
	set(object, "srqs", srqs);
}

static void add_listeners(json_t *object, const struct stats_copy *process)
{
	json_t *listeners = json_array();

	for (size_t i = 0; i < process->count; i++) {
		const struct stats_entry *entry = &process->entries[i];

		if (entry->use != ENTRY_LISTENER)
			continue;

		struct listener_text words = listener_text_of(&entry->listener);

		json_array_append_new(
			listeners, json_pack("{so ss si ss}", "device",
		                             json_of_text(process->header->devices[entry->device]),
		                             "address", words.address, "port", entry->listener.port,
		                             "port_space", words.port_space));
	}
	set(object, "listeners", listeners);
}

void json_set_exit_status(json_t *object, int wait_status)
{
	set(object, "exit_status",
	    number_if(WIFEXITED(wait_status), (uint64_t)WEXITSTATUS(wait_status)));
	set(object, "signal", number_if(WIFSIGNALED(wait_status), (uint64_t)WTERMSIG(wait_status)));
}

/* A wait status that we collected overrides the exit status that the process recorded itself. */
static void add_exit_status(json_t *object, const struct stats_copy *process,
                            const struct child_outcome *outcome)
{
	const struct stats_header *header = process->header;
	unsigned exit_kind = process->is_alive ? EXIT_STATUS_UNKNOWN : header->exit_kind;

	set(object, "running", json_boolean(process->is_alive));
	set(object, "exit_status",
	    number_if(exit_kind == EXIT_STATUS_EXIT, (uint8_t)header->exit_number));
	set(object, "signal",
	    number_if(exit_kind == EXIT_STATUS_SIGNAL, (uint8_t)header->exit_number));
	if (!outcome || process->is_alive || header->pid_namespace != self_pid_namespace())
		return;
	for (unsigned i = 0; i < outcome->exit_count; i++) {
		const struct process_exit *seen = &outcome->exits[i];

		if (seen->pid == header->pid && seen->time_ns >= header->start_ns) {
			json_set_exit_status(object, seen->wait_status);
			return;
		}
	}
}

static json_t *of_process(const struct snapshot *snapshot, const struct stats_copy *process,
                          const struct child_outcome *outcome)
{
	const struct stats_header *header = process->header;
	json_t *object = json_object();
	json_t *devices = json_array();

	set(object, "pid", json_integer(process->pid));
	set(object, "program", json_of_text(header->program));
	set(object, "command_line", json_of_text(header->command_line));
	set(object, "rank", number_if(header->has_rank, header->rank));
	add_exit_status(object, process, outcome);
	for (unsigned i = 0; i < header->device_count; i++)
		json_array_append_new(devices, json_of_text(header->devices[i]));
	set(object, "devices", devices);
	set(object, "data_path", json_string(process_data_path(header)));
	set(object, "placed_directly", number(header->direct.placed));
	add_counters(object, process);
	add_listeners(object, process);
	add_history(object, snapshot, process);
	explanation_add_to_json(object, process);
	return object;
}

static json_t *of_rule(const struct snapshot_rule *rule, bool with_injected)
{
	static const char *const origins[ORIGIN_COUNT] = { "settings", "injected", "host" };

	return json_pack("{so ss so sb}", "rule", json_of_text(rule->text), "origin",
	                 origins[rule->origin], "firings", number(rule->firings), "required",
	                 rule_had_to_fire(rule, with_injected));
}

static json_t *of_host_fault(const struct host_fault *fault)
{
	uint64_t left_ns = fault->end_ns - min_u64(clock_now_ns(), fault->end_ns);

	return json_pack("{so so so}", "rule", json_of_text(fault->rule), "device",
	                 fault->device[0] ? json_of_text(fault->device) : json_null(),
	                 "remaining_ns", number_if(fault->end_ns != TIME_NEVER, left_ns));
}

json_t *json_of_document(const char *format)
{
	return json_pack("{ss si ss}", "format", format, "version", FORMAT_VERSION, "shadownic",
	                 SHADOWNIC_VERSION);
}

void json_add_snapshot(json_t *document, const struct snapshot *snapshot,
                       const struct child_outcome *outcome)
{
	json_t *rules = json_array();
	json_t *host_faults = json_array();
	json_t *processes = json_array();

	for (unsigned i = 0; i < snapshot->rule_count; i++)
		json_array_append_new(rules, of_rule(&snapshot->rules[i], !outcome));
	for (unsigned i = 0; i < snapshot->host_fault_count; i++)
		json_array_append_new(host_faults, of_host_fault(&snapshot->host_faults[i]));
	for (unsigned i = 0; i < snapshot->process_count; i++)
		json_array_append_new(processes,
		                      of_process(snapshot, &snapshot->processes[i], outcome));
	set(document, "faults", rules);
	set(document, "host_faults", host_faults);
	set(document, "processes", processes);
	set(document, "processes_omitted", number(snapshot->processes_omitted));
}
