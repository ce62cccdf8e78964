/* Writes findings as JSON, for --json and --state, and reads them back from a state file. */
#include "tool/explore/report/finding_json.h"

#include <sys/wait.h>

#include "tool/common/json.h"
#include "tool/explore/report/timeline_json.h"

#define UNCONFIRMED "unconfirmed"

const char *const finding_list_names[LIST_COUNT] = {
	[LIST_FINDINGS] = "findings",
	[LIST_WAITING] = "waiting",
	[LIST_NOTES] = "notes",
};

static void set(json_t *object, const char *key, json_t *value)
{
	json_object_set_new(object, key, value);
}

static json_t *text_or_null(const char *text)
{
	return text ? json_of_text(text) : json_null();
}

void json_set_test_ending(json_t *object, bool has_status, int wait_status)
{
	set(object, "exit_status",
	    has_status && WIFEXITED(wait_status) ? json_integer(WEXITSTATUS(wait_status))
	                                         : json_null());
	set(object, "exit_signal",
	    has_status && WIFSIGNALED(wait_status) ? json_integer(WTERMSIG(wait_status))
	                                           : json_null());
}

static json_t *frame_to_json(const struct frame *frame)
{
	if (!frame)
		return json_null();
	return json_pack("{so so so so}", "function", json_of_text(frame->source.function), "file",
	                 text_or_null(frame->source.file), "line",
	                 frame->source.file ? json_integer(frame->source.line) : json_null(),
	                 "module", text_or_null(frame->module ? basename(frame->module) : NULL));
}

static json_t *frames_to_json(const struct frame_list *frames)
{
	json_t *array = json_array();

	for (unsigned i = 0; i < frames->count; i++)
		json_array_append_new(array, frame_to_json(&frames->at[i]));
	return array;
}

static json_t *location_to_json(const struct fault_location *location)
{
	if (!location)
		return json_null();
	return json_pack("{so so ss sI sI so so}", "program", json_of_text(location->program),
	                 "command_line", json_of_text(location->command_line), "verb",
	                 location->verb, "use", (json_int_t)location->use, "uses",
	                 (json_int_t)location->uses, "at",
	                 frame_to_json(location->frames.count ? location->frames.at : NULL),
	                 "frames", frames_to_json(&location->frames));
}

static void add_leak(json_t *entry, const struct observation *leak)
{
	json_t *objects = json_object();
	json_t *created = json_array();

	for (unsigned type = 0; type < OBJECT_TYPE_COUNT; type++) {
		if (leak->objects[type])
			set(objects, object_type_names[type].key,
			    json_integer(leak->objects[type]));
	}
	for (unsigned i = 0; i < leak->created_count; i++)
		json_array_append_new(created, frames_to_json(&leak->created[i]));
	set(entry, "objects", objects);
	set(entry, "created", created);
}

static void add_observation(json_t *entry, const struct observation *observation)
{
	json_t *threads = json_array();
	json_t *diagnosis = json_array();

	for (unsigned i = 0; i < observation->thread_count; i++) {
		const struct thread_report *thread = &observation->threads[i];

		json_array_append_new(threads, json_pack("{si sb so so}", "id", thread->id,
		                                         "spinning", thread->is_spinning, "calling",
		                                         text_or_null(thread->calling), "frames",
		                                         frames_to_json(&thread->frames)));
	}
	for (unsigned i = 0; i < observation->diagnosis_count; i++)
		json_array_append_new(diagnosis, json_of_text(observation->diagnosis[i]));
	set(entry, "cause", json_of_text(observation->cause));
	set(entry, "program", json_of_text(observation->program));
	set(entry, "command_line", json_of_text(observation->command_line));
	set(entry, "pid", json_integer(observation->pid));
	set(entry, "at", frame_to_json(observation->at));
	set(entry, "threads", threads);
	set(entry, "diagnosis", diagnosis);
	set(entry, "error_frames", frames_to_json(&observation->error_frames));
	if (observation->former_id)
		set(entry, "former_id", json_string(observation->former_id));
	if (observation->timeline)
		set(entry, "timeline", timeline_to_json(observation->timeline));
	if (observation->signal)
		set(entry, "signal", json_integer(observation->signal));
	if (observation->sanitizer)
		set(entry, "sanitizer", json_of_text(observation->sanitizer));
	if (observation->type == OBSERVED_LEAK)
		add_leak(entry, observation);
}

static json_t *finding_to_json(const struct finding *finding)
{
	const struct observation *observation = &finding->observation;
	json_t *entry = json_pack(
		"{ss ss sb}", "id", observation->id, "type",
		finding->is_unconfirmed ? UNCONFIRMED : observation_types[observation->type].name,
		"known", finding->is_known);

	add_observation(entry, observation);
	if (observation->type == OBSERVED_LEAK)
		set(entry, "in_set_up", json_boolean(finding->is_setup_leak));
	set(entry, "fault", text_or_null(finding->rules));
	set(entry, "strict_only", json_boolean(finding->is_strict_only));
	set(entry, "struck", location_to_json(finding->location));
	json_set_test_ending(entry, finding->has_status, finding->wait_status);
	set(entry, "output", json_of_text(finding->output));
	set(entry, "runs", json_integer(finding->runs));
	set(entry, "replay", json_of_text(finding->replay));
	return entry;
}

