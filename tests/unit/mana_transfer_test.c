/* A guest's RC and UC traffic with a host, and the CQEs that its provider relies on. */
#include <endian.h>

#include "support/guest_rdma.h"

static struct guest_qp qp;

static void fill(uint8_t *memory, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		memory[i] = (uint8_t)random_below(&seed, 256);
}

TEST(a_guest_writes_reads_and_sends_to_a_host)
{
	guest_start_with(&qp, IBV_QPT_RC);
	fill(guest.host.memory, 5000, 1);
	fill(remote->memory + 8192, 3000, 2);
	guest_post(&qp, .length = 5000);
	expect_cqes(&qp, "S:4");
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ, .offset = 8192, .length = 3000);
	expect_cqes(&qp, "S:7");
	assert_memory_equal(guest.host.memory, remote->memory, 16384);
	post_receives(qp.peer, 1, 2);
	guest_post(&qp, .opcode = IBV_WR_SEND_WITH_IMM, .value = 0x1234);
	guest_post(&qp, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .value = 0x5678);
	expect_cqes(&qp, "S:8 S:9");
	assert_int_equal(be32toh(poll_one(qp.peer->recv_cq).imm_data), 0x1234);
	assert_int_equal(be32toh(poll_one(qp.peer->recv_cq).imm_data), 0x5678);
	assert_string_equal(guest.explained, "");
}

TEST(a_host_writes_reads_and_sends_to_a_guest)
{
	guest_start_with(&qp, IBV_QPT_RC);
	fill(remote->memory, 8000, 1);
	fill(guest.host.memory + 8192, 3000, 2);
	guest_post_receive(&qp, 2000);
	post(qp.peer, .id = 1, .opcode = IBV_WR_SEND_WITH_IMM, .length = 2000, .value = 0xabc);
	post(qp.peer, .id = 2, .offset = 2000, .length = 6000);
	post(qp.peer, .id = 3, .opcode = IBV_WR_RDMA_READ, .offset = 8192, .length = 3000);
	rig_settle();
	expect_completions(qp.peer->send_cq, "1-3");
	expect_cqes(&qp, "R:2000+abc");
	assert_memory_equal(guest.host.memory, remote->memory, 16384);
}

TEST(a_guests_rings_and_psns_wrap)
{
	char expected[32];

	guest_start();
	guest_probe();
	guest_qp_create(&qp, IBV_QPT_RC);
	qp.psn = PSN_MASK - 100;
	guest_qp_start(&qp);
	for (unsigned i = 0; i < 1200; i++) {
		guest_post_receive(&qp, 8);
		post(qp.peer, .id = 1, .opcode = IBV_WR_SEND);
		rig_settle();
		snprintf(expected, sizeof(expected), "R:8 S:%u", qp.psn);
		guest_post(&qp, .opcode = i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
		expect_cqes(&qp, expected);
		expect_completions(qp.peer->send_cq, "1");
	}
}

TEST(a_guest_gets_one_cqe_for_the_psn_that_it_armed)
{
	guest_start_with(&qp, IBV_QPT_RC);
	for (unsigned i = 0; i < MANA_PAGE_BYTES / 64; i++)
		guest_write_send(&qp, (struct operation){ 0 });
	guest_ring_doorbell(0, MANA_DOORBELL_SQ, qp.sends.id, qp.sends.position);
	rig_settle();
	expect_cqes(&qp, "");
	guest_ring_doorbell(0, MANA_DOORBELL_PSN, qp.response_buffers.id, 5);
	expect_cqes(&qp, "S:63");
	guest_ring_doorbell(0, MANA_DOORBELL_PSN, qp.response_buffers.id, 64);
	expect_cqes(&qp, "");
}

TEST(a_guests_uc_sends_complete_only_if_signaled)
{
	guest_start_with(&qp, IBV_QPT_UC);
	fill(guest.host.memory, 4000, 1);
	guest_post(&qp, .length = 2000, .unsignaled = true);
	guest_post(&qp, .offset = 2000, .length = 2000);
	expect_cqes(&qp, "S:64");
	assert_memory_equal(guest.host.memory, remote->memory, 4000);
	guest_post_receive(&qp, 100);
	post(qp.peer, .opcode = IBV_WR_SEND, .length = 100);
	rig_settle();
	expect_cqes(&qp, "R:100");
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ);
	expect_cqes(&qp, "S:error-215");
}

