/* How a guest finds its peers: addresses, ARP, neighbour discovery, and MADs on its GSI QP. */
#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <netinet/ip6.h>

#include "cm/message.h"
#include "ib/checksum.h"
#include "ib/grh.h"
#include "mana/neighbor.h"
#include "support/guest_rdma.h"
#include "support/manager.h"

enum {
	LINUX_COMM_ID = 0x7e5a1234 /* a random one, which names no process */
};

static const struct gid nobody = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 77 } };
static struct guest_qp gsi;

static bool arp_is_answered(const struct gid *target)
{
	static struct guest_eth_queue sends, receives;
	static const uint8_t *buffer;
	struct {
		struct ether_header header;
		struct ether_arp arp;
	} frame = { .header.ether_type = htons(ETHERTYPE_ARP) };
	union mana_cqe cqe;
	uint32_t queue;

	if (!sends.ring.id) {
		guest_eth_queue_create(&sends, MANA_QUEUE_SQ);
		guest_eth_queue_create(&receives, MANA_QUEUE_RQ);
	}
	if (!buffer)
		buffer = guest_eth_post(&receives, NULL, MANA_PAGE_BYTES);
	frame.arp.arp_op = htons(ARPOP_REQUEST);
	frame.arp.arp_pro = htons(ETHERTYPE_IP);
	memcpy(frame.arp.arp_tpa, target->raw + 12, 4);
	guest_eth_post(&sends, &frame, sizeof(frame));
	assert_true(guest_read_cqe(&sends.cq, &cqe, &queue));
	assert_int_equal(cqe.frame.type, MANA_FRAME_SENT);
	if (!guest_read_cqe(&receives.cq, &cqe, &queue))
		return false;
	assert_int_equal(cqe.frame.length, sizeof(frame));
	memcpy(&frame, buffer, sizeof(frame));
	buffer = NULL;
	assert_int_equal(ntohs(frame.arp.arp_op), ARPOP_REPLY);
	assert_memory_equal(frame.arp.arp_spa, target->raw + 12, 4);
	return true;
}

TEST(a_guests_arp_is_answered_only_for_a_peer_that_it_can_reach)
{
	guest_start();
	guest_probe();
	assert_true(arp_is_answered(remote->spec.gids));
	assert_false(arp_is_answered(&nobody));
	assert_false(arp_is_answered(guest.host.spec.gids));
	guest_inject("port-down");
	assert_false(arp_is_answered(remote->spec.gids));
	guest_heal();
	assert_true(arp_is_answered(remote->spec.gids));
}

TEST(a_guests_neighbor_solicitation_gets_a_valid_advertisement)
{
	static const struct gid wanted = { .raw = { 0xfd, [15] = 2 } };
	struct {
		struct ip6_hdr ip;
		struct nd_neighbor_solicit body;
	} packet = { .ip.ip6_nxt = IPPROTO_ICMPV6, .body.nd_ns_type = ND_NEIGHBOR_SOLICIT };
	uint8_t frame[ETH_HLEN + sizeof(packet)] = { [12] = 0x86, 0xdd };
	uint8_t answer[MANA_NEIGHBOR_FRAME_BYTES];
	uint8_t summed[72] = { [35] = 32, [39] = IPPROTO_ICMPV6 };
	struct gid target;

	memcpy(&packet.body.nd_ns_target, &wanted, sizeof(wanted));
	memcpy(frame + ETH_HLEN, &packet, sizeof(packet));
	assert_int_equal(mana_neighbor_answer(frame, sizeof(frame), &target, answer), 0);
	frame[ETH_HLEN + offsetof(struct ip6_hdr, ip6_src)] = 0xfd;
	assert_int_equal(mana_neighbor_answer(frame, sizeof(frame) - 1, &target, answer), 0);
	assert_int_equal(mana_neighbor_answer(frame, sizeof(frame), &target, answer),
	                 sizeof(answer));
	assert_true(gid_equal(&target, &wanted));
	assert_int_equal(answer[ETH_HLEN + 40], ND_NEIGHBOR_ADVERT);
	memcpy(summed, answer + ETH_HLEN + 8, 32);
	memcpy(summed + 40, answer + ETH_HLEN + 40, 32);
	assert_int_equal(internet_checksum(summed, sizeof(summed)), 0);
}

