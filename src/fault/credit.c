/* Grants, spends and takes back credits. See credit.h. */
#include "fault/credit.h"

#include <stdlib.h>

#include "fault/state.h"
#include "util/barrier.h"
#include "util/clock.h"

enum {
	CREDIT = 1024, /* subjects, which are WRs or packets */
	COUNT_MASK = 0xffff,
	SLOTS = 64, /* one for each bit of `credited_slots` */
};

struct fault_credit {
	/* The context's key, with how many subjects are left in the low bits. */
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t balance;
	struct fault_context context; /* the rules' lock guards it */
};

/* All else that a rule can ask about a QP's subject is fixed, except for its peer and its stack. */
static uint64_t key_of(const struct fault_context *context)
{
	return (uint64_t)context->nth_qp << 32 | (uint64_t)context->point << 24 |
	       (uint64_t)context->op << 20 | (uint64_t)context->direction << 16;
}

static bool is_on_data_path(enum fault_point point)
{
	return point == POINT_WR || point == POINT_RECV || point == POINT_INCOMING ||
	       point == POINT_PACKET;
}

static unsigned slot_of(const struct fault_context *context)
{
	return (context->nth_qp * 7 + context->point + context->op + context->direction) % SLOTS;
}

static void change_counts(struct faults *faults, const struct fault_context *context, int change)
{
	list_for_each(node, &faults->live) {
		struct fault_state *state = container_of(node, struct fault_state, link);

		if (fault_counts_subject(state, context))
			state->seen += (uint64_t)change;
	}
}

static void take_back(struct faults *faults, unsigned slot)
{
	struct fault_credit *credit = &faults->credits[slot];

	if (!(faults->credited_slots & UINT64_C(1) << slot))
		return;
	faults->credited_slots &= ~(UINT64_C(1) << slot);
	change_counts(faults, &credit->context,
	              -(int)(atomic_exchange(&credit->balance, 0) & COUNT_MASK));
}

void fault_credits_take_back(struct faults *faults)
{
	while (faults->credited_slots)
		take_back(faults, (unsigned)__builtin_ctzll(faults->credited_slots));
}

static bool can_grant(struct faults *faults, const struct fault_context *context)
{
	if (faults->next_due_ns != TIME_NEVER || faults->summary_is_stale)
		return false;
	list_for_each(node, &faults->live) {
		const struct fault_state *state = container_of(node, struct fault_state, link);

		if (state->in_force || state->awaiting_subject || state->rule->site ||
		    state->rule->has_peer ||
		    (fault_counts_subject(state, context) &&
		     state->seen + CREDIT > state->rule->after))
			return false;
	}
	if (!faults->credits) {
		struct fault_credit *credits =
			aligned_alloc(_Alignof(struct fault_credit), SLOTS * sizeof(*credits));

		faults->credits = credits ? memset(credits, 0, SLOTS * sizeof(*credits)) : NULL;
	}
	return faults->credits;
}

/* Grants a new credit, and counts this subject against it. */
static bool grant(struct faults *faults, const struct fault_context *context)
{
	unsigned slot = slot_of(context);

	pthread_mutex_lock(&faults->lock);

	bool is_granted = can_grant(faults, context);

	if (is_granted) {
		take_back(faults, slot);
		change_counts(faults, context, CREDIT);
		faults->credits[slot].context = *context;
		faults->credits[slot].balance = key_of(context) | (CREDIT - 1);
		faults->credited_slots |= UINT64_C(1) << slot;
	}
	pthread_mutex_unlock(&faults->lock);
	return is_granted;
}

bool fault_credit_spend(struct faults *faults, const struct fault_context *context)
{
	struct fault_credit *credits = load_acquire(&faults->credits);

	if (!context->nth_qp || !is_on_data_path(context->point))
		return false;
	if (credits) {
		_Atomic uint64_t *word = &credits[slot_of(context)].balance;
		uint64_t balance = load_relaxed(word);

		while ((balance & ~(uint64_t)COUNT_MASK) == key_of(context) &&
		       (balance & COUNT_MASK))
			if (atomic_compare_exchange_weak(word, &balance, balance - 1))
				return true;
	}
	return grant(faults, context);
}
