/* Stacks in terms of the source, and whose code each frame is. */
#pragma once

#include <jansson.h>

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
	enum code_owner owner;
	bool is_interrupted; /* by a signal, whose handler the frames before it are */
};

/* Innermost first. It starts out zeroed. */
struct frames {
	unsigned count;
	struct frame at[MAX_FRAMES];
};

enum code_owner frames_owner_of(const char *module);

/* Adds the next address outwards. `module` must outlive the frames. */
void frames_add(struct frames *frames, const char *module, uint64_t offset, bool is_interrupted);

/* Leaves out the first `count`. */
void frames_drop(struct frames *frames, unsigned count);

/* The index of the innermost frame that is the program's, or `count`. */
unsigned frames_find_program(const struct frames *frames);

/* The name under which the program knows what it was calling, or NULL. */
const char *frames_callee(const struct frames *frames);

/* The program's innermost frame, or null. */
json_t *frames_place_to_json(const struct frames *frames);

/* What a user needs of them: the program's, after `callee` if that is not NULL. */
json_t *frames_to_json(const struct frames *frames, const char *callee);

/* A frame from those two as "function (file:line)", in `text`. */
const char *frame_describe(const json_t *frame, char *text, size_t size);
