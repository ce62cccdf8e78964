/* Removal flushes the GSI QP's sends in software, so that it never waits for the device. */
#include <stdlib.h>

#include "support/manager.h"
#include "support/race.h"
#include "support/traffic.h"

/* A user of the GSI QP that is no connection manager, and polls in its handler. */
static struct user {
	struct drv_cq cq;
	struct drv_gsi *gsi;
	struct drv_ah ah;
	char trace[256];
	uint64_t next_id;
	void (*on_completion)(void);
} user;

static void trace(const char *word)
{
	strncat(user.trace, word, sizeof(user.trace) - strlen(user.trace) - 1);
}

static void poll_and_arm(struct drv_cq *cq)
{
	struct ibv_wc wc;

	while (drv_cq_poll(cq, 1, &wc)) {
		assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(wc.vendor_err, 0xfff);
		trace((char[]){ (char)wc.wr_id, ' ', '\0' });
	}
	if (user.on_completion)
		user.on_completion();
	else
		drv_cq_arm(cq, false);
}

static void on_notice(struct drv_gsi *gsi, enum drv_gsi_notice notice)
{
	trace(notice == DRV_GSI_RELEASE ? "let-go " : "gone ");
}

static void post_mad(void)
{
	struct ibv_send_wr wr = {
		.wr_id = user.next_id++,
		.opcode = IBV_WR_SEND,
		.wr.ud = { .ah = &user.ah.ibv, .remote_qpn = GSI_QPN, .remote_qkey = GSI_QKEY },
	};
	struct ibv_send_wr *bad_wr;

	assert_int_equal(drv_qp_post_send(&user.gsi->qp, &wr, &bad_wr), 0);
}

/* Sends 1 to 3 and the receive R are posted, and the device has forgotten them. */
static void start_with_lost_sends(void)
{
	struct drv_qp_init init = { .type = IBV_QPT_UD,
		                    .send_cq = &user.cq,
		                    .recv_cq = &user.cq,
		                    .cap = { .max_send_wr = 8, .max_recv_wr = 8 },
		                    .signal_all = true };
	struct ibv_ah_attr address = { .is_global = 1, .port_num = HW_PORT };
	struct ibv_recv_wr *bad_wr;

	user = (struct user){ .cq.on_completion = poll_and_arm,
		              .gsi = calloc(1, sizeof(*user.gsi)),
		              .next_id = '1' };
	user.gsi->on_notice = on_notice;
	memcpy(&address.grh.dgid, remote->spec.gids, sizeof(struct gid));
	assert_int_equal(drv_cq_create(local->device, &user.cq, 16), 0);
	assert_int_equal(drv_gsi_create(&local->pd, user.gsi, &init), 0);
	assert_int_equal(drv_ah_create(&local->pd, &user.ah, &address), 0);
	assert_int_equal(
		drv_qp_post_recv(&user.gsi->qp, &(struct ibv_recv_wr){ .wr_id = 'R' }, &bad_wr), 0);
	host_inject(local, "gsi-lost");
	for (int i = 0; i < 3; i++)
		post_mad();
	drv_cq_arm(&user.cq, false);
	rig_run_for(NS_PER_S);
	assert_string_equal(user.trace, "");
}

static void destroy_gsi(void)
{
	drv_gsi_destroy(user.gsi);
	free(user.gsi);
	user.gsi = NULL;
}

static void finish(void)
{
	if (user.gsi)
		destroy_gsi();
	drv_ah_destroy(&user.ah);
	drv_cq_destroy(&user.cq);
}

TEST(removal_drains_the_sends_then_waits_for_their_user_then_resets)
{
	start_with_lost_sends();
	host_inject(local, "device-remove");
	rig_run_for(NS_PER_S);
	assert_string_equal(user.trace, "1 2 3 let-go ");
	assert_int_equal(local->deaths, 0);
	drv_gsi_release(user.gsi);
	assert_string_equal(user.trace, "1 2 3 let-go R gone ");
	assert_int_equal(local->deaths, 1);
	finish();
}

TEST(a_send_that_is_posted_during_removal_completes_too)
{
	start_with_lost_sends();
	host_inject(local, "device-remove");
	post_mad();
	assert_string_equal(user.trace, "1 2 3 let-go 4 ");
	finish();
}

TEST(removal_needs_no_gsi_qp)
{
	host_inject(local, "device-remove");
	assert_int_equal(local->deaths, 1);
}

static void drain(void)
{
	drv_gsi_drain(local->device);
}

static void outlast_a_destroy(void)
{
	user.on_completion = NULL;
	race_yield();
	assert_non_null(user.gsi);
}

TEST(the_drain_holds_the_gsi_qp_until_its_handler_returns)
{
	start_with_lost_sends();
	user.on_completion = outlast_a_destroy;
	race(drain, destroy_gsi);
	assert_string_equal(user.trace, "1 2 3 ");
	finish();
}

TEST(destroying_the_gsi_qp_lets_a_removal_go_on)
{
	start_with_lost_sends();
	host_inject(local, "device-remove");
	finish();
	assert_int_equal(local->deaths, 1);
}

static void lose_100_connects(void)
{
	managers_open();
	host_inject(local, "gsi-lost");
	for (int i = 0; i < 100; i++)
		client_connect();
	managers_settle();
	assert_int_equal(client.cm.agent.posted_count, AGENT_SENDS);
}

TEST(removal_ends_although_100_connects_are_lost)
{
	lose_100_connects();
	host_inject(local, "device-remove");
	managers_settle();
	expect_heard(client, "letting-go gone");
	assert_int_equal(local->deaths, 1);
	managers_close();
}

TEST(removal_waits_for_the_managers_messages)
{
	lose_100_connects();
	client.is_asleep = true;
	host_inject(local, "device-remove");
	managers_settle();
	assert_int_equal(local->deaths, 0);
	client.is_asleep = false;
	managers_settle();
	assert_int_equal(local->deaths, 1);
	managers_close();
}

TEST(a_lost_message_pins_its_connection_until_the_last_close)
{
	managers_open();
	host_inject(local, "gsi-lost");

	struct cm_connection *connection = client_connect();

	managers_run_for(70 * NS_PER_S);
	expect_heard(client, "unreachable");
	cm_abandon(connection);
	managers_run_for(70 * NS_PER_S);
	assert_int_equal(client.cm.connection_count, 1);
	managers_close();
}

TEST(a_strict_device_that_dies_still_flushes_the_managers_messages)
{
	local->device->strict = true;
	lose_100_connects();
	host_kill(local);
	managers_settle();
	assert_true(cm_agent_is_idle(&client.cm.agent));
	managers_close();
}

TEST(a_message_that_fails_takes_none_of_those_behind_it_along)
{
	managers_open();
	host_inject(local, "cqe-error,status=local-protection,qp=1,after=1");
	/* They are all in the queue when the second fails. */
	local->ignores_sends = true;
	for (int i = 0; i < 4; i++)
		client_connect();
	managers_settle();
	local->ignores_sends = false;
	client_connect();
	managers_settle();
	expect_heard(server, "request request request request");
	managers_run_for(5 * NS_PER_S);
	expect_heard(server, "request");
	managers_close();
}
