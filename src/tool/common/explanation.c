/*
 * Writes a process's diagnosis as text or JSON, with its stacks resolved to source lines.
 *
 * A stack is stored as lines of text: a caption, and then for each frame STATS_FRAME_MARK, an
 * offset in hexadecimal and a module's path.
 */
#include "tool/common/explanation.h"

#include <stdio.h>

#include "tool/common/json.h"
#include "tool/common/memory.h"
#include "tool/common/symbols.h"

struct stack_reader {
	void (*on_caption)(const char *caption, void *context);
	void (*on_frame)(const struct source_frame *frame, const char *module, uint64_t offset,
	                 void *context);
	void *context;
};

/* Returns false for main()'s frame, since only the C library's frames follow it. */
static bool read_frame(const char *line, const struct stack_reader *reader)
{
	struct source_frame frames[SYMBOLS_MAX_INLINED];
	char *module;
	/* The line has a return address, and the call is at the byte before. */
	uint64_t offset = strtoull(line, &module, 16) - 1;
	unsigned count = *module++ == ' ' ? symbols_resolve(module, offset, frames) : 0;

	for (unsigned i = 0; i < count; i++)
		if (!symbols_is_system_header(&frames[i]))
			reader->on_frame(&frames[i], module, offset, reader->context);
	return count == 0 || strcmp(frames[count - 1].function, "main") != 0;
}

static void read_stacks(const char *stacks, const struct stack_reader *reader)
{
	char *copy = memory_or_exit(strdup(stacks ? stacks : ""));
	bool wants_frames = false;

	/* Each caption starts a stack, whose frames are read up to main(). */
	for (char *rest = copy, *line; (line = strsep(&rest, "\n")) && *line;) {
		if (*line != STATS_FRAME_MARK)
			reader->on_caption(line, reader->context);
		if (*line != STATS_FRAME_MARK || wants_frames)
			wants_frames = *line != STATS_FRAME_MARK || read_frame(line + 1, reader);
	}
	free(copy);
}

struct printer {
	void (*print)(const char *line);
};

static void print_caption(const char *caption, void *printer)
{
	char line[MESSAGE_SIZE];

	(void)snprintf(line, sizeof(line), "  %s", caption);
	((struct printer *)printer)->print(line);
}

static void print_frame(const struct source_frame *frame, const char *module, uint64_t offset,
                        void *printer)
{
	char line[2 * MESSAGE_SIZE];

	if (frame->file)
		(void)snprintf(line, sizeof(line), "    %.400s (%s:%u)", frame->function,
		               symbols_short_file(frame), frame->line);
	else
		(void)snprintf(line, sizeof(line), "    %.400s (%s+%#jx)", frame->function, module,
		               (uintmax_t)offset);
	((struct printer *)printer)->print(line);
}

void explanation_print_stacks(const struct diagnosis *diagnosis, void (*print)(const char *line))
{
	read_stacks(diagnosis->stacks,
	            &(struct stack_reader){ .on_caption = print_caption,
	                                    .on_frame = print_frame,
	                                    .context = &(struct printer){ print } });
}

static void add_caption(const char *caption, void *stacks)
{
	json_array_append_new(stacks,
	                      json_pack("{so s[]}", "caption", json_of_text(caption), "frames"));
}

static void add_frame(const struct source_frame *frame, const char *module, uint64_t offset,
                      void *stacks)
{
	json_t *stack = json_array_get(stacks, json_array_size(stacks) - 1);

	json_array_append_new(
		json_object_get(stack, "frames"),
		json_pack("{so so so so sI}", "function", json_of_text(frame->function), "file",
	                  frame->file ? json_of_text(frame->file) : json_null(), "line",
	                  frame->file ? json_integer(frame->line) : json_null(), "module",
	                  json_of_text(module), "offset", (json_int_t)offset));
}

struct listing {
	json_t *array;
	uint64_t start_ns;
};

static void add_diagnosis(const struct diagnosis *diagnosis, void *context)
{
	const struct listing *listing = context;
	uint64_t time_ns = diagnosis->time_ns - min_u64(listing->start_ns, diagnosis->time_ns);
	const struct misuse_type_info *misuse = diagnosis->misuse;
	json_t *stacks = json_array();

	read_stacks(diagnosis->stacks, &(struct stack_reader){ .on_caption = add_caption,
	                                                       .on_frame = add_frame,
	                                                       .context = stacks });
	json_array_append_new(listing->array,
	                      json_pack("{ss ss? so so sI sI so}", "kind",
	                                explanation_kind_names[diagnosis->kind], "type",
	                                misuse ? misuse->name : NULL, "can_fail",
	                                misuse ? json_boolean(misuse->can_fail) : json_null(),
	                                "text", json_of_text(diagnosis->message), "count",
	                                (json_int_t)diagnosis->count, "time_ns",
	                                (json_int_t)time_ns, "stacks", stacks));
}

void explanation_add_to_json(json_t *object, const struct stats_copy *process)
{
	const struct stats_header *header = process->header;
	struct listing listing = { .array = json_array(), .start_ns = header->start_ns };
	json_t *objects = json_object();

	for (unsigned type = 0; type < OBJECT_TYPE_COUNT; type++)
		json_object_set_new(objects, object_type_names[type].key,
		                    json_integer(header->objects[type].live));
	diagnose(process, add_diagnosis, &listing);
	json_object_set_new(object, "objects", objects);
	json_object_set_new(object, "diagnosis", listing.array);
	json_object_set_new(object, "diagnosis_omitted",
	                    json_integer((json_int_t)header->messages_omitted));
}
