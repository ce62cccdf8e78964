#include "tool/explore/trace/frames.h"

#include <stdio.h>
#include <string.h>

#include "tool/common/json.h"
#include "tool/common/library.h"
#include "util/base.h"

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

enum code_owner frames_owner_of(const char *module)
{
	static const char *const runtime[] = {
		"libc.so",     "libm.so",    "libpthread.so", "libgcc_s.so",  "libstdc++.so",
		"libc++.so",   "libc++abi.", "ld-linux",      "libasan.so",   "libtsan.so",
		"libubsan.so", "[vdso",      "libibverbs.so", "librdmacm.so",
	};

	if (!module)
		return CODE_SYSTEM;
	if (library_is_ours(module))
		return CODE_OURS;
	for (size_t i = 0; i < ARRAY_SIZE(runtime); i++) {
		if (starts_with(basename(module), runtime[i]))
			return CODE_SYSTEM;
	}
	return CODE_PROGRAM;
}

void frames_add(struct frames *frames, const char *module, uint64_t offset, bool is_interrupted)
{
	struct source_frame sources[SYMBOLS_MAX_INLINED] = { { .function = "?" } };
	enum code_owner owner = frames_owner_of(module);
	unsigned count = 1;

	if (owner == CODE_PROGRAM)
		count = symbols_resolve(module, offset, sources);
	else if (module && *module == '/')
		sources[0].function = symbols_name(module, offset);
	for (unsigned i = 0; i < count && frames->count < MAX_FRAMES; i++) {
		frames->at[frames->count++] = (struct frame){
			.source = sources[i],
			.module = module,
			.owner = symbols_is_system_header(&sources[i]) ? CODE_SYSTEM : owner,
			.is_interrupted = is_interrupted && i == 0,
		};
	}
}

void frames_drop(struct frames *frames, unsigned count)
{
	frames->count -= count;
	memmove(frames->at, frames->at + count, frames->count * sizeof(frames->at[0]));
}

unsigned frames_find_program(const struct frames *frames)
{
	unsigned index = 0;

	while (index < frames->count && frames->at[index].owner != CODE_PROGRAM)
		index++;
	return index;
}

const char *frames_callee(const struct frames *frames)
{
	unsigned index = frames_find_program(frames);

	if (index == 0 || index == frames->count)
		return NULL;

	const struct frame *callee = &frames->at[index - 1];
	const char *name = callee->source.function;

	/* After a tail call, the name is that of an inner function. */
	if (callee->owner == CODE_OURS)
		return starts_with(name, "ibv_") || starts_with(name, "rdma_") ? name : NULL;
	if (strstr(name, "new_sem_wait"))
		return "sem_wait";
	if (strpbrk(name, "+?"))
		return NULL;
	return starts_with(name, "__libc_") ? name + strlen("__libc_") : name + strspn(name, "_");
}

static json_t *frame_to_json(const struct frame *frame)
{
	const char *file = symbols_short_file(&frame->source);

	return json_pack("{so so so so}", "function", json_of_text(frame->source.function), "file",
	                 file ? json_of_text(file) : json_null(), "line",
	                 file ? json_integer(frame->source.line) : json_null(), "module",
	                 frame->module ? json_of_text(basename(frame->module)) : json_null());
}

json_t *frames_place_to_json(const struct frames *frames)
{
	unsigned index = frames_find_program(frames);

	return index < frames->count ? frame_to_json(&frames->at[index]) : json_null();
}

json_t *frames_to_json(const struct frames *frames, const char *callee)
{
	json_t *list = json_array();

	if (callee)
		json_array_append_new(list,
		                      frame_to_json(&(struct frame){ .source.function = callee }));
	for (unsigned i = 0; i < frames->count; i++) {
		const struct frame *frame = &frames->at[i];

		if (frame->owner != CODE_PROGRAM)
			continue;
		json_array_append_new(list, frame_to_json(frame));
		if (strcmp(frame->source.function, "main") == 0)
			break;
	}
	return list;
}

const char *frame_describe(const json_t *frame, char *text, size_t size)
{
	const char *function = json_string_value(json_object_get(frame, "function"));
	const char *file = json_string_value(json_object_get(frame, "file"));

	if (file)
		(void)snprintf(text, size, "%s (%s:%d)", function, file,
		               (int)json_integer_value(json_object_get(frame, "line")));
	else
		(void)snprintf(text, size, "%s", function ? function : "an unknown place");
	return text;
}
