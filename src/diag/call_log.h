/* Writes this process's call log for `shadownic explore`: see diag/call_log_file.h. */
#pragma once

#include "diag/explain.h"
#include "fault/faults.h"

/* Starts it, if explore wants one. Returns whether there is one. A forked child calls it anew. */
bool call_log_start(void);

/* The hook for each call and each send WR. */
void call_log_note_visit(void *owner, const struct fault_context *context);

void call_log_note_firing(void);

/* The calling thread is reading an error: a completion, a verb's result or an event. */
void call_log_note_error(struct error_facts facts);
/* The same, for an event that tells of an error. */
void call_log_note_error_event(void);
