/* What a program meets on a device that has a profile or keys. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <unistd.h>

#include "harness/harness.h"

static void be(const char *profile, const char *gid_index)
{
	require(setenv("SHADOWNIC_PROFILE", profile, 1) == 0);
	require(setenv("TEST_GID_INDEX", gid_index, 1) == 0);
}

/* These fit every profile. */
static struct endpoint_options modest(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.cap = (struct ibv_qp_cap){ 8, 8, 2, 2, 64 };
	options.max_rd_atomic = options.max_dest_rd_atomic = 4;
	options.timeout = 8;
	options.retry_cnt = 1;
	return options;
}

static void sizes_stop_at_the_limits_and_are_not_rounded_past_them(void **state)
{
	be("e810", "1");

	struct endpoint_options options = modest(IBV_QPT_RC);

	options.cap = (struct ibv_qp_cap){ 8127, 8127, 6, 6, 101 };

	struct endpoint *endpoint = endpoint_open(options);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	uint32_t *sizes[] = { &init.cap.max_send_wr, &init.cap.max_recv_wr, &init.cap.max_send_sge,
		              &init.cap.max_recv_sge, &init.cap.max_inline_data };

	assert_int_equal(ibv_query_qp(endpoint->qp, &attr, IBV_QP_CAP, &init), 0);
	assert_memory_equal(&init.cap, &options.cap, sizeof(init.cap));
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		init = endpoint_qp_attributes(endpoint);
		++*sizes[i];
		expect_refusal(ibv_create_qp(endpoint->pd, &init), EINVAL);
	}
	expect_refusal(ibv_create_cq(endpoint->context, 1048575, NULL, NULL, 0), EINVAL);
	endpoint_bring_to(endpoint, endpoint->local, IBV_QPS_INIT);

	int mask = endpoint_step(endpoint, IBV_QPS_RTR, &attr);

	attr.path_mtu = IBV_MTU_2048;
	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), EINVAL);
	attr.path_mtu = IBV_MTU_1024;
	attr.max_dest_rd_atomic = 9;
	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), EINVAL);
	attr.max_dest_rd_atomic = 8;
	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), 0);
	endpoint_close(endpoint);
}

static void objects_are_counted_across_contexts_until_they_are_destroyed(void **state)
{
	be("default,max-qp=2,max-cq=4,max-mr=2", "0");

	struct pair pair = pair_open(modest(IBV_QPT_RC));
	struct endpoint *endpoint = pair.sender;
	struct ibv_qp_init_attr init = endpoint_qp_attributes(endpoint);

	expect_refusal(ibv_create_qp(endpoint->pd, &init), ENOMEM);
	expect_refusal(ibv_create_cq(endpoint->context, 1, NULL, NULL, 0), ENOMEM);
	expect_refusal(ibv_reg_mr(endpoint->pd, endpoint->buffer, 1, 0), ENOMEM);
	endpoint_close(pair.receiver);
	expect_refusal(ibv_create_cq(endpoint->context, 0, NULL, NULL, 0), EINVAL);
	endpoint_close(endpoint_open(modest(IBV_QPT_RC)));
	endpoint_close(endpoint);
}

static void memlock_counts_each_page_of_each_region_on_every_device(void **state)
{
	size_t page = (size_t)getpagesize();
	char profile[64];

	snprintf(profile, sizeof(profile), "default,memlock=%zu", 4 * page);
	be(profile, "0");
	require(setenv("SHADOWNIC_DEVICES", "2", 1) == 0);

	struct ibv_context *contexts[] = { open_device(0), open_device(1) };
	struct ibv_pd *pds[] = { ibv_alloc_pd(contexts[0]), ibv_alloc_pd(contexts[1]) };
	char *memory = map_memory(8 * page);
	struct ibv_mr *across = ibv_reg_mr(pds[0], memory + page - 1, 2, 0);

	require(across);
	expect_refusal(ibv_reg_mr(pds[1], memory, 2 * page + 1, 0), ENOMEM);
	assert_int_equal(ibv_rereg_mr(across, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, 1, 0),
	                 0);
	require(ibv_reg_mr(pds[1], memory, 3 * page, 0));
	expect_refusal(ibv_reg_mr(pds[0], memory, 1, 0), ENOMEM);
	assert_int_equal(ibv_close_device(contexts[1]), 0);
	assert_int_equal(ibv_dereg_mr(across), 0);
	require(ibv_reg_mr(pds[0], memory, 4 * page, 0));
	assert_int_equal(ibv_close_device(contexts[0]), 0);
}

