/*
 * The states of a rule: added, waiting for its `at=`, fired, in force, and healed.
 *
 * A rule's subject is the one WR, packet, event or call that it acts on, if it acts on no whole QP
 * or device. A request asks each device to apply a rule to its QPs when it next runs. A removed
 * device returns in two stages: first its port, then its addresses.
 */
#include "fault/faults.h"

#include <errno.h>
#include <stdlib.h>

#include "fault/credit.h"
#include "fault/state.h"
#include "util/clock.h"
#include "util/lock.h"
#include "util/random.h"

static struct fault_state *state_of(struct list *node)
{
	return container_of(node, struct fault_state, link);
}

static uint64_t now_ns(const struct faults *faults)
{
	return faults->hooks.now_ns(faults->hooks.context);
}

static uint64_t later(uint64_t time_ns, uint64_t delay_ns)
{
	return time_ns + min_u64(delay_ns, TIME_NEVER - time_ns);
}

/* The points that must be visited even with no rule: for explore's call log, and for --pcap. */
static uint32_t watched_points(const struct fault_options *options, const struct fault_hooks *hooks)
{
	return (hooks->visited ? FAULTS_ON | 1U << POINT_VERB | 1U << POINT_WR : 0) |
	       (options->captures ? FAULTS_ON | 1U << POINT_PACKET : 0);
}

void faults_init(struct faults *faults, const struct fault_options *options,
                 const struct fault_hooks *hooks)
{
	*faults = (struct faults){
		.points = (options->strict ? FAULTS_ON : 0) | watched_points(options, hooks),
		.options = *options,
		.hooks = *hooks,
		.next_due_ns = TIME_NEVER,
	};
	lock_init(&faults->lock);
	list_init(&faults->live);
	list_init(&faults->spent);
}

void faults_destroy(struct faults *faults)
{
	list_for_each_safe(node, &faults->live)
		free(state_of(node));
	list_for_each_safe(node, &faults->spent)
		free(state_of(node));
	id_pool_destroy(&faults->pending_fault_ids);
	free(faults->pending_faults);
	free(faults->credits);
}

bool fault_has_firings_left(const struct fault_state *state)
{
	const struct fault_rule *rule = state->rule;

	if (state->finished)
		return false;
	if (!rule->times && (rule->every || rule->rate))
		return true;
	return state->firings + state->pending < max_u64(rule->times, 1);
}

static uint64_t start_time_ns(const struct faults *faults, const struct fault_state *state)
{
	if (!state->awaits_start || (state->rule->has_at && !faults->start_ns))
		return TIME_NEVER;
	return state->rule->has_at ? later(faults->start_ns, state->rule->at_ns) : 0;
}

/*
 * Whether some device has yet to take the rule's request. One that has fired on one device may
 * still match QPs on the others.
 */
static bool request_is_open(const struct faults *faults, const struct fault_state *state)
{
	return state->requested_devices & faults->devices_seen;
}

static bool is_live(const struct faults *faults, const struct fault_state *state)
{
	if (state->stages_left)
		return true;
	return !state->finished && (fault_has_firings_left(state) || state->pending ||
	                            state->in_force || request_is_open(faults, state));
}

/*
 * Moves finished rules to `spent`, and recomputes which points have a rule and when the next rule
 * is due.
 */
static void update_summary(struct faults *faults)
{
	uint32_t points = FAULTS_ON | watched_points(&faults->options, &faults->hooks);

	faults->next_due_ns = TIME_NEVER;
	list_for_each_safe(node, &faults->live) {
		struct fault_state *state = state_of(node);

		if (!is_live(faults, state)) {
			faults->live_count--;
			list_remove(node);
			list_append(&faults->spent, node);
			continue;
		}
		points |= 1U << fault_subject_point(state->rule) |
		          (fault_rule_counts_calls(state->rule) ? 1U << POINT_VERB : 0);
		faults->next_due_ns = min_u64(
			faults->next_due_ns, min_u64(start_time_ns(faults, state), state->ends_ns));
	}
	faults->points = points;
	faults->revision++;
}

