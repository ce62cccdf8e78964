/*
 * Records that a fault rule has fired, in two steps. firings_count() often runs under the device's
 * lock, so it only stores to memory and queues the rule. firings_report() later logs the firing,
 * and tells the other processes of a rule with scope=host.
 *
 * A firing is counted in this process's stats file, and in a tally for each `shadownic run` around
 * this process. A job, which `shadownic env` starts, has such a tally too.
 */
#include "runtime/firings.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "control/channel.h"
#include "diag/call_log.h"
#include "diag/stats.h"
#include "diag/timeline.h"
#include "os/log.h"
#include "runtime/rule_set.h"
#include "util/clock.h"
#include "util/lock.h"

enum {
	NO_DEVICE = MAX_DEVICES, /* the bit for a firing that was not on one particular device */
	REPORT_WAIT_S = 1,
};

_Static_assert(NO_DEVICE < 64, "each device needs a bit in unreported_devices");

/*
 * Held while reporting. It is an error-checking mutex, so that a signal handler which has
 * interrupted its holder gets an error and not a deadlock.
 */
static pthread_mutex_t report_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

void firings_after_fork_in_child(void)
{
	report_lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
}

void firings_reserve_stats(struct loaded_rule *loaded)
{
	if (loaded->firings.stats_entry || loaded->is_healed)
		return;

	struct stats_entry *entry = stats_entry_alloc(NULL, 0);

	if (entry)
		entry->subject = run_stats_key(loaded->rule.text, loaded->origin);
	loaded->firings.stats_entry = entry;
}

void firings_release_stats(struct loaded_rule *loaded)
{
	if (!loaded->firings.is_in_report)
		stats_entry_free(atomic_exchange(&loaded->firings.stats_entry, NULL));
}

/*
 * Counts the firing in the stats file. The first firing also adds the rule to the report's list.
 */
static void count_in_stats(struct rule_set *set, struct firing_record *record)
{
	struct stats_entry *entry = record->stats_entry;

	if (!entry)
		return;
	counters_add(&entry->count, 1);
	if (record->is_in_report || set->rules_in_report == STATS_MAX_LISTED)
		return;
	record->is_in_report = true;
	set->rules_in_report++;
	entry->time_ns = clock_now_ns();
	entry->use = ENTRY_FAULT;
}

/*
 * Counts the firing in each tally. Returns whether the rule had fired before, in any process of the
 * run that set it.
 */
static bool count_in_runs(const struct rule_set *set, struct firing_record *record)
{
	bool had_fired = false;

	for (unsigned i = 0; i < ARRAY_SIZE(record->tallies); i++) {
		struct run_stats_rule *tally = record->tallies[i];

		if (tally && atomic_fetch_add(&tally->firings, 1) > 0 &&
		    (tally->flags & RULE_MUST_FIRE))
			had_fired |= !run_stats_is_job(&set->enclosing_runs.runs[i]);
	}
	return had_fired;
}

/*
 * The rule's tally in the innermost `shadownic run`, or NULL. That run logs the firing if this
 * process dies before it can.
 */
static struct run_stats_rule *innermost_tally(const struct rule_set *set,
                                              const struct firing_record *record)
{
	for (unsigned i = ARRAY_SIZE(record->tallies); i-- > 0;) {
		if (record->tallies[i] && !run_stats_is_job(&set->enclosing_runs.runs[i]))
			return record->tallies[i];
	}
	return NULL;
}

/* Whether the rule has scope=host, and is not just our copy of another process's fault. */
static bool needs_publishing(const struct loaded_rule *loaded)
{
	return loaded->rule.host_scope && loaded->origin != ORIGIN_HOST;
}

