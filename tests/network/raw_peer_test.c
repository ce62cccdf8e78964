/* What a peer on another host sees. The test plays that peer, with a UDP socket on loopback. */
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <unistd.h>

#include "harness/harness.h"
#include "ib/wire.h"

enum {
	PEER_QPN = 1024,
	ROUTE_HOP_LIMIT = 64,
	RC_ACKNOWLEDGE = 0x11,
	RC_RESERVED = 0x1f,
};

#define LOOPBACK_GID(host)                                    \
	{                                                     \
		.raw = { [10] = 0xff, 0xff, 127, 0, 0, host } \
	}

/* The device listens at 127.0.0.2. */
static const struct address peer = { .gid = LOOPBACK_GID(3), .qpn = PEER_QPN };
static const struct route to_device = { .source = LOOPBACK_GID(3),
	                                .destination = LOOPBACK_GID(2),
	                                .source_port = ROCE_PORT };

struct arrival {
	uint8_t bytes[WIRE_MAX_DATAGRAM];
	int traffic_class;
	int hop_limit;
};

static struct sockaddr_in address_of(const char *text)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
		                     .sin_port = htons(ROCE_PORT),
		                     .sin_addr.s_addr = inet_addr(text) };
}

static int open_peer(void)
{
	struct sockaddr_in address = address_of("127.0.0.3");
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	require(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
	require(setsockopt(fd, SOL_IP, IP_RECVTOS, &(int){ 1 }, sizeof(int)) == 0);
	require(setsockopt(fd, SOL_IP, IP_RECVTTL, &(int){ 1 }, sizeof(int)) == 0);
	return fd;
}

static struct arrival receive(int fd)
{
	struct arrival arrival = { 0 };
	_Alignas(struct cmsghdr) char controls[2 * CMSG_SPACE(sizeof(int))];
	struct iovec part = { arrival.bytes, sizeof(arrival.bytes) };
	struct msghdr message = { .msg_iov = &part,
		                  .msg_iovlen = 1,
		                  .msg_control = controls,
		                  .msg_controllen = sizeof(controls) };

	require(await_readable(fd) && recvmsg(fd, &message, 0) > 0);
	for (struct cmsghdr *one = CMSG_FIRSTHDR(&message); one; one = CMSG_NXTHDR(&message, one)) {
		if (one->cmsg_type == IP_TOS)
			arrival.traffic_class = *CMSG_DATA(one);
		else
			memcpy(&arrival.hop_limit, CMSG_DATA(one), sizeof(int));
	}
	return arrival;
}

/* Returns the SEND that an endpoint of that type makes, with that class and limit in its address.
 */
static struct arrival send_with(enum ibv_qp_type type, uint8_t traffic_class, uint8_t hop_limit)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(type));
	struct ibv_ah_attr address = {
		.is_global = 1,
		.port_num = PORT,
		.grh = { .dgid = peer.gid, .traffic_class = traffic_class, .hop_limit = hop_limit }
	};
	struct ibv_qp_attr attr;
	int fd = open_peer();

	endpoint_bring_to(endpoint, peer, IBV_QPS_INIT);
	for (enum ibv_qp_state to = IBV_QPS_RTR; to <= IBV_QPS_RTS; to++) {
		int mask = endpoint_step(endpoint, to, &attr);

		attr.ah_attr = address;
		require(ibv_modify_qp(endpoint->qp, &attr, mask) == 0);
	}
	if (type == IBV_QPT_UD) {
		require(!endpoint->ah || ibv_destroy_ah(endpoint->ah) == 0);
		endpoint->ah = ibv_create_ah(endpoint->pd, &address);
	}
	post_send(endpoint, IBV_WR_SEND, 0, 8);

	struct arrival arrival = receive(fd);

	endpoint_close(endpoint);
	close(fd);
	return arrival;
}

static void the_address_sets_the_traffic_class_and_the_hop_limit(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < COUNT_OF(types); i++) {
		struct arrival arrival = send_with(types[i], 104, 7);

		assert_int_equal(arrival.traffic_class, 104);
		assert_int_equal(arrival.hop_limit, 7);
		arrival = send_with(types[i], 0, 0);
		assert_int_equal(arrival.traffic_class, 0);
		assert_int_equal(arrival.hop_limit, ROUTE_HOP_LIMIT);
	}
}

static void a_hop_limit_of_1_holds_only_for_datagrams(void **state)
{
	assert_int_equal(send_with(IBV_QPT_RC, 0, 1).hop_limit, ROUTE_HOP_LIMIT);
	assert_int_equal(send_with(IBV_QPT_UD, 0, 1).hop_limit, 1);
}

/* Returns the syndrome of the answer. */
static uint8_t request_reserved_operation(int fd, const struct endpoint *endpoint, uint32_t psn)
{
	struct sockaddr_in address = address_of("127.0.0.2");
	struct packet packet = { .opcode = PACKET_SEND,
		                 .flags = PACKET_FIRST | PACKET_LAST,
		                 .dest_qpn = endpoint->qp->qp_num,
		                 .psn = psn,
		                 .length = 8 };
	uint8_t datagram[WIRE_MAX_DATAGRAM];
	struct frame frame;

	wire_encode(&packet, endpoint->buffer, &frame);
	frame.headers[0] = RC_RESERVED;
	require(sendto(fd, datagram, wire_assemble(&frame, &to_device, datagram), 0,
	               (struct sockaddr *)&address, sizeof(address)) > 0);

	struct arrival answer = receive(fd);

	assert_int_equal(answer.bytes[0], RC_ACKNOWLEDGE);
	return answer.bytes[BTH_BYTES];
}

static void an_operation_that_the_device_lacks_gets_a_nak(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	int fd = open_peer();

	endpoint_bring_to(endpoint, peer, IBV_QPS_RTS);
	assert_int_equal(request_reserved_operation(fd, endpoint, peer.psn + 1), SYNDROME_SEQUENCE);
	expect_state(endpoint->qp, IBV_QPS_RTS);
	assert_int_equal(request_reserved_operation(fd, endpoint, peer.psn),
	                 SYNDROME_INVALID_REQUEST);
	expect_event(endpoint->context, IBV_EVENT_QP_REQ_ERR, endpoint->qp);
	expect_state(endpoint->qp, IBV_QPS_ERR);
	endpoint_close(endpoint);
	close(fd);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_address_sets_the_traffic_class_and_the_hop_limit),
		cmocka_unit_test(a_hop_limit_of_1_holds_only_for_datagrams),
		cmocka_unit_test(an_operation_that_the_device_lacks_gets_a_nak),
	};

	return run_tests_apart(argc, argv, tests);
}
