/* RC over a link that loses and repeats packets, and at the edges of the PSN space. */
#include <endian.h>

#include "support/traffic.h"

enum {
	SLOT_BYTES = 16384, /* each WR has a place of its own in both memories */
	SLOTS = 48,
	RUNS = 20,
	COUNTER = HOST_BYTES - 8,
};

static uint32_t seed;
static unsigned loss_percent, repeat_percent, mishaps;

/* Probes and echoes are the link's own way to tell loss from slowness, and are never lost. */
static unsigned lose_and_repeat(struct sim_net *sim, unsigned from, struct packet *packet)
{
	uint32_t roll = random_below(&seed, 100);

	if (packet->opcode >= PACKET_PROBE || roll >= loss_percent + repeat_percent)
		return 1;
	mishaps++;
	return roll < loss_percent ? 0 : 2;
}

static void fill_at_random(uint8_t *memory, uint32_t length)
{
	uint32_t word = random_below(&seed, UINT32_MAX);

	for (uint32_t i = 0; i < length; i += 8)
		memcpy(memory + i, &(uint64_t){ (uint64_t)word << 32 | i }, 8);
}

static struct operation random_operation(uint32_t slot)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
		                                      IBV_WR_RDMA_WRITE_WITH_IMM,
		                                      IBV_WR_ATOMIC_FETCH_AND_ADD };
	enum ibv_wr_opcode opcode = opcodes[random_below(&seed, ARRAY_SIZE(opcodes))];

	return (struct operation){
		.id = slot + 1,
		.opcode = opcode,
		.offset = slot * SLOT_BYTES,
		.length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD
		                  ? 8
		                  : 1 + random_below(&seed, SLOT_BYTES),
		.value = slot + 1,
	};
}

/* Every atomic adds 1 to the same counter. */
static void post_operation(struct qp *qp, struct operation operation)
{
	struct host *source = operation.opcode == IBV_WR_RDMA_READ ? remote : local;
	struct request request;
	struct ibv_send_wr *bad;

	fill_at_random(source->memory + operation.offset, operation.length);
	request_init(&request, qp, operation);
	if (operation.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.wr.atomic.remote_addr = (uintptr_t)remote->memory + COUNTER;
		request.wr.wr.atomic.compare_add = 1;
	}
	assert_int_equal(drv_qp_post_send(&qp->drv, &request.wr, &bad), 0);
}

