/* Matching a site against the rules, and counting it. */
#include "fault/points.h"

#include <stdlib.h>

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

static bool names_place(const struct fault_rule *rule, const struct fault_context *site)
{
	uint32_t qpn = site->is_gsi ? GSI_QPN : site->qpn;

	return fault_rule_matches_device(rule, site->device) && (!rule->qpn || rule->qpn == qpn) &&
	       (!rule->nth_qp || rule->nth_qp == site->nth_qp) &&
	       (!rule->has_peer || (site->peer && gid_equal(&rule->peer, site->peer)));
}

/* A call that names no QP can still trigger a rule for one. */
static bool is_its_call(const struct fault_rule *rule, const struct fault_context *site)
{
	if (site->point != POINT_VERB || rule->verb != site->verb)
		return false;
	if (rule->has_state && (!site->has_state || rule->state != site->state))
		return false;
	if (site->qpn || fault_subject_point(rule) == POINT_VERB)
		return names_place(rule, site);
	return !site->device || fault_rule_matches_device(rule, site->device);
}

/* MADs are packets like any other, but they are not the program's WRs. */
static bool counts_mads(const struct fault_rule *rule)
{
	return fault_kinds[rule->kind].counts_mads ||
	       (rule->kind == FAULT_CQE_ERROR && rule->qpn == GSI_QPN &&
	        fault_subject_point(rule) == POINT_WR);
}

static bool is_in_its_reach(const struct fault_rule *rule, const struct fault_context *site)
{
	if (fault_subject_point(rule) != site->point)
		return false;
	if (site->point == POINT_VERB)
		return is_its_call(rule, site);
	if (site->direction && !(rule->directions & site->direction))
		return false;
	if (site->point != POINT_PACKET && site->is_gsi != counts_mads(rule))
		return false;
	if (site->point == POINT_EVENT && rule->has_event && rule->event != site->event)
		return false;
	return names_place(rule, site) && (site->is_reliable || !needs_reliable_transport(rule));
}

static bool is_its_subject(const struct fault_rule *rule, const struct fault_context *site)
{
	return is_in_its_reach(rule, site) && (!rule->op || rule->op == site->op);
}

static bool is_at_site(const struct faults *faults, const struct fault_rule *rule,
                       const struct fault_context *site)
{
	return !rule->site || (site->stack && faults->hooks.site_answer &&
	                       faults->hooks.site_answer(rule, site->stack) == SITE_HERE);
}

static bool count(const struct faults *faults, struct fault_state *state,
                  const struct fault_context *site)
{
	const struct fault_rule *rule = state->rule;

	if (state->gated || !fault_has_firings_left(state) || !is_at_site(faults, rule, site) ||
	    ++state->seen <= rule->after)
		return false;
	if (rule->every)
		return (state->seen - rule->after) % rule->every == 0;
	return !rule->rate || random_below(&state->random, FAULT_RATE_ALWAYS) < rule->rate;
}

enum match {
	EXEMPT,
	SUFFERS, /* from an earlier firing that still lasts */
	FIRES,
};

static bool lasts_at(const struct fault_state *state, const struct fault_context *site)
{
	const struct fault_rule *rule = state->rule;

	if (!state->in_force)
		return false;
	if (fault_rule_target(rule) == TARGET_DEVICE && fault_kind_is_of_link(rule->kind))
		return (state->devices & fault_device_bits(site->device)) &&
		       is_in_its_reach(rule, site);
	return fault_rule_target(rule) == TARGET_SUBJECT && is_its_subject(rule, site);
}

static enum match judge(const struct faults *faults, struct fault_state *state,
                        const struct fault_context *site)
{
	const struct fault_rule *rule = state->rule;

	if (lasts_at(state, site))
		return SUFFERS;
	if (!is_its_subject(rule, site))
		return EXEMPT;
	if (!rule->verb || site->point == POINT_VERB)
		return count(faults, state, site) ? FIRES : EXEMPT;
	if (!state->primed)
		return EXEMPT;
	state->primed--;
	state->pending--;
	return FIRES;
}

/* A call has triggered a rule that strikes something else. Returns whether the devices must run. */
static bool trigger_by_call(struct faults *faults, struct fault_state *state,
                            const struct fault_context *site)
{
	enum fault_target target = fault_rule_target(state->rule);

	if (target == TARGET_SUBJECT) {
		state->primed++;
		state->pending++;
		return false;
	}
	if (target == TARGET_QP)
		fault_request(faults, state, fault_device_bits(site->device), site->qpn);
	else
		fault_fire(faults, state, site);
	if (state->rule->kind == FAULT_KILL)
		faults->hooks.kill(faults->hooks.context);
	return true;
}

