/* The ibv_wr_* way of posting. */
#include "harness/harness.h"

enum {
	SENDS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	WRITES = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	ATOMICS = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
	          IBV_QP_EX_WITH_ATOMIC_WRITE,
	WINDOWS = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV,
	EVERYTHING = SENDS | WRITES | ATOMICS | WINDOWS | IBV_QP_EX_WITH_RDMA_READ,
};

struct rig {
	struct endpoint *sender;
	struct endpoint *receiver;
	struct ibv_qp_ex *qp;
};

static struct rig rig_open(enum ibv_qp_type type, uint64_t operations)
{
	struct rig rig = { endpoint_open(endpoint_defaults(type)),
		           endpoint_open(endpoint_defaults(type)), NULL };

	require(ibv_destroy_qp(rig.sender->qp) == 0);
	rig.sender->qp = endpoint_create_qp_ex(rig.sender, operations);
	require(rig.sender->qp);
	rig.sender->local.qpn = rig.sender->qp->qp_num;
	rig.qp = ibv_qp_to_qp_ex(rig.sender->qp);
	require(rig.qp);
	endpoints_connect(rig.sender, rig.receiver);
	return rig;
}

static void rig_close(struct rig rig)
{
	expect_no_wc(rig.sender->send_cq);
	pair_close((struct pair){ rig.sender, rig.receiver });
}

static struct ibv_qp_ex *next_wr(struct rig rig, uint64_t id)
{
	rig.qp->wr_id = id;
	rig.qp->wr_flags = IBV_SEND_SIGNALED;
	return rig.qp;
}

static void set_data(struct rig rig, size_t offset, uint32_t length)
{
	ibv_wr_set_sge(rig.qp, rig.sender->mr->lkey, rig.sender->local.iova + offset, length);
}

static void add_write(struct rig rig, uint64_t id)
{
	ibv_wr_rdma_write(next_wr(rig, id), rig.receiver->mr->rkey, rig.receiver->local.iova);
	set_data(rig, 0, 8);
}

static void one_batch_moves_data_in_every_way(void **state)
{
	static const enum ibv_wc_opcode opcodes[] = { IBV_WC_RDMA_WRITE,   IBV_WC_RDMA_READ,
		                                      IBV_WC_ATOMIC_WRITE, IBV_WC_FETCH_ADD,
		                                      IBV_WC_COMP_SWAP,    IBV_WC_SEND,
		                                      IBV_WC_RDMA_WRITE };
	struct rig rig = rig_open(IBV_QPT_RC, EVERYTHING);
	struct ibv_sge halves[] = { sge_at(rig.sender, 0, 60), sge_at(rig.sender, 60, 40) };
	uint32_t rkey = rig.receiver->mr->rkey;
	uint64_t there = rig.receiver->local.iova;
	uint64_t word = 40;

	pattern_fill(rig.sender->buffer, 100, 1);
	post_recv(rig.receiver, 1, 2 * KIB, 100);
	post_recv(rig.receiver, 2, 0, 0);
	ibv_wr_start(rig.qp);
	ibv_wr_rdma_write(next_wr(rig, 0), rkey, there);
	ibv_wr_set_sge_list(rig.qp, 2, halves);
	ibv_wr_rdma_read(next_wr(rig, 1), rkey, there);
	set_data(rig, 2 * KIB, 100);
	ibv_wr_atomic_write(next_wr(rig, 2), rkey, there + KIB, &word);
	ibv_wr_atomic_fetch_add(next_wr(rig, 3), rkey, there + KIB, 2);
	set_data(rig, KIB, 8);
	ibv_wr_atomic_cmp_swp(next_wr(rig, 4), rkey, there + KIB, 42, 7);
	set_data(rig, KIB + 8, 8);
	ibv_wr_send_imm(next_wr(rig, 5), 55);
	set_data(rig, 0, 100);
	ibv_wr_rdma_write_imm(next_wr(rig, 6), rkey, there, 66);
	ibv_wr_set_sge_list(rig.qp, 0, NULL);
	assert_int_equal(ibv_wr_complete(rig.qp), 0);

	for (uint64_t id = 0; id < COUNT_OF(opcodes); id++)
		assert_int_equal(expect_success(rig.sender->send_cq, id).opcode, opcodes[id]);
	assert_int_equal(expect_success(rig.receiver->recv_cq, 1).imm_data, 55);
	assert_int_equal(expect_success(rig.receiver->recv_cq, 2).imm_data, 66);
	expect_pattern(rig.sender->buffer + 2 * KIB, 100, 1);
	expect_pattern(rig.receiver->buffer + 2 * KIB, 100, 1);
	expect_bytes(rig.sender->buffer + KIB, (uint64_t[]){ 40, 42 }, 16);
	expect_bytes(rig.receiver->buffer + KIB, &(uint64_t){ 7 }, 8);
	rig_close(rig);
}

