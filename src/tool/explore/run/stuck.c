/*
 * Decides when a run that has not ended is stuck for good.
 *
 * A run is quiet while its processes do nothing on the device. An inspection reads their stacks and
 * gives stalls, one for each process that is blocked or spins. A stall that earlier runs have shown
 * to last ends the run early, and one with a deadline of its own earns it more time.
 */
#include "tool/explore/run/stuck.h"

#include <sys/wait.h>

#include "tool/explore/judge/judges.h"

/* How long a run must be quiet before a wait that correct programs also make is inspected. */
#define LONG_QUIET_NS (250 * NS_PER_MS)
/* A signal that comes this long after the last activity is a timeout's, whoever sends it. */
#define WATCHDOG_QUIET_NS (2 * NS_PER_S)
/* The longest deadline of the program's own that is waited for, unless --timeout is longer. */
#define LONGEST_DEADLINE_NS (35 * NS_PER_S)
#define AFTER_DEADLINE_NS (300 * NS_PER_MS)

enum {
	MAX_AWAITED_DEADLINES = 4,
	/* A loop that reads the clock gets this many timeouts, up to LONGEST_DEADLINE_NS. */
	CLOCK_READER_FACTOR = 16,
};

static bool is_in(const struct hash_set *ids, const struct observation *stall)
{
	return hash_set_has(ids, hash_of_text(stall->id));
}

static void use_confirmation_limit(struct watch *watch)
{
	watch->stuck.has_confirmation_limit = true;
	watch->stuck.limit_ns =
		max_u64(watch->stuck.limit_ns,
	                watch->phase_ns + CONFIRMATION_FACTOR * watch->run_state.order->timeout_ns);
}

void stuck_restart(struct watch *watch)
{
	const struct run_order *order = watch->run_state.order;

	watch->stuck = (struct stuck_check){ .limit_ns = watch->now_ns + order->timeout_ns,
		                             .has_confirmation_limit = order->quiet_limit_ns };
	if (order->purpose == RUN_CONFIRMATION)
		use_confirmation_limit(watch);
}

static void declare_stuck(struct watch *watch, const struct observation_list *stalls)
{
	struct outcome *outcome = watch->run_state.outcome;

	outcome->is_stuck = true;
	for (unsigned i = 0; i < stalls->count; i++)
		ARENA_APPEND(outcome->observations.at, outcome->observations.count, stalls->at[i]);
}

/*
 * Whether a hung process has been ended by something like timeout(1). A launcher that stops the
 * other ranks soon after one has failed is no timeout.
 */
static bool has_timed_out(struct watch *watch, const struct observation *stall)
{
	struct run_state *run_state = &watch->run_state;
	const struct process_info *process = run_state_find(run_state, stall->pid);
	const struct traced_process *traced = tracer_process(&run_state->tracer, stall->pid);
	int signal =
		process && WIFSIGNALED(process->wait_status) ? WTERMSIG(process->wait_status) : 0;

	if (!stall->is_suspected || !process || (process->role && process->role->is_daemon) ||
	    !(process->is_asked_to_stop || signal == SIGKILL || signal == SIGTERM) ||
	    stall->timeout_ns > watch_quiet_ns(watch))
		return false;
	return traced->is_timed_out || !watch->stuck.had_ended_process ||
	       watch_quiet_ns(watch) >= WATCHDOG_QUIET_NS;
}

/* A run that resumes after a long wait may be about to end. A loop gets this time only once. */
static void await_ending(struct watch *watch)
{
	struct stuck_check *check = &watch->stuck;
	uint64_t end_ns = watch->now_ns + AFTER_DEADLINE_NS;

	if (check->has_awaited_ending || end_ns <= max_u64(check->limit_ns, check->deadline_ns) ||
	    watch_quiet_ns(watch) < watch->run_state.order->timeout_ns / 2)
		return;
	check->has_awaited_ending = true;
	check->deadline_ns = end_ns;
}

void stuck_note_activity(struct watch *watch)
{
	struct stuck_check *check = &watch->stuck;

	for (unsigned i = 0; i < check->stalls.count && !watch->run_state.outcome->is_stuck; i++) {
		if (has_timed_out(watch, check->stalls.at[i]))
			declare_stuck(watch, &check->stalls);
	}
	await_ending(watch);
	check->stalls = (struct observation_list){ 0 };
	check->next_inspection_ns = 0;
	check->is_awaiting_deadline = false;
}

