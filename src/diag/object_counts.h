/* Counts the objects that the program holds, in its account. Thread-safe. */
#pragma once

#include "diag/misuse.h"
#include "diag/stats_file.h"
#include "util/list.h"

/* A part of each object, zeroed until it is counted. */
struct census_entry {
	struct list link;
	enum object_type type;
	bool is_counted;
	bool is_spared;
	struct stack *creation; /* under --check */
};

/* The program has been given the object. */
void census_add(struct census_entry *entry, enum object_type type);

/* These three do nothing for an object that is not counted. */
void census_remove(struct census_entry *entry);
/* The program never destroyed it, and it goes with its context. */
void census_abandon(struct census_entry *entry);
/* Its destroy has failed, and a fault is to blame. */
void census_spare(struct census_entry *entry);

/* The account has been started, and is given the counts so far. */
void census_publish(void);