static void batch_binds_and_invalidates_a_window(void **state)
{
	struct rig rig = rig_open(IBV_QPT_RC, WINDOWS);
	struct ibv_mr *mr = ibv_reg_mr(rig.sender->pd, rig.sender->buffer, KIB,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(rig.sender->pd, IBV_MW_TYPE_2);
	struct ibv_mw_bind_info info = { mr, (uintptr_t)rig.sender->buffer, KIB,
		                         IBV_ACCESS_REMOTE_WRITE };

	require(mr && mw);
	ibv_wr_start(rig.qp);
	ibv_wr_bind_mw(next_wr(rig, 1), mw, ibv_inc_rkey(mw->rkey), &info);
	ibv_wr_local_inv(next_wr(rig, 2), ibv_inc_rkey(mw->rkey));
	assert_int_equal(ibv_wr_complete(rig.qp), 0);
	assert_int_equal(expect_success(rig.sender->send_cq, 1).opcode, IBV_WC_BIND_MW);
	assert_int_equal(expect_success(rig.sender->send_cq, 2).opcode, IBV_WC_LOCAL_INV);
	require(ibv_dereg_mr(mr) == 0 && ibv_dealloc_mw(mw) == 0);
	rig_close(rig);
}

static void inline_data_is_taken_by_its_setter(void **state)
{
	struct rig rig = rig_open(IBV_QPT_UD, SENDS);
	uint8_t data[256];
	struct ibv_data_buf parts[] = { { data, 3 }, { NULL, 0 }, { data + 3, sizeof(data) - 3 } };

	ibv_wr_start(rig.qp);
	for (uint64_t id = 0; id < 2; id++) {
		post_recv(rig.receiver, id, id * KIB, KIB);
		pattern_fill(data, sizeof(data), id);
		ibv_wr_send(next_wr(rig, id));
		ibv_wr_set_inline_data_list(rig.qp, COUNT_OF(parts), parts);
		ibv_wr_set_ud_addr(rig.qp, rig.sender->ah, rig.receiver->local.qpn, QKEY);
	}
	memset(data, 0, sizeof(data));
	assert_int_equal(ibv_wr_complete(rig.qp), 0);
	for (uint64_t id = 0; id < 2; id++) {
		expect_success(rig.sender->send_cq, id);
		expect_success(rig.receiver->recv_cq, id);
		expect_pattern(rig.receiver->buffer + id * KIB + GRH_BYTES, sizeof(data), id);
	}
	rig_close(rig);
}

static void begin_with_good_wr(struct rig rig)
{
	ibv_wr_start(rig.qp);
	add_write(rig, 1);
}

static void one_bad_wr_or_an_abort_posts_nothing(void **state)
{
	struct rig rig = rig_open(IBV_QPT_RC, WRITES | SENDS | IBV_QP_EX_WITH_ATOMIC_WRITE);
	struct ibv_sge sges[16] = { 0 };
	uint8_t data[257] = { 0 };

	begin_with_good_wr(rig);
	ibv_wr_abort(rig.qp);
	begin_with_good_wr(rig);
	ibv_wr_send(rig.qp);
	ibv_wr_set_sge_list(rig.qp, COUNT_OF(sges), sges);
	add_write(rig, 1);
	assert_int_equal(ibv_wr_complete(rig.qp), EINVAL);
	begin_with_good_wr(rig);
	ibv_wr_send(rig.qp);
	ibv_wr_set_inline_data(rig.qp, data, sizeof(data));
	assert_int_equal(ibv_wr_complete(rig.qp), EINVAL);
	begin_with_good_wr(rig);
	ibv_wr_send(rig.qp);
	set_data(rig, 0, UINT32_MAX);
	assert_int_equal(ibv_wr_complete(rig.qp), EINVAL);
	begin_with_good_wr(rig);
	ibv_wr_atomic_write(rig.qp, rig.receiver->mr->rkey, rig.receiver->local.iova + 4, data);
	assert_int_equal(ibv_wr_complete(rig.qp), EINVAL);
	begin_with_good_wr(rig);
	ibv_wr_rdma_read(rig.qp, 0, 0);
	set_data(rig, 0, 8);
	assert_int_equal(ibv_wr_complete(rig.qp), EOPNOTSUPP);
	ibv_wr_start(rig.qp);
	set_data(rig, 0, 8);
	assert_int_equal(ibv_wr_complete(rig.qp), EINVAL);
	ibv_wr_start(rig.qp);
	assert_int_equal(ibv_wr_complete(rig.qp), 0);
	expect_delivery(rig.sender, rig.receiver);
	rig_close(rig);
}

static int post_writes(struct rig rig, uint64_t first_id, uint64_t count)
{
	ibv_wr_start(rig.qp);
	for (uint64_t i = 0; i < count; i++)
		add_write(rig, first_id + i);
	return ibv_wr_complete(rig.qp);
}

static void batch_that_does_not_fit_posts_nothing(void **state)
{
	struct rig rig = rig_open(IBV_QPT_RC, WRITES);
	uint64_t depth = rig.sender->options.cap.max_send_wr;

	assert_int_equal(post_writes(rig, 1000, depth + 1), ENOMEM);
	assert_int_equal(post_writes(rig, 0, depth - 2), 0);
	assert_int_equal(post_writes(rig, 1000, 3), ENOMEM);
	assert_int_equal(post_writes(rig, depth - 2, 2), 0);
	for (uint64_t id = 0; id < depth; id++)
		expect_success(rig.sender->send_cq, id);
	rig_close(rig);
}

static void open_batch_does_not_hold_up_a_flush(void **state)
{
	struct rig rig = rig_open(IBV_QPT_RC, WRITES);

	post_send(rig.sender, IBV_WR_SEND, 0, 8);
	begin_with_good_wr(rig);
	move_qp(rig.sender->qp, IBV_QPS_ERR);
	expect_flush(rig.sender->send_cq, 0);
	assert_int_equal(ibv_wr_complete(rig.qp), 0);
	expect_flush(rig.sender->send_cq, 1);
	rig_close(rig);
}

static void *post_pairs(void *rig)
{
	for (int i = 0; i < 1000; i++)
		eventually(post_writes(*(struct rig *)rig, 0, 2) == 0);
	return NULL;
}

static void batches_of_two_threads_do_not_mix(void **state)
{
	struct rig rig = rig_open(IBV_QPT_RC, WRITES);
	pthread_t threads[] = { thread_start(post_pairs, &rig), thread_start(post_pairs, &rig) };

	for (uint64_t i = 0; i < 4000; i++)
		expect_success(rig.sender->send_cq, i % 2);
	thread_finish(threads[0]);
	thread_finish(threads[1]);
	rig_close(rig);
}

static void operation_that_the_transport_lacks_is_refused_at_creation(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_UD));

	require(!ibv_qp_to_qp_ex(endpoint->qp));
	expect_refusal(endpoint_create_qp_ex(endpoint, WRITES), EOPNOTSUPP);
	endpoint->options.type = IBV_QPT_UC;
	expect_refusal(endpoint_create_qp_ex(endpoint, IBV_QP_EX_WITH_RDMA_READ), EOPNOTSUPP);
	endpoint->options.type = IBV_QPT_RC;
	expect_refusal(endpoint_create_qp_ex(endpoint, IBV_QP_EX_WITH_TSO), EOPNOTSUPP);
	expect_refusal(endpoint_create_qp_ex(endpoint, UINT64_C(1) << 40), EOPNOTSUPP);
	endpoint_close(endpoint);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_batch_moves_data_in_every_way),
		cmocka_unit_test(batch_binds_and_invalidates_a_window),
		cmocka_unit_test(inline_data_is_taken_by_its_setter),
		cmocka_unit_test(one_bad_wr_or_an_abort_posts_nothing),
		cmocka_unit_test(batch_that_does_not_fit_posts_nothing),
		cmocka_unit_test(open_batch_does_not_hold_up_a_flush),
		cmocka_unit_test(batches_of_two_threads_do_not_mix),
		cmocka_unit_test(operation_that_the_transport_lacks_is_refused_at_creation),
	};

	return run_tests_apart(argc, argv, tests);
}