/* When the last firing, if any, will have ended by itself. */
static uint64_t fault_end_ns(const struct watch *watch)
{
	return watch->fired_ns + watch->run_state.impact.duration_ns;
}

static bool is_overdue(struct watch *watch)
{
	const struct run_order *order = watch->run_state.order;

	if (watch->now_ns < watch->stuck.deadline_ns)
		return false;
	if (order->quiet_limit_ns && watch_quiet_ns(watch) >= order->quiet_limit_ns)
		return true;
	/* A fault that fires late must still get the time to show what it does. */
	if (watch->now_ns <
	    max_u64(watch->stuck.limit_ns,
	            watch->fired_ns ? fault_end_ns(watch) + order->timeout_ns / 2 : 0))
		return false;
	/* A stall before the fault may not come again, so this run must be its own confirmation. */
	if (order->purpose == RUN_TRIAL && !watch->fired_ns)
		use_confirmation_limit(watch);
	return watch->now_ns >= watch->stuck.limit_ns;
}

/* Whether a process is still making control calls, well after a fault that holds. */
static bool retries_against_fault(const struct watch *watch)
{
	const struct run_state *run_state = &watch->run_state;
	uint64_t timeout_ns = run_state->order->timeout_ns;
	bool can_heal = false;

	if (!watch->fired_ns || run_state->healed_ns ||
	    watch->now_ns < watch->fired_ns + timeout_ns / 2)
		return false;
	for (unsigned i = 0; i < run_state->rules.count; i++)
		can_heal |= fault_kinds[run_state->rules.rules[i].kind].lasts &&
		            !run_state->rules.rules[i].for_ns;

	/* Calls in the first quarter of the time since the firing may be mere clean-up. */
	uint64_t since_ns =
		run_state->last_fired_ns + (watch->ticked_ns - run_state->last_fired_ns) / 4;

	for_each_process(process, run_state) {
		if (can_heal && process->is_alive && process->last_notified_ns &&
		    process->call_log.last_control_ns > since_ns)
			return true;
	}
	return false;
}

static void heal(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;

	watch_heal(watch);
	run_state->outcome->healed_after_ns = run_state->healed_ns - run_state->last_fired_ns;
	watch->phase_ns = watch->now_ns;
	stuck_restart(watch);
}

/*
 * A run is inspected before it is overdue for two reasons. A known stall ends it early, and a
 * timeout of the test's own could otherwise kill a hung process unseen.
 */
static bool is_time_to_inspect(const struct watch *watch)
{
	const struct run_state *run_state = &watch->run_state;
	const struct history *history = run_state->order->history;
	bool knows_stalls = history->lasting_stalls.count;
	uint64_t quiet_ns = knows_stalls ? LONG_QUIET_NS : TIME_NEVER;

	for_each_process(process, run_state) {
		if (process->is_alive && process->last_notified_ns &&
		    !daemon_should_be_running(process))
			quiet_ns = history->has_plain_hang ? SETTLED_NS : LONG_QUIET_NS;
	}
	return watch->fired_ns && watch->now_ns >= fault_end_ns(watch) + SETTLED_NS &&
	       !watch->stuck.is_awaiting_deadline &&
	       watch_quiet_ns(watch) >= max_u64(quiet_ns, watch->stuck.next_inspection_ns);
}

static bool are_all_known(const struct watch *watch, const struct observation_list *stalls)
{
	for (unsigned i = 0; i < stalls->count; i++) {
		if (!is_in(&watch->run_state.order->history->lasting_stalls, stalls->at[i]))
			return false;
	}
	return true;
}

/* Whether waiting longer could only repeat what earlier runs have shown. */
static bool is_repeat(const struct watch *watch, const struct observation_list *stalls,
                      uint64_t quiet_ns)
{
	const struct run_state *run_state = &watch->run_state;
	bool is_long_quiet =
		quiet_ns >= LONG_QUIET_NS && !run_state->has_retrying_qp &&
		watch->now_ns > run_state->order->history->last_start_ns + LONG_QUIET_NS;

	for (unsigned i = 0; !is_long_quiet && i < stalls->count; i++) {
		if (!observation_is_plain_hang(stalls->at[i]))
			return false;
	}
	return run_state->order->purpose == RUN_TRIAL && are_all_known(watch, stalls);
}

