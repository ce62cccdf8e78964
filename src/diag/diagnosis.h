/* Reads a process's stats, and says in plain words what has gone wrong and why it is stuck. */
#pragma once

#include "diag/misuse_type.h"
#include "diag/stats_file.h"
#include "util/clock.h"

/* A wait that is shorter than this is not mentioned. */
#define DIAGNOSIS_TIMEOUT_NS (500 * NS_PER_MS)

/* One finding. Its strings may hold any byte, and are valid only during the listener's call. */
struct diagnosis {
	enum explanation_kind kind;
	const struct misuse_type_info *misuse; /* NULL for any other kind */
	const char *message;
	const char *stacks; /* of a misuse of the API, or NULL: see STATS_FRAME_MARK */
	uint64_t count;     /* how often it happened */
	/* When it first happened, or when the wait began; on the monotonic clock. */
	uint64_t time_ns;
	uint64_t lasted_ns; /* of a wait, as far as is known */
	/* The finding is about one queue, and the process may be busy with others. */
	bool concerns_idle_queue;
	bool mentions_duration; /* the message includes the duration */
	/* The same in every copy of the stats, even if the duration in the message grows. */
	uint64_t identity;
};

typedef void diagnosis_listener(const struct diagnosis *diagnosis, void *context);

extern const char *const explanation_kind_names[EXPLAIN_KIND_COUNT];

/* Reports past errors, oldest first, and then what the process waits for or was waiting for. */
void diagnose(const struct stats_copy *process, diagnosis_listener *listener, void *context);

/* The two halves of diagnose(). */
void diagnose_history(const struct stats_copy *process, diagnosis_listener *listener,
                      void *context);
void diagnose_waits(const struct stats_copy *process, diagnosis_listener *listener, void *context);
