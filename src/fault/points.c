/*
 * The triggers: each layer reports what it is about to do (a fault context) at a named point, such
 * as the posting of a WR. This file matches that against the rules, counts it for `after=`,
 * `every=` and `rate=`, and fires rules.
 *
 * A rule's subject is the WR, packet, event or call that it counts and acts on.
 */
#include "fault/points.h"

#include <stdlib.h>

#include "fault/credit.h"
#include "fault/state.h"
#include "ib/mad.h"
#include "util/random.h"

/* The vendor codes of a NAK and of spent retries. Only RC has them. */
static bool needs_reliable_transport(const struct fault_rule *rule)
{
	return rule->kind == FAULT_CQE_ERROR &&
	       ((rule->vendor_error >= 0x161 && rule->vendor_error <= 0x164) ||
	        rule->vendor_error == 0x1c6);
}

static bool matches_qp(const struct fault_rule *rule, const struct fault_context *context)
{
	uint32_t qpn = context->is_gsi ? GSI_QPN : context->qpn;

	return fault_rule_matches_device(rule, context->device) &&
	       (!rule->qpn || rule->qpn == qpn) &&
	       (rule->kind != FAULT_SRQ_ERROR || context->has_srq) &&
	       (!rule->port || rule->port == context->port) &&
	       (!rule->nth_qp || rule->nth_qp == context->nth_qp) &&
	       (!rule->has_peer || (context->peer && gid_equal(&rule->peer, context->peer)));
}

/* A call that names no QP can still trigger a rule for one. */
static bool matches_call(const struct fault_rule *rule, const struct fault_context *context)
{
	if (context->point != POINT_VERB || rule->verb != context->verb)
		return false;
	if (rule->command != context->command &&
	    !(rule->command == FAULT_COMMAND_ANY && context->command))
		return false;
	if (rule->has_state && (!context->has_state || rule->state != context->state))
		return false;
	if (rule->accepted && rule->accepted >= context->chain_length)
		return false;
	if (context->qpn || fault_subject_point(rule) == POINT_VERB)
		return matches_qp(rule, context);
	return !context->device || fault_rule_matches_device(rule, context->device);
}

/* MADs are packets like any other, but they are not the program's WRs. */
static bool counts_mads(const struct fault_rule *rule)
{
	return fault_kinds[rule->kind].counts_mads ||
	       (rule->kind == FAULT_CQE_ERROR && rule->qpn == GSI_QPN &&
	        fault_subject_point(rule) == POINT_WR);
}

static bool matches_filters(const struct fault_rule *rule, const struct fault_context *context)
{
	if (fault_subject_point(rule) != context->point)
		return false;
	if (context->point == POINT_VERB)
		return matches_call(rule, context);
	if (context->direction && !(rule->directions & context->direction))
		return false;
	if (context->point != POINT_PACKET && context->is_gsi != counts_mads(rule))
		return false;
	if (rule->has_event && rule->event != context->event)
		return false;
	return matches_qp(rule, context) &&
	       (context->is_reliable || !needs_reliable_transport(rule));
}

static bool matches_subject(const struct fault_rule *rule, const struct fault_context *context)
{
	return matches_filters(rule, context) && (!rule->op || rule->op == context->op);
}

static bool matches_call_site(const struct faults *faults, const struct fault_rule *rule,
                              const struct fault_context *context)
{
	return !rule->site || (context->stack && faults->hooks.site_answer &&
	                       faults->hooks.site_answer(rule, context->stack) == SITE_HERE);
}

bool fault_counts_subject(const struct fault_state *state, const struct fault_context *context)
{
	return !fault_rule_counts_calls(state->rule) && !state->awaits_start &&
	       fault_has_firings_left(state) && matches_subject(state->rule, context);
}

/* Counts one more match. Returns whether the rule fires on it. */
static bool count_and_test_trigger(const struct faults *faults, struct fault_state *state,
                                   const struct fault_context *context)
{
	const struct fault_rule *rule = state->rule;

	if (state->awaits_start || !fault_has_firings_left(state) ||
	    !matches_call_site(faults, rule, context) || ++state->seen <= rule->after)
		return false;
	if (rule->every)
		return (state->seen - rule->after) % rule->every == 0;
	return !rule->rate || random_below(&state->random, FAULT_RATE_ALWAYS) < rule->rate;
}

enum match {
	MATCH_NONE,
	MATCH_IN_FORCE, /* an earlier firing is still in force */
	MATCH_FIRES,
};

static bool is_in_force_at(const struct fault_state *state, const struct fault_context *context)
{
	const struct fault_rule *rule = state->rule;

	if (!state->in_force)
		return false;
	if (fault_rule_target(rule) == TARGET_DEVICE && fault_kind_acts_on_packets(rule->kind))
		return (state->devices & fault_device_bits(context->device)) &&
		       matches_filters(rule, context);
	return fault_rule_target(rule) == TARGET_SUBJECT && matches_subject(rule, context);
}

