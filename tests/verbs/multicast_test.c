/* UD multicast, by the verbs and through rdma_cm. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "harness/harness.h"

enum {
	GROUP_QPN = 0xffffff,
	GROUP_LID = 0xc001,
	LENGTH = 4096,
};

static const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

static union ibv_gid numbered_group(unsigned number)
{
	return (union ibv_gid){ .raw = { 0xff, 0x0e, [14] = number >> 8, number & 0xff } };
}

static void aim_at(struct endpoint *endpoint, union ibv_gid gid)
{
	move_qp(endpoint->qp, IBV_QPS_RESET);
	endpoint_bring_to(endpoint, (struct address){ .gid = gid, .qpn = GROUP_QPN }, IBV_QPS_RTS);
}

static struct endpoint *open_sender(void)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_UD));

	aim_at(endpoint, group);
	return endpoint;
}

static struct endpoint *open_member(const union ibv_gid *gid)
{
	struct endpoint *endpoint = open_sender();

	require(ibv_attach_mcast(endpoint->qp, gid, GROUP_LID) == 0);
	post_recv(endpoint, 1, 8 * KIB, 8 * KIB);
	post_recv(endpoint, 2, 8 * KIB, 8 * KIB);
	return endpoint;
}

static void close_member(struct endpoint *endpoint, const union ibv_gid *gid)
{
	expect_no_wc(endpoint->recv_cq);
	require(ibv_detach_mcast(endpoint->qp, gid, GROUP_LID) == 0);
	endpoint_close(endpoint);
}

static void send_message(struct endpoint *endpoint, uint64_t stream)
{
	pattern_fill(endpoint->buffer, LENGTH, stream);
	post_send(endpoint, IBV_WR_SEND, stream, LENGTH);
	expect_success(endpoint->send_cq, stream);
}

static void expect_message(struct endpoint *endpoint, uint64_t stream)
{
	assert_int_equal(expect_success(endpoint->recv_cq, 1).byte_len, GRH_BYTES + LENGTH);
	expect_pattern(endpoint->buffer + 8 * KIB + GRH_BYTES, LENGTH, stream);
}

static void hear_one_message(struct peer *parent)
{
	struct endpoint *members[] = { open_member(&group), open_member(&group) };

	peer_meet(parent);
	expect_message(members[0], 1);
	expect_message(members[1], 1);
	close_member(members[0], &group);
	close_member(members[1], &group);
}

static void each_member_in_each_process_gets_one_copy_though_one_has_died(void **state)
{
	struct peer peers[3];
	struct endpoint *sender = open_member(&group);

	require(ibv_attach_mcast(sender->qp, &group, GROUP_LID) == 0);
	for (size_t i = 0; i < COUNT_OF(peers); i++)
		peers[i] = peer_start(hear_one_message, NULL);
	for (size_t i = 0; i < COUNT_OF(peers); i++)
		peer_meet(&peers[i]);
	peer_kill(&peers[0]);
	send_message(sender, 1);
	expect_message(sender, 1);
	peer_finish(&peers[1]);
	peer_finish(&peers[2]);
	close_member(sender, &group);
}

static void only_members_of_that_group_hear(void **state)
{
	struct endpoint *sender = open_sender();
	struct endpoint *former = open_member(&group);
	union ibv_gid own = numbered_group(0);
	struct endpoint *member = open_member(&own);

	require(ibv_detach_mcast(former->qp, &group, GROUP_LID) == 0);
	send_message(sender, 1);
	/* Enough for some to hash alike. */
	for (unsigned number = 500; number-- > 0;) {
		aim_at(sender, numbered_group(number));
		send_message(sender, number);
	}
	expect_message(member, 0);
	expect_no_wc(former->recv_cq);
	close_member(member, &own);
	pair_close((struct pair){ sender, former });
}

static void member_can_answer_the_sender(void **state)
{
	struct endpoint *sender = open_sender();
	struct endpoint *member = open_member(&group);
	struct ibv_ah_attr back;

	send_message(sender, 1);

	struct ibv_wc wc = expect_success(member->recv_cq, 1);

	assert_int_equal(wc.src_qp, sender->local.qpn);
	require(ibv_init_ah_from_wc(member->context, PORT, &wc, (void *)(member->buffer + 8 * KIB),
	                            &back) == 0);
	expect_bytes(&back.grh.dgid, &sender->local.gid, sizeof(back.grh.dgid));
	close_member(member, &group);
	endpoint_close(sender);
}

