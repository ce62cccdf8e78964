/*
 * Turns a stack's addresses into frames with function names and lines, and says whose code each is:
 * the program's, the system's or shadownic's.
 */
#include "tool/explore/trace/frames.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diag/stats_file.h"
#include "tool/common/library.h"
#include "tool/explore/arena.h"
#include "tool/explore/hash_set.h"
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
			.offset = offset,
			.owner = symbols_is_system_header(&sources[i]) ? CODE_SYSTEM : owner,
			.is_interrupted = is_interrupted && i == 0,
		};
	}
}

const char *frames_parse_stack(const char *text, struct frames *frames)
{
	frames->count = 0;
	while ((text = strchr(text, '\n')) && *++text == STATS_FRAME_MARK) {
		char *module;
		uint64_t offset = strtoull(text + 1, &module, 16);

		module += *module == ' ';
		frames_add(frames, arena_format("%.*s", (int)strcspn(module, "\n"), module),
		           offset - 1, false);
	}
	return text;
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

static struct frame copy_frame(const struct frame *frame)
{
	struct frame copy = *frame;

	copy.source.function = arena_text(frame->source.function);
	copy.source.file = arena_text(symbols_short_file(&frame->source));
	copy.module = arena_text(frame->module);
	return copy;
}

struct frame_list frames_copy_program(const struct frames *frames, const char *callee)
{
	struct frame_list list = { arena_allocate((frames->count + 1) * sizeof(struct frame)), 0 };

	if (callee)
		list.at[list.count++].source.function = arena_text(callee);
	for (const struct frame *frame = frames->at; frame < frames->at + frames->count; frame++) {
		if (frame->owner != CODE_PROGRAM)
			continue;
		list.at[list.count++] = copy_frame(frame);
		if (frame->offset && strcmp(frame->source.function, "main") == 0)
			break;
	}
	return list;
}

const struct frame *frames_copy_innermost(const struct frames *frames)
{
	unsigned index = frames_find_program(frames);

	if (index == frames->count)
		return NULL;

	struct frame copy = copy_frame(&frames->at[index]);

	return arena_copy(&copy, sizeof(copy));
}

uint64_t frames_hash(const struct frame *frames, unsigned count)
{
	uint64_t hash = 0;

	for (unsigned i = 0; i < count; i++) {
		const char *function = frames[i].source.function;

		hash = hash_of_pair(hash, hash_of_text(function));
		/* Skip a recursion, so that its depth does not change the hash. */
		for (unsigned outer = i + 1; outer < count; outer++) {
			if (strcmp(frames[outer].source.function, function) == 0)
				i = outer;
		}
	}
	return hash;
}

static const char *describe(const struct frame *frame, const char *function)
{
	return frame->source.file ? arena_format("%s (%s:%u)", function, frame->source.file,
	                                         frame->source.line)
	                          : function;
}

const char *frame_describe(const struct frame *frame)
{
	return frame ? describe(frame, frame->source.function) : "an unknown function";
}

const char *function_name_briefly(const char *function)
{
	char *name = arena_text(function);
	const char *scopes[2] = { name, name }; /* where the last two parts of the name start */
	char *end = name;
	int depth = 0; /* in <> and (), whose contents are dropped */

	for (const char *letter = function; *letter; letter++) {
		if (depth == 0 && starts_with(letter, "operator") &&
		    (end == name || strchr(": ", end[-1]))) {
			end = mempcpy(end, letter, strlen(letter));
			break;
		}
		depth += *letter == '<' || *letter == '(';
		if (depth == 0)
			*end++ = *letter;
		depth -= depth && (*letter == '>' || *letter == ')');
		if (depth == 0 && *letter == ' ' && !starts_with(letter, " const"))
			scopes[0] = scopes[1] = end;
		if (depth == 0 && *letter == ':' && letter > function && letter[-1] == ':') {
			scopes[0] = scopes[1];
			scopes[1] = end;
		}
	}
	*end = '\0';
	return scopes[0] + strspn(scopes[0], ":");
}

const char *frame_describe_briefly(const struct frame *frame)
{
	if (!frame || !frame->offset || !strpbrk(frame->source.function, ":<"))
		return frame_describe(frame);
	return describe(frame, function_name_briefly(frame->source.function));
}
