/* The event that says a QP has died, and its races with create and destroy. */
#include "support/race.h"
#include "support/traffic.h"

static struct qp *qp;
static uint32_t qpn, epoch;
static bool destroyed;
static unsigned handled;

static void service(void)
{
	drv_service(local->device);
}

static void destroy(void)
{
	qp_destroy(qp);
	destroyed = true;
}

static void expect_fatal_event_works(struct qp *victim)
{
	assert_int_equal(victim->events, 0);
	assert_int_equal(qp_state(victim), IBV_QPS_RTS);
	qp_forge_fatal_event(victim);
	rig_settle();
	assert_int_equal(victim->events, 1);
	assert_int_equal(victim->last_event, IBV_EVENT_QP_FATAL);
}

TEST(a_fatal_event_goes_once_to_the_qp_that_it_names)
{
	struct qp *first = qp_unanswered();
	struct qp *second = qp_unanswered();

	expect_fatal_event_works(second);
	expect_fatal_event_works(first);
	assert_int_equal(second->events, 1);
}

TEST(an_event_that_is_unknown_or_for_nobody_is_ignored)
{
	struct qp *bystander = qp_unanswered();
	struct qp *deaf = qp_unanswered();

	qp = qp_unanswered();
	qpn = qp->drv.qpn;
	epoch = qp->drv.epoch;
	destroy();
	deaf->drv.on_event = NULL;
	host_forge_eqe(local, HW_EQE_QP_FATAL, qpn, epoch);
	host_forge_eqe(local, HW_EQE_QP_FATAL, UINT32_MAX, epoch);
	host_forge_eqe(local, HW_EQE_CQ_ERROR, 4000, 0);
	host_forge_eqe(local, HW_EQE_SRQ_LIMIT, 4000, 0);
	host_forge_eqe(local, (enum hw_eqe_type)77, bystander->drv.qpn, bystander->drv.epoch);
	qp_forge_fatal_event(deaf);
	rig_settle();
	assert_int_equal(qp_state(deaf), IBV_QPS_ERR);
	expect_fatal_event_works(bystander);
}

/* This handler would deadlock if it were called under the table lock. */
static void look_at_the_table(struct qp *victim)
{
	lock_acquire(&local->device->table_lock);
	assert_int_not_equal(victim->drv.object.references, 0);
	lock_release(&local->device->table_lock);
	handled++;
}

TEST(a_qp_can_be_destroyed_at_any_point_of_an_events_way_to_it)
{
	struct sweep sweep = { 0 };

	handled = 0;
	while (!sweep.is_over) {
		qp = qp_unanswered();
		qp->on_event = look_at_the_table;
		qp_forge_fatal_event(qp);
		race_next(&sweep, service, destroy);
	}
	/* Each thread won the race at least once. */
	assert_in_range(handled, 1, sweep.point - 1);
}

static int note_new_qp(struct host *host, struct hw_command *command)
{
	int error = host_true_command(host, command);

	if (command->opcode == HW_CREATE_QP) {
		qpn = command->id;
		epoch = command->create_qp.epoch;
	}
	return error;
}

static bool is_in_table(void)
{
	return id_table_find(&local->device->tables[DRV_QPS], qpn >> HW_SUBTYPE_BITS);
}

static struct cq *cq;
static bool was_in_table;

static void create(void)
{
	qp = qp_create_on(local, IBV_QPT_RC, cq, cq);
}

static void strike_the_new_qp(void)
{
	was_in_table = is_in_table();
	if (!was_in_table)
		return;
	host_forge_eqe(local, HW_EQE_QP_FATAL, qpn, epoch);
	service();
}

TEST(a_qp_is_ready_for_events_as_soon_as_it_can_be_found)
{
	unsigned times_in_table = 0;

	cq = cq_create(local, CQ_ENTRIES);
	local->command = note_new_qp;
	for (struct sweep sweep = { 0 }; !sweep.is_over; times_in_table += was_in_table) {
		qpn = 0;
		race_next(&sweep, create, strike_the_new_qp);
		assert_int_equal(qp->events, was_in_table);
		assert_int_equal(qp->drv.object.references, 1);
	}
	assert_true(times_in_table > 1);
}

/* The device hands out a number that the driver has in use. */
static int occupy_new_number(struct host *host, struct hw_command *command)
{
	static struct drv_object squatter;
	int error = note_new_qp(host, command);

	if (command->opcode == HW_CREATE_QP)
		assert_int_equal(
			drv_table_insert(host->device, DRV_QPS, qpn >> HW_SUBTYPE_BITS, &squatter),
			0);
	return error;
}

TEST(a_qp_that_cannot_enter_the_table_is_undone_in_the_device)
{
	cq = cq_create(local, CQ_ENTRIES);

	struct drv_qp_init init = { .type = IBV_QPT_RC, .send_cq = &cq->drv, .recv_cq = &cq->drv };

	local->command = occupy_new_number;
	assert_int_equal(qp_try_create(local, init, &qp), EEXIST);
	assert_int_equal(qp_find_in_device(local, qpn), ENOENT);
	assert_int_equal(cq->drv.users, 0);
}

static void linger_in_the_handler(struct qp *victim)
{
	race_yield();
	assert_false(destroyed);
	assert_false(is_in_table());
	assert_int_equal(qp_find_in_device(local, qpn), 0);
}

TEST(destroy_waits_for_an_event_handler_before_it_frees_the_devices_qp)
{
	qp = qp_unanswered();
	qpn = qp->drv.qpn;
	destroyed = false;
	qp->on_event = linger_in_the_handler;
	qp_forge_fatal_event(qp);
	race(service, destroy);
	assert_int_equal(qp_find_in_device(local, qpn), ENOENT);
}

static void expect_all_flushed(struct qp *victim)
{
	assert_int_equal(victim->last_event, IBV_EVENT_QP_FATAL);
	expect_completions(victim->send_cq, "1-3:FLUSH");
	expect_completions(victim->recv_cq, "11-12:FLUSH");
	assert_int_equal(qp_state(victim), IBV_QPS_ERR);
}

TEST(a_qp_is_in_error_and_flushing_when_its_fatal_event_arrives)
{
	qp = qp_unanswered();
	post_requests(qp, 1, 3);
	post_receives(qp, 11, 12);
	qp->on_event = expect_all_flushed;
	expect_fatal_event_works(qp);
}

TEST(a_cq_overflow_kills_its_qps_and_loses_no_wr)
{
	cq = cq_create(local, CQ_ENTRIES);

	struct qp *flooder = qp_start(qp_create_on(local, IBV_QPT_UD, cq, cq), NULL);
	struct qp *neighbour = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
	struct qp *stranger = qp_unanswered();

	post_receives(neighbour, 101, 102);
	post_requests(flooder, 1, 70);
	rig_settle();
	assert_int_equal(cq->errors, 1);
	assert_int_equal(flooder->events, 1);
	assert_int_equal(neighbour->events, 1);
	assert_int_equal(neighbour->last_event, IBV_EVENT_QP_FATAL);
	assert_int_equal(stranger->events, 0);
	expect_completions(cq, "1-64 65-70:FLUSH 101-102:FLUSH");
}
