/* The GID table, and the two link layers. */
#include "harness/harness.h"

static void gid_table_has_the_addresses_and_then_empty_entries(void **state)
{
	struct ibv_context *context = open_device(0);
	struct ibv_gid_entry entries[8];
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;
	union ibv_gid gid;

	require(ibv_query_port(context, PORT, &port) == 0);
	assert_int_equal(ibv_query_gid_table(context, entries, 1, 0), -EINVAL);
	assert_int_equal(ibv_query_gid_table(context, entries, COUNT_OF(entries), 0), 2);
	for (uint32_t i = 0; i < 2; i++) {
		require(ibv_query_gid_ex(context, PORT, i, &entry, 0) == 0 &&
		        ibv_query_gid(context, PORT, (int)i, &gid) == 0);
		expect_bytes(&entry, &entries[i], sizeof(entry));
		expect_bytes(&entry.gid, &gid, sizeof(gid));
		assert_int_equal(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
	}
	assert_int_equal(ibv_query_gid_ex(context, PORT, 2, &entry, 0), ENODATA);
	require(ibv_query_gid(context, PORT, 2, &gid) == 0);
	expect_bytes(&gid, &(union ibv_gid){ 0 }, sizeof(gid));
	assert_int_equal(ibv_query_gid_ex(context, PORT, (uint32_t)port.gid_tbl_len, &entry, 0),
	                 EINVAL);
	require(ibv_close_device(context) == 0);
}

static void roce_port_refuses_a_bare_lid(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_UD));

	expect_refusal(
		ibv_create_ah(endpoint->pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = PORT }),
		EINVAL);
	endpoint_close(endpoint);
}

/* On two devices, with the LIDs 1 and 2. */
static struct pair open_infiniband(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);
	struct endpoint *ends[2];
	struct ibv_port_attr port;

	require(setenv("SHADOWNIC_LINK_LAYER", "InfiniBand", 1) == 0 &&
	        setenv("SHADOWNIC_DEVICES", "2", 1) == 0);
	options.timeout = 8;
	for (options.device = 0; options.device < 2; options.device++) {
		ends[options.device] = endpoint_open(options);
		require(ibv_query_port(ends[options.device]->context, PORT, &port) == 0);
		assert_int_equal(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
		assert_int_equal(port.lid, options.device + 1);
	}
	endpoints_connect(ends[0], ends[1]);
	return (struct pair){ ends[0], ends[1] };
}

static void reconnect_by_lid(struct endpoint *endpoint, uint16_t lid)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	move_qp(endpoint->qp, IBV_QPS_RESET);
	for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
		int mask = endpoint_step(endpoint, to, &attr);

		attr.ah_attr = (struct ibv_ah_attr){ .dlid = lid, .port_num = PORT };
		require(ibv_modify_qp(endpoint->qp, &attr, mask) == 0);
	}
	require(ibv_query_qp(endpoint->qp, &attr, IBV_QP_AV, &init) == 0);
	require(attr.ah_attr.dlid == lid && !attr.ah_attr.is_global);
}

static void connection_needs_only_the_right_lid(void **state)
{
	struct pair pair = open_infiniband(IBV_QPT_RC);

	reconnect_by_lid(pair.sender, 2);
	reconnect_by_lid(pair.receiver, 1);
	expect_delivery(pair.sender, pair.receiver);
	reconnect_by_lid(pair.sender, 3);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(pair.sender->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	pair_close(pair);
}

static void replace_ah(struct endpoint *endpoint, struct ibv_ah *ah)
{
	require(ah && ibv_destroy_ah(endpoint->ah) == 0);
	endpoint->ah = ah;
}

static struct ibv_wc send_datagram(struct endpoint *from, struct endpoint *to)
{
	post_recv(to, 1, 0, KIB);
	post_send(from, IBV_WR_SEND, 1, 8);
	expect_success(from->send_cq, 1);
	return expect_success(to->recv_cq, 1);
}

static void datagram_has_a_grh_only_if_its_address_has_one(void **state)
{
	struct pair pair = open_infiniband(IBV_QPT_UD);
	struct ibv_grh *grh = (void *)pair.receiver->buffer;
	struct ibv_wc wc = send_datagram(pair.sender, pair.receiver);

	require(wc.wc_flags == IBV_WC_GRH && wc.slid == 1 && wc.sl == 0);
	expect_bytes(&grh->sgid, &pair.sender->local.gid, sizeof(grh->sgid));
	replace_ah(pair.sender,
	           ibv_create_ah(pair.sender->pd,
	                         &(struct ibv_ah_attr){ .dlid = 2, .port_num = PORT }));
	wc = send_datagram(pair.sender, pair.receiver);
	require(wc.wc_flags == 0 && wc.slid == 1 && wc.byte_len == GRH_BYTES + 8);
	replace_ah(pair.receiver, ibv_create_ah_from_wc(pair.receiver->pd, &wc, grh, PORT));
	assert_int_equal(send_datagram(pair.receiver, pair.sender).slid, 2);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(gid_table_has_the_addresses_and_then_empty_entries),
		cmocka_unit_test(roce_port_refuses_a_bare_lid),
		cmocka_unit_test(connection_needs_only_the_right_lid),
		cmocka_unit_test(datagram_has_a_grh_only_if_its_address_has_one),
	};

	return run_tests_apart(argc, argv, tests);
}
