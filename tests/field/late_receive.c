/*
 * The server posts its first receive after rdma_accept, and RNR retries are off. A quick client
 * sends into an empty receive queue and loses the connection. After pmem/rpma#350.
 */
#include "support/support.h"

static struct rdma_conn_param parameters = { .retry_count = 7, .rnr_retry_count = 0 };

static void serve(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *listener = cm_listen(channel);
	struct rdma_cm_id *id = cm_expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct endpoint endpoint = cm_endpoint_open(id);

	if (IS_FIXED)
		require(post_receive(&endpoint, 0, MESSAGE_SIZE) == 0);
	require(rdma_accept(id, &parameters) == 0);
	if (!IS_FIXED)
		require(post_receive(&endpoint, 0, MESSAGE_SIZE) == 0);
	cm_expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	await_success(endpoint.cq);
	peer_meet();
	cm_endpoint_close(&endpoint, id);
	require(rdma_destroy_id(listener) == 0);
}

static void send_request(struct rdma_event_channel *channel)
{
	struct sockaddr_in server;

	peer_read(&server, sizeof(server));

	struct rdma_cm_id *id = cm_resolve(channel, (struct sockaddr *)&server);
	struct endpoint endpoint = cm_endpoint_open(id);

	require(rdma_connect(id, &parameters) == 0);
	cm_expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	require(post_send(&endpoint, 0, MESSAGE_SIZE, IBV_SEND_SIGNALED) == 0);
	await_success(endpoint.cq);
	peer_meet();
	cm_endpoint_close(&endpoint, id);
}

int main(void)
{
	bool is_server = fork_peer();
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (is_server)
		serve(channel);
	else
		send_request(channel);
	rdma_destroy_event_channel(channel);
	return wait_for_child();
}
