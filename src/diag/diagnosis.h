/* What a process's account says has gone wrong, and why it is stuck, in plain sentences. */
#pragma once

#include "diag/stats_file.h"
#include "util/clock.h"

/* A wait that is shorter than this is not mentioned. */
#define DIAGNOSIS_TIMEOUT_NS (500 * NS_PER_MS)

/* Its strings last for the call that it is passed to, and may hold any byte. */
struct diagnosis {
	enum explanation_kind kind;
	const char *message;
	const char *stacks; /* of a misuse, or NULL: see STATS_FRAME_MARK */
	uint64_t count;     /* how often it happened */
	uint64_t time_ns;   /* when it first did, or when the wait began; on the monotonic clock */
	uint64_t lasted_ns; /* of a wait, as far as is known */
	bool is_idle;       /* it is about one queue, in a process that may be busy with others */
	bool is_timed;      /* the sentence says how long */
	uint64_t identity;  /* the same in each copy of the account, while the sentence ages */
};

typedef void diagnosis_listener(const struct diagnosis *diagnosis, void *context);

extern const char *const explanation_kind_names[EXPLAIN_KIND_COUNT];

/* First what happened, oldest first; then what it waits for, or did when it ended. */
void diagnose(const struct stats_copy *process, diagnosis_listener *say, void *context);

/* The two halves of that. */
void diagnose_history(const struct stats_copy *process, diagnosis_listener *say, void *context);
void diagnose_waits(const struct stats_copy *process, diagnosis_listener *say, void *context);

/* Whether an error WC, a failed verb or an event has told it of trouble, at that time or since. */
bool stats_was_told(const struct stats_header *header, uint64_t since_ns);