static void mana_refuses_what_its_provider_lacks(void **state)
{
	be("mana", "1");

	struct endpoint *endpoint = endpoint_open(modest(IBV_QPT_RC));
	struct ibv_context *context = endpoint->context;
	struct ibv_qp_init_attr init = endpoint_qp_attributes(endpoint);
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	assert_int_equal(port.max_msg_sz, 1 << 24);
	assert_int_equal(ibv_query_device_ex(context, NULL, &device), 0);
	assert_int_equal(device.orig_attr.atomic_cap, IBV_ATOMIC_NONE);
	assert_int_equal(device.orig_attr.max_srq + device.orig_attr.max_mw, 0);
	assert_int_equal(device.odp_caps.general_caps + device.max_dm_size + device.hca_core_clock,
	                 0);
	assert_false(device.orig_attr.device_cap_flags & (IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW));
	init.qp_type = IBV_QPT_UD;
	expect_refusal(ibv_create_qp(endpoint->pd, &init), EOPNOTSUPP);
	expect_refusal(
		ibv_create_srq(endpoint->pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }),
		EOPNOTSUPP);
	expect_refusal(ibv_alloc_mw(endpoint->pd, IBV_MW_TYPE_2), EOPNOTSUPP);
	expect_refusal(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 1 }),
	               EOPNOTSUPP);
	expect_refusal(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 }),
	               EOPNOTSUPP);
	expect_refusal(ibv_reg_mr(endpoint->pd, endpoint->buffer, 1, IBV_ACCESS_ON_DEMAND),
	               EOPNOTSUPP);
	expect_refusal(
		ibv_open_xrcd(context,
	                      &(struct ibv_xrcd_init_attr){ .comp_mask = IBV_XRCD_INIT_ATTR_FD |
	                                                                 IBV_XRCD_INIT_ATTR_OFLAGS,
	                                                    .fd = -1,
	                                                    .oflags = O_CREAT }),
		EOPNOTSUPP);
	assert_int_equal(ibv_query_qp(endpoint->qp, &attr, 0, &init), EOPNOTSUPP);
	assert_int_equal(ibv_resize_cq(endpoint->send_cq, 100), EOPNOTSUPP);
	assert_int_equal(ibv_req_notify_cq(endpoint->send_cq, 1), -EOPNOTSUPP);
	assert_int_equal(ibv_req_notify_cq(endpoint->send_cq, 0), 0);
	endpoint_close(endpoint);
}

