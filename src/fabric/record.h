/*
 * How often each rule of one `shadownic run` has fired: a small file in the fabric folder. The
 * run's processes count in it through a shared mapping, so a count outlives them however they end.
 *
 * A rule is known by its canonical text. A process finds the records of all the runs that it is
 * inside of in a variable, and each record holds the rules that its own run answers for.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	RECORD_MAX_RULES = 1000,
	RECORD_MAX_NESTING = 16,
};

struct record_file;

/* A record, as the run that made it holds it. */
struct record {
	char path[PATH_MAX];
	int fd; /* locked: a record that nobody has locked was left by a run that was killed */
	struct record_file *file;
};

/* The records of the runs that this process is inside of. */
struct record_set {
	unsigned count;
	struct record_file *files[RECORD_MAX_NESTING];
};

/* Also clears away what killed runs left in `folder`. Returns 0, or an errno after saying why. */
int record_create(struct record *record, const char *folder);

/* At most RECORD_MAX_RULES times, and before any other process knows of the record. */
void record_add_rule(struct record *record, const char *rule);

uint64_t record_firings(const struct record *record, const char *rule);
void record_remove(struct record *record);

/* Maps them for the life of the process, leaving out those of runs that have ended. */
void record_set_open(struct record_set *set);

bool record_set_has_rule(const struct record_set *set, const char *rule);

/* Counts a firing in each record that has the rule. Returns whether any had counted one before. */
bool record_set_count_firing(const struct record_set *set, const char *rule);
