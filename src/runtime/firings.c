/* Counts, logs and publishes the firings of fault rules. See firings.h. */
#include "runtime/firings.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "control/channel.h"
#include "diag/call_log.h"
#include "diag/stats.h"
#include "os/log.h"
#include "runtime/rule_set.h"
#include "util/clock.h"
#include "util/lock.h"

enum {
	NO_DEVICE = MAX_DEVICES, /* the bit for a firing that was not on one particular device */
	REPORT_WAIT_S = 1,
};

_Static_assert(NO_DEVICE < 64, "each device needs a bit in unreported_devices");

/* Held while reporting. It checks for errors, since a signal handler may interrupt its holder. */
static pthread_mutex_t report_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

void firings_after_fork_in_child(void)
{
	report_lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
}

void firings_reserve_stats(struct held_rule *held)
{
	if (held->firings.stats_entry || held->is_healed)
		return;

	struct stats_entry *entry = stats_take(NULL, 0);

	if (entry)
		entry->subject = run_stats_key(held->rule.text, held->origin);
	held->firings.stats_entry = entry;
}

void firings_release_stats(struct held_rule *held)
{
	if (!held->firings.is_in_timeline)
		stats_give_back(atomic_exchange(&held->firings.stats_entry, NULL));
}

static void count_in_stats(struct rule_set *set, struct firing_record *record)
{
	struct stats_entry *entry = record->stats_entry;

	if (!entry)
		return;
	counters_add(&entry->count, 1);
	if (record->is_in_timeline || set->rules_in_timeline == STATS_MAX_LISTED)
		return;
	record->is_in_timeline = true;
	set->rules_in_timeline++;
	entry->time_ns = clock_now_ns();
	entry->use = ENTRY_FAULT;
}

/* Returns whether the rule had already fired in the run that requires it, in any process. */
static bool count_in_runs(const struct rule_set *set, struct firing_record *record)
{
	bool had_fired = false;

	for (unsigned i = 0; i < ARRAY_SIZE(record->tallies); i++) {
		struct run_stats_rule *tally = record->tallies[i];

		if (tally && atomic_fetch_add(&tally->firings, 1) > 0 &&
		    (tally->marks & MARK_REQUIRED))
			had_fired |= !run_stats_is_job(&set->enclosing_runs.runs[i]);
	}
	return had_fired;
}

/* The rule's tally in the innermost `shadownic run`, or NULL. That run logs it if we cannot. */
static struct run_stats_rule *innermost_tally(const struct rule_set *set,
                                              const struct firing_record *record)
{
	for (unsigned i = ARRAY_SIZE(record->tallies); i-- > 0;) {
		if (record->tallies[i] && !run_stats_is_job(&set->enclosing_runs.runs[i]))
			return record->tallies[i];
	}
	return NULL;
}

static bool needs_publishing(const struct held_rule *held)
{
	return held->rule.host_scope && held->origin != ORIGIN_HOST;
}

static void queue_report(struct rule_set *set, struct held_rule *held, unsigned device)
{
	struct firing_record *record = &held->firings;

	/* If a bit was set already, the rule is on the list. */
	if (atomic_fetch_or(&record->unreported_devices, UINT64_C(1) << device))
		return;
	set->faults.unreported++;
	record->next_unreported = set->unreported;
	while (!atomic_compare_exchange_weak(&set->unreported, &record->next_unreported, held))
		continue;
}

void firings_count(void *rule_set, const struct fault_rule *rule,
                   const struct fault_context *context)
{
	struct rule_set *set = rule_set;
	struct held_rule *held = container_of(rule, struct held_rule, rule);
	struct firing_record *record = &held->firings;
	/*
	 * A rule from the environment is logged once for the whole run, not once in each process.
	 */
	bool is_repeat = count_in_runs(set, record) && held->origin == ORIGIN_SETTINGS;
	bool needs_log_line = !record->has_fired && !is_repeat;

	record->has_fired = true;
	count_in_stats(set, record);
	call_log_note_firing();
	if (needs_log_line) {
		struct run_stats_rule *tally = innermost_tally(set, record);

		if (tally && held->origin != ORIGIN_HOST)
			tally->marks |= MARK_UNLOGGED;
		record->needs_log_line = true;
	}
	if (needs_log_line || needs_publishing(held))
		queue_report(set, held, context->device ? context->device->index : NO_DEVICE);
}

static void log_firing(const struct rule_set *set, const struct held_rule *held, const char *device)
{
	struct run_stats_rule *tally = innermost_tally(set, &held->firings);
	bool is_from_host = held->origin == ORIGIN_HOST;

	log_line("%s %s%s%s in %s (pid %d)%s", held->rule.text, is_from_host ? "holds" : "fired",
	         device ? " on " : "", device ? device : "", program_invocation_short_name,
	         getpid(), is_from_host && !held->rule.for_ns ? ", until 'shadownic heal'" : "");
	if (tally)
		tally->marks &= ~(unsigned)MARK_UNLOGGED;
}

static void report_rule(const struct rule_set *set, struct held_rule *held)
{
	uint64_t devices = atomic_exchange(&held->firings.unreported_devices, 0);

	for (unsigned i = 0; i <= NO_DEVICE; i++) {
		if (!(devices & UINT64_C(1) << i))
			continue;

		const char *device =
			i == NO_DEVICE ? held->rule.device : set->settings->devices[i].name;

		if (atomic_exchange(&held->firings.needs_log_line, false))
			log_firing(set, held, device);
		if (needs_publishing(held) &&
		    rule_set_publish(set, &held->rule, device, set->author) == 0)
			control_announce_host(set->folder);
	}
}

/* Takes the queued rules, which are linked newest first, and returns them oldest first. */
static struct held_rule *take_unreported(struct rule_set *set)
{
	struct held_rule *oldest = NULL;

	for (struct held_rule *held = atomic_exchange(&set->unreported, NULL), *next; held;
	     held = next) {
		next = held->firings.next_unreported;
		held->firings.next_unreported = oldest;
		oldest = held;
	}
	return oldest;
}

void firings_report(void *rule_set)
{
	struct rule_set *set = rule_set;
	struct timespec deadline;
	int saved_errno = errno;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += REPORT_WAIT_S;
	if (pthread_mutex_timedlock(&report_lock, &deadline))
		return;

	int cancel = cancel_disable();

	for (struct held_rule *held = take_unreported(set), *next; held; held = next) {
		next = held->firings.next_unreported;
		report_rule(set, held);
		/* Only now, so that a thread that is about to exit waits for the report. */
		set->faults.unreported--;
	}
	unlock_and_restore(&report_lock, cancel);
	errno = saved_errno;
}