/* A rule that counts this verb, and whose `site=` has yet to be looked up for this stack. */
static const struct fault_rule *find_unanswered(struct faults *faults, enum fault_verb verb,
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

	while (faults->hooks.site_answer && (rule = find_unanswered(faults, verb, stack)))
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

struct arrival {
	struct fault_context site;
	struct stack stack;
};

/* Takes the lock, and returns the site with its stack. Unwinding may need the loader's lock. */
static const struct fault_context *arrive(struct faults *faults, const struct fault_context *site,
                                          struct arrival *room)
{
	bool is_programs = (site->point == POINT_VERB || site->point == POINT_WR) && !site->is_gsi;

	if (is_programs && faults->hooks.visited)
		faults->hooks.visited(faults->hooks.context, site);
	if (is_programs && faults->needs_stack[site->verb]) {
		stack_capture(&room->stack);
		if (site->point == POINT_VERB)
			look_up_sites(faults, site->verb, &room->stack);
		room->site = *site;
		room->site.stack = &room->stack;
		site = &room->site;
	}
	faults_lock(faults);
	return site;
}

void faults_ask_in_device(struct faults *faults, const struct fault_context *given,
                          struct fault_hits *hits)
{
	struct arrival arrival;
	const struct fault_context *site = arrive(faults, given, &arrival);

	hits->count = 0;
	list_for_each(node, &faults->live) {
		struct fault_state *state = container_of(node, struct fault_state, link);
		const struct fault_rule *rule = state->rule;
		bool is_hit;

		if (hits->count == ARRAY_SIZE(hits->rules))
			break;
		if (site->point == POINT_VERB && fault_subject_point(rule) != POINT_VERB) {
			is_hit = is_its_call(rule, site) && count(faults, state, site) &&
			         trigger_by_call(faults, state, site);
		} else {
			enum match match = judge(faults, state, site);

			if (match == FIRES)
				fault_fire(faults, state, site);
			is_hit = match != EXEMPT;
		}
		if (is_hit)
			hits->rules[hits->count++] = rule;
	}
	faults_unlock(faults);
}

void faults_ask(struct faults *faults, const struct fault_context *site, struct fault_hits *hits)
{
	faults_ask_in_device(faults, site, hits);
	faults_report(faults);
}

/* Makes sure that a ticket can be had. Its number must fit in a WQE. */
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

uint16_t faults_set_tag(struct faults *faults, const struct fault_context *given)
{
	struct arrival arrival;
	const struct fault_context *site = arrive(faults, given, &arrival);
	uint16_t first = 0;
	uint16_t last = 0;

	list_for_each(node, &faults->live) {
		struct fault_state *state = container_of(node, struct fault_state, link);
		enum match match =
			reserve_pending_fault(faults) ? judge(faults, state, site) : EXEMPT;

		if (match == EXEMPT)
			continue;

		uint16_t id = (uint16_t)id_pool_take(&faults->pending_fault_ids);

		faults->pending_faults[id] = (struct pending_fault){ .state = state,
			                                             .qpn = site->qpn,
			                                             .fires = match == FIRES };
		state->pending += match == FIRES;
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

void faults_trigger_tag(struct faults *faults, uint16_t tag, const struct fault_context *site,
                        struct fault_hits *hits)
{
	hits->count = 0;
	faults_lock(faults);
	while (is_pending_fault_of(faults, tag, site->qpn)) {
		struct pending_fault pending_fault = take_pending_fault(faults, &tag);

		if (pending_fault.state->finished || hits->count == ARRAY_SIZE(hits->rules))
			continue;
		if (pending_fault.fires)
			fault_fire(faults, pending_fault.state, site);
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

bool faults_take_order(struct faults *faults, const struct device_spec *device,
                       struct fault_request *order)
{
	order->state = NULL;
	faults_lock(faults);
	faults->devices_seen |= fault_device_bits(device);
	list_for_each(node, &faults->live) {
		struct fault_state *state = container_of(node, struct fault_state, link);

		if (state->ordered & fault_device_bits(device)) {
			state->ordered &= ~fault_device_bits(device);
			faults->needs_review = true;
			*order = (struct fault_request){ .rule = state->rule,
				                         .state = state,
				                         .qpn = state->order_qpn };
			break;
		}
	}
	faults_unlock(faults);
	return order->state;
}

bool faults_request_matches(struct faults *faults, const struct fault_request *order,
                            const struct fault_context *site)
{
	struct fault_state *state = order->state;

	if (!names_place(order->rule, site) || (order->qpn && order->qpn != site->qpn))
		return false;
	faults_lock(faults);
	if (!state->order_has_fired && fault_has_firings_left(state)) {
		state->order_has_fired = true;
		fault_fire(faults, state, site);
	}

	bool strikes = state->order_has_fired;

	if (strikes && state->in_force)
		state->devices |= fault_device_bits(site->device);
	faults_unlock(faults);
	return strikes;
}
