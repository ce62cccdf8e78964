/* Many processes on one fabric. They are forked before the device is opened, and share a socket. */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	PEERS = 512,
	MAX_DEVICES = 16,
	FABRIC_MEMBERS = 4096, /* a member is one device, open in one process */
};

struct crowd {
	unsigned size;
	struct peer socket;
};

static struct crowd crowd_start(unsigned size, peer_role *role)
{
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
	for (unsigned i = 0; i < size; i++) {
		pid_t pid = fork();

		require(pid >= 0);
		if (pid == 0) {
			require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
			close(ends[0]);
			role(&(struct peer){ .pid = getppid(), .fd = ends[1] });
			_exit(0);
		}
	}
	close(ends[1]);
	return (struct crowd){ .size = size, .socket.fd = ends[0] };
}

static void crowd_read(struct crowd *crowd, void *data, size_t length)
{
	require(await_readable(crowd->socket.fd));
	peer_read(&crowd->socket, data, length);
}

static void wait_for_the_end(struct peer *parent)
{
	require(poll(&(struct pollfd){ .fd = parent->fd }, 1, -1) == 1);
}

static void crowd_finish(struct crowd *crowd)
{
	int status;

	close(crowd->socket.fd);
	for (unsigned i = 0; i < crowd->size; i++)
		require(wait(&status) > 0 && status == 0);
}

static struct endpoint *open_datagram(void)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_UD));

	endpoint_bring_to(endpoint, endpoint->local, IBV_QPS_RTS);
	return endpoint;
}

/* Sleeps until a datagram comes, and sends it back. */
static void echo_once(struct peer *parent)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_UD);
	struct ibv_cq *cq;
	void *cq_context;

	options.with_channel = true;

	struct endpoint *endpoint = endpoint_open(options);

	endpoint_bring_to(endpoint, endpoint->local, IBV_QPS_RTS);
	post_recv(endpoint, 1, 0, KIB);
	require(ibv_req_notify_cq(endpoint->recv_cq, 0) == 0);
	peer_write(parent, &endpoint->local, sizeof(endpoint->local));
	require(ibv_get_cq_event(endpoint->channel, &cq, &cq_context) == 0);
	endpoint->remote.qpn = expect_success(cq, 1).src_qp;
	post_send(endpoint, IBV_WR_SEND, 2, 8);
	expect_success(endpoint->send_cq, 2);
	wait_for_the_end(parent);
}

static void limit_descriptors(void)
{
	require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }) == 0);
}

static void fabric_holds_1024_processes_that_all_answer(void **state)
{
	struct crowd crowd = crowd_start(1023, echo_once);
	struct address *addresses = zeroed(crowd.size, sizeof(*addresses));
	struct endpoint *endpoint = open_datagram();

	for (unsigned i = 0; i < crowd.size; i++)
		crowd_read(&crowd, &addresses[i], sizeof(*addresses));
	for (unsigned i = 0; i < crowd.size; i++) {
		endpoint->remote = addresses[i];
		post_recv(endpoint, i, 0, KIB);
		post_send(endpoint, IBV_WR_SEND, i, 8);
		expect_success(endpoint->send_cq, i);
		assert_int_equal(expect_success(endpoint->recv_cq, i).src_qp, addresses[i].qpn);
	}
	crowd_finish(&crowd);
	endpoint_close(endpoint);
	free(addresses);
}

static void lend_memory(struct peer *parent)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct address remote;

	peer_read(parent, &remote, sizeof(remote));
	endpoint_bring_to(endpoint, remote, IBV_QPS_RTS);
	peer_write(parent, &endpoint->local, sizeof(endpoint->local));
	wait_for_the_end(parent);
}

/* To every peer at once, each from its own part of the buffer. */
static void exchange(struct endpoint *ends, enum ibv_wr_opcode opcode, size_t length)
{
	struct request request;
	struct ibv_wc wc;

	for (uint64_t id = 0; id < PEERS; id++) {
		request_init(&request, &ends[id], opcode, id, length);
		request.sge.addr += id * length;
		request_post(&ends[id], &request);
	}
	for (unsigned i = 0; i < PEERS; i++) {
		require(await_wc(ends->send_cq, &wc));
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
}

static void process_has_512_active_peers_within_1024_descriptors(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	struct endpoint *ends = zeroed(PEERS, sizeof(*ends));

	limit_descriptors();
	options.cq_size = PEERS;

	struct crowd crowd = crowd_start(PEERS, lend_memory);
	struct endpoint *shared = endpoint_open(options);

	for (struct endpoint *end = ends; end < ends + PEERS; end++) {
		*end = *shared;
		end->qp = endpoint_create_qp(shared);
		end->local.qpn = end->qp->qp_num;
		peer_write(&crowd.socket, &end->local, sizeof(end->local));
		crowd_read(&crowd, &end->remote, sizeof(end->remote));
		endpoint_bring_to(end, end->remote, IBV_QPS_RTS);
	}
	pattern_fill(shared->buffer, options.size, 1);
	exchange(ends, IBV_WR_RDMA_WRITE, options.size / PEERS);
	memset(shared->buffer, 0, options.size);
	exchange(ends, IBV_WR_RDMA_READ, options.size / PEERS);
	expect_pattern(shared->buffer, options.size, 1);
	crowd_finish(&crowd);
	for (struct endpoint *end = ends; end < ends + PEERS; end++)
		require(ibv_destroy_qp(end->qp) == 0);
	endpoint_close(shared);
	free(ends);
}

/* When told to, so that hundreds do not swamp the machine at once. */
static void open_every_device(struct peer *parent)
{
	char mark;

	peer_read(parent, &mark, 1);
	for (int index = 0; index < MAX_DEVICES; index++)
		open_device(index);
	peer_write(parent, "", 1);
	wait_for_the_end(parent);
}

static void full_fabric_refuses_a_newcomer_until_there_is_room(void **state)
{
	require(setenv("SHADOWNIC_DEVICES", "16", 1) == 0);

	struct crowd crowd = crowd_start(FABRIC_MEMBERS / MAX_DEVICES, open_every_device);
	struct ibv_device **devices = ibv_get_device_list(NULL);
	char mark;

	for (unsigned i = 0; i < crowd.size; i++) {
		peer_write(&crowd.socket, "", 1);
		crowd_read(&crowd, &mark, 1);
	}
	require(devices);
	expect_refusal(ibv_open_device(devices[0]), ENOMEM);
	crowd_finish(&crowd);
	ibv_free_device_list(devices);

	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));

	expect_delivery(pair.sender, pair.receiver);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fabric_holds_1024_processes_that_all_answer),
		cmocka_unit_test(process_has_512_active_peers_within_1024_descriptors),
		cmocka_unit_test(full_fabric_refuses_a_newcomer_until_there_is_room),
	};

	return run_tests_apart(argc, argv, tests);
}