static void expect_each_took_effect_once(struct qp *qp, const struct operation *operations)
{
	uint64_t atomics = 0;

	for (const struct operation *done = operations; done < operations + SLOTS; done++) {
		if (done->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
			assert_memory_equal(local->memory + done->offset, &atomics, 8);
			atomics++;
			continue;
		}
		assert_int_equal(memcmp(local->memory + done->offset, remote->memory + done->offset,
		                        done->length),
		                 0);
		if (done->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
			assert_int_equal(be32toh(poll_one(qp->peer->recv_cq).imm_data),
			                 done->value);
	}
	assert_memory_equal(remote->memory + COUNTER, &atomics, 8);
	expect_completions(qp->peer->recv_cq, "");
}

/* The PSNs wrap somewhere in each run. */
static void run_mixed_traffic(unsigned lost, unsigned repeated)
{
	loss_percent = lost;
	repeat_percent = repeated;
	mishaps = 0;
	net.filter = lose_and_repeat;
	for (uint32_t run = 1; run <= RUNS; run++) {
		struct qp *qp = qp_create(local, IBV_QPT_RC);
		struct operation operations[SLOTS];

		print_message("seed %u\n", run);
		seed = run;
		net.capacity = 1 + random_below(&seed, 32);
		qp->attr.sq_psn = PSN_MASK - random_below(&seed, 200);
		qp->attr.max_rd_atomic = (uint8_t)(1 + random_below(&seed, HW_MAX_RD_ATOMIC));
		qp->peer = qp_create(remote, IBV_QPT_RC);
		qp->peer->attr.max_dest_rd_atomic = qp->attr.max_rd_atomic;
		post_receives(qp_connect(qp)->peer, 1, SLOTS);
		memset(remote->memory + COUNTER, 0, 8);
		for (uint32_t slot = 0; slot < SLOTS; slot++) {
			operations[slot] = random_operation(slot);
			post_operation(qp, operations[slot]);
		}
		rig_run_for(60 * NS_PER_S);
		expect_completions(qp->send_cq, "1-48");
		expect_each_took_effect_once(qp, operations);
	}
	assert_true(mishaps > 100);
}

TEST(each_request_takes_effect_once_when_packets_are_lost)
{
	run_mixed_traffic(8, 0);
}

TEST(each_request_takes_effect_once_when_packets_are_repeated)
{
	run_mixed_traffic(0, 30);
}

TEST(each_request_takes_effect_once_when_packets_are_lost_and_repeated)
{
	run_mixed_traffic(8, 20);
}

static unsigned packets_seen, packet_to_lose;

static unsigned lose_one(struct sim_net *sim, unsigned from, struct packet *packet)
{
	return ++packets_seen != packet_to_lose;
}

static struct qp *qp_that_loses_packet(unsigned number)
{
	net.filter = lose_one;
	packets_seen = 0;
	packet_to_lose = number;
	return qp_connected(IBV_QPT_RC);
}

TEST(a_gap_in_a_send_is_mended_without_waiting_for_the_timer)
{
	struct qp *qp = qp_that_loses_packet(2);

	seed = 1;
	fill_at_random(local->memory, SLOT_BYTES);
	post_receives(qp->peer, 11, 12);
	post(qp, .id = 1, .opcode = IBV_WR_SEND, .length = SLOT_BYTES);
	rig_settle();
	expect_completions(qp->send_cq, "1");
	expect_completions(qp->peer->recv_cq, "11");
	assert_memory_equal(local->memory, remote->memory, SLOT_BYTES);
}

TEST(a_read_whose_response_was_lost_is_read_again)
{
	struct qp *qp = qp_that_loses_packet(2);

	remote->memory[0] = 1;
	post(qp, .id = 1, .opcode = IBV_WR_RDMA_READ);
	rig_settle();
	expect_completions(qp->send_cq, "");
	remote->memory[0] = 2;
	rig_run_for(NS_PER_S);
	expect_completions(qp->send_cq, "1");
	assert_int_equal(local->memory[0], 2);
}

/* The responder cannot tell this from a late duplicate of a READ that has completed. */
TEST(a_repeated_read_of_a_region_that_is_gone_does_not_fail_the_responder)
{
	struct qp *qp = qp_that_loses_packet(2);
	struct drv_mr mr;
	struct request request;
	struct ibv_send_wr *bad;

	assert_int_equal(drv_mr_create(&remote->pd, &mr, remote->memory, 8,
	                               (uintptr_t)remote->memory, IBV_ACCESS_REMOTE_READ),
	                 0);
	request_init(&request, qp, (struct operation){ .id = 1, .opcode = IBV_WR_RDMA_READ });
	request.wr.wr.rdma.rkey = mr.key;
	assert_int_equal(drv_qp_post_send(&qp->drv, &request.wr, &bad), 0);
	rig_settle();
	assert_int_equal(drv_mr_destroy(&mr), 0);
	rig_run_for(10 * NS_PER_S);
	assert_int_equal(qp_state(qp->peer), IBV_QPS_RTS);
	expect_completions(qp->send_cq, "1:RETRY_EXC");
}

TEST(an_atomic_whose_response_was_lost_is_answered_again_but_not_redone)
{
	struct qp *qp = qp_that_loses_packet(2);
	uint64_t *counter = (uint64_t *)(void *)remote->memory;

	*counter = 100;
	post(qp, .id = 1, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .value = 5);
	rig_settle();
	expect_completions(qp->send_cq, "");
	rig_run_for(NS_PER_S);
	expect_completions(qp->send_cq, "1");
	assert_int_equal(*counter, 105);
	assert_int_equal(*(uint64_t *)(void *)local->memory, 100);
}

/* Nobody is at the other end, so no byte is copied, and the test acknowledges for the peer. */
TEST(a_signaled_send_completes_behind_half_the_psn_space_of_unsignaled_ones)
{
	enum {
		PSNS_EACH = HOST_BYTES / 256,
		WRS = PSN_HALF / PSNS_EACH + 64
	};

	net.max_payload = HOST_BYTES;

	struct host *host = rig_add_host();
	struct cq *cq = cq_create(host, CQ_ENTRIES);
	struct drv_qp_init init = { IBV_QPT_RC, &cq->drv, &cq->drv, .cap.max_send_wr = WRS };
	struct qp *qp;

	assert_int_equal(qp_try_create(host, init, &qp), 0);
	qp->attr.path_mtu = IBV_MTU_256;
	qp_start(qp, NULL);
	for (uint32_t id = 1; id <= WRS; id++) {
		post(qp, .id = id, .length = HOST_BYTES, .unsignaled = id != WRS);
		rig_send_packet(host, &(struct packet){ .opcode = PACKET_ACK,
		                                        .mtu_log2 = 8,
		                                        .dest_qpn = qp->drv.qpn,
		                                        .source_qpn = qp->attr.dest_qp_num,
		                                        .psn = psn_previous(id * PSNS_EACH),
		                                        .syndrome = SYNDROME_ACK });
		rig_settle();
	}
	assert_int_equal(poll_one(cq).wr_id, WRS);
}

TEST(ends_with_different_mtus_get_on_only_while_messages_fit_the_smaller)
{
	static const struct {
		enum ibv_mtu requesters;
		enum ibv_wr_opcode opcode;
		const char *outcome;
	} cases[] = {
		{ IBV_MTU_4096, IBV_WR_RDMA_WRITE, "1 2:REM_INV_REQ" },
		{ IBV_MTU_512, IBV_WR_RDMA_WRITE, "1 2:REM_INV_REQ" },
		{ IBV_MTU_4096, IBV_WR_RDMA_READ, "1 2:LOC_LEN" },
		{ IBV_MTU_512, IBV_WR_RDMA_READ, "1 2:LOC_LEN" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct qp *qp = qp_create(local, IBV_QPT_RC);
		uint32_t smaller = cases[i].requesters == IBV_MTU_512 ? 512 : 1024;

		qp->attr.path_mtu = cases[i].requesters;
		qp_connect(qp);
		post(qp, .id = 1, .opcode = cases[i].opcode, .length = smaller);
		post(qp, .id = 2, .opcode = cases[i].opcode, .length = smaller + 1);
		rig_settle();
		expect_completions(qp->send_cq, cases[i].outcome);
	}
}

TEST(an_atomic_works_on_memory_that_is_not_aligned_as_its_iova_is)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);
	struct drv_mr skewed;
	struct request request;
	struct ibv_send_wr *bad;
	uint64_t value = 40;

	memcpy(remote->memory + 1, &value, sizeof(value));
	assert_int_equal(drv_mr_create(&remote->pd, &skewed, remote->memory + 1, sizeof(value), 0,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC),
	                 0);
	request_init(
		&request, qp,
		(struct operation){ .id = 1, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .value = 2 });
	request.wr.wr.atomic.remote_addr = 0;
	request.wr.wr.atomic.rkey = skewed.key;
	assert_int_equal(drv_qp_post_send(&qp->drv, &request.wr, &bad), 0);
	rig_settle();
	expect_completions(qp->send_cq, "1");
	assert_memory_equal(local->memory, &value, sizeof(value));
	value += 2;
	assert_memory_equal(remote->memory + 1, &value, sizeof(value));
	drv_mr_destroy(&skewed);
}
