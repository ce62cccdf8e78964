/* Memory windows and invalidation. The receiver owns the window, and the sender is its peer. */
#include "harness/harness.h"

enum {
	OFFSET = 4096,
	LENGTH = 256
};

struct scene {
	struct endpoint *owner;
	struct endpoint *peer;
	struct ibv_mr *mr; /* no peer can reach it but through a window */
	struct ibv_mw *mw;
	uint32_t rkey;
};

static struct scene scene_open(enum ibv_qp_type qp_type, enum ibv_mw_type type, int mr_access)
{
	struct pair pair = pair_open(endpoint_defaults(qp_type));
	struct scene scene = { .owner = pair.receiver, .peer = pair.sender };

	scene.mr = ibv_reg_mr(scene.owner->pd, scene.owner->buffer, (size_t)2 * OFFSET, mr_access);
	scene.mw = ibv_alloc_mw(scene.owner->pd, type);
	require(scene.mr && scene.mw);
	scene.rkey = scene.mw->rkey;
	memset(scene.peer->buffer, 0x5a, LENGTH + 1);
	return scene;
}

static struct scene usual_scene(enum ibv_mw_type type)
{
	return scene_open(IBV_QPT_RC, type, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

static void scene_close(struct scene *scene)
{
	require(!scene->mw || ibv_dealloc_mw(scene->mw) == 0);
	require(ibv_dereg_mr(scene->mr) == 0);
	pair_close((struct pair){ scene->peer, scene->owner });
}

static uint64_t start_of(const struct scene *scene)
{
	return (uintptr_t)scene->owner->buffer + OFFSET;
}

static void post_bind(struct scene *scene, uint64_t id, uint64_t length, unsigned access)
{
	struct ibv_mw_bind_info info = { scene->mr, start_of(scene), length, access };
	struct ibv_mw_bind bind = { id, IBV_SEND_SIGNALED, info };
	struct request request;

	scene->rkey = ibv_inc_rkey(scene->rkey);
	if (scene->mw->type == IBV_MW_TYPE_1) {
		assert_int_equal(ibv_bind_mw(scene->owner->qp, scene->mw, &bind), 0);
		assert_int_equal(scene->mw->rkey, scene->rkey);
		return;
	}
	request_init(&request, scene->owner, IBV_WR_BIND_MW, id, 0);
	request.wr.num_sge = 0;
	request.wr.bind_mw.mw = scene->mw;
	request.wr.bind_mw.rkey = scene->rkey;
	request.wr.bind_mw.bind_info = info;
	request_post(scene->owner, &request);
	scene->mw->rkey = scene->rkey;
}

static void bind_for_writes(struct scene *scene)
{
	post_bind(scene, 1, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	assert_int_equal(expect_success(scene->owner->send_cq, 1).opcode, IBV_WC_BIND_MW);
}

static void post_invalidate(const struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint64_t id,
                            uint32_t rkey)
{
	struct request request;

	request_init(&request, endpoint, opcode, id, 8);
	request.wr.num_sge = opcode == IBV_WR_SEND_WITH_INV;
	request.wr.invalidate_rkey = rkey;
	request_post(endpoint, &request);
}

static void expect_access(const struct scene *scene, enum ibv_wr_opcode opcode, uint64_t address,
                          size_t length, uint32_t rkey, enum ibv_wc_status status)
{
	struct request request;

	request_init(&request, scene->peer, opcode, 7, length);
	request_aim(&request, address, rkey);
	request_post(scene->peer, &request);
	expect_wc(scene->peer->send_cq, 7, status);
	if (status != IBV_WC_SUCCESS)
		expect_event(scene->owner->context, IBV_EVENT_QP_ACCESS_ERR, scene->owner->qp);
}

static void expect_write(const struct scene *scene, uint32_t rkey, enum ibv_wc_status status)
{
	expect_access(scene, IBV_WR_RDMA_WRITE, start_of(scene), LENGTH, rkey, status);
}

static void window_opens_its_range_and_no_more(void **state)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct scene scene = usual_scene(type);

		bind_for_writes(&scene);
		expect_write(&scene, scene.rkey, IBV_WC_SUCCESS);
		assert_memory_equal(scene.owner->buffer + OFFSET, scene.peer->buffer, LENGTH);
		expect_access(&scene, IBV_WR_RDMA_WRITE, start_of(&scene), LENGTH + 1, scene.rkey,
		              IBV_WC_REM_ACCESS_ERR);
		assert_int_equal(scene.owner->buffer[OFFSET + LENGTH], 0);
		scene_close(&scene);
	}
}

static void window_gives_only_its_own_rights(void **state)
{
	struct scene scene =
		scene_open(IBV_QPT_RC, IBV_MW_TYPE_2, FULL_ACCESS | IBV_ACCESS_MW_BIND);

	bind_for_writes(&scene);
	expect_access(&scene, IBV_WR_RDMA_READ, start_of(&scene), 8, scene.rkey,
	              IBV_WC_REM_ACCESS_ERR);
	scene_close(&scene);
}

static void unbound_window_opens_nothing(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_1);

