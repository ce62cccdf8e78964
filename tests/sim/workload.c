#include "workload.h"

#include <errno.h>

#include "connections.h"
#include "faults.h"
#include "requests.h"
#include "xrc.h"

enum {
	MAX_STEPS = 400,
	TIMEOUT_MS = 10000, /* of virtual time, once the faults have healed */
	ROUND_MS = 4,
};

static unsigned pair_count;

static struct pair *any_pair(void)
{
	return &objects.pairs[below(pair_count)];
}

/* Mostly between two hosts. */
static void rebuild(struct pair *pair)
{
	struct host *first = any_host();
	struct host *second = any_host();

	if (second == first)
		second = any_host();
	pair_rebuild(pair, first, second);
}

static void send_good(struct end *end)
{
	post_sends(end, 0);
}

static void send_bad(struct end *end)
{
	post_sends(end, 2);
}

static void receive(struct end *end)
{
	for (unsigned count = 1 + below(3); count; count--)
		post_receive(end, false);
}

static void receive_short(struct end *end)
{
	post_receive(end, true);
}

static struct cq *cq_of(const struct end *end)
{
	return one_in(2) ? end->sends.cq : end->receives.cq;
}

static void poll_once(struct end *end)
{
	oracle_poll(cq_of(end));
}

static void drain(struct end *end)
{
	oracle_drain(cq_of(end));
}

static void fall_asleep(struct end *end)
{
	struct cq *cq = cq_of(end);

	oracle_sleep(cq, one_in(4));
}

static void arm_srq(struct end *end)
{
	if (end->drv.srq)
		host_accepts(end->host, drv_srq_arm(end->drv.srq, below(SRQ_DEPTH)), "arm an SRQ");
}

/* A small CQ stays one that may overflow. Only such a one can be too full to shrink. */
static void resize_cq(struct end *end)
{
	struct cq *cq = cq_of(end);
	uint32_t size =
		cq->is_small ? 1 + below(one_in(4) ? LARGE_CQ : 8) : (uint32_t)LARGE_CQ << below(3);
	int error = drv_cq_resize(&cq->drv, size);

	note("host %u: resizes CQ %u to %u, with errno %u", cq->host->index, cq->drv.id, size,
	     error);
	if (error == EINVAL)
		require(cq->is_small, "CQ %u has more completions than there are WRs", cq->drv.id);
	else if (error == EOVERFLOW)
		require(cq->is_small || cq->host->may_break_cqs, "CQ %u has overrun", cq->drv.id);
	else if (host_accepts(cq->host, error, "resize a CQ"))
		require(cq->drv.capacity >= size, "CQ %u is smaller than was asked", cq->drv.id);
}

static void resize_srq(struct end *end)
{
	struct drv_srq *srq = end->drv.srq;

	if (!srq)
		return;

	uint32_t depth = SRQ_DEPTH + below(MAX_SRQ_DEPTH - SRQ_DEPTH);
	bool is_too_full = outstanding_in(&srq->counters->receives) > depth;
	int error = drv_srq_resize(srq, &depth);

	note("host %u: resizes its SRQ to %u, with errno %u", end->host->index, depth, error);
	require(error || !is_too_full, "an SRQ shrinks below what it holds");
	if (error != EINVAL || !is_too_full)
		host_accepts(end->host, error, "resize an SRQ");
}

static void move_to_error(struct end *end)
{
	end_move(end, IBV_QPS_ERR);
}

static void move_to_reset(struct end *end)
{
	end_move(end, IBV_QPS_RESET);
}

static void resume_sending(struct end *end)
{
	enum ibv_qp_state state = end_state(end);

	if (state == IBV_QPS_SQD || state == IBV_QPS_SQE)
		end_move(end, IBV_QPS_RTS);
}

static void move_to_sqd(struct end *end)
{
	if (end_state(end) == IBV_QPS_RTS)
		end_move(end, IBV_QPS_SQD);
}