static void queue_report(struct rule_set *set, struct loaded_rule *loaded, unsigned device)
{
	struct firing_record *record = &loaded->firings;

	/* If a bit was set already, the rule is on the list. */
	if (atomic_fetch_or(&record->unreported_devices, UINT64_C(1) << device))
		return;
	set->faults.unreported++;
	record->next_unreported = set->unreported;
	while (!atomic_compare_exchange_weak(&set->unreported, &record->next_unreported, loaded))
		continue;
}

void firings_count(void *rule_set, const struct fault_rule *rule,
                   const struct fault_context *context)
{
	struct rule_set *set = rule_set;
	struct loaded_rule *loaded = container_of(rule, struct loaded_rule, rule);
	struct firing_record *record = &loaded->firings;
	/*
	 * A rule from the environment is logged once for the whole run, not once in each process.
	 */
	bool is_repeat = count_in_runs(set, record) && loaded->origin == ORIGIN_SETTINGS;
	bool needs_log_line = !record->has_fired && !is_repeat;

	record->has_fired = true;
	count_in_stats(set, record);
	call_log_note_firing();
	TIMELINE_NOTE(.type = STEP_FAULT,
	              .object = context->qpn && !context->is_gsi ? STEP_OF_QP : STEP_OF_PROCESS,
	              .number = context->qpn, .code = (uint8_t)rule->kind,
	              .value = text_hash(rule->text, strlen(rule->text)));
	if (needs_log_line) {
		struct run_stats_rule *tally = innermost_tally(set, record);

		if (tally && loaded->origin != ORIGIN_HOST)
			tally->flags |= RULE_FIRING_UNLOGGED;
		record->needs_log_line = true;
	}
	if (needs_log_line || needs_publishing(loaded))
		queue_report(set, loaded, context->device ? context->device->index : NO_DEVICE);
}

static void log_firing(const struct rule_set *set, const struct loaded_rule *loaded,
                       const char *device)
{
	struct run_stats_rule *tally = innermost_tally(set, &loaded->firings);
	bool is_from_host = loaded->origin == ORIGIN_HOST;

	log_line("%s %s%s%s in %s (pid %d)%s", loaded->rule.text, is_from_host ? "holds" : "fired",
	         device ? " on " : "", device ? device : "", program_invocation_short_name,
	         getpid(), is_from_host && !loaded->rule.for_ns ? ", until 'shadownic heal'" : "");
	if (tally)
		tally->flags &= ~(unsigned)RULE_FIRING_UNLOGGED;
}

static void report_rule(const struct rule_set *set, struct loaded_rule *loaded)
{
	uint64_t devices = atomic_exchange(&loaded->firings.unreported_devices, 0);

	for (unsigned i = 0; i <= NO_DEVICE; i++) {
		if (!(devices & UINT64_C(1) << i))
			continue;

		const char *device =
			i == NO_DEVICE ? loaded->rule.device : set->settings->devices[i].name;

		if (atomic_exchange(&loaded->firings.needs_log_line, false))
			log_firing(set, loaded, device);
		if (needs_publishing(loaded) &&
		    rule_set_publish_to_host(set, &loaded->rule, device, set->publisher_id) == 0)
			control_announce_host_faults(set->folder);
	}
}

/* Takes the queued rules, which are linked newest first, and returns them oldest first. */
static struct loaded_rule *take_unreported(struct rule_set *set)
{
	struct loaded_rule *oldest = NULL;

	for (struct loaded_rule *loaded = atomic_exchange(&set->unreported, NULL), *next; loaded;
	     loaded = next) {
		next = loaded->firings.next_unreported;
		loaded->firings.next_unreported = oldest;
		oldest = loaded;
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

	for (struct loaded_rule *loaded = take_unreported(set), *next; loaded; loaded = next) {
		next = loaded->firings.next_unreported;
		report_rule(set, loaded);
		/*
		 * Decrement only after the report, so that a thread that is about to exit waits for
		 * it.
		 */
		set->faults.unreported--;
	}
	unlock_and_restore(&report_lock, cancel);
	errno = saved_errno;
}
