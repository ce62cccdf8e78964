/*
 * Random posts, polls, errors and resets on QPs that share CQs, against a ledger: each WR has one
 * fate, in order, and a sleeper is woken for it.
 */
#include "support/traffic.h"

enum {
	PAIRS = 3,
	STEPS = 1500,
	WALKS = 12,
	IS_RECEIVE = 1 << 30, /* in a wr_id, above the WR's number on its queue */
};

struct book {
	uint32_t posted;
	uint32_t settled;
	bool signaled[STEPS];
	bool has_failed;
};

struct member {
	struct qp *qp;
	struct book books[2]; /* sends and receives */
};

struct sleeper {
	struct cq *cq;
	bool is_asleep;
	unsigned wakeups; /* when it fell asleep */
};

static struct member members[2 * PAIRS]; /* each next to its peer */
static struct sleeper sleepers[4];
static uint32_t seed;
static unsigned successes, failures, woken;

static bool one_in(uint32_t count)
{
	return random_below(&seed, count) == 0;
}

static void enter(const struct ibv_wc *wc)
{
	struct member *member = members;

	while (member->qp->drv.qpn != wc->qp_num)
		assert_true(++member < members + ARRAY_SIZE(members));

	struct book *book = &member->books[!!(wc->wr_id & IS_RECEIVE)];
	uint32_t number = wc->wr_id % IS_RECEIVE;

	assert_true(number >= book->settled && number < book->posted);
	for (; book->settled < number; book->settled++)
		assert_false(book->signaled[book->settled] ||
		             (book->has_failed && member->qp->drv.type == IBV_QPT_RC));
	book->settled++;
	if (wc->status == IBV_WC_SUCCESS)
		assert_true(book->signaled[number]);
	/* The other transports go on after SQE. */
	if (book->has_failed && member->qp->drv.type == IBV_QPT_RC)
		assert_int_equal(wc->status, IBV_WC_WR_FLUSH_ERR);
	book->has_failed |= wc->status != IBV_WC_SUCCESS;
	*(wc->status ? &failures : &successes) += 1;
}

static int poll_some(struct sleeper *sleeper)
{
	struct ibv_wc wcs[4];
	int count = drv_cq_poll(&sleeper->cq->drv, 1 + (int)random_below(&seed, 4), wcs);

	assert_in_range(count, 0, ARRAY_SIZE(wcs));
	for (int i = 0; i < count; i++)
		enter(&wcs[i]);
	if (count && sleeper->is_asleep) {
		assert_int_equal(sleeper->cq->wakeups, sleeper->wakeups + 1);
		sleeper->is_asleep = false;
		woken++;
	}
	return count;
}

static void drain(struct sleeper *sleeper)
{
	while (poll_some(sleeper))
		;
}

static void fall_asleep(struct sleeper *sleeper)
{
	sleeper->is_asleep = false;
	sleeper->wakeups = sleeper->cq->wakeups;
	drv_cq_arm(&sleeper->cq->drv, false);
	drain(sleeper);
	sleeper->is_asleep = sleeper->cq->wakeups == sleeper->wakeups;
}

static void record(struct book *book, int error, bool signaled)
{
	if (error)
		assert_int_equal(error, ENOMEM);
	else
		book->signaled[book->posted++] = signaled;
}

static void post_something(struct member *member)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM,
		                                      IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	enum ibv_qp_type type = member->qp->drv.type;
	struct operation operation = { .id = member->books[0].posted };

	operation.opcode = opcodes[random_below(&seed, type == IBV_QPT_RC   ? 4
	                                               : type == IBV_QPT_UC ? 3
	                                                                    : 1)];
	operation.length = 1 + random_below(&seed, type == IBV_QPT_UD ? 4200 : 10000);
	operation.unsignaled = one_in(2);
	operation.bad_lkey = one_in(30);
	operation.bad_rkey = one_in(30);
	record(&member->books[0], try_post(member->qp, operation), !operation.unsignaled);
}

