/* Reads the report of `shadownic vm`. docs/report.md describes its `guest` object. */
#include "tool/explore/guest/report.h"

#include <sys/wait.h>

#include "tool/common/json.h"
#include "tool/explore/judge/observation.h"

/* In ids, and where a finding names its program. */
#define PROGRAM "kernel"

/* Who is to blame for a stuck task. Of several tasks, that with the highest value is shown. */
enum blame {
	BLAME_NOT_STUCK,
	/* It waits outside any module, and so most likely for a lock or a work item. */
	BLAME_OTHER_TASK,
	/* It waits for a MAD, which a driver must complete only once the device is removed. */
	BLAME_SILENT_DEVICE,
	BLAME_TASK,
};

struct reading {
	const struct run_order *order;
	struct outcome *outcome;
	const char *kernel;    /* such as "Linux 6.17.8" */
	bool is_device_silent; /* it has stopped completing MADs, and has not said so */
};

static const char *text_of(json_t *value)
{
	return json_is_string(value) ? arena_text(json_string_value(value)) : "";
}

static const char *text_at(json_t *object, const char *key)
{
	return text_of(json_object_get(object, key));
}

static bool has_fired(json_t *faults, const struct fault_rule *rule)
{
	json_t *entry;
	size_t index;

	json_array_foreach(faults, index, entry) {
		if (strcmp(text_at(entry, "rule"), rule->text) == 0 &&
		    json_integer_value(json_object_get(entry, "firings")) > 0)
			return true;
	}
	return false;
}

static void read_firings(struct reading *reading, json_t *faults)
{
	struct outcome *outcome = reading->outcome;
	const char *rules = reading->order->rules;
	struct fault_rule_list list = { 0 };
	struct parse_error why;

	outcome->has_fired_all = !rules || fault_rule_list_parse(&list, rules, &why) == 0;
	for (unsigned i = 0; i < list.count; i++) {
		bool fired = has_fired(faults, &list.rules[i]);
		enum fault_kind kind = list.rules[i].kind;

		reading->is_device_silent |=
			fired && (kind == FAULT_GSI_LOST || kind == FAULT_DEVICE_FATAL);
		outcome->has_fired_any |= fired;
		outcome->has_fired_all &= fired || list.rules[i].optional;
	}
	fault_rule_list_free(&list);
}

static void read_places(const struct reading *reading, json_t *places)
{
	struct process_report *process = arena_allocate(sizeof(*process));
	json_t *entry;
	size_t index;

	process->program = PROGRAM;
	process->command_line = reading->kernel;
	json_array_foreach(places, index, entry) {
		json_int_t count = json_integer_value(json_object_get(entry, "count"));
		struct call_site site = { .process = process,
			                  .place = text_at(entry, "name"),
			                  .uses = (uint64_t)count };

		site.exact_hash = site.loose_hash = hash_of_text(site.place);
		if (count > 0)
			ARENA_APPEND(process->sites, process->site_count, site);
	}
	process->has_device = process->site_count;
	reading->outcome->processes = process;
	reading->outcome->process_count = 1;
}

/* From the kernel's own form, such as "cma_remove_one+0x1f4/0x230 [rdma_cm]". */
static struct frame parse_frame(const char *line)
{
	const char *module = strchr(line, '[');

	return (struct frame){
		.source.function = arena_format("%.*s", (int)strcspn(line, "+ "), line),
		.module = module ? arena_format("%.*s", (int)strcspn(module + 1, " ]"), module + 1)
		                 : NULL,
	};
}

static void add_stack(struct observation *observation, json_t *finding)
{
	struct thread_report thread = { 0 };
	json_t *line;
	size_t index;

	json_array_foreach(json_object_get(finding, "stack"), index, line)
		ARENA_APPEND(thread.frames.at, thread.frames.count, parse_frame(text_of(line)));
	ARENA_APPEND(observation->threads, observation->thread_count, thread);
}

