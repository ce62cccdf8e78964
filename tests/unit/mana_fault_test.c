/* What fault rules do to a guest's function. */
#include "fault/guest.h"
#include "support/guest_rdma.h"

static struct guest_qp qp;

TEST(a_failed_command_of_a_guest_changes_nothing)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_inject("command-fail,command=destroy-qp");
	assert_int_equal(
		try_command(DESTROY_QP, struct mana_object_request, adapter.handle, qp.handle),
		MANA_STATUS_FAILED);
	guest_post(&qp, .length = 8);
	expect_cqes(&qp, "S:0");
	run_command(DESTROY_QP, struct mana_object_request, adapter.handle, qp.handle);
}

TEST(a_rule_can_count_a_guests_moves_to_one_state)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_inject("command-drop,command=set-qp-state,state=init,after=1");
	guest_qp_move(&qp, IBV_QPS_RESET);
	guest_qp_start(&qp);
	guest_qp_move(&qp, IBV_QPS_RESET);

	struct mana_qp_state_request request = guest_qp_change(&qp, IBV_QPS_INIT);

	assert_int_equal(guest_send_command(SET_QP_STATE, 3, &request, sizeof(request)),
	                 GUEST_NO_ANSWER);
	rig_run_for(NS_PER_S);
	assert_int_equal(guest_take_reply(), GUEST_NO_ANSWER);
	assert_string_equal(guest_owed(), "1 set-qp-state command had no answer\n");
	guest_qp_start(&qp);
}

TEST(a_late_command_of_a_guest_takes_effect_late)
{
	guest_start();
	guest_inject("command-delay,command=test-eq,by=2s");
	assert_int_equal(try_command(TEST_EQ, uint32_t, guest.eq.id), GUEST_NO_ANSWER);
	rig_run_for(2 * NS_PER_S - 1);
	expect_events(&guest.eq, "");
	assert_string_equal(guest_owed(), "1 test-eq command had no answer\n");
	rig_run_for(1);
	assert_int_equal(guest_take_reply(), 0);
	expect_events(&guest.eq, "64:0");
	assert_string_equal(guest_owed(), "");
}

TEST(a_guest_is_told_of_its_link_and_of_removal)
{
	struct guest_eth_queue queue;

	guest_start();
	guest_inject("device-remove");
	guest_inject("port-down");
	expect_events(&guest.eq, "");
	guest_probe();
	expect_events(&guest.eq, "134:10000000");
	guest_eth_queue_create(&queue, MANA_QUEUE_SQ);
	expect_events(&guest.eq, "133:3000000");
	guest_heal();
	expect_events(&guest.eq, "133:2000000 134:20000000");
	guest_inject("reconfig-request");
	expect_events(&guest.eq, "132:0");
}

static void expect_mute_function(void)
{
	guest_post_receive(&qp, 8);
	guest_post(&qp, .length = 8);
	post(qp.peer, .id = 1, .opcode = IBV_WR_SEND);
	assert_int_equal(try_command(LIST_DEVICES, uint32_t, 0), GUEST_NO_ANSWER);
	rig_run_for(5 * NS_PER_S);
	expect_cqes(&qp, "");
	expect_completions(qp.peer->send_cq, "1:RETRY_EXC");
	assert_non_null(strstr(guest_owed(), "1 list-devices command had no answer\nQP "));
}

static void expect_recovery(void)
{
	assert_true(guest_set_up_channel());
	assert_string_equal(guest_owed(), "");
	guest_probe();
	guest_qp_create(&qp, IBV_QPT_RC);
	guest_qp_start(&qp);
	guest_post(&qp, .length = 8);
	expect_cqes(&qp, "S:0");
	expect_events(&guest.eq, "");
}

TEST(a_function_that_asked_for_a_reset_does_nothing_until_it_gets_one)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_inject("reset-request");
	expect_events(&guest.eq, "135:0");
	expect_mute_function();
	expect_recovery();
}

