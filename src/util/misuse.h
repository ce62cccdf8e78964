/* What --check finds: a sentence, and the two places in the program that clash. */
#pragma once

#include "util/explain.h"
#include "util/stack.h"

struct misuse_place {
	const char *caption; /* goes before "at:" */
	const struct stack *stack;
};

struct misuse {
	const char *sentence;
	struct misuse_place places[2];
};

/* Before there is a second thread. Reports go nowhere until then. */
void misuse_set_listener(void (*listener)(const struct misuse *misuse));

/* Whether --check is on. Not for the data path. */
bool misuse_is_checked(void);

/* Whether a `run --check` that we descend from is still there to print what we find. */
bool misuse_has_checker(void);

void misuse_report(const struct misuse *misuse);

/* The second place is the caller's. */
void misuse_report_here(const char *sentence, struct misuse_place earlier, const char *caption);
