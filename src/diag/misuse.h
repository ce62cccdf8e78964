/*
 * A program's mistakes: a sentence, and the one or two places in the program that it is about.
 * Those that work by luck are reported only under --check.
 */
#pragma once

#include "diag/explain.h"
#include "os/stack.h"

struct misuse_site {
	const char *caption;       /* goes before "at:" */
	const struct stack *stack; /* NULL if there is no such place */
};

struct misuse {
	const char *message;
	struct misuse_site places[2];
};

/* Before there is a second thread. Reports go nowhere until then. */
void misuse_set_listener(void (*listener)(const struct misuse *misuse));

/* Whether --check is on. Not for the data path. */
bool misuse_is_checked(void);

/* Whether a `run --check` that we descend from is still there to print what we find. */
bool misuse_has_checker(void);

void misuse_report(const struct misuse *misuse);

/* The second place is the caller's. */
void misuse_report_here(const char *message, struct misuse_site earlier, const char *caption);

/*
 * For a mistake that rdma-core does not forgive. Each reports it with the caller's stack, with or
 * without --check. Call them with no lock held. This one returns, and keeps errno.
 */
EXPLAINS(1) void misuse_warn(const char *format, ...);

/* Reads through a null pointer, as rdma-core would, so SIGSEGV comes even if it is blocked. */
EXPLAINS(1) _Noreturn void misuse_crash(const char *format, ...);

/* Sleeps for ever, as rdma-core would. Signal handlers run, and the thread can be cancelled. */
EXPLAINS(1) _Noreturn void misuse_hang(const char *format, ...);

/* For an object that rdma-core follows with no check. */
static inline void misuse_crash_if_null(const void *object, const char *verb)
{
	if (!object)
		misuse_crash("%s was given NULL", verb);
}
