/*
 * Arms two CQs, and then polls only the send CQ again. A reply that came just before the arming
 * raises no event, so the caller sleeps with the reply in its CQ. After apache/brpc#3415.
 */
#include <poll.h>

#include "support/support.h"

enum {
	CALLS = 10,
	DEPTH = 256,
};

static struct ibv_comp_channel *channel;
static struct ibv_cq *send_cq;

static void drain_sends(void)
{
	while (poll_success(send_cq))
		continue;
}

static void await_message(struct ibv_cq *recv_cq)
{
	while (!poll_success(recv_cq)) {
		struct ibv_cq *cq;
		void *unused;

		drain_sends();
		require(ibv_req_notify_cq(send_cq, 0) == 0 && ibv_req_notify_cq(recv_cq, 0) == 0);
		if (IS_FIXED && poll_success(recv_cq))
			return;
		if (poll_success(send_cq))
			continue;
		await_readable(channel->fd);
		require(ibv_get_cq_event(channel, &cq, &unused) == 0);
		ibv_ack_cq_events(cq, 1);
	}
}

/* The client speaks once it has the last reply. Until then, that reply may still fail. */
static void await_client(void)
{
	while (poll(&(struct pollfd){ .fd = host.peer_fd, .events = POLLIN }, 1, 1) < 1) {
		drain_sends();
		check_health();
	}
}

int main(void)
{
	bool is_server = fork_peer();

	host_open();
	channel = ibv_create_comp_channel(host.context);
	require(channel);
	send_cq = ibv_create_cq(host.context, DEPTH, NULL, channel, 0);
	require(send_cq);

	struct endpoint endpoint = endpoint_open(DEPTH, channel);

	require(ibv_destroy_qp(endpoint.qp) == 0);
	endpoint.qp = create_qp(send_cq, endpoint.cq, DEPTH);
	connect_to_peer(&endpoint);
	require(post_receive(&endpoint, MESSAGE_SIZE, MESSAGE_SIZE) == 0);
	peer_meet();
	for (int i = 0; i < CALLS; i++) {
		if (!is_server)
			require(post_send(&endpoint, 0, MESSAGE_SIZE, 0) == 0);
		await_message(endpoint.cq);
		require(post_receive(&endpoint, MESSAGE_SIZE, MESSAGE_SIZE) == 0);
		drain_sends();
		if (is_server)
			require(post_send(&endpoint, 0, MESSAGE_SIZE, 0) == 0);
	}
	if (is_server)
		await_client();
	peer_meet();
	endpoint_close(&endpoint);
	require(ibv_destroy_cq(send_cq) == 0 && ibv_destroy_comp_channel(channel) == 0);
	host_close();
	return wait_for_child();
}
