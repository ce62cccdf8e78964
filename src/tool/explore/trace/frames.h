/* Stacks in terms of the source, and whose code each frame is. */
#pragma once

#include <stddef.h>

#include "tool/common/symbols.h"

enum {
	MAX_FRAMES = 96
};

enum code_owner {
	CODE_PROGRAM,
	CODE_SYSTEM, /* the runtime libraries, and inline functions of system headers */
	CODE_OURS,
};

struct frame {
	struct source_frame source;
	const char *module; /* NULL for code in no file */
	uint64_t offset;    /* in the module; 0 for a frame of Python */
	enum code_owner owner;
	bool is_interrupted; /* by a signal; the frames before this one are its handler's */
};

/* Innermost first. It starts out zeroed. */
struct frames {
	unsigned count;
	struct frame at[MAX_FRAMES];
};

/* Frames as users see them, innermost first. They and their strings are in an arena. */
struct frame_list {
	struct frame *at;
	unsigned count;
};

enum code_owner frames_owner_of(const char *module);

/* Adds the next address outwards. `module` must outlive the frames. */
void frames_add(struct frames *frames, const char *module, uint64_t offset, bool is_interrupted);

/*
 * Reads one stack of a misuse, with its caption: see STATS_FRAME_MARK. Returns the text of the
 * next, or NULL.
 */
const char *frames_parse_stack(const char *text, struct frames *frames);

/* Leaves out the first `count`. */
void frames_drop(struct frames *frames, unsigned count);

/* The index of the innermost frame that is the program's, or `count`. */
unsigned frames_find_program(const struct frames *frames);

/* The name under which the program knows what it was calling, or NULL. */
const char *frames_callee(const struct frames *frames);

/* Copies the program's frames, up to main(). `callee`, unless it is NULL, becomes the first. */
struct frame_list frames_copy_program(const struct frames *frames, const char *callee);

/* Copies the program's innermost frame. Returns NULL if there is none. */
const struct frame *frames_copy_innermost(const struct frames *frames);

/* A hash of the functions' names, which changes neither with line numbers nor with recursion. */
uint64_t frames_hash(const struct frame *frames, unsigned count);

/* "function (file:line)", in the arena. `frame` may be NULL. */
const char *frame_describe(const struct frame *frame);

/* The same, with a C++ name cut down to its last class and its function. */
const char *frame_describe_briefly(const struct frame *frame);

/* Leaves out template arguments, parameters, a return type, and all scopes but the last. */
const char *function_name_briefly(const char *function);