static bool is_usable(struct end *end)
{
	return end->is_started && end_state(end) != IBV_QPS_ERR;
}

static bool needs_replacing(const struct end *end)
{
	return !end || end->host->is_dead || end->sends.cq->is_broken ||
	       end->receives.cq->is_broken;
}

static void mend(struct host *host)
{
	struct pair *pair = any_pair();

	if (needs_replacing(pair->ends[0]) || needs_replacing(pair->ends[1]))
		rebuild(pair);
	else if (!is_usable(pair->ends[0]) || !is_usable(pair->ends[1]))
		pair_reconnect(pair);
}

static void deregister(struct host *host)
{
	bool has_window = false;

	for_each_end(end) {
		if (end->host != host || !end->pair->uses_fleeting_regions)
			continue;
		has_window |= end->window.state != WINDOW_UNBOUND;
	}
	for_each_pair(pair)
		if (pair->uses_fleeting_regions &&
		    (pair->hosts[0] == host || pair->hosts[1] == host))
			pair->excuses = ANY_EXCUSE;

	int error = one_in(2) ? region_replace(host) : region_move(host);

	require(!error || (error == EBUSY && has_window), "host %u cannot deregister", host->index);
}

static void run_all(struct host *host)
{
	world_run_for(one_in(10) ? below(one_in(8) ? 10 * NS_PER_MS : NS_PER_MS)
	                         : below(4) * world.net.delay_ns);
}

/* As on a loaded machine, where no device gets a CPU. */
static void starve_all(struct host *host)
{
	world.net.now_ns += one_in(10) ? below(20 * NS_PER_MS) : world.net.delay_ns;
}

/* Each is done to a QP that has been started, or else to a host. */
static const struct action {
	void (*on_end)(struct end *end);
	void (*on_host)(struct host *host);
	unsigned weight;
	bool is_optional; /* half of the seeds do without, so that the others' effects last */
} actions[] = {
	{ .on_end = send_good, .weight = 100 },
	{ .on_end = receive, .weight = 40 },
	{ .on_end = poll_once, .weight = 40 },
	{ .on_end = drain, .weight = 30, .is_optional = true },
	{ .on_end = fall_asleep, .weight = 20, .is_optional = true },
	{ .on_end = arm_srq, .weight = 2, .is_optional = true },
	{ .on_end = resize_cq, .weight = 4, .is_optional = true },
	{ .on_end = resize_srq, .weight = 4, .is_optional = true },
	{ .on_end = send_bad, .weight = 4, .is_optional = true },
	{ .on_end = receive_short, .weight = 2, .is_optional = true },
	{ .on_end = move_to_error, .weight = 2, .is_optional = true },
	{ .on_end = move_to_reset, .weight = 2, .is_optional = true },
	{ .on_end = move_to_sqd, .weight = 3, .is_optional = true },
	{ .on_end = end_destroy, .weight = 1, .is_optional = true },
	{ .on_end = resume_sending, .weight = 10 },
	{ .on_host = mend, .weight = 10 },
	{ .on_host = deregister, .weight = 3, .is_optional = true },
	{ .on_host = region_extend, .weight = 3, .is_optional = true },
	{ .on_host = region_prefetch, .weight = 2, .is_optional = true },
	{ .on_host = run_all, .weight = 60 },
	{ .on_host = host_run, .weight = 30 },
	{ .on_host = host_run_alone, .weight = 4 },
	{ .on_host = starve_all, .weight = 20, .is_optional = true },
	{ .on_host = host_pause, .weight = 4, .is_optional = true },
	{ .on_host = host_resume, .weight = 16 },
	{ .on_host = rules_add_one, .weight = 3, .is_optional = true },
	{ .on_host = rules_add_one, .weight = 5, .is_optional = true },
	{ .on_host = rules_pause_thread, .weight = 4, .is_optional = true },
	{ .on_host = rules_heal, .weight = 4, .is_optional = true },
};