TEST(a_dead_function_comes_back_only_when_healed_and_reset)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_inject("device-fatal");
	expect_events(&guest.eq, "");
	expect_mute_function();
	assert_false(guest_set_up_channel());
	expect_explained("a device-fatal rule is still in force");
	guest_heal();
	expect_recovery();
}

TEST(a_dead_function_owes_its_guest_the_frames_that_it_was_given)
{
	struct guest_eth_queue queue;

	guest_start();
	guest_probe();
	guest_eth_queue_create(&queue, MANA_QUEUE_SQ);
	guest_eth_post(&queue, "sent", 4);
	guest_inject("device-fatal");
	guest_eth_post(&queue, "held", 4);
	assert_string_equal(guest_owed(), "1 Ethernet frame had no completion\n");
}

/* LeakSanitizer checks that the late CQE is freed. */
TEST(a_reset_request_discards_a_guests_late_cqe)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_inject("cqe-delay,by=1s");
	guest_post(&qp, .length = 8);
	guest_inject("reset-request");
	rig_run_for(2 * NS_PER_S);
	expect_cqes(&qp, "");
}

TEST(a_guests_wrs_count_for_a_rule)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_inject("cqe-error,status=retry-exceeded,op=read,after=1");
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ);
	guest_post(&qp, .opcode = IBV_WR_RDMA_WRITE);
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ);
	expect_cqes(&qp, "S:0 S:1 S:error-1c6");
}

TEST(qp_fatal_raises_a_guests_event_and_fails_its_queues)
{
	char event[32];

	guest_start_with(&qp, IBV_QPT_RC);
	guest_post_receive(&qp, 8);
	guest_inject("qp-fatal");
	snprintf(event, sizeof(event), "176:%x", qp.receives.id);
	expect_events(&adapter.eq, event);
	expect_cqes(&qp, "R:error-1c7");
}

TEST(a_guests_rc_qp_repairs_the_loss_of_its_last_packet)
{
	guest_start_with(&qp, IBV_QPT_RC);
	memset(guest.host.memory, 0x5a, 100000);
	guest_inject("drop,after=97");
	guest_post(&qp, .length = 100000);
	expect_cqes(&qp, "");
	rig_run_for(10 * NS_PER_S);
	expect_cqes(&qp, "S:97");
	assert_memory_equal(guest.host.memory, remote->memory, 100000);
}

static void list_place(const char *name, uint64_t count, void *text)
{
	if (!strstr(name, "command=") || strstr(name, "-qp"))
		sprintf((char *)text + strlen(text), "%s:%u ", name, (unsigned)count);
}

TEST(a_guests_places_are_its_kinds_of_command_and_wr)
{
	char places[256] = "";

	guest_start_with(&qp, IBV_QPT_RC);
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ);
	guest_post(&qp, .opcode = IBV_WR_RDMA_WRITE);
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ);
	mana_places(guest.mana, list_place, places);
	assert_string_equal(places,
	                    "command=create-rc-qp:1 command=set-qp-state:3 op=read:2 op=write:1 ");
}

TEST(a_rule_that_cannot_apply_to_a_guest_is_refused_with_the_reason)
{
	static const char *const cases[][2] = {
		{ "kill", "kill cannot apply to a guest" },
		{ "qp-fatal,verb=ibv_reg_mr", "use 'command'" },
		{ "qp-fatal,exe=rping", "does not see a guest's programs" },
		{ "qp-fatal,op=atomic", "MANA has no atomics" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct fault_rule rule;
		struct parse_error why;

		assert_int_equal(fault_rule_parse_one(&rule, cases[i][0], &why), 0);
		assert_int_equal(fault_rule_check_for_guest(&rule, &why), EINVAL);
		assert_non_null(strstr(why.text, cases[i][1]));
		fault_rule_free(&rule);
	}
}