TEST(a_guests_uc_error_names_the_psn_of_the_send_that_failed)
{
	union mana_cqe cqe;
	uint32_t queue;

	guest_start_with(&qp, IBV_QPT_UC);
	guest_post(&qp, .length = 3000, .unsignaled = true);
	guest_post(&qp, .bad_lkey = true);
	assert_true(guest_read_cqe(&qp.cq, &cqe, &queue));
	assert_int_equal(cqe.send.type, HW_CQE_ERROR);
	assert_int_equal(cqe.send.psn, 3);
}

static void write_send_of(const struct hw_sge *sges, uint32_t count)
{
	struct mana_send_oob oob = { .type = HW_WQE_SEND, .psn = qp.psn++ & PSN_MASK };

	guest_write_wqe(&qp.sends, &oob, 24, sges, count);
}

/* The provider pads a WQE with SGEs of zeroes, and gives an empty message one with no length. */
TEST(a_guests_send_may_have_several_sges_or_no_data)
{
	guest_start_with(&qp, IBV_QPT_RC);

	uintptr_t memory = (uintptr_t)guest.host.memory;
	uint32_t key = guest.host.mr.key;

	post_receives(qp.peer, 1, 2);
	write_send_of((struct hw_sge[4]){ { memory, key, 1 },
	                                  { memory + 8, key, 2 },
	                                  { memory + 16, key, 4 } },
	              4);
	write_send_of((struct hw_sge[2]){ { .address = 1 } }, 2);
	guest_ring_sends(&qp);
	expect_cqes(&qp, "S:1");
	assert_int_equal(poll_one(qp.peer->recv_cq).byte_len, 7);
	assert_int_equal(poll_one(qp.peer->recv_cq).byte_len, 0);
}

TEST(a_guests_mr_follows_its_list_of_pages)
{
	enum {
		PAGES = 450,
		OFFSET = 100,
		IOVA = 0x7000 + OFFSET,
		LAST = (PAGES - 2) * MANA_PAGE_BYTES,
	};
	uint64_t pages[PAGES];
	struct request request;

	guest_start_with(&qp, IBV_QPT_RC);
	for (unsigned i = PAGES; i--;)
		pages[i] = guest_take_pages(1);
	run_command(CREATE_MR, struct mana_create_mr_request, .pd = adapter.pd,
	            .type = MANA_MR_VIRTUAL,
	            .region = guest_list_pages(pages, PAGES, OFFSET, LAST + MANA_PAGE_BYTES),
	            .iova = IOVA, .rights = MANA_LOCAL_WRITE | MANA_REMOTE_WRITE);
	fill(remote->memory, MANA_PAGE_BYTES, 1);
	request_init(&request, qp.peer, (struct operation){ .id = 1, .length = MANA_PAGE_BYTES });
	request.wr.wr.rdma.remote_addr = IOVA + LAST;
	request.wr.wr.rdma.rkey = guest.reply.mr.rkey;
	assert_int_equal(drv_qp_post_send(&qp.peer->drv, &request.wr, &request.wr.next), 0);
	rig_settle();
	expect_completions(qp.peer->send_cq, "1");
	assert_memory_equal(guest_at(pages[PAGES - 2] + OFFSET), remote->memory,
	                    MANA_PAGE_BYTES - OFFSET);
	assert_memory_equal(guest_at(pages[PAGES - 1]), remote->memory + MANA_PAGE_BYTES - OFFSET,
	                    OFFSET);
	request.wr.wr.rdma.remote_addr++;
	assert_int_equal(drv_qp_post_send(&qp.peer->drv, &request.wr, &request.wr.next), 0);
	rig_settle();
	expect_completions(qp.peer->send_cq, "1:REM_ACCESS");
	assert_int_equal(*(uint8_t *)guest_at(pages[PAGES - 1] + OFFSET), 0);
}

TEST(a_peer_cannot_use_a_guests_physical_key)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest.host.memory = (uint8_t *)adapter.memory;
	guest.host.mr.key = adapter.physical_key;
	post(qp.peer, .id = 1);
	rig_settle();
	expect_completions(qp.peer->send_cq, "1:REM_ACCESS");
}