static void act(const struct action *action)
{
	if (action->on_host) {
		action->on_host(any_host());
		return;
	}

	struct pair *pair = any_pair();
	struct end *end = pair->ends[below(2)];

	if (end && end->is_started)
		action->on_end(end);
}

static void act_at_random(void)
{
	unsigned bounds[ARRAY_SIZE(actions)];
	unsigned total = 0;

	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		bounds[i] = total += actions[i].is_optional && one_in(2) ? 0 : actions[i].weight;
	for (unsigned steps = below(MAX_STEPS); steps && !model_is_nearly_full(); steps--) {
		unsigned roll = below(total);
		size_t chosen = 0;

		while (bounds[chosen] <= roll)
			chosen++;
		act(&actions[chosen]);
		oracle_check_step();
	}
}

static void drain_all(void)
{
	for_each_cq(cq)
		oracle_drain(cq);
	oracle_check_step();
}

/* Returns NULL if no signaled send is outstanding. */
static const struct work *awaited_send(void)
{
	for_each_end(end)
		for (const struct work *work = end->sends.oldest; work; work = work->next)
			if (work->is_signaled && !queue_is_abandoned(&end->sends))
				return work;
	return NULL;
}

/* With nothing in their way, and receives for them, all sends come to an end. */
static void await_sends(void)
{
	for (unsigned ms = 0; awaited_send(); ms += ROUND_MS) {
		require(ms < TIMEOUT_MS, "WR %u never completes", awaited_send()->id);
		for_each_end(end) {
			const struct end *peer = peer_of(end);

			if (end->is_started && !end->is_in_error && peer && peer->sends.count &&
			    end->receives.count < 2)
				receive(end);
		}
		world_run_for(ROUND_MS * NS_PER_MS);
		drain_all();
	}
	/* Receive completions may be late, on a strict device or by a rule. */
	world_run_for(2 * NS_PER_MS + rules_longest_cqe_delay_ns());
	drain_all();
}

static void heal_and_finish(void)
{
	for_each_host(host)
		rules_heal(host);
	for_each_end(end)
		if (end->is_started)
			resume_sending(end);
	await_sends();
	for_each_end(end) {
		const struct end *peer = peer_of(end);

		if (end->pair->type == IBV_QPT_RC && end->is_started && peer && peer->is_started &&
		    !queue_is_abandoned(&peer->receives))
			works_check_arrived(end);
	}
	/* Some programs drain their QPs, and others just destroy them. */
	if (one_in(2)) {
		for_each_end(end)
			if (end->is_started)
				move_to_error(end);
		drain_all();
	}
	objects_destroy();
}

/* Whatever has happened, the hosts that are left can talk. */
static void connect_afresh(void)
{
	struct host *first = any_host();
	struct host *second = any_host();
	struct pair *pair = objects.pairs;

	if (first->is_dead || second->is_dead)
		return;
	objects.is_kind = true;
	pair_rebuild(pair, first, second);
	post_receive(pair->ends[1], false);
	post_signaled_send(pair->ends[0]);
	await_sends();
	works_check_arrived(pair->ends[0]);
	objects_destroy();
}

void run_seed(uint64_t seed)
{
	trace_begin();
	world_create(seed);
	model_create();
	rules_create();
	/* A rule from the command line is there before any object. */
	if (one_in(3))
		rules_add_one(any_host());
	pair_count = 1 + below(MAX_PAIRS);
	for (unsigned i = 0; i < pair_count; i++)
		rebuild(&objects.pairs[i]);
	act_at_random();
	heal_and_finish();
	connect_afresh();
	works_finish();
	model_destroy();
	world_destroy();
	rules_destroy();
	if (seed % 4 == 0) {
		world_create(~seed);
		run_connections();
	}
	if (seed % 4 == 2) {
		world_create(~seed);
		run_xrc();
	}
	trace_end();
}