static enum match match_rule(const struct faults *faults, struct fault_state *state,
                             const struct fault_context *context)
{
	const struct fault_rule *rule = state->rule;

	if (is_in_force_at(state, context))
		return MATCH_IN_FORCE;
	if (!matches_subject(rule, context))
		return MATCH_NONE;
	if (!fault_rule_counts_calls(rule) || context->point == POINT_VERB)
		return count_and_test_trigger(faults, state, context) ? MATCH_FIRES : MATCH_NONE;
	if (!state->awaiting_subject)
		return MATCH_NONE;
	state->awaiting_subject--;
	state->pending--;
	return MATCH_FIRES;
}

/*
 * A call has triggered a rule whose target is not the call itself. Returns whether the rule acts
 * now, in which case the caller must run the devices to apply it.
 */
static bool trigger_by_call(struct faults *faults, struct fault_state *state,
                            const struct fault_context *context)
{
	enum fault_target target = fault_rule_target(state->rule);

	if (target == TARGET_SUBJECT) {
		state->awaiting_subject++;
		state->pending++;
		return false;
	}
	if (target == TARGET_QP)
		fault_request(faults, state, fault_device_bits(context->device), context->qpn);
	else
		fault_fire(faults, state, context);
	if (state->rule->kind == FAULT_KILL)
		faults->hooks.kill(faults->hooks.context);
	return true;
}

/* A rule that counts this verb, and whose `site=` has yet to be looked up for this stack. */
static const struct fault_rule *find_unresolved_site(struct faults *faults, enum fault_verb verb,
                                                     const struct stack *stack)
{
	const struct fault_rule *found = NULL;

	faults_lock(faults);
	list_for_each(node, &faults->live) {
		const struct fault_rule *rule = container_of(node, struct fault_state, link)->rule;

		if (!found && rule->site && rule->verb == verb &&
		    faults->hooks.site_answer(rule, stack) == SITE_UNKNOWN)
			found = rule;
	}
	faults_unlock(faults);
	return found;
}

static void look_up_sites(struct faults *faults, enum fault_verb verb, const struct stack *stack)
{
	const struct fault_rule *rule;

	while (faults->hooks.site_answer && (rule = find_unresolved_site(faults, verb, stack)))
		if (!faults->hooks.look_up_site(rule, stack))
			return;
}

void faults_before_post(struct faults *faults)
{
	struct stack stack;

	if (!faults->needs_stack[VERB_NONE])
		return;
	stack_capture(&stack);
	look_up_sites(faults, VERB_NONE, &stack);
}

struct context_with_stack {
	struct fault_context context;
	struct stack stack;
};

/*
 * Returns the context, with the caller's stack if a rule needs it, and takes the rules' lock. The
 * stack is captured first, since unwinding may need the loader's lock. Returns NULL, with no lock,
 * if a credit covers the context.
 */
static const struct fault_context *capture_stack_and_lock(struct faults *faults,
                                                          const struct fault_context *context,
                                                          struct context_with_stack *room)
{
	bool is_from_program =
		(context->point == POINT_VERB || context->point == POINT_WR) && !context->is_gsi;

	if (is_from_program && faults->hooks.visited)
		faults->hooks.visited(faults->hooks.context, context);
	if (fault_credit_spend(faults, context))
		return NULL;
	if (is_from_program && faults->needs_stack[context->verb]) {
		stack_capture(&room->stack);
		if (context->point == POINT_VERB)
			look_up_sites(faults, context->verb, &room->stack);
		room->context = *context;
		room->context.stack = &room->stack;
		context = &room->context;
	}
	faults_lock(faults);
	return context;
}

void faults_ask_in_device(struct faults *faults, const struct fault_context *given,
                          struct fault_hits *hits)
{
	struct context_with_stack context_with_stack;
	const struct fault_context *context =
		capture_stack_and_lock(faults, given, &context_with_stack);

	hits->count = 0;
	if (!context)
		return;
	list_for_each(node, &faults->live) {
		struct fault_state *state = container_of(node, struct fault_state, link);
		const struct fault_rule *rule = state->rule;
		bool is_hit;

		if (hits->count == ARRAY_SIZE(hits->rules))
			break;
		if (context->point == POINT_VERB && fault_subject_point(rule) != POINT_VERB) {
			is_hit = matches_call(rule, context) &&
			         count_and_test_trigger(faults, state, context) &&
			         trigger_by_call(faults, state, context);
		} else {
			enum match match = match_rule(faults, state, context);

			if (match == MATCH_FIRES)
				fault_fire(faults, state, context);
			is_hit = match != MATCH_NONE;
		}
		if (is_hit)
			hits->rules[hits->count++] = rule;
	}
	faults_unlock(faults);
}

void faults_ask(struct faults *faults, const struct fault_context *context, struct fault_hits *hits)
{
	faults_ask_in_device(faults, context, hits);
	faults_report(faults);
}

