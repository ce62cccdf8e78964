/*
 * Messages that say in plain words what has gone wrong. Any layer may write one, under any lock,
 * but only on a path that a healthy program does not take. They are discarded until a listener is
 * set.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum explanation_kind {
	/* With each of these three kinds, the program itself has been notified. */
	EXPLAIN_COMPLETION, /* it has polled a WC with an error */
	EXPLAIN_REFUSAL,    /* a verb has failed */
	EXPLAIN_EVENT,      /* an error event is queued, whether or not the program reads it */

	EXPLAIN_FAILURE, /* why the device failed or dropped a request */
	EXPLAIN_DISCARD, /* WRs were discarded without a completion */
	EXPLAIN_LIMIT,   /* the program has met a limit that a profile or a key of --device set */
	EXPLAIN_MISUSE,  /* --check */

	/* These two kinds are never logged. diag/diagnosis.h derives them from the counters. */
	EXPLAIN_STUCK,
	EXPLAIN_WAITING, /* waiting for a peer, which is no fault of this process */
	EXPLAIN_KIND_COUNT,
};

enum {
	/* The first kinds, with which the program itself has been notified. */
	ERROR_NOTIFICATION_KINDS = EXPLAIN_EVENT + 1,
	MESSAGE_SIZE = 512,
};

#define EXPLAINS(format_index) \
	__attribute__((cold, format(printf, format_index, (format_index) + 1)))

/* Call this before the process has a second thread. */
void explain_set_listener(void (*listener)(enum explanation_kind kind, const char *message));

/* All of these keep errno. */
EXPLAINS(2) void explain(enum explanation_kind kind, const char *format, ...);

/* Keeps the reason why this thread's verb is about to fail. */
EXPLAINS(2) void explain_keep_reason(int error, const char *format, ...);

/* Keeps the reason, and evaluates to the errno: return REFUSAL(EINVAL, "cqe is 0"). */
#define REFUSAL(error, ...) (explain_keep_reason(error, __VA_ARGS__), (error))

/* Notes that this thread has entered a control verb. */
void explain_set_current_verb(const char *verb);

/* Logs that the verb failed, with the reason that was kept. `function` is the caller's __func__. */
__attribute__((cold)) void explain_failed_verb(const char *function, int error);

/* What a listener may want to know of an error, besides its message. */
struct error_facts {
	uint32_t qpn;           /* of a completion, or 0 */
	bool is_self_inflicted; /* the program itself brought it about */
};

/* They are for this thread's next message, and the listener gets them with the second call. */
void explain_set_facts(struct error_facts facts);
struct error_facts explain_facts(void);

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}