	expect_write(&scene, scene.rkey, IBV_WC_REM_ACCESS_ERR);
	scene_close(&scene);
}

static void binding_type_1_again_retires_the_old_key(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_1);

	bind_for_writes(&scene);

	uint32_t old_key = scene.rkey;

	bind_for_writes(&scene);
	expect_write(&scene, scene.rkey, IBV_WC_SUCCESS);
	expect_write(&scene, old_key, IBV_WC_REM_ACCESS_ERR);
	scene_close(&scene);
}

static void zero_based_window_counts_from_its_start(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_2);

	post_bind(&scene, 1, LENGTH, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED);
	expect_success(scene.owner->send_cq, 1);
	expect_access(&scene, IBV_WR_RDMA_WRITE, 8, 8, scene.rkey, IBV_WC_SUCCESS);
	assert_int_equal(scene.owner->buffer[OFFSET + 7], 0);
	assert_int_equal(scene.owner->buffer[OFFSET + 8], 0x5a);
	scene_close(&scene);
}

static void local_invalidate_closes_the_window_until_it_is_bound_again(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_2);

	for (int round = 0; round < 300; round++) {
		bind_for_writes(&scene);
		expect_write(&scene, scene.rkey, IBV_WC_SUCCESS);
		post_invalidate(scene.owner, IBV_WR_LOCAL_INV, 2, scene.rkey);
		assert_int_equal(expect_success(scene.owner->send_cq, 2).opcode, IBV_WC_LOCAL_INV);
	}
	expect_write(&scene, scene.rkey, IBV_WC_REM_ACCESS_ERR);
	scene_close(&scene);
}

static void send_with_invalidate_closes_the_window_and_says_so(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_2);

	bind_for_writes(&scene);
	post_recv(scene.owner, 5, 0, KIB);
	post_invalidate(scene.peer, IBV_WR_SEND_WITH_INV, 6, scene.rkey);
	expect_success(scene.peer->send_cq, 6);

	struct ibv_wc wc = expect_success(scene.owner->recv_cq, 5);

	assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, scene.rkey);
	assert_int_equal(wc.byte_len, 8);
	expect_write(&scene, scene.rkey, IBV_WC_REM_ACCESS_ERR);
	scene_close(&scene);
}

static void send_with_a_bad_key_to_invalidate_fails_the_receive(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_2);

	bind_for_writes(&scene);
	post_recv(scene.owner, 5, 0, KIB);
	post_invalidate(scene.peer, IBV_WR_SEND_WITH_INV, 6, ibv_inc_rkey(scene.rkey));
	expect_wc(scene.peer->send_cq, 6, IBV_WC_REM_ACCESS_ERR);
	expect_wc(scene.owner->recv_cq, 5, IBV_WC_LOC_ACCESS_ERR);
	expect_state(scene.peer->qp, IBV_QPS_ERR);
	expect_state(scene.owner->qp, IBV_QPS_ERR);
	scene_close(&scene);
}

static void only_a_bound_window_of_type_2_can_be_invalidated(void **state)
{
	for (int which = 0; which < 3; which++) {
		struct scene scene = usual_scene(which == 0 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);

		if (which == 0)
			bind_for_writes(&scene);
		post_invalidate(scene.owner, IBV_WR_LOCAL_INV, 2,
		                which == 2 ? scene.mr->rkey : scene.rkey);
		expect_wc(scene.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
		scene_close(&scene);
	}
}

static void only_the_qp_that_bound_a_window_can_invalidate_it(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_2);
	struct endpoint other = *scene.owner;

	bind_for_writes(&scene);
	other.qp = endpoint_create_qp(scene.owner);
	other.local.qpn = other.qp->qp_num;
	endpoint_bring_to(&other, other.local, IBV_QPS_RTS);
	post_invalidate(&other, IBV_WR_LOCAL_INV, 2, scene.rkey);
	expect_wc(other.send_cq, 2, IBV_WC_MW_BIND_ERR);
	expect_write(&scene, scene.rkey, IBV_WC_SUCCESS);
	require(ibv_destroy_qp(other.qp) == 0);
	scene_close(&scene);
}