/* Makes sure that a pending fault is free. Its number must fit in a WQE's tag. */
static bool reserve_pending_fault(struct faults *faults)
{
	struct id_pool *ids = &faults->pending_fault_ids;
	uint32_t more = min_u32(max_u32(ids->total, 16), UINT16_MAX - ids->total);

	if (ids->free)
		return true;

	struct pending_fault *pending_faults =
		realloc(faults->pending_faults, (ids->total + more + 1) * sizeof(*pending_faults));

	if (!pending_faults)
		return false;
	memset(pending_faults + ids->total + 1, 0, more * sizeof(*pending_faults));
	faults->pending_faults = pending_faults;
	return more && id_pool_add(ids, ids->total + 1, more) == 0;
}

uint16_t faults_count_wr(struct faults *faults, const struct fault_context *given)
{
	struct context_with_stack context_with_stack;
	const struct fault_context *context =
		capture_stack_and_lock(faults, given, &context_with_stack);
	uint16_t first = 0;
	uint16_t last = 0;

	if (!context)
		return 0;
	list_for_each(node, &faults->live) {
		struct fault_state *state = container_of(node, struct fault_state, link);
		enum match match = reserve_pending_fault(faults)
		                           ? match_rule(faults, state, context)
		                           : MATCH_NONE;

		if (match == MATCH_NONE)
			continue;

		uint16_t id = (uint16_t)id_pool_take(&faults->pending_fault_ids);

		faults->pending_faults[id] = (struct pending_fault){
			.state = state, .qpn = context->qpn, .fires = match == MATCH_FIRES
		};
		state->pending += match == MATCH_FIRES;
		/* Chain the WR's pending faults. The id of the first is the WQE's tag. */
		*(last ? &faults->pending_faults[last].next : &first) = id;
		last = id;
	}
	faults_unlock(faults);
	return first;
}

static bool is_pending_fault_of(const struct faults *faults, uint16_t id, uint32_t qpn)
{
	return id && id <= faults->pending_fault_ids.total && faults->pending_faults[id].state &&
	       faults->pending_faults[id].qpn == qpn;
}

static struct pending_fault take_pending_fault(struct faults *faults, uint16_t *id)
{
	struct pending_fault pending_fault = faults->pending_faults[*id];

	id_pool_give_back(&faults->pending_fault_ids, *id);
	faults->pending_faults[*id].state = NULL;
	pending_fault.state->pending -= pending_fault.fires;
	*id = pending_fault.next;
	return pending_fault;
}

void faults_trigger_tag(struct faults *faults, uint16_t tag, const struct fault_context *context,
                        struct fault_hits *hits)
{
	hits->count = 0;
	faults_lock(faults);
	while (is_pending_fault_of(faults, tag, context->qpn)) {
		struct pending_fault pending_fault = take_pending_fault(faults, &tag);

		if (pending_fault.state->finished || hits->count == ARRAY_SIZE(hits->rules))
			continue;
		if (pending_fault.fires)
			fault_fire(faults, pending_fault.state, context);
		if (pending_fault.fires || pending_fault.state->in_force)
			hits->rules[hits->count++] = pending_fault.state->rule;
	}
	faults_unlock(faults);
}

void faults_cancel_tags(struct faults *faults, uint32_t qpn)
{
	struct id_pool *ids = &faults->pending_fault_ids;

	faults_lock(faults);
	for (uint32_t id = 1; id <= ids->total && ids->free < ids->total; id++)
		if (is_pending_fault_of(faults, (uint16_t)id, qpn))
			take_pending_fault(faults, &(uint16_t){ (uint16_t)id });
	faults_unlock(faults);
}

bool faults_take_request(struct faults *faults, const struct device_spec *device,
                         struct fault_request *request)
{
	request->state = NULL;
	faults_lock(faults);
	faults->devices_seen |= fault_device_bits(device);
	list_for_each(node, &faults->live) {
		struct fault_state *state = container_of(node, struct fault_state, link);

		if (state->requested_devices & fault_device_bits(device)) {
			state->requested_devices &= ~fault_device_bits(device);
			faults->summary_is_stale = true;
			*request = (struct fault_request){ .rule = state->rule,
				                           .state = state,
				                           .qpn = state->request_qpn };
			break;
		}
	}
	faults_unlock(faults);
	return request->state;
}

bool faults_request_matches(struct faults *faults, const struct fault_request *request,
                            const struct fault_context *context)
{
	struct fault_state *state = request->state;

	if (!matches_qp(request->rule, context) || (request->qpn && request->qpn != context->qpn))
		return false;
	faults_lock(faults);
	if (!state->request_has_fired && fault_has_firings_left(state)) {
		state->request_has_fired = true;
		fault_fire(faults, state, context);
	}

	bool applies = state->request_has_fired;

	if (applies && state->in_force)
		state->devices |= fault_device_bits(context->device);
	faults_unlock(faults);
	return applies;
}
