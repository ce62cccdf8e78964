/*
 * The diagnostic log. It keeps the messages of diag/explain.h in this process's stats file, and
 * prints them under --explain. It keeps the first few and the last few messages of each kind, and
 * counts repeats.
 */
#pragma once

#include "diag/explain.h"

/* Logs a message, which may have stacks on later lines. Returns false if `hash` was seen before. */
bool diag_log_write(enum explanation_kind kind, uint64_t hash, const char *text);

/* Records that the program was notified of an error that needs no message. */
void diag_log_note_notified(enum explanation_kind kind);

/* The same, when the calling thread reads an event that is bad news. */
void diag_log_note_event_read(void);

/* Prints a message in the format of --explain. */
void diag_log_print(const char *prefix, const char *message);