static struct observation *observe(const struct reading *reading, enum observation_type type,
                                   const char *group, const char *cause)
{
	struct observation_list *list = &reading->outcome->observations;
	struct observation observation = { .type = type,
		                           .id = observation_group_id(type, PROGRAM, group),
		                           .is_suspected = observation_types[type].can_be_finding,
		                           .cause = cause,
		                           .program = PROGRAM,
		                           .command_line = reading->kernel,
		                           .is_struck = true };

	if (observation_find(list, observation.id))
		return NULL;
	ARENA_APPEND(list->at, list->count, arena_copy(&observation, sizeof(observation)));
	return list->at[list->count - 1];
}

static const char *cause_of(enum observation_type type, json_t *finding)
{
	const char *function = text_at(finding, "function");
	const char *title = text_at(finding, "title");

	if (observation_types[type].is_stall || !*function)
		return title;
	return arena_format("the kernel %s in %s (%s)",
	                    type == OBSERVED_CRASH ? "crashes" : "warns", function, title);
}

/* Returns NULL if the run has shown the same before. */
static struct observation *observe_finding(const struct reading *reading,
                                           enum observation_type type, json_t *finding)
{
	struct frame at = { .source.function = text_at(finding, "function") };
	struct observation *observation =
		observe(reading, type, at.source.function, cause_of(type, finding));
	json_t *line;
	size_t index;

	if (!observation)
		return NULL;
	observation->at = *at.source.function ? arena_copy(&at, sizeof(at)) : NULL;
	observation->is_certain = !observation_types[type].is_stall;
	add_stack(observation, finding);
	json_array_foreach(json_object_get(finding, "owed"), index, line)
		ARENA_APPEND(observation->diagnosis, observation->diagnosis_count, text_of(line));
	return observation;
}

static bool is_of_kind(json_t *finding, const char *kind)
{
	return strcmp(text_at(finding, "kind"), kind) == 0;
}

static bool has_frame(json_t *finding, const char *text)
{
	json_t *line;
	size_t index;

	json_array_foreach(json_object_get(finding, "stack"), index, line) {
		if (strstr(text_of(line), text))
			return true;
	}
	return false;
}

/* A task that was blocked when a trial's time ran out may be stuck, and a longer run will tell. */
static enum blame blame_of(const struct reading *reading, json_t *finding)
{
	const char *innermost = text_of(json_array_get(json_object_get(finding, "stack"), 0));
	bool was_cut_short = is_of_kind(finding, "timeout") && *text_at(finding, "function") &&
	                     reading->order->purpose == RUN_TRIAL;

	if (!is_of_kind(finding, "stuck") && !was_cut_short)
		return BLAME_NOT_STUCK;
	if (!parse_frame(innermost).module)
		return BLAME_OTHER_TASK;
	if (reading->is_device_silent && has_frame(finding, "cm_destroy_id") &&
	    !has_frame(finding, "ib_unregister_device"))
		return BLAME_SILENT_DEVICE;
	return BLAME_TASK;
}

/* The choice must not depend on the order of the tasks, which varies from run to run. */
static bool is_more_to_blame(const struct reading *reading, json_t *finding, json_t *other)
{
	if (blame_of(reading, finding) != blame_of(reading, other))
		return blame_of(reading, finding) > blame_of(reading, other);
	return strcmp(text_at(finding, "function"), text_at(other, "function")) < 0;
}

/* One bug often leaves several tasks stuck, so together they are one hang. */
static void observe_stuck_tasks(const struct reading *reading, json_t *findings)
{
	json_t *blamed = NULL;
	json_t *finding;
	size_t index;

	json_array_foreach(findings, index, finding) {
		if (is_more_to_blame(reading, finding, blamed))
			blamed = finding;
	}

	enum blame blame = blame_of(reading, blamed);

	if (blame == BLAME_NOT_STUCK)
		return;

	struct observation *stall = observe_finding(
		reading, blame == BLAME_SILENT_DEVICE ? OBSERVED_WAITING : OBSERVED_HANG, blamed);

	reading->outcome->is_stuck = true;
	json_array_foreach(findings, index, finding) {
		if (blame_of(reading, finding) != BLAME_NOT_STUCK && finding != blamed)
			add_stack(stall, finding);
	}
	if (reading->order->purpose == RUN_TRIAL &&
	    hash_set_has(&reading->order->history->ended_stalls, hash_of_text(stall->id))) {
		stall->is_suspected = false;
		stall->cause =
			arena_format("%s, where a longer run has seen the wait end", stall->cause);
	}
}