/*
 * Starts the timer of `for=`. For a lasting fault, that is when it heals. A rule that needs a
 * subject affects every subject until then, and a repeating rule stops repeating then.
 */
static void start_lasting(struct faults *faults, struct fault_state *state,
                          const struct fault_context *context)
{
	const struct fault_rule *rule = state->rule;
	bool repeats = rule->every || rule->rate;

	if (fault_rule_target(rule) == TARGET_SUBJECT)
		state->in_force = rule->for_ns && !repeats;
	else
		state->in_force = fault_kinds[rule->kind].lasts;
	if (state->stages_left)
		state->ends_ns = TIME_NEVER;
	state->stages_left = 0;
	state->devices |= fault_device_bits(context->device);
	if (rule->for_ns && (state->in_force || state->firings == 1))
		state->ends_ns = later(now_ns(faults), rule->for_ns);
}

/* Of these devices, those that the rule's `dev=` allows. */
static uint32_t named_devices(const struct fault_rule *rule, uint32_t devices)
{
	return rule->device ? devices & rule->device_bit : devices;
}

static void update_neighbors(struct faults *faults, const struct fault_rule *rule, uint32_t devices)
{
	for (unsigned i = 0; i < MAX_DEVICES; i++)
		if (named_devices(rule, devices) >> i & 1)
			faults->neighbor_updates[i] += rule->updates;
}

void fault_fire(struct faults *faults, struct fault_state *state,
                const struct fault_context *context)
{
	state->firings++;
	faults->firings_of_kind[state->rule->kind]++;
	faults->hooks.fired(faults->hooks.context, state->rule, context);
	start_lasting(faults, state, context);
	if (state->rule->updates)
		update_neighbors(faults, state->rule, fault_device_bits(context->device));
	if (state->in_force || state->firings == 1 || !is_live(faults, state))
		faults->summary_is_stale = true;
}

void fault_request(struct faults *faults, struct fault_state *state, uint32_t devices, uint32_t qpn)
{
	state->requested_devices = devices;
	state->request_qpn = qpn;
	state->request_has_fired = false;
	faults->summary_is_stale = true;
}

static void pass_stages(struct fault_state *state, uint64_t now)
{
	for (; state->stages_left && state->ends_ns <= now; state->stages_left--)
		state->ends_ns += state->rule->stage_ns;
	if (state->stages_left)
		return;
	state->devices = 0;
	state->ends_ns = TIME_NEVER;
}

static void end_lasting(struct faults *faults, struct fault_state *state)
{
	const struct fault_rule *rule = state->rule;
	uint64_t now = now_ns(faults);

	if (state->in_force && rule->reindexes)
		faults->reindexed_devices ^= named_devices(rule, state->devices);
	if (state->in_force && rule->stage_ns) {
		state->stages_left = 2;
		state->ends_ns = min_u64(state->ends_ns, now) + rule->stage_ns - rule->returned_ns;
	}
	state->in_force = false;
	pass_stages(state, now);
	faults->summary_is_stale = true;
}

static void finish(struct faults *faults, struct fault_state *state)
{
	end_lasting(faults, state);
	state->finished = true;
}

static void start_rule(struct faults *faults, struct fault_state *state)
{
	const struct fault_rule *rule = state->rule;

	state->awaits_start = false;
	if (!state->fires_at_start)
		return;
	/* Only a device knows if it has the QP. A partition picks its QPs packet by packet. */
	if (fault_rule_target(rule) == TARGET_QP ||
	    (fault_rule_names_qp(rule) && !fault_kind_acts_on_packets(rule->kind))) {
		fault_request(faults, state, ALL_DEVICES, 0);
		return;
	}
	fault_fire(faults, state, &(struct fault_context){ 0 });
	if (rule->kind == FAULT_KILL)
		faults->hooks.kill(faults->hooks.context);
}

