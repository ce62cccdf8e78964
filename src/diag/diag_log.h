/*
 * The sentences of diag/explain.h, kept in this process's account and printed under --explain. Of
 * each kind it keeps the first few and the last few, and counts repeats.
 */
#pragma once

#include "diag/explain.h"

/* Keeps a sentence, which may have stacks on later lines. Returns false if `hash` is a repeat. */
bool diag_log_write(enum explanation_kind kind, uint64_t hash, const char *text);

/* Notes that the program has been told, where there is nothing to explain. */
void diag_log_note_notified(enum explanation_kind kind);

/* Prints a sentence as --explain does. */
void diag_log_print(const char *prefix, const char *message);