TEST(a_guest_keeps_an_address_until_it_removes_it_as_often_as_it_added_it)
{
	struct guest_qp qp;

	guest_start_with(&qp, IBV_QPT_RC);
	assert_int_equal(guest_change_address(MANA_ADDRESS_ADD, guest.host.spec.gids), 0);
	assert_int_equal(guest_change_address(MANA_ADDRESS_REMOVE, guest.host.spec.gids), 0);
	post(qp.peer, .id = 1);
	rig_settle();
	assert_int_equal(guest_change_address(MANA_ADDRESS_REMOVE, guest.host.spec.gids), 0);
	post(qp.peer, .id = 2);
	rig_run_for(5 * NS_PER_S);
	expect_completions(qp.peer->send_cq, "1 2:RETRY_EXC");
	assert_int_equal(guest_change_address(MANA_ADDRESS_REMOVE, guest.host.spec.gids),
	                 MANA_STATUS_FAILED);
}

static void write_request(const struct gid *to)
{
	struct cm_message request = {
		.kind = MAD_REQ,
		.local_id = LINUX_COMM_ID,
		.path = { .local = { guest.host.spec.gids[0], guest.host.spec.gids[0], 40000 },
		          .remote = { *to, *to, SERVICE_PORT },
		          .port_space = PORT_SPACE,
		          .mtu = IBV_MTU_1024 },
	};
	uint8_t mad[MAD_BYTES];

	cm_message_encode(&request, mad);
	guest_write_mad(&gsi, to, mad);
}

static void start_gsi(void)
{
	guest_start_with(&gsi, IBV_QPT_UD);
	assert_int_equal(gsi.receives.id, GSI_QPN);
	guest_post_receive(&gsi, HW_GRH_BYTES + MAD_BYTES);
}

static struct cm_message take_mad(const struct gid *sender)
{
	struct gid source = grh_source(guest.host.memory);
	struct cm_message message;

	assert_true(gid_equal(&source, sender));
	assert_true(cm_message_decode(&message, guest.host.memory + HW_GRH_BYTES, MAD_BYTES));
	assert_int_equal(message.remote_id, LINUX_COMM_ID);
	return message;
}

TEST(a_guest_gets_the_reply_of_a_host_whatever_its_own_id)
{
	start_gsi();
	managers_open();
	write_request(remote->spec.gids);
	guest_ring_sends(&gsi);
	managers_settle();
	expect_heard(server, "request");
	server_accept();
	managers_settle();
	expect_cqes(&gsi, "S:0 R:296");
	assert_int_equal(take_mad(remote->spec.gids).kind, MAD_REP);
	managers_close();
}

TEST(a_guests_request_is_rejected_by_a_host_with_no_listener_and_lost_with_no_host)
{
	start_gsi();
	write_request(&nobody);
	guest_ring_sends(&gsi);
	expect_cqes(&gsi, "S:0");
	write_request(remote->spec.gids);
	guest_ring_sends(&gsi);
	expect_cqes(&gsi, "S:64 R:296");
	assert_int_equal(take_mad(remote->spec.gids).kind, MAD_REJ);
}

TEST(a_guests_later_mads_wait_behind_a_bad_one_until_it_restarts_the_qp)
{
	start_gsi();
	guest.host.spec.gids[0].raw[15]++;
	write_request(&nobody);
	guest.host.spec.gids[0].raw[15]--;
	write_request(&nobody);
	guest_ring_sends(&gsi);
	expect_cqes(&gsi, "S:error-214");
	expect_explained("none of the port's");
	run_command(SET_QP_STATE, struct mana_qp_state_request, .adapter = adapter.handle,
	            .qp = gsi.handle, .mask = IBV_QP_STATE | IBV_QP_CUR_STATE,
	            .state = IBV_QPS_RTS);
	rig_settle();
	expect_cqes(&gsi, "S:64");
}

/* This is the hardware that Linux's GSI drain was written for. */
TEST(a_guests_lost_gsi_qp_completes_nothing_even_in_err)
{
	start_gsi();
	guest_inject("gsi-lost");
	write_request(remote->spec.gids);
	guest_ring_sends(&gsi);
	guest_qp_move(&gsi, IBV_QPS_ERR);
	rig_run_for(NS_PER_S);
	expect_cqes(&gsi, "");
	assert_string_equal(guest_owed(), "QP 1, in err, had 1 send with no completion\n");
}
