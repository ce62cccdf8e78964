/* FLUSH and ATOMIC WRITE, with which a program learns and announces that its data is in place. */
#include "harness/harness.h"
#include "harness/newer_abi.h"

enum {
	FLUSHABLE = FULL_ACCESS | ACCESS_FLUSH_GLOBAL,
	LENGTH = 20000,
	FLAG_OFFSET = 32768,
};

struct rig {
	struct pair pair;
	struct ibv_qp_ex *qp;
	struct address target;
};

struct target_options {
	unsigned qp_access;
	unsigned region_access;
	uint8_t depth; /* max_dest_rd_atomic */
};

static const struct target_options willing = { FLUSHABLE, FLUSHABLE, 1 };

static struct rig rig_open(struct target_options target)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.qp_access = target.qp_access;
	options.max_rd_atomic = 1;
	options.max_dest_rd_atomic = target.depth;

	struct endpoint *sender = endpoint_open(options), *receiver = endpoint_open(options);

	require(ibv_destroy_qp(sender->qp) == 0 && ibv_dereg_mr(receiver->mr) == 0);
	sender->qp = endpoint_create_qp_ex(sender, IBV_QP_EX_WITH_RDMA_WRITE | WITH_FLUSH |
	                                                   WITH_ATOMIC_WRITE);
	receiver->mr =
		ibv_reg_mr(receiver->pd, receiver->buffer, options.size, target.region_access);
	require(sender->qp && receiver->mr);
	sender->local.qpn = sender->qp->qp_num;
	receiver->local.rkey = receiver->mr->rkey;
	endpoints_connect(sender, receiver);
	return (struct rig){ { sender, receiver }, ibv_qp_to_qp_ex(sender->qp), receiver->local };
}

static struct ibv_qp_ex *next_wr(const struct rig *rig, uint64_t id)
{
	rig->qp->wr_id = id;
	rig->qp->wr_flags = IBV_SEND_SIGNALED;
	return rig->qp;
}

static void add_flush(const struct rig *rig, uint64_t id, size_t length, uint8_t type,
                      uint8_t level)
{
	newer_operations_of(rig->qp)->wr_flush(next_wr(rig, id), (uint32_t)rig->target.rkey,
	                                       rig->target.iova, length, type, level);
}

static void add_atomic_write(const struct rig *rig, uint64_t id, uint64_t word)
{
	newer_operations_of(rig->qp)->wr_atomic_write(next_wr(rig, id), (uint32_t)rig->target.rkey,
	                                              rig->target.iova + FLAG_OFFSET, &word);
}

static void record_is_written_flushed_and_announced(void **state)
{
	struct rig rig = rig_open(willing);
	struct endpoint *sender = rig.pair.sender;
	uint8_t *target = rig.pair.receiver->buffer;

	for (uint64_t round = 1; round <= 20; round++) {
		pattern_fill(sender->buffer, LENGTH, round);
		ibv_wr_start(rig.qp);
		ibv_wr_rdma_write(next_wr(&rig, 1), (uint32_t)rig.target.rkey, rig.target.iova);
		ibv_wr_set_sge(rig.qp, sender->mr->lkey, sender->local.iova, LENGTH);
		add_flush(&rig, 2, LENGTH, FLUSH_GLOBAL, round % 2 ? FLUSH_RANGE : FLUSH_MR);
		add_atomic_write(&rig, 3, round);
		require(ibv_wr_complete(rig.qp) == 0);
		expect_success(sender->send_cq, 1);
		assert_int_equal(expect_success(sender->send_cq, 2).opcode, WC_FLUSH);
		assert_int_equal(expect_success(sender->send_cq, 3).opcode, WC_ATOMIC_WRITE);
		expect_pattern(target, LENGTH, round);
		assert_memory_equal(target + FLAG_OFFSET, &round, sizeof(round));
	}
	pair_close(rig.pair);
}