static void reconnect(struct member *member)
{
	struct member *ends[] = { member, &members[(member - members) ^ 1] };

	for (size_t i = 0; i < 2; i++) {
		qp_move(ends[i]->qp, IBV_QPS_RESET);
		ends[i]->qp->attr.sq_psn = one_in(2) ? 0 : PSN_MASK - 20;
		memset(ends[i]->books, 0, sizeof(ends[i]->books));
	}
	/* The old life's packets would fit the new one's PSNs. */
	rig_run_for(10 * net.delay_ns);
	qp_connect(member->qp);
}

static void disturb(struct member *member)
{
	enum ibv_qp_state state = qp_state(member->qp);

	if (state == IBV_QPS_SQE || state == IBV_QPS_SQD) {
		qp_move(member->qp, IBV_QPS_RTS);
	} else if (state == IBV_QPS_ERR || one_in(10)) {
		reconnect(member);
	} else if (one_in(10)) {
		qp_move(member->qp, IBV_QPS_ERR);
	} else if (one_in(10)) {
		qp_move(member->qp, IBV_QPS_SQD);
	} else if (one_in(10)) {
		qp_forge_fatal_event(member->qp);
		drv_service(member->qp->host->device);
	}
}

static void take_step(void)
{
	struct member *member = &members[random_below(&seed, ARRAY_SIZE(members))];
	struct sleeper *sleeper = &sleepers[random_below(&seed, ARRAY_SIZE(sleepers))];
	struct book *receives = &member->books[1];
	uint32_t roll = random_below(&seed, 100);

	if (roll < 35)
		post_something(member);
	else if (roll < 55)
		record(receives, try_post_receive(member->qp, IS_RECEIVE | receives->posted), true);
	else if (roll < 70)
		poll_some(sleeper);
	else if (roll < 75)
		fall_asleep(sleeper);
	else if (roll < 90)
		rig_run_for(one_in(10) ? NS_PER_MS : net.delay_ns);
	else
		disturb(member);
}

static void set_up_walk(void)
{
	static const enum ibv_qp_type types[PAIRS] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	endpoints_start_over();
	net.capacity = 1 + random_below(&seed, 8);
	for (size_t i = 0; i < ARRAY_SIZE(sleepers); i++)
		sleepers[i] =
			(struct sleeper){ .cq = cq_create(i % 2 ? remote : local, CQ_ENTRIES) };
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		struct cq *send_cq = sleepers[i % 2 + 2 * one_in(2)].cq;
		struct cq *recv_cq = sleepers[i % 2 + 2 * one_in(2)].cq;

		members[i] = (struct member){
			.qp = qp_create_on(i % 2 ? remote : local, types[i / 2], send_cq, recv_cq),
		};
		if (i % 2) {
			members[i].qp->peer = members[i - 1].qp;
			qp_connect(members[i].qp);
		}
	}
}

/* One host dies, and the other gives up. */
static void end_walk(void)
{
	host_kill(local);
	for (size_t i = 1; i < ARRAY_SIZE(members); i += 2)
		qp_move(members[i].qp, IBV_QPS_ERR);
	for (size_t i = 0; i < ARRAY_SIZE(sleepers); i++)
		drain(&sleepers[i]);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(members); i++) {
		const struct book *book = &members[i / 2].books[i % 2];

		for (uint32_t number = book->settled; number < book->posted; number++)
			assert_false(book->signaled[number]);
	}
}

TEST(every_wr_has_one_fate_whatever_the_program_does)
{
	for (uint32_t walk = 1; walk <= WALKS; walk++) {
		print_message("seed %u\n", walk);
		seed = walk;
		set_up_walk();
		for (unsigned step = 0; step < STEPS; step++)
			take_step();
		end_walk();
	}
	assert_true(successes > 1000 && failures > 1000 && woken > 100);
}