static void bad_bind_fails_in_its_place_and_the_rest_flush(void **state)
{
	const struct {
		int mr_access;
		uint64_t length;
	} cases[] = {
		{ IBV_ACCESS_LOCAL_WRITE, LENGTH },
		{ IBV_ACCESS_MW_BIND, LENGTH },
		{ IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, OFFSET + 1 },
	};

	for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
		struct scene scene = scene_open(IBV_QPT_RC, i % 2 + 1, cases[i / 2].mr_access);

		post_send(scene.owner, IBV_WR_SEND, 1, 8);
		post_bind(&scene, 2, cases[i / 2].length, IBV_ACCESS_REMOTE_WRITE);
		post_send(scene.owner, IBV_WR_RDMA_WRITE, 3, 8);
		post_recv(scene.peer, 9, 0, KIB);
		expect_success(scene.owner->send_cq, 1);
		expect_wc(scene.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
		expect_flush(scene.owner->send_cq, 3);
		expect_state(scene.owner->qp, IBV_QPS_ERR);
		scene_close(&scene);
	}
}

static void type_2_must_be_invalidated_before_it_is_bound_again(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_2);

	bind_for_writes(&scene);
	post_bind(&scene, 2, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	expect_wc(scene.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
	scene_close(&scene);
}

static void type_2_serves_only_the_qp_that_bound_it(void **state)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct scene scene = usual_scene(type);

		bind_for_writes(&scene);
		require(ibv_destroy_qp(scene.owner->qp) == 0);
		scene.owner->qp = endpoint_create_qp(scene.owner);
		scene.owner->local.qpn = scene.owner->qp->qp_num;
		move_qp(scene.peer->qp, IBV_QPS_RESET);
		endpoints_connect(scene.peer, scene.owner);
		expect_write(&scene, scene.rkey,
		             type == IBV_MW_TYPE_1 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
		scene_close(&scene);
	}
}

static void window_is_no_lkey(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_1);
	struct request request;

	bind_for_writes(&scene);
	request_init(&request, scene.owner, IBV_WR_RDMA_WRITE, 2, 8);
	request.sge = (struct ibv_sge){ start_of(&scene), 8, scene.rkey };
	request_post(scene.owner, &request);
	expect_wc(scene.owner->send_cq, 2, IBV_WC_LOC_PROT_ERR);
	scene_close(&scene);
}

static void region_is_busy_while_a_window_is_bound_to_it(void **state)
{
	struct scene scene = usual_scene(IBV_MW_TYPE_1);

	bind_for_writes(&scene);
	assert_int_equal(ibv_dereg_mr(scene.mr), EBUSY);
	expect_write(&scene, scene.rkey, IBV_WC_SUCCESS);
	require(ibv_dealloc_mw(scene.mw) == 0);
	scene.mw = NULL;
	expect_write(&scene, scene.rkey, IBV_WC_REM_ACCESS_ERR);
	scene_close(&scene);
}

static void uc_binds_too_and_recovers_from_a_bad_one(void **state)
{
	struct scene scene =
		scene_open(IBV_QPT_UC, IBV_MW_TYPE_2, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	post_bind(&scene, 2, OFFSET + 1, IBV_ACCESS_REMOTE_WRITE);
	post_bind(&scene, 3, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	eventually(state_of(scene.owner->qp) == IBV_QPS_SQE);
	move_qp(scene.owner->qp, IBV_QPS_RTS);
	post_bind(&scene, 4, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	expect_wc(scene.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
	expect_flush(scene.owner->send_cq, 3);
	expect_success(scene.owner->send_cq, 4);
	post_recv(scene.owner, 5, 0, KIB);
	expect_write(&scene, scene.rkey, IBV_WC_SUCCESS);
	post_send(scene.peer, IBV_WR_SEND, 6, 8);
	expect_success(scene.owner->recv_cq, 5);
	assert_memory_equal(scene.owner->buffer + OFFSET, scene.peer->buffer, LENGTH);
	scene_close(&scene);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(window_opens_its_range_and_no_more),
		cmocka_unit_test(window_gives_only_its_own_rights),
		cmocka_unit_test(unbound_window_opens_nothing),
		cmocka_unit_test(binding_type_1_again_retires_the_old_key),
		cmocka_unit_test(zero_based_window_counts_from_its_start),
		cmocka_unit_test(local_invalidate_closes_the_window_until_it_is_bound_again),
		cmocka_unit_test(send_with_invalidate_closes_the_window_and_says_so),
		cmocka_unit_test(send_with_a_bad_key_to_invalidate_fails_the_receive),
		cmocka_unit_test(only_a_bound_window_of_type_2_can_be_invalidated),
		cmocka_unit_test(only_the_qp_that_bound_a_window_can_invalidate_it),
		cmocka_unit_test(bad_bind_fails_in_its_place_and_the_rest_flush),
		cmocka_unit_test(type_2_must_be_invalidated_before_it_is_bound_again),
		cmocka_unit_test(type_2_serves_only_the_qp_that_bound_it),
		cmocka_unit_test(window_is_no_lkey),
		cmocka_unit_test(region_is_busy_while_a_window_is_bound_to_it),
		cmocka_unit_test(uc_binds_too_and_recovers_from_a_bad_one),
	};

	return run_tests_apart(argc, argv, tests);
}