/* Takes the lock, and then starts and ends the rules whose time has come. */
void faults_lock(struct faults *faults)
{
	pthread_mutex_lock(&faults->lock);
	fault_credits_take_back(faults);
	if (faults->next_due_ns == TIME_NEVER)
		return;

	uint64_t now = now_ns(faults);

	if (now < faults->next_due_ns)
		return;
	list_for_each(node, &faults->live) {
		struct fault_state *state = state_of(node);

		if (start_time_ns(faults, state) <= now)
			start_rule(faults, state);
		else if (state->ends_ns <= now && (state->in_force || state->stages_left))
			end_lasting(faults, state);
		else if (state->ends_ns <= now)
			finish(faults, state);
	}
	update_summary(faults);
}

void faults_unlock(struct faults *faults)
{
	if (faults->summary_is_stale)
		update_summary(faults);
	faults->summary_is_stale = false;
	pthread_mutex_unlock(&faults->lock);
}

void faults_start_clock(struct faults *faults)
{
	pthread_mutex_lock(&faults->lock);
	if (!faults->start_ns) {
		faults->start_ns = max_u64(now_ns(faults), 1);
		faults->summary_is_stale = faults->live_count > 0;
	}
	faults_unlock(faults);
}

int faults_add(struct faults *faults, const struct fault_rule *rule, bool injected)
{
	struct fault_state *state = calloc(1, sizeof(*state));

	if (!state)
		return ENOMEM;
	if (rule->site)
		faults->needs_stack[rule->verb] = true;
	state->rule = rule;
	state->fires_at_start = fault_rule_is_immediate(rule) && (rule->has_at || injected);
	state->awaits_start = rule->has_at || state->fires_at_start;
	state->ends_ns = TIME_NEVER;
	list_init(&state->link);
	faults_lock(faults);

	bool has_room = faults->live_count < FAULT_MAX_RULES;

	if (has_room) {
		/*
		 * Each rule has its own random numbers, so that two rules with the same rate do not
		 * fire together.
		 */
		state->random = faults->options.seed + ++faults->rules_added;
		state->random = random_next(&state->random);
		faults->live_count++;
		faults->summary_is_stale = true;
		list_append(&faults->live, &state->link);
	}
	faults_unlock(faults);
	faults_report(faults);
	if (has_room)
		return 0;
	free(state);
	return E2BIG;
}

/* Newest first, since that is the one that an injection asks about. */
static struct fault_state *find_in(struct list *states, const struct fault_rule *rule)
{
	for (struct list *node = states->prev; node != states; node = node->prev)
		if (state_of(node)->rule == rule)
			return state_of(node);
	return NULL;
}

bool faults_remove(struct faults *faults, const struct fault_rule *rule)
{
	faults_lock(faults);

	struct fault_state *state = find_in(&faults->live, rule);

	if (state)
		finish(faults, state);
	faults_unlock(faults);
	faults_report(faults);
	return state;
}

uint64_t faults_firing_count(struct faults *faults, const struct fault_rule *rule)
{
	faults_lock(faults);

	struct fault_state *state = find_in(&faults->live, rule);

	if (!state)
		state = find_in(&faults->spent, rule);

	uint64_t firings = state ? state->firings : 0;

	faults_unlock(faults);
	faults_report(faults);
	return firings;
}

uint64_t faults_begin_pause(struct faults *faults, uint64_t duration_ns)
{
	faults_lock(faults);

	uint64_t end_ns = later(now_ns(faults), duration_ns);

	faults->pause_ends_ns = max_u64(faults->pause_ends_ns, end_ns);
	faults->summary_is_stale = true;
	faults_unlock(faults);
	return end_ns;
}

bool faults_is_in_force(struct faults *faults, const struct fault_rule *rule)
{
	faults_lock(faults);

	struct fault_state *state = find_in(&faults->live, rule);
	bool in_force = state && state->in_force;

	faults_unlock(faults);
	return in_force;
}

uint64_t faults_next_due_ns(struct faults *faults)
{
	pthread_mutex_lock(&faults->lock);

	uint64_t due_ns = faults->next_due_ns;

	pthread_mutex_unlock(&faults->lock);
	return due_ns;
}
