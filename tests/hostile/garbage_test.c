/* A faulty peer that writes garbage over the memory that it shares with us. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "harness/harness.h"

static struct endpoint *open_impatient(struct peer *peer)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.timeout = 10;
	return endpoint_open_to(peer, options);
}

/* So that there is a ring each way. */
static void exchange(struct endpoint *endpoint, struct peer *peer)
{
	post_recv(endpoint, 1, 0, 8);
	peer_meet(peer);
	post_send(endpoint, IBV_WR_SEND, 2, 8);
	expect_success(endpoint->send_cq, 2);
	expect_success(endpoint->recv_cq, 1);
	peer_meet(peer);
}

static void stay_sane(struct peer *parent)
{
	struct endpoint *endpoint = open_impatient(parent);

	exchange(endpoint, parent);
	exchange(endpoint, parent);
	endpoint_close(endpoint);
}

/* It writes through mappings of its own, since its device unmaps a ring that it finds spoilt. */
static void scribble(struct peer *parent)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct iovec rings[2];
	unsigned count = 0;
	char line[512];

	exchange(open_impatient(parent), parent);
	while (maps && fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16);

		if (!strstr(line, "shadownic-ring"))
			continue;
		require(count < 2);
		rings[count++] =
			(struct iovec){ (void *)start, strtoul(rest + 1, NULL, 16) - start };
	}
	/* The two rings may be one mapping. */
	require(count > 0 && fclose(maps) == 0);
	for (unsigned i = 0; i < count; i++) {
		rings[i].iov_base = mremap(rings[i].iov_base, 0, rings[i].iov_len, MREMAP_MAYMOVE);
		require(rings[i].iov_base != MAP_FAILED);
	}
	for (unsigned i = 0; i < count; i++)
		memset(rings[i].iov_base, 0xa5, rings[i].iov_len);
	peer_meet(parent);
	pause();
}

static void garbage_fails_that_connection_alone(void **state)
{
	struct peer sane = peer_start(stay_sane, NULL);
	struct peer mad = peer_start(scribble, NULL);
	struct endpoint *to_sane = open_impatient(&sane);
	struct endpoint *to_mad = open_impatient(&mad);

	exchange(to_sane, &sane);
	exchange(to_mad, &mad);
	peer_meet(&mad);
	post_recv(to_mad, 3, 0, 8);
	post_send(to_mad, IBV_WR_SEND, 4, 8);
	post_send(to_mad, IBV_WR_RDMA_WRITE, 5, 8);
	expect_wc(to_mad->send_cq, 4, IBV_WC_RETRY_EXC_ERR);
	expect_flush(to_mad->send_cq, 5);
	expect_flush(to_mad->recv_cq, 3);
	exchange(to_sane, &sane);
	endpoint_close(to_mad);
	endpoint_close(to_sane);
	peer_finish(&sane);
	peer_kill(&mad);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(garbage_fails_that_connection_alone),
	};

	return run_tests_apart(argc, argv, tests);
}
