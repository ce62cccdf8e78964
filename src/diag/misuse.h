/*
 * Reports of a program's misuse of the API. Each has a type, a message and up to two call sites.
 * A misuse that happens to work is reported only under --check.
 */
#pragma once

#include "diag/explain.h"
#include "diag/misuse_type.h"
#include "os/stack.h"

struct misuse_site {
	const char *caption;       /* goes before "at:" */
	const struct stack *stack; /* NULL if this call site is absent */
};

struct misuse {
	const char *message;
	struct misuse_site places[2];
};

/* Call this before the process has a second thread. Until then, reports are discarded. */
void misuse_set_listener(void (*listener)(enum misuse_type type, const struct misuse *misuse));

/* Whether --check is on. Not for the data path. */
bool check_option_is_on(void);

/* Whether an ancestor `run --check` is still running, and so will print our reports. */
bool misuse_is_printed_by_run(void);

/* These keep errno. */
EXPLAINS(4)
void misuse_at(enum misuse_type type, struct misuse_site first, struct misuse_site second,
               const char *format, ...);

/* The second call site is the current stack. */
EXPLAINS(4)
void misuse_here(enum misuse_type type, struct misuse_site earlier, const char *caption,
                 const char *format, ...);

/*
 * These three are for a misuse that fails with rdma-core too. Each reports it with the caller's
 * stack, with or without --check. Call them with no lock held. Only misuse_warn() returns.
 */
EXPLAINS(2) void misuse_warn(enum misuse_type type, const char *format, ...);

/* Reads through a null pointer, as rdma-core would, so SIGSEGV comes even if it is blocked. */
EXPLAINS(1) _Noreturn void misuse_crash(const char *format, ...);

/* Sleeps for ever, as rdma-core would. Signal handlers run, and the thread can be cancelled. */
EXPLAINS(1) _Noreturn void misuse_hang(const char *format, ...);

/* For an argument that rdma-core dereferences without checking it. */
static inline void misuse_crash_if_null(const void *object, const char *verb)
{
	if (!object)
		misuse_crash("%s was given NULL", verb);
}
