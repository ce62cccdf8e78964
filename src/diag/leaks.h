/*
 * --check: finds the call sites that leak an object with each connection. A server that does so
 * runs an adapter out of resources. The lock in object_counts.c guards the tally.
 */
#pragma once

#include "diag/object_counts.h"

/* Counts an object that will never be destroyed. Pass a call site's objects in order of age. */
void leaks_add(const struct counted_object *object);

/* Call this at exit, if the program has destroyed all its QPs. */
void leaks_report(uint64_t ended_connections);

/* For a forked child. */
void leaks_forget(void);