/* A stall is no hang before its own deadline. Each gets one, since a loop would set new ones. */
static void await_deadline(struct watch *watch, struct observation *stall)
{
	struct stuck_check *check = &watch->stuck;
	uint64_t timeout_ns = watch->run_state.order->timeout_ns;
	uint64_t end_ns = watch->now_ns + stall->timeout_ns;

	if (stall->reads_clock && check->has_confirmation_limit)
		end_ns = watch->changed_ns +
		         min_u64(CLOCK_READER_FACTOR * timeout_ns, LONGEST_DEADLINE_NS);
	if (stall->timeout_ns > max_u64(LONGEST_DEADLINE_NS, CONFIRMATION_FACTOR * timeout_ns)) {
		judge_excuse_long_wait(stall);
	} else if (end_ns > watch->now_ns && check->awaited.count < MAX_AWAITED_DEADLINES &&
	           hash_set_add(&check->awaited, hash_of_text(stall->id))) {
		check->deadline_ns = max_u64(check->deadline_ns, end_ns + AFTER_DEADLINE_NS);
		check->is_awaiting_deadline = true;
	}
}

/* Returns whether any of the stalls has earned the run more time. */
static bool extend_deadline(struct watch *watch, const struct observation_list *stalls)
{
	const struct history *history = watch->run_state.order->history;

	watch->stuck.is_awaiting_deadline = false;
	for (unsigned i = 0; i < stalls->count; i++) {
		struct observation *stall = stalls->at[i];

		if (is_in(&history->ended_stalls, stall))
			use_confirmation_limit(watch);
		if (stall->is_suspected && !is_in(&history->lasting_stalls, stall))
			await_deadline(watch, stall);
	}
	return !is_overdue(watch);
}

static bool are_all_alive(const struct run_state *run_state, const struct observation_list *stalls)
{
	for (unsigned i = 0; i < stalls->count; i++) {
		const struct process_info *process = run_state_find(run_state, stalls->at[i]->pid);

		if (process && !process->is_alive)
			return false;
	}
	return true;
}

/*
 * The processes run on during an inspection. Takes in what they did meanwhile, and returns whether
 * the stalls still hold.
 */
static bool recheck_stalls(struct watch *watch, const struct observation_list *stalls, bool is_due)
{
	uint64_t activity = watch->activity;
	uint64_t ended_ns = watch->ended_ns;

	tracer_serve(&watch->run_state.tracer);
	watch_tick(watch);
	return watch->ended_ns == ended_ns && are_all_alive(&watch->run_state, stalls) &&
	       (is_due ? watch->now_ns >= watch->stuck.deadline_ns : watch->activity == activity);
}

/* Whether a WR has succeeded in the last third of this phase. */
static bool is_still_advancing(const struct watch *watch)
{
	return watch->successes &&
	       watch->now_ns - watch->advanced_ns < (watch->now_ns - watch->phase_ns) / 3;
}

bool stuck_check(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	struct observation_list stalls = { 0 };

	if (retries_against_fault(watch))
		heal(watch);

	uint64_t quiet_ns = watch_quiet_ns(watch);
	bool is_due = is_overdue(watch);

	if (!is_due && !is_time_to_inspect(watch))
		return false;
	judge_stalls(run_state, is_due && is_still_advancing(watch), &stalls);
	watch->stuck.stalls = stalls;
	watch->stuck.had_ended_process = run_state_has_ended_process(run_state);
	/* Inspections are costly. Back off, and more so where none could end the run early. */
	watch->stuck.next_inspection_ns =
		max_u64((are_all_known(watch, &stalls) ? 2 : 6) * quiet_ns, LONG_QUIET_NS);

	bool is_final =
		is_due ? !extend_deadline(watch, &stalls) : is_repeat(watch, &stalls, quiet_ns);

	if (recheck_stalls(watch, &stalls, is_due) && is_final && !run_state->outcome->is_stuck)
		declare_stuck(watch, &stalls);
	return run_state->outcome->is_stuck;
}
