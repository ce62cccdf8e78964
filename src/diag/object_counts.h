/* Counts the objects that the program holds, in the process's stats file. Thread-safe. */
#pragma once

#include "diag/misuse.h"
#include "diag/stats_file.h"
#include "util/list.h"

/* Embedded in each object. It is all zeroes until the object is counted. */
struct counted_object {
	struct list link;
	enum object_type type;
	bool is_counted;
	atomic_bool is_exempt;
	struct stack *creation;     /* under --check */
	uint64_t ended_connections; /* of the process, when the object was created */
};

/* Call this when the object is returned to the program. */
void object_counts_add(struct counted_object *object, enum object_type type);

/* These three do nothing for an object that is not counted. */
void object_counts_remove(struct counted_object *object);
/* The program closed the object's context without destroying the object. */
void object_counts_note_leaked(struct counted_object *object);
/* An injected fault made the object's destroy fail, so it does not count as a leak. */
void object_counts_exempt_from_leaks(struct counted_object *object);

/* Copies the counts so far into the stats file, which has just been created. */
void object_counts_copy_to_stats(void);