json_t *finding_list_to_json(const struct finding_list *list)
{
	json_t *array = json_array();

	for (unsigned i = 0; i < list->count; i++)
		json_array_append_new(array, finding_to_json(list->at[i]));
	return array;
}

/* Reading. A field that must be a string and is not makes the whole list invalid. */
struct reader {
	bool is_valid;
};

static const char *read_optional_text(json_t *object, const char *key)
{
	return arena_text(json_string_value(json_object_get(object, key)));
}

static const char *read_text(struct reader *reader, json_t *object, const char *key)
{
	const char *text = read_optional_text(object, key);

	reader->is_valid &= text != NULL;
	return text ? text : "";
}

static json_int_t read_number(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static bool read_flag(json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static struct frame read_frame(struct reader *reader, json_t *object)
{
	return (struct frame){ .source = { .function = read_text(reader, object, "function"),
		                           .file = read_optional_text(object, "file"),
		                           .line = (unsigned)read_number(object, "line") },
		               .module = read_optional_text(object, "module") };
}

static struct frame_list read_frames(struct reader *reader, json_t *array)
{
	struct frame_list frames = { 0 };

	for (size_t i = 0; i < json_array_size(array); i++)
		ARENA_APPEND(frames.at, frames.count, read_frame(reader, json_array_get(array, i)));
	return frames;
}

static const struct fault_location *read_location(struct reader *reader, json_t *object)
{
	if (!json_is_object(object))
		return NULL;

	struct fault_location location = {
		.program = read_text(reader, object, "program"),
		.command_line = read_text(reader, object, "command_line"),
		.verb = read_text(reader, object, "verb"),
		.use = (uint64_t)read_number(object, "use"),
		.uses = (uint64_t)read_number(object, "uses"),
		.frames = read_frames(reader, json_object_get(object, "frames")),
	};

	return arena_copy(&location, sizeof(location));
}

static void read_stacks(struct reader *reader, json_t *entry, struct observation *observation)
{
	json_t *item;
	size_t index;

	if (json_is_object(json_object_get(entry, "at"))) {
		struct frame at = read_frame(reader, json_object_get(entry, "at"));

		observation->at = arena_copy(&at, sizeof(at));
	}
	json_array_foreach(json_object_get(entry, "threads"), index, item) {
		struct thread_report thread = {
			(pid_t)read_number(item, "id"), read_flag(item, "spinning"),
			read_optional_text(item, "calling"),
			read_frames(reader, json_object_get(item, "frames"))
		};

		ARENA_APPEND(observation->threads, observation->thread_count, thread);
	}
	json_array_foreach(json_object_get(entry, "created"), index, item)
		ARENA_APPEND(observation->created, observation->created_count,
		             read_frames(reader, item));
	observation->error_frames = read_frames(reader, json_object_get(entry, "error_frames"));
}

static void read_observation(struct reader *reader, json_t *entry, struct observation *observation)
{
	json_t *item;
	size_t index;

	*observation = (struct observation){
		.id = read_text(reader, entry, "id"),
		.former_id = read_optional_text(entry, "former_id"),
		.cause = read_text(reader, entry, "cause"),
		.program = read_text(reader, entry, "program"),
		.command_line = read_text(reader, entry, "command_line"),
		.pid = (pid_t)read_number(entry, "pid"),
		.signal = (int)read_number(entry, "signal"),
		.sanitizer = read_optional_text(entry, "sanitizer"),
		.timeline = timeline_from_json(json_object_get(entry, "timeline")),
	};
	observation->type = observation_type_of_id(observation->id);
	reader->is_valid &= observation->type != OBSERVATION_TYPE_COUNT;
	json_array_foreach(json_object_get(entry, "diagnosis"), index, item) {
		if (json_is_string(item))
			ARENA_APPEND(observation->diagnosis, observation->diagnosis_count,
			             arena_text(json_string_value(item)));
	}
	for (unsigned type = 0; type < OBJECT_TYPE_COUNT; type++)
		observation->objects[type] = (uint32_t)read_number(
			json_object_get(entry, "objects"), object_type_names[type].key);
	read_stacks(reader, entry, observation);
}

bool finding_list_from_json(json_t *array, struct finding_list *list)
{
	struct reader reader = { .is_valid = json_is_array(array) };
	json_t *entry;
	size_t index;

	json_array_foreach(array, index, entry) {
		struct finding *finding = arena_allocate(sizeof(*finding));
		int signal = (int)read_number(entry, "exit_signal") & 0x7f;

		*finding = (struct finding){
			.is_unconfirmed =
				strcmp(read_text(&reader, entry, "type"), UNCONFIRMED) == 0,
			.is_setup_leak = read_flag(entry, "in_set_up"),
			.rules = read_optional_text(entry, "fault"),
			.is_strict_only = read_flag(entry, "strict_only"),
			.location = read_location(&reader, json_object_get(entry, "struck")),
			.replay = read_text(&reader, entry, "replay"),
			.output = read_text(&reader, entry, "output"),
			.has_status =
				signal || json_is_integer(json_object_get(entry, "exit_status")),
			.wait_status =
				W_EXITCODE((int)read_number(entry, "exit_status") & 0xff, signal),
			.runs = (unsigned)read_number(entry, "runs"),
		};
		read_observation(&reader, entry, &finding->observation);
		ARENA_APPEND(list->at, list->count, finding);
	}
	return reader.is_valid;
}
