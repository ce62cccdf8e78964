/* Counts the objects that the program holds, in its account. Thread-safe. */
#pragma once

#include "diag/misuse.h"
#include "diag/stats_file.h"
#include "util/list.h"

/* A part of each object, zeroed until it is counted. */
struct counted_object {
	struct list link;
	enum object_type type;
	bool is_counted;
	bool is_exempt;
	struct stack *creation; /* under --check */
};

/* The program has been given the object. */
void object_counts_add(struct counted_object *entry, enum object_type type);

/* These three do nothing for an object that is not counted. */
void object_counts_remove(struct counted_object *entry);
/* The program never destroyed it, and it goes with its context. */
void object_counts_abandon(struct counted_object *entry);
/* Its destroy has failed, and a fault is to blame. */
void object_counts_exempt(struct counted_object *entry);

/* The account has been started, and is given the counts so far. */
void object_counts_publish(void);
