/*
 * Delays CQEs for --strict and for cqe-delay, and adds duplicate and garbage CQEs. See
 * completion.h.
 */
#include "nic/completion.h"

#include <stdlib.h>

#include "nic/qp.h"
#include "util/random.h"

enum {
	MAX_CQE_DELAY_NS = 1000000
};

struct delayed_cqe {
	struct list link;
	uint64_t due_ns;
	struct nic_completion completion;
};

/* Returns a CQE that resembles a real one, but matches no outstanding WR. */
static struct nic_completion make_garbage_cqe(struct nic_engine *engine,
                                              const struct nic_completion *model)
{
	struct nic_completion garbage = *model;

	/* Move the PSN and the position half way round, as far as possible from any live WR. */
	garbage.body.psn = psn_add(model->body.psn, PSN_HALF);
	garbage.body.wqe ^= 1U << 31;
	switch (random_below(&engine->random, 4)) {
	case 0:
		garbage.queue = HW_ID_MASK;
		break;
	case 1:
		garbage.body.type = UINT8_MAX;
		break;
	case 2:
		garbage.body.type = HW_CQE_ERROR;
		garbage.body.vendor_error = HW_ERR_UNKNOWN;
		break;
	default:
		break;
	}
	return garbage;
}

/* Spurious CQEs go just before a real one, so that they cause no extra completion event. */
static void write_after_spurious(struct nic_cq_user *user, const struct nic_completion *completion)
{
	struct nic_qp *qp = user->qp;

	while (qp->duplicates_due && user->last.queue &&
	       nic_cq_write_spurious(user->cq, &user->last))
		qp->duplicates_due--;
	for (; qp->garbage_due; qp->garbage_due--) {
		struct nic_completion garbage = make_garbage_cqe(qp->engine, completion);

		if (!nic_cq_write_spurious(user->cq, &garbage))
			break;
	}
	user->last = *completion;
	nic_cq_write_reserved(user->cq, completion);
}

static void write_due_cqes(struct nic_cq_user *user, uint64_t now_ns)
{
	struct timer_heap *timers = &user->qp->engine->timers;

	while (!list_is_empty(&user->delayed)) {
		struct delayed_cqe *delayed =
			container_of(user->delayed.next, struct delayed_cqe, link);

		if (delayed->due_ns > now_ns) {
			timer_start(timers, &user->delay_timer, delayed->due_ns);
			return;
		}
		list_pop(&user->delayed);
		write_after_spurious(user, &delayed->completion);
		free(delayed);
	}
	timer_stop(timers, &user->delay_timer);
}

void nic_write_delayed_cqes(struct nic_cq_user *user)
{
	write_due_cqes(user, TIME_NEVER);
}

void nic_drop_delayed_cqes(struct nic_cq_user *user)
{
	list_for_each_safe(node, &user->delayed)
		free(container_of(node, struct delayed_cqe, link));
}

void nic_end_delay_at_pause(struct nic_cq_user *user)
{
	if (!user->delayed_at_ns || user->delayed_at_ns >= user->qp->engine->faults->pause_ends_ns)
		return;
	user->delayed_at_ns = 0;
	nic_write_delayed_cqes(user);
}

static void on_timer(struct timer *timer)
{
	struct nic_cq_user *user = container_of(timer, struct nic_cq_user, delay_timer);

	write_due_cqes(user, nic_now_ns(user->qp->engine));
}

void nic_cq_user_init(struct nic_cq_user *user, struct nic_qp *qp, struct nic_cq *cq)
{
	*user = (struct nic_cq_user){ .cq = cq, .qp = qp, .delay_timer.expire = on_timer };
	list_init(&user->delayed);
	list_init(&user->link);
	list_append(&cq->users, &user->link);
}

/* Returns how long a cqe-delay rule delays the CQE that the queue is about to get, or 0. */
static uint64_t take_injected_delay(struct nic_cq_user *user)
{
	struct nic_engine *engine = user->qp->engine;
	uint64_t delay_ns = user->next_delay_ns;

	user->next_delay_ns = 0;
	if (!delay_ns || nic_now_ns(engine) < engine->faults->pause_ends_ns)
		return 0;
	user->delayed_at_ns = nic_now_ns(engine);
	return delay_ns;
}

/*
 * A strict device gathers a CQ's completions, and writes them in one burst. Half of the CQEs start
 * a burst, and most join one that is gathering. The others go at once, so that a program sees any
 * two queues complete in both orders.
 */
static bool joins_burst(const struct nic_cq_user *user)
{
	struct nic_engine *engine = user->qp->engine;

	return engine->faults->options.strict && !user->qp->is_gsi &&
	       random_below(&engine->random, user->cq->burst_ns > nic_now_ns(engine) ? 8 : 2);
}

static uint64_t next_burst_ns(struct nic_cq *cq)
{
	uint64_t now_ns = nic_now_ns(cq->engine);

	if (cq->burst_ns <= now_ns)
		cq->burst_ns = now_ns + random_below(&cq->engine->random, MAX_CQE_DELAY_NS);
	return cq->burst_ns;
}

bool nic_complete_with_faults(struct nic_cq_user *user, const struct nic_completion *completion)
{
	struct nic_engine *engine = user->qp->engine;
	struct delayed_cqe *delayed = NULL;

	/*
	 * Reserve the room now. If the CQ is full, the QP can still keep the WR and flush it later.
	 */
	if (!nic_cq_reserve(user->cq, completion))
		return false;

	uint64_t injected_ns = take_injected_delay(user);

	if (injected_ns || !list_is_empty(&user->delayed) || joins_burst(user))
		delayed = malloc(sizeof(*delayed));
	if (!delayed) {
		nic_write_delayed_cqes(user);
		write_after_spurious(user, completion);
		return true;
	}
	delayed->due_ns = injected_ns ? nic_now_ns(engine) + injected_ns : next_burst_ns(user->cq);
	delayed->completion = *completion;
	list_init(&delayed->link);
	list_append(&user->delayed, &delayed->link);
	if (!timer_is_running(&user->delay_timer))
		timer_start(&engine->timers, &user->delay_timer, delayed->due_ns);
	return true;
}
