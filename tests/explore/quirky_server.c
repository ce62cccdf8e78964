/*
 * An rdma_cm server that runs until SIGTERM, and its client. The server says when it listens. If it
 * cannot make a client's QP, it behaves as its second argument says. With `query`, it queries its
 * port as it stops.
 * Usage: quirky_server listen [wedge|refuse|linger|query], or quirky_server call
 */
#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static struct sockaddr_in address;
static const char *quirk = "";
static bool is_lingering;
static struct rdma_cm_id *listener;

static int create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 } };

	return rdma_create_qp(id, NULL, &attr);
}

static void take_client(struct rdma_cm_id *id)
{
	static bool is_refusing;
	sem_t never;

	if (!is_refusing && create_qp(id) == 0 && rdma_accept(id, NULL) == 0)
		return;
	rdma_reject(id, NULL, 0);
	rdma_destroy_ep(id);
	is_refusing = strcmp(quirk, "refuse") == 0;
	is_lingering = strcmp(quirk, "linger") == 0;
	if (strcmp(quirk, "wedge") == 0 && sem_init(&never, 0, 0) == 0)
		sem_wait(&never);
}

static void drop_client(struct rdma_cm_id *id)
{
	/* The client ends as soon as its disconnect is answered. */
	if (is_lingering && rdma_disconnect(id) == 0)
		usleep(300000);
	rdma_destroy_ep(id);
}

/* It leaves open connections to the kernel, as servers do. */
static void stop(int number)
{
	if (strcmp(quirk, "query") == 0)
		ibv_query_port(listener->verbs, 1, &(struct ibv_port_attr){ 0 });
	_exit(0);
}

static int serve(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;

	sigaction(SIGTERM, &(struct sigaction){ .sa_handler = stop }, NULL);
	if (!channel || rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(listener, (struct sockaddr *)&address) || rdma_listen(listener, 1) ||
	    puts("listening") < 0 || fflush(stdout))
		return 1;
	while (rdma_get_cm_event(channel, &event) == 0) {
		struct rdma_cm_event copy = *event;

		rdma_ack_cm_event(event);
		if (copy.id == listener)
			break;
		if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			take_client(copy.id);
		else if (copy.event != RDMA_CM_EVENT_ESTABLISHED)
			drop_client(copy.id);
	}
	return 1;
}

static int call(void)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr *bad;
	struct rdma_cm_id *id;
	struct ibv_wc wc;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000) ||
	    rdma_resolve_route(id, 1000) || create_qp(id) || rdma_connect(id, NULL) ||
	    ibv_post_send(id->qp, &wr, &bad) || rdma_get_send_comp(id, &wc) != 1 || wc.status)
		return 1;
	rdma_disconnect(id);
	rdma_destroy_ep(id);
	return 0;
}

int main(int argc, char **argv)
{
	address = (struct sockaddr_in){ AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) } };
	if (argc > 2)
		quirk = argv[2];
	return argc > 1 && strcmp(argv[1], "listen") == 0 ? serve() : call();
}