static void a_chain_is_posted_up_to_the_opcode_that_the_adapter_lacks(void **state)
{
	be("e810", "1");

	struct pair pair = pair_open(modest(IBV_QPT_RC));
	struct request requests[2];
	struct ibv_send_wr *bad;

	request_init(&requests[0], pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	request_init(&requests[1], pair.sender, IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 8);
	requests[0].wr.next = &requests[1].wr;
	assert_int_equal(ibv_post_send(pair.sender->qp, &requests[0].wr, &bad), EINVAL);
	assert_ptr_equal(bad, &requests[1].wr);
	expect_success(pair.sender->send_cq, 1);
	expect_delivery(pair.sender, pair.receiver);
	pair_close(pair);
}

static int read_in_a_batch(struct endpoint *endpoint, size_t sge_count, uint32_t length)
{
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(endpoint->qp);
	struct ibv_sge sge = { (uintptr_t)endpoint->buffer, length, endpoint->mr->lkey };

	ibv_wr_start(batch);
	batch->wr_flags = 0;
	ibv_wr_rdma_read(batch, endpoint->local.rkey, endpoint->local.iova);
	ibv_wr_set_sge_list(batch, sge_count, (struct ibv_sge[]){ sge, sge });
	return ibv_wr_complete(batch);
}

static void a_batch_is_held_to_the_sizes_of_a_wr(void **state)
{
	be("default,max-sge-rd=1,max-msg-sz=1024", "0");

	struct endpoint *endpoint = endpoint_open(modest(IBV_QPT_RC));
	struct ibv_qp_init_attr_ex init = {
		.send_cq = endpoint->send_cq,
		.recv_cq = endpoint->recv_cq,
		.cap = endpoint->options.cap,
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = endpoint->pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ,
	};

	require(ibv_destroy_qp(endpoint->qp) == 0);
	endpoint->qp = ibv_create_qp_ex(endpoint->context, &init);
	require(endpoint->qp);
	endpoint->local.qpn = endpoint->qp->qp_num;
	endpoint_bring_to(endpoint, endpoint->local, IBV_QPS_RTS);
	assert_int_equal(read_in_a_batch(endpoint, 2, 8), EINVAL);
	assert_int_equal(read_in_a_batch(endpoint, 1, 1025), EINVAL);
	assert_int_equal(read_in_a_batch(endpoint, 1, 1024), 0);
	endpoint_close(endpoint);
}

static void an_adapter_with_no_atomics_serves_none(void **state)
{
	require(setenv("SHADOWNIC_DEVICE", "ours;theirs,atomics=no", 1) == 0);

	struct endpoint_options options = modest(IBV_QPT_RC);
	struct endpoint *ours = endpoint_open(options);

	options.device = 1;

	struct endpoint *theirs = endpoint_open(options);

	endpoints_connect(ours, theirs);
	post_send(ours, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8);
	expect_wc(ours->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	pair_close((struct pair){ ours, theirs });
}

static void mana_reads_inline_data_through_its_lkey(void **state)
{
	be("mana", "1");

	struct pair pair = pair_open(modest(IBV_QPT_RC));
	struct request request;

	request_init(&request, pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	request.wr.send_flags |= IBV_SEND_INLINE;
	request_post(pair.sender, &request);
	expect_success(pair.sender->send_cq, 1);
	request.sge.lkey = 0;
	request_post(pair.sender, &request);
	expect_wc(pair.sender->send_cq, 1, IBV_WC_LOC_PROT_ERR);
	pair_close(pair);
}

static void mana_reports_a_message_that_is_too_long_in_its_own_way(void **state)
{
	be("mana", "1");

	struct pair pair = pair_open(modest(IBV_QPT_RC));

	post_recv(pair.receiver, 1, 0, 8);
	post_send(pair.sender, IBV_WR_SEND, 2, 9);
	assert_int_equal(expect_wc(pair.sender->send_cq, 2, IBV_WC_REM_OP_ERR).vendor_err, 0x161);
	pair_close(pair);
}

static void e810_writes_the_key_of_a_bind_into_the_window(void **state)
{
	be("e810", "1");

	struct pair pair = pair_open(modest(IBV_QPT_RC));
	struct endpoint *owner = pair.sender;
	struct ibv_mr *mr =
		ibv_reg_mr(owner->pd, owner->buffer, 64, FULL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(owner->pd, IBV_MW_TYPE_2);

	require(mr && mw);

	struct request bind = { .wr = {
					.opcode = IBV_WR_BIND_MW,
					.send_flags = IBV_SEND_SIGNALED,
					.bind_mw = { mw,
		                                     ibv_inc_rkey(mw->rkey),
		                                     { mr, (uintptr_t)owner->buffer, 64,
		                                       REMOTE_ACCESS } },
				} };

	request_post(owner, &bind);
	assert_int_equal(mw->rkey, bind.wr.bind_mw.rkey);
	expect_success(owner->send_cq, 0);
	require(ibv_dealloc_mw(mw) == 0 && ibv_dereg_mr(mr) == 0);
	pair_close(pair);
}

static void e810_fails_a_receive_that_a_datagram_does_not_fit(void **state)
{
	be("e810", "1");

	struct pair pair = pair_open(modest(IBV_QPT_UD));

	post_recv(pair.receiver, 1, 0, GRH_BYTES + 8);
	post_send(pair.sender, IBV_WR_SEND, 2, 9);
	expect_wc(pair.receiver->recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_success(pair.sender->send_cq, 2);
	post_send(pair.sender, IBV_WR_SEND, 3, 1025);
	expect_wc(pair.sender->send_cq, 3, IBV_WC_LOC_LEN_ERR);
	pair_close(pair);
}

static void write_from_gid(const char *index, enum ibv_wc_status status)
{
	require(setenv("TEST_GID_INDEX", index, 1) == 0);

	struct pair pair = pair_open(modest(IBV_QPT_RC));
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(pair.sender->qp, &attr, IBV_QP_AV, &init), 0);
	assert_int_equal(attr.ah_attr.grh.sgid_index, *index - '0');
	assert_memory_equal(&attr.ah_attr.grh.dgid, &pair.receiver->local.gid,
	                    sizeof(union ibv_gid));
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(pair.sender->send_cq, 1, status);
	pair_close(pair);
}

static void only_a_global_v2_gid_crosses_the_router(void **state)
{
	be("connectx", "0");
	write_from_gid("0", IBV_WC_RETRY_EXC_ERR);
	write_from_gid("1", IBV_WC_RETRY_EXC_ERR);
	write_from_gid("2", IBV_WC_RETRY_EXC_ERR);
	write_from_gid("3", IBV_WC_SUCCESS);
}

static void every_gid_works_with_no_router(void **state)
{
	be("connectx,routed=no", "0");
	write_from_gid("0", IBV_WC_SUCCESS);
	write_from_gid("1", IBV_WC_SUCCESS);
	write_from_gid("2", IBV_WC_SUCCESS);
}

static struct pair pair_on_port(uint8_t port)
{
	struct endpoint *ends[] = { endpoint_open(modest(IBV_QPT_RC)),
		                    endpoint_open(modest(IBV_QPT_RC)) };

	for (int i = 0; i < 2; i++) {
		ends[i]->remote = ends[!i]->local;
		require(ibv_query_gid(ends[i]->context, port, 0, &ends[i]->remote.gid) == 0);
		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			struct ibv_qp_attr attr;
			int mask = endpoint_step(ends[i], to, &attr);

			attr.port_num = port;
			attr.ah_attr.port_num = 3 - port;
			if (to == IBV_QPS_RTR)
				assert_int_equal(ibv_modify_qp(ends[i]->qp, &attr, mask), EINVAL);
			attr.ah_attr.port_num = port;
			assert_int_equal(ibv_modify_qp(ends[i]->qp, &attr, mask), 0);
		}
	}
	return (struct pair){ ends[0], ends[1] };
}

static enum ibv_port_state state_of_port(struct ibv_context *context, uint8_t port)
{
	struct ibv_port_attr attr;

	require(ibv_query_port(context, port, &attr) == 0);
	return attr.state;
}

static void a_rule_takes_down_one_port_and_leaves_the_other(void **state)
{
	be("default,ports=2", "0");
	require(setenv("SHADOWNIC_FAULT", "port-down,port=2,after=1", 1) == 0);

	struct pair first = pair_on_port(1);
	struct pair second = pair_on_port(2);
	struct ibv_context *context = first.sender->context;
	struct ibv_async_event event;

	expect_delivery(first.sender, first.receiver);
	expect_delivery(second.sender, second.receiver);
	expect_delivery(first.sender, first.receiver);
	assert_int_equal(state_of_port(context, 2), IBV_PORT_ACTIVE);
	post_send(second.sender, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(second.sender->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	require(await_event(context, &event));
	assert_int_equal(event.event_type, IBV_EVENT_PORT_ERR);
	assert_int_equal(event.element.port_num, 2);
	ibv_ack_async_event(&event);
	expect_no_event(context);
	assert_int_equal(state_of_port(context, 1), IBV_PORT_ACTIVE);
	assert_int_equal(state_of_port(context, 2), IBV_PORT_DOWN);
	expect_delivery(first.sender, first.receiver);
	pair_close(first);
	pair_close(second);
}

static void rdma_cm_uses_the_port_and_gid_that_have_its_address(void **state)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
		                       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct ibv_gid_entry entry;
	struct rdma_cm_id *id;

	be("connectx,ports=2,down=1", "0");
	require(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0);
	require(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000) == 0);
	assert_int_equal(id->port_num, 2);
	assert_int_equal(ibv_query_gid_ex(id->verbs, 2, 2, &entry, 0), 0);
	assert_int_equal(entry.gid_type, IBV_GID_TYPE_ROCE_V1);
	assert_memory_equal(&entry.gid, &id->route.addr.addr.ibaddr.sgid, sizeof(entry.gid));
	assert_int_equal(ibv_query_gid_ex(id->verbs, 2, 254, &entry, 0), ENODATA);
	assert_int_equal(ibv_query_gid_ex(id->verbs, 2, 255, &entry, 0), EINVAL);
	require(rdma_destroy_id(id) == 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_stop_at_the_limits_and_are_not_rounded_past_them),
		cmocka_unit_test(objects_are_counted_across_contexts_until_they_are_destroyed),
		cmocka_unit_test(memlock_counts_each_page_of_each_region_on_every_device),
		cmocka_unit_test(mana_refuses_what_its_provider_lacks),
		cmocka_unit_test(a_chain_is_posted_up_to_the_opcode_that_the_adapter_lacks),
		cmocka_unit_test(a_batch_is_held_to_the_sizes_of_a_wr),
		cmocka_unit_test(an_adapter_with_no_atomics_serves_none),
		cmocka_unit_test(mana_reads_inline_data_through_its_lkey),
		cmocka_unit_test(mana_reports_a_message_that_is_too_long_in_its_own_way),
		cmocka_unit_test(e810_writes_the_key_of_a_bind_into_the_window),
		cmocka_unit_test(e810_fails_a_receive_that_a_datagram_does_not_fit),
		cmocka_unit_test(only_a_global_v2_gid_crosses_the_router),
		cmocka_unit_test(every_gid_works_with_no_router),
		cmocka_unit_test(a_rule_takes_down_one_port_and_leaves_the_other),
		cmocka_unit_test(rdma_cm_uses_the_port_and_gid_that_have_its_address),
	};

	return run_tests_apart(argc, argv, tests);
}
