/* Destroy against pollers and the error worker. Touching a destroyed QP ends the test. */
#include "support/race.h"
#include "support/traffic.h"

static struct cq *cq;
static struct qp *qp;
static bool destroyed;

static void destroy(void)
{
	qp_destroy(qp);
	destroyed = true;
}

static void service(void)
{
	drv_service(local->device);
}

static void poll_for_one(void)
{
	const char *got = poll_once(cq, 1);

	if (*got)
		assert_string_equal(got, "1");
}

static void sweep_on_a_shared_cq(void (*first)(void), void (*second)(void))
{
	cq = cq_create(local, CQ_ENTRIES);

	struct qp *other = qp_start(qp_create_on(local, IBV_QPT_UD, cq, cq), NULL);

	for (uint32_t failing = 1; failing <= 2; failing++) {
		for (struct sweep sweep = { 0 }; !sweep.is_over;) {
			qp = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
			post_requests(qp, 1, 3);
			post_receives(qp, 11, 12);
			qp_forge_send_error(qp, failing, HW_ERR_RX_REMOTE_ACCESS_NAK);
			race_next(&sweep, first, second);
			post_requests(other, 21, 22);
			expect_completions(cq, "21-22");
		}
	}
}

TEST(a_qp_can_be_destroyed_while_its_cq_is_polled)
{
	sweep_on_a_shared_cq(destroy, poll_for_one);
	sweep_on_a_shared_cq(poll_for_one, destroy);
}

static void post_last_send(void)
{
	post(qp, .id = 2);
}

static void post_last_receive(void)
{
	post_receives(qp, 2, 2);
}

static void destroy_once_drained(void)
{
	struct ibv_wc wcs[2];

	if (drv_cq_poll(&cq->drv, 2, wcs) == 2)
		destroy();
}

TEST(a_qp_can_be_destroyed_once_its_last_wr_is_flushed_though_the_post_has_not_returned)
{
	for (int is_send = 0; is_send < 2; is_send++) {
		unsigned destroys = 0;

		for (struct sweep sweep = { 0 }; !sweep.is_over; destroys += destroyed) {
			endpoints_start_over();
			cq = cq_create(local, CQ_ENTRIES);
			qp = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
			destroyed = false;
			(is_send ? post_requests : post_receives)(qp, 1, 1);
			qp_move(qp, IBV_QPS_ERR);
			race_next(&sweep, is_send ? post_last_send : post_last_receive,
			          destroy_once_drained);
		}
		assert_true(destroys > 1);
	}
}

TEST(a_destroyed_qp_leaves_nothing_to_flush)
{
	cq = cq_create(local, CQ_ENTRIES);
	qp = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
	post_requests(qp, 1, 3);
	post_receives(qp, 11, 12);
	qp_move(qp, IBV_QPS_ERR);
	destroy();
	expect_completions(cq, "");
}

/* The work stays queued until someone calls service(). */
static void queue_error_work(uint32_t errors)
{
	qp = qp_unanswered();
	destroyed = false;
	post_requests(qp, 1, 2);
	host_pause_service(local);
	for (uint32_t psn = 0; psn < errors; psn++)
		qp_forge_send_error(qp, psn, HW_ERR_RX_REMOTE_ACCESS_NAK);
	expect_completions(qp->send_cq, errors == 1 ? "1:REM_ACCESS 2:FLUSH" : "1-2:REM_ACCESS");
	mutex_unlock(&local->device->service_lock.mutex);
}

TEST(queued_error_work_holds_one_reference_however_many_errors_come)
{
	queue_error_work(2);
	assert_int_equal(qp->drv.object.references, 2);
	service();
	assert_int_equal(qp->drv.object.references, 1);
	assert_int_equal(qp_state(qp), IBV_QPS_ERR);
}

static void (*true_work)(struct drv_work *work);

static void linger_after_the_last_release(struct drv_work *work)
{
	true_work(work);
	race_yield();
	assert_false(destroyed);
}

TEST(destroy_waits_for_the_error_work_to_return)
{
	queue_error_work(1);
	true_work = qp->drv.error_work.run;
	qp->drv.error_work.run = linger_after_the_last_release;
	race(service, destroy);
	assert_true(destroyed);
}

TEST(a_qp_can_be_destroyed_at_any_point_of_its_error_work)
{
	for (struct sweep sweep = { 0 }; !sweep.is_over;) {
		queue_error_work(1);

		uint32_t qpn = qp->drv.qpn;

		race_next(&sweep, service, destroy);
		assert_int_equal(qp_find_in_device(local, qpn), ENOENT);
		assert_false(drv_needs_service(local->device));
	}
}