static void read_findings(const struct reading *reading, json_t *findings)
{
	struct outcome *outcome = reading->outcome;
	bool has_timed_out = false;
	json_t *finding;
	size_t index;

	json_array_foreach(findings, index, finding) {
		if (is_of_kind(finding, "oops"))
			observe_finding(reading, OBSERVED_CRASH, finding);
		else if (is_of_kind(finding, "warning"))
			observe_finding(reading, OBSERVED_WARNING, finding);
		has_timed_out |= is_of_kind(finding, "timeout");
	}
	observe_stuck_tasks(reading, findings);
	if (has_timed_out && !outcome->is_stuck)
		observe(reading, OBSERVED_SLOW, "",
		        "the guest's command has not ended, but no task is stuck in the kernel");
	outcome->is_stuck |= has_timed_out;
	/* As when the guest resets itself without a word, or QEMU dies. */
	if (reading->order->rules && !outcome->has_status && !json_array_size(findings))
		observe(reading, OBSERVED_FAILURE, "",
		        "the guest stops before its command has ended");
}

/* vm has printed each finding, as a title and indented lines. explore shows them itself. */
static const char *without_findings(const char *output)
{
	static const char *const openings[] = { "shadownic: warning: ", "shadownic: oops: ",
		                                "shadownic: stuck: ", "shadownic:  " };
	char *kept = arena_allocate(strlen(output) + 1);
	char *end = kept;

	for (size_t length; *output; output += length) {
		bool is_kept = true;

		length = strcspn(output, "\n");
		length += output[length] == '\n';
		for (size_t i = 0; i < ARRAY_SIZE(openings); i++)
			is_kept &= strncmp(output, openings[i], strlen(openings[i])) != 0;
		if (is_kept)
			end = mempcpy(end, output, length);
	}
	return kept;
}

static void judge_result(const struct reading *reading)
{
	const struct outcome *outcome = reading->outcome;
	int status = WEXITSTATUS(outcome->wait_status);

	if (outcome->wrong_line)
		observe(reading, OBSERVED_WRONG_RESULT, "",
		        arena_format("the test reports a wrong result (\"%.200s\")",
		                     outcome->wrong_line));
	else if (outcome->has_status && reading->order->config->wrong_exits[status])
		observe(reading, OBSERVED_WRONG_RESULT, "",
		        arena_format("the test reports a wrong result (exit status %d)", status));
}

void guest_report_read(const char *path, const struct run_order *order, struct outcome *outcome)
{
	json_t *document = json_load_file(path, 0, NULL);
	json_t *guest = json_object_get(document, "guest");
	json_t *status = json_object_get(guest, "command_status");
	struct reading reading = { .order = order,
		                   .outcome = outcome,
		                   .kernel = arena_format("Linux %s", text_at(guest, "kernel")) };

	read_firings(&reading, json_object_get(document, "faults"));
	if (guest) {
		/* vm's own status also tells of the kernel, and of rules that did not fire. */
		outcome->has_status = json_is_integer(status);
		if (outcome->has_status)
			outcome->wait_status =
				W_EXITCODE((int)json_integer_value(status) & 0xff, 0);
		read_findings(&reading, json_object_get(guest, "findings"));
		if (outcome->observations.count && outcome->observations.at[0]->thread_count)
			outcome->output = without_findings(outcome->output);
		judge_result(&reading);
	}
	if (order->purpose == RUN_CLEAN)
		read_places(&reading, json_object_get(guest, "places"));
	json_decref(document);
}