TEST(err_gives_a_guest_one_cqe_for_each_queue_that_has_wqes)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_post_receive(&qp, 8);
	guest_post_receive(&qp, 8);
	assert_non_null(strstr(guest_owed(), "had 2 receives with no completion"));
	guest_qp_move(&qp, IBV_QPS_ERR);
	expect_cqes(&qp, "R:error-1c7");
	guest_post_receive(&qp, 8);
	guest_post(&qp, .length = 8);
	guest_post(&qp, .length = 8);
	expect_cqes(&qp, "S:error-1c7");
	expect_events(&adapter.eq, "");
	assert_string_equal(guest_owed(), "");
}

TEST(a_guests_qp_works_again_after_reset)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_post_receive(&qp, 8);
	guest_post(&qp, .bad_rkey = true);
	expect_cqes(&qp, "S:error-162 R:error-1c7");
	guest_qp_move(&qp, IBV_QPS_RESET);
	guest_qp_start(&qp);
	guest_post_receive(&qp, 16);
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ);
	post(qp.peer, .opcode = IBV_WR_SEND, .length = 16);
	rig_settle();
	expect_cqes(&qp, "S:1 R:16");
}

TEST(a_guests_read_with_a_bad_lkey_fails_on_its_response_buffer)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ, .bad_lkey = true);
	expect_cqes(&qp, "B:error-143");
}

TEST(a_guests_send_to_a_dead_host_runs_out_of_retries)
{
	guest_start_with(&qp, IBV_QPT_RC);
	host_kill(remote);
	guest_post(&qp, .length = 8);
	expect_cqes(&qp, "");
	assert_non_null(strstr(guest_owed(), "had 1 send with no completion"));
	rig_run_for(5 * NS_PER_S);
	expect_cqes(&qp, "S:error-1c6");
}

TEST(a_peers_bad_request_fails_a_guests_receive_or_else_raises_an_event)
{
	struct guest_qp other;
	char event[32];

	guest_start_with(&qp, IBV_QPT_RC);
	guest_qp_create(&other, IBV_QPT_RC);
	guest_qp_start(&other);
	guest_post_receive(&qp, 8);
	post(qp.peer, .bad_rkey = true);
	post(other.peer, .bad_rkey = true);
	rig_settle();
	expect_cqes(&qp, "R:error-43");
	expect_cqes(&other, "");
	snprintf(event, sizeof(event), "176:%x", other.receives.id);
	expect_events(&adapter.eq, event);
}

TEST(a_guests_cq_raises_one_event_for_each_arming)
{
	char event[32];

	guest_start_with(&qp, IBV_QPT_RC);
	snprintf(event, sizeof(event), "3:%x", qp.cq.id);
	guest_arm_cq(&qp.cq);
	expect_events(&adapter.eq, "");
	guest_post(&qp, .length = 8);
	guest_post(&qp, .length = 8);
	expect_events(&adapter.eq, event);
	guest_arm_cq(&qp.cq);
	expect_events(&adapter.eq, event);
	expect_cqes(&qp, "S:0 S:1");
	guest_arm_cq(&qp.cq);
	expect_events(&adapter.eq, "");
}

TEST(a_full_eq_loses_no_completion_event_of_a_guest)
{
	char event[32];

	guest_start_with(&qp, IBV_QPT_RC);
	for (unsigned i = 0; i < MANA_PAGE_BYTES / 16; i++)
		run_command(TEST_EQ, uint32_t, adapter.eq.id);
	guest_arm_cq(&qp.cq);
	guest_post(&qp, .length = 8);
	expect_explained("is full");
	assert_null(strstr(guest_read_events(&adapter.eq), "3:"));
	snprintf(event, sizeof(event), "3:%x", qp.cq.id);
	expect_events(&adapter.eq, event);
}

/* Before version 3, the command has no room for the rights, the timeout or the READs in flight. */
TEST(an_older_guest_gets_working_defaults_for_a_qp)
{
	guest_start();
	guest_probe();
	guest_qp_create(&qp, IBV_QPT_RC);
	for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
		struct mana_qp_state_request request = guest_qp_change(&qp, to);

		assert_int_equal(
			guest_send_command(SET_QP_STATE, 1, &request,
		                           offsetof(struct mana_qp_state_request, reserved)),
			0);
	}
	post(qp.peer, .id = 1);
	guest_post(&qp, .opcode = IBV_WR_RDMA_READ);
	expect_cqes(&qp, "S:0");
	expect_completions(qp.peer->send_cq, "1");
}
