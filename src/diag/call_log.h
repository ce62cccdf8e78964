/* Writes this process's trail for `shadownic explore`: see diag/call_log_file.h. */
#pragma once

#include "fault/faults.h"

/* Starts it, if explore wants one. Returns whether there is one. A forked child calls it anew. */
bool trail_start(void);

/* The hook for each call and each send WR. */
void trail_note_visit(void *context, const struct fault_site *site);

void trail_note_firing(void);