static void flush_is_checked_by_the_responder(void **state)
{
	static const struct {
		struct target_options target;
		size_t length;
		uint8_t type;
		uint8_t level;
		uint32_t key_flip;
		enum ibv_wc_status status;
	} rows[] = {
		{ { FLUSHABLE, FLUSHABLE, 1 }, MIB, FLUSH_GLOBAL, FLUSH_MR, 0, IBV_WC_SUCCESS },
		{ { ACCESS_FLUSH_GLOBAL, ACCESS_FLUSH_GLOBAL, 1 },
		  8,
		  FLUSH_GLOBAL,
		  FLUSH_RANGE,
		  0,
		  IBV_WC_SUCCESS },
		{ { FLUSHABLE, FLUSHABLE, 1 },
		  MIB,
		  FLUSH_GLOBAL,
		  FLUSH_RANGE,
		  0,
		  IBV_WC_REM_ACCESS_ERR },
		{ { FLUSHABLE, FLUSHABLE, 1 },
		  0,
		  FLUSH_GLOBAL,
		  FLUSH_MR,
		  1,
		  IBV_WC_REM_ACCESS_ERR },
		{ { FULL_ACCESS, FLUSHABLE, 1 },
		  8,
		  FLUSH_GLOBAL,
		  FLUSH_RANGE,
		  0,
		  IBV_WC_REM_ACCESS_ERR },
		{ { FLUSHABLE, FULL_ACCESS, 1 },
		  8,
		  FLUSH_GLOBAL,
		  FLUSH_RANGE,
		  0,
		  IBV_WC_REM_ACCESS_ERR },
		{ { FLUSHABLE | ACCESS_FLUSH_PERSISTENT, FLUSHABLE, 1 },
		  8,
		  FLUSH_GLOBAL | FLUSH_PERSISTENT,
		  FLUSH_RANGE,
		  0,
		  IBV_WC_REM_ACCESS_ERR },
		{ { FLUSHABLE, FLUSHABLE, 0 },
		  8,
		  FLUSH_GLOBAL,
		  FLUSH_RANGE,
		  0,
		  IBV_WC_REM_INV_REQ_ERR },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct rig rig = rig_open(rows[i].target);

		rig.target.rkey ^= rows[i].key_flip;
		ibv_wr_start(rig.qp);
		add_flush(&rig, i, rows[i].length, rows[i].type, rows[i].level);
		require(ibv_wr_complete(rig.qp) == 0);
		expect_wc(rig.pair.sender->send_cq, i, rows[i].status);
		pair_close(rig.pair);
	}
}

static void atomic_write_is_checked_by_the_responder(void **state)
{
	static const struct {
		struct target_options target;
		enum ibv_wc_status status;
	} rows[] = {
		{ { IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, 1 },
		  IBV_WC_SUCCESS },
		{ { FULL_ACCESS, FULL_ACCESS | IBV_ACCESS_ON_DEMAND, 1 }, IBV_WC_SUCCESS },
		{ { FULL_ACCESS, FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE, 1 },
		  IBV_WC_REM_ACCESS_ERR },
		{ { FULL_ACCESS, FULL_ACCESS, 0 }, IBV_WC_REM_INV_REQ_ERR },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct rig rig = rig_open(rows[i].target);

		ibv_wr_start(rig.qp);
		add_atomic_write(&rig, i, UINT64_MAX);
		require(ibv_wr_complete(rig.qp) == 0);
		expect_wc(rig.pair.sender->send_cq, i, rows[i].status);
		assert_int_equal(rig.pair.receiver->buffer[FLAG_OFFSET],
		                 rows[i].status ? 0 : UINT8_MAX);
		pair_close(rig.pair);
	}
}

static void what_cannot_be_flushed_is_refused(void **state)
{
	struct rig rig = rig_open(willing);
	struct endpoint *sender = rig.pair.sender;
	struct endpoint *unreliable = endpoint_open(endpoint_defaults(IBV_QPT_UC));
	const uint8_t shapes[][2] = { { 0, FLUSH_RANGE }, { 4, FLUSH_RANGE }, { FLUSH_GLOBAL, 2 } };

	for (size_t i = 0; i < COUNT_OF(shapes); i++) {
		ibv_wr_start(rig.qp);
		add_flush(&rig, i, 8, shapes[i][0], shapes[i][1]);
		assert_int_equal(ibv_wr_complete(rig.qp), EINVAL);
	}
	assert_int_equal(try_send(sender, (enum ibv_wr_opcode)WR_FLUSH, 1, 8), EOPNOTSUPP);
	expect_refusal(ibv_reg_mr(sender->pd, sender->buffer, 8, ACCESS_FLUSH_PERSISTENT),
	               EOPNOTSUPP);
	expect_refusal(endpoint_create_qp_ex(unreliable, WITH_FLUSH), EOPNOTSUPP);
	expect_no_wc(sender->send_cq);
	endpoint_close(unreliable);
	pair_close(rig.pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(record_is_written_flushed_and_announced),
		cmocka_unit_test(flush_is_checked_by_the_responder),
		cmocka_unit_test(atomic_write_is_checked_by_the_responder),
		cmocka_unit_test(what_cannot_be_flushed_is_refused),
	};

	return run_tests_apart(argc, argv, tests);
}
