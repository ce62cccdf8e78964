/*
 * For --explain: a thread that diagnoses its own process twice a second, and says why it is stuck.
 */
#include "diag/watchdog.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "diag/diag_log.h"
#include "diag/diagnosis.h"
#include "diag/stats.h"
#include "os/log.h"
#include "os/thread.h"

#define PERIOD_NS (500 * NS_PER_MS)
#define STUCK_NS NS_PER_S
/* It is normal for a server to wait long for its peer, so that is reported later, and only once. */
#define WAITING_NS (5 * NS_PER_S)

enum {
	REMEMBERED = 64, /* more findings than one diagnosis can have */
	REPEAT_FACTOR = 10,
};

struct printed {
	uint64_t identity;
	uint64_t print_after_ns; /* how long the wait must have lasted to be mentioned again */
};

struct watch {
	uint64_t progress;
	uint64_t progress_ns;
	uint64_t now_ns;
	/* The findings of the previous diagnosis, and of this one. */
	struct printed before[REMEMBERED];
	struct printed now[REMEMBERED];
	unsigned count;
};

static struct {
	_Atomic pid_t pid; /* 0 while there is no thread */
	pthread_t thread;
	sem_t stop;
} watchdog;

/* Returns a number that changes whenever a WR is posted or gets its outcome. */
static uint64_t progress_of(const struct stats_copy *process)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < process->count; i++) {
		const struct counters *counters = &process->entries[i].counters;

		if (process->entries[i].use != ENTRY_OBJECT)
			continue;
		sum += counters->sends.posted + counters->receives.posted;
		for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++)
			sum += counters->sends.outcomes[outcome] +
			       counters->receives.outcomes[outcome];
	}
	return sum;
}

static void print_if_due(const struct diagnosis *diagnosis, void *context)
{
	struct watch *watch = context;
	bool is_stuck = diagnosis->kind == EXPLAIN_STUCK;
	struct printed printed = { .identity = diagnosis->identity,
		                   .print_after_ns = is_stuck ? STUCK_NS : WAITING_NS };
	uint64_t lasted_ns = diagnosis->lasted_ns;

	for (size_t i = 0; i < REMEMBERED; i++)
		if (watch->before[i].identity == printed.identity)
			printed = watch->before[i];
	/* One idle CQ means nothing in a process that is busy with others. */
	if (diagnosis->concerns_idle_queue)
		lasted_ns = min_u64(lasted_ns, watch->now_ns - watch->progress_ns);
	if (lasted_ns >= printed.print_after_ns) {
		diag_log_print("", diagnosis->message);
		/* Repeat a message only if the duration in it has grown, and ever less often. */
		printed.print_after_ns = diagnosis->mentions_duration
		                                 ? printed.print_after_ns * REPEAT_FACTOR
		                                 : TIME_NEVER;
	}
	if (watch->count < REMEMBERED)
		watch->now[watch->count++] = printed;
}

static void diagnose_once(struct watch *watch)
{
	struct stats_copy copy;

	if (stats_copy_own(&copy))
		return;

	uint64_t progress = progress_of(&copy);

	if (progress != watch->progress)
		watch->progress_ns = copy.time_ns;
	watch->progress = progress;
	watch->now_ns = copy.time_ns;
	memcpy(watch->before, watch->now, sizeof(watch->before));
	watch->count = 0;
	diagnose_waits(&copy, print_if_due, watch);
	free(copy.header);
}

static void *run_watchdog(void *unused)
{
	struct watch watch = { .progress_ns = clock_now_ns() };

	for (;;) {
		struct timespec due = timespec_of(clock_now_ns() + PERIOD_NS);

		if (sem_clockwait(&watchdog.stop, CLOCK_MONOTONIC, &due) == 0)
			return NULL;
		diagnose_once(&watch);
	}
}

void watchdog_start(void)
{
	sem_init(&watchdog.stop, 0, 0);

	int error = thread_start(&watchdog.thread, "shadownic-watch", run_watchdog, NULL);

	if (error)
		log_line("a hang will not be explained, for want of a thread: %s", strerror(error));
	else
		watchdog.pid = getpid();
}

__attribute__((destructor)) static void stop_at_exit(void)
{
	if (watchdog.pid != getpid())
		return;
	watchdog.pid = 0;
	sem_post(&watchdog.stop);
	thread_join_at_exit(watchdog.thread);
}
