/*
 * If resolving the name fails, the endpoint never completes its start, and the caller waits for
 * ever. After ydb-platform/nbs#4489.
 */
#include <arpa/inet.h>
#include <semaphore.h>

#include "support/support.h"

static sem_t started; /* the future on which the caller waits */
static int start_error;

static void complete_start(int error)
{
	start_error = error;
	sem_post(&started);
}

static void start(struct rdma_event_channel *channel, struct sockaddr_in server)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP };
	struct rdma_addrinfo *info;
	char service[8];

	(void)snprintf(service, sizeof(service), "%u", ntohs(server.sin_port));
	if (rdma_getaddrinfo(inet_ntoa(server.sin_addr), service, &hints, &info)) {
		(void)fputs("cannot resolve the server\n", stderr);
		if (IS_FIXED)
			complete_start(EHOSTUNREACH);
		return;
	}

	struct rdma_cm_id *id = cm_resolve(channel, info->ai_dst_addr);
	struct endpoint endpoint = cm_endpoint_open(id);

	rdma_freeaddrinfo(info);
	require(rdma_connect(id, &(struct rdma_conn_param){ .retry_count = 7 }) == 0);
	cm_expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	complete_start(0);
	peer_meet();
	cm_endpoint_close(&endpoint, id);
}

int main(void)
{
	if (fork_peer()) {
		cm_serve_one();
		return 0;
	}

	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in server;

	sem_init(&started, 0, 0);
	peer_read(&server, sizeof(server));
	start(channel, server);
	sem_wait(&started);
	require(!start_error);
	rdma_destroy_event_channel(channel);
	return wait_for_child();
}
