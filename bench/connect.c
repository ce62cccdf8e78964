/*
 * Prints the microseconds for each rdma_cm connection to another process, from its new id to its
 * destruction, with a QP at both ends. There are ROUNDS rounds, with AT_ONCE connections open
 * together in each, under a limit of 1,024 descriptors. It fails if either process grows meanwhile.
 */
#include <arpa/inet.h>
#include <dirent.h>
#include <malloc.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

enum {
	SERVICE = 7471,
	DESCRIPTORS = 1024,
	WARM_UP = 500, /* connections, which fill the CM's list of closed connections */
	SLACK_BYTES = 64 << 10,
};

static struct rdma_event_channel *channel;
static struct ibv_cq *cq;
static struct sockaddr_in address = { .sin_family = AF_INET };
static int at_once;

static void check(int result, const char *call)
{
	if (result)
		err(1, "%s", call);
}

static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *event;

	check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");

	struct rdma_cm_event copy = *event;

	rdma_ack_cm_event(event);
	return copy;
}

static struct rdma_cm_id *expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event event = next_event();

	if (event.event != type)
		errx(1, "%s, not %s", rdma_event_str(event.event), rdma_event_str(type));
	return event.id;
}

static void give_qp(struct rdma_cm_id *id)
{
	if (!cq)
		cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0);

	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 16, 16, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	check(!cq || rdma_create_qp(id, NULL, &init), "rdma_create_qp");
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	check(rdma_destroy_id(id), "rdma_destroy_id");
}

static void serve_a_round(void)
{
	for (int left = at_once; left;) {
		struct rdma_cm_event event = next_event();

		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			give_qp(event.id);
			check(rdma_accept(event.id, NULL), "rdma_accept");
		} else if (event.event == RDMA_CM_EVENT_DISCONNECTED) {
			destroy(event.id);
			left--;
		} else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
			errx(1, "the server has %s", rdma_event_str(event.event));
		}
	}
}

static struct rdma_cm_id *connect_one(void)
{
	struct rdma_cm_id *id;

	check(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	check(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000), "rdma_resolve_addr");
	expect(RDMA_CM_EVENT_ADDR_RESOLVED);
	check(rdma_resolve_route(id, 1000), "rdma_resolve_route");
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	check(rdma_connect(id, NULL), "rdma_connect");
	return expect(RDMA_CM_EVENT_ESTABLISHED);
}

static void connect_a_round(void)
{
	struct rdma_cm_id *newest = NULL;

	for (int i = 0; i < at_once; i++) {
		struct rdma_cm_id *id = connect_one();

		id->context = newest;
		newest = id;
	}
	while (newest) {
		struct rdma_cm_id *id = newest;

		newest = id->context;
		check(rdma_disconnect(id), "rdma_disconnect");
		destroy(expect(RDMA_CM_EVENT_DISCONNECTED));
	}
}

static size_t count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	check(!folder, "opendir");
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static size_t heap_bytes(void)
{
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}

/* Returns the time that the rounds take after the warm-up. */
static double take_rounds(void (*round)(void), int rounds)
{
	for (int done = 0; done < WARM_UP; done += at_once)
		round();

	size_t descriptors = count_descriptors();
	size_t bytes = heap_bytes();
	double start_ns = now_ns();

	while (rounds--)
		round();

	double elapsed_ns = now_ns() - start_ns;

	if (count_descriptors() > descriptors || heap_bytes() > bytes + SLACK_BYTES)
		errx(1, "%zu descriptors and %zu bytes have become %zu and %zu", descriptors, bytes,
		     count_descriptors(), heap_bytes());
	return elapsed_ns;
}

static void open_channel(int cpu)
{
	pin_to(cpu);
	channel = rdma_create_event_channel();
	check(!channel, "rdma_create_event_channel");
}

static void listen_here(void)
{
	struct rdma_cm_id *listener;

	check(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
	check(rdma_bind_addr(listener, (struct sockaddr *)&address), "rdma_bind_addr");
	check(rdma_listen(listener, 0), "rdma_listen");
}

int main(int argc, char **argv)
{
	int turn[2];
	int status;
	char byte;

	if (argc != 5)
		errx(2, "usage: %s CPU SERVER_CPU ROUNDS AT_ONCE", argv[0]);

	int rounds = parse_number(argv[3], 1);

	at_once = parse_number(argv[4], 1);
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	address.sin_port = htons(SERVICE);
	check(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS, DESCRIPTORS }), "setrlimit");
	check(pipe(turn), "pipe");

	pid_t server = fork();

	check(server < 0, "fork");
	open_channel(parse_number(argv[server ? 1 : 2], 0));
	if (server == 0) {
		listen_here();
		check(write(turn[1], "", 1) != 1, "write");
		take_rounds(serve_a_round, rounds);
		return 0;
	}
	close(turn[1]);
	if (read(turn[0], &byte, 1) != 1)
		errx(1, "the server has failed");

	double elapsed_ns = take_rounds(connect_a_round, rounds);

	if (waitpid(server, &status, 0) != server || status)
		errx(1, "the server has failed");
	printf("%f\n", elapsed_ns / 1e3 / rounds / at_once);
	return 0;
}
