/*
 * Records this process's steps while `explore --html` replays a finding. Recording takes no lock,
 * so any layer may do it under any lock, and in a signal handler.
 */
#pragma once

#include "diag/timeline_file.h"
#include "util/base.h"

extern struct timeline_file *timeline_file; /* NULL unless steps are recorded */

/* `file` is zeroed, or NULL to record nothing. A forked child calls it anew. */
void timeline_start(struct timeline_file *file);

COLD void timeline_add(struct step step);

static inline bool timeline_is_on(void)
{
	return unlikely(timeline_file);
}

/* Takes the fields of a struct step, and evaluates them only if steps are recorded. */
#define TIMELINE_NOTE(...) (timeline_is_on() ? timeline_add((struct step){ __VA_ARGS__ }) : (void)0)
