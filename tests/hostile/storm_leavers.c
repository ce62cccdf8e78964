/*
 * One process SENDs to many, each of which leaves as soon as its receive completes. They come and
 * go on the storm's fabric but get no faults, so every SEND must succeed.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "harness/harness.h"
#include "storm.h"

enum {
	LEAVERS = 16
};

static void receive_and_leave(struct peer *sender, bool tears_down)
{
	struct endpoint *endpoint = endpoint_open_to(sender, endpoint_defaults(IBV_QPT_RC));

	post_recv(endpoint, 1, 0, 8);
	peer_meet(sender);
	expect_success(endpoint->recv_cq, 1);
	if (tears_down)
		endpoint_close(endpoint);
	_exit(0);
}

static struct peer start_leaver(bool tears_down)
{
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);

	pid_t pid = fork();

	require(pid >= 0);
	close(ends[pid != 0]);
	if (pid == 0)
		receive_and_leave(&(struct peer){ .pid = getppid(), .fd = ends[1] }, tears_down);
	return (struct peer){ .pid = pid, .fd = ends[0] };
}

int send_to_leavers(void)
{
	struct peer leavers[LEAVERS];
	struct endpoint *endpoints[LEAVERS];

	for (size_t i = 0; i < LEAVERS; i++)
		leavers[i] = start_leaver(i % 2);
	for (size_t i = 0; i < LEAVERS; i++) {
		endpoints[i] = endpoint_open_to(&leavers[i], endpoint_defaults(IBV_QPT_RC));
		peer_meet(&leavers[i]);
	}
	for (size_t i = 0; i < LEAVERS; i++)
		post_send(endpoints[i], IBV_WR_SEND, i, 8);
	for (size_t i = 0; i < LEAVERS; i++) {
		peer_finish(&leavers[i]);
		expect_success(endpoints[i]->send_cq, i);
		endpoint_close(endpoints[i]);
	}
	return 0;
}