static void attaching_has_its_rules_and_its_limit(void **state)
{
	if (SANITIZED)
		skip(); /* filling the table is slow there */

	struct endpoint *connected = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct endpoint *endpoint = open_sender();
	struct ibv_device_attr device;

	assert_int_equal(ibv_attach_mcast(connected->qp, &group, GROUP_LID), EINVAL);
	assert_int_equal(ibv_attach_mcast(endpoint->qp, &endpoint->local.gid, GROUP_LID), EINVAL);
	assert_int_equal(ibv_detach_mcast(endpoint->qp, &group, GROUP_LID), EINVAL);
	require(ibv_query_device(endpoint->context, &device) == 0);
	for (int i = 0; i < device.max_total_mcast_qp_attach; i++) {
		union ibv_gid gid = numbered_group((unsigned)i);

		require(ibv_attach_mcast(endpoint->qp, &gid, GROUP_LID) == 0);
	}
	assert_int_equal(ibv_attach_mcast(endpoint->qp, &group, GROUP_LID), ENOMEM);
	assert_int_equal(ibv_destroy_qp(endpoint->qp), EBUSY);
	/* Closing the context gives them all back. */
	require(ibv_close_device(endpoint->context) == 0);
	free(endpoint);
	close_member(open_member(&group), &group);
	endpoint_close(connected);
}

static struct sockaddr *group_address(void)
{
	static struct sockaddr_in address = { .sin_family = AF_INET };

	memcpy(&address.sin_addr, group.raw + 12, sizeof(address.sin_addr));
	return (struct sockaddr *)&address;
}

/* With no channel, the id is synchronous. */
static struct rdma_cm_id *open_id(struct rdma_event_channel *channel)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_UD };
	struct rdma_cm_id *id;

	require(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP) == 0);
	require(rdma_join_multicast(id, group_address(), NULL) == -1 && errno == EINVAL);
	require(rdma_resolve_addr(id, NULL, group_address(), 1000) == 0);
	require(rdma_create_qp(id, NULL, &init) == 0);
	require(!channel || rdma_migrate_id(id, channel) == 0);
	return id;
}

static void close_id(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	require(rdma_destroy_id(id) == 0);
}

static void joining_attaches_the_qp_until_it_leaves(void **state)
{
	struct rdma_cm_id *id = open_id(NULL);

	require(rdma_join_multicast(id, group_address(), &id) == 0);

	const struct rdma_ud_param *ud = &id->event->param.ud;

	assert_int_equal(id->event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
	require(ud->private_data == &id && ud->qp_num == GROUP_QPN && ud->qkey == RDMA_UDP_QKEY);
	expect_bytes(&ud->ah_attr.grh.dgid, &group, sizeof(group));
	assert_int_equal(ibv_destroy_qp(id->qp), EBUSY);
	require(rdma_join_multicast(id, group_address(), NULL) == -1 && errno == EADDRINUSE);
	/* Leaving waits for this. */
	require(rdma_ack_cm_event(id->event) == 0);
	id->event = NULL;
	require(rdma_leave_multicast(id, group_address()) == 0);
	assert_int_equal(ibv_detach_mcast(id->qp, &group, GROUP_LID), EINVAL);
	require(rdma_leave_multicast(id, group_address()) == -1 && errno == EADDRNOTAVAIL);
	close_id(id);
}

static void member_that_only_sends_is_not_attached(void **state)
{
	struct rdma_cm_id *id = open_id(NULL);
	struct rdma_cm_join_mc_attr_ex attr = {
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.join_flags = RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
		.addr = group_address(),
	};

	require(rdma_join_multicast_ex(id, &attr, NULL) == 0);
	assert_int_equal(ibv_detach_mcast(id->qp, &group, GROUP_LID), EINVAL);
	close_id(id);
}

static void leaving_withdraws_an_unread_join(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id = open_id(channel);

	require(rdma_join_multicast(id, group_address(), NULL) == 0 && is_readable(channel->fd));
	require(rdma_leave_multicast(id, group_address()) == 0 && !is_readable(channel->fd));
	close_id(id);
	rdma_destroy_event_channel(channel);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_member_in_each_process_gets_one_copy_though_one_has_died),
		cmocka_unit_test(only_members_of_that_group_hear),
		cmocka_unit_test(member_can_answer_the_sender),
		cmocka_unit_test(attaching_has_its_rules_and_its_limit),
		cmocka_unit_test(joining_attaches_the_qp_until_it_leaves),
		cmocka_unit_test(member_that_only_sends_is_not_attached),
		cmocka_unit_test(leaving_withdraws_an_unread_join),
	};

	return run_tests_apart(argc, argv, tests);
}
