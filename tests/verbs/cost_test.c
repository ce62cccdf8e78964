/* What the device costs in memory and wake-ups. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "harness/harness.h"

/* The sum of the numbers that follow `label` at the start of a line. */
static size_t sum_in(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[512];
	size_t sum = 0;

	require(file);
	while (fgets(line, sizeof(line), file))
		if (strncmp(line, label, strlen(label)) == 0)
			sum += strtoul(line + strlen(label), NULL, 10);
	require(fclose(file) == 0);
	return sum;
}

static size_t resident_bytes(void)
{
	return sum_in("/proc/self/smaps_rollup", "Rss:") * KIB;
}

/* How often the threads other than this one have gone to sleep. */
static long sleeps_of_other_threads(void)
{
	struct rusage all;
	struct rusage own;

	require(getrusage(RUSAGE_SELF, &all) == 0 && getrusage(RUSAGE_THREAD, &own) == 0);
	return all.ru_nvcsw - own.ru_nvcsw;
}

static void lend_memory(struct peer *parent)
{
	struct endpoint *far = endpoint_open_to(parent, endpoint_defaults(IBV_QPT_RC));

	peer_meet(parent);
	endpoint_close(far);
}

static void read_and_write(const struct endpoint *near)
{
	for (int i = 0; i < 2000; i++) {
		post_send(near, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 1,
		          near->options.size);
		expect_success(near->send_cq, 1);
	}
}

static bool is_still_for(unsigned ms)
{
	long before = sleeps_of_other_threads();

	sleep_ms(ms);
	return sleeps_of_other_threads() == before;
}

static void an_idle_process_is_never_woken(void **state)
{
	struct peer peer = peer_start(lend_memory, NULL);
	struct endpoint *near = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_RC));

	read_and_write(near);
	eventually(is_still_for(1200));
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(near);
}

/* Of the rings that this process maps, whoever touched the pages. */
static size_t ring_bytes(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t page = (size_t)getpagesize();
	char line[512];
	size_t bytes = 0;

	require(maps);
	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "shadownic-ring"))
			continue;

		uintptr_t start = strtoul(line, NULL, 16);
		size_t pages = (strtoul(strchr(line, '-') + 1, NULL, 16) - start) / page;
		unsigned char *resident = zeroed(pages, 1);

		/* It fails for a ring that has just been unmapped. */
		if (mincore((void *)start, pages * page, resident) == 0)
			for (size_t i = 0; i < pages; i++)
				bytes += (resident[i] & 1) * page;
		free(resident);
	}
	require(fclose(maps) == 0);
	return bytes;
}

static void two_processes_share_2_mib_at_work_and_64_kib_at_rest(void **state)
{
	require(setenv("SHADOWNIC_DIRECT", "never", 1) == 0);

	struct peer peer = peer_start(lend_memory, NULL);
	struct endpoint *near = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_RC));

	read_and_write(near);
	assert_in_range(ring_bytes(), 64 * KIB + 1, 2 * MIB);
	eventually(ring_bytes() <= 16 * (size_t)getpagesize());
	/* The same for the ring of a peer that leaves before it is at rest. */
	read_and_write(near);
	peer_meet(&peer);
	peer_finish(&peer);
	eventually(ring_bytes() == 0);
	endpoint_close(near);
}

/* Each has been full, so all of its rings are resident. */
static void an_idle_qp_keeps_at_most_24_kib(void **state)
{
	enum {
		WARM_UP_QPS = 100, /* they touch the code and the loopback ring, which all share */
		QPS = 8000, /* so many that the kernel mapping 64 KiB at a time hardly shows */
		DEPTH = 64
	};
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.cap = (struct ibv_qp_cap){
		.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1
	};

	struct endpoint *near = endpoint_open(options);
	size_t before = 0;

	for (int i = -WARM_UP_QPS; i < QPS; i++) {
		if (i == 0)
			before = resident_bytes();
		near->qp = endpoint_create_qp(near);
		near->local.qpn = near->qp->qp_num;
		endpoint_bring_to(near, near->local, IBV_QPS_RTS);
		for (int j = 0; j < 2 * DEPTH; j++) {
			post_recv(near, 1, 0, 8);
			post_send(near, IBV_WR_SEND, 2, 8);
			post_send(near, IBV_WR_RDMA_READ, 3, 8);
			expect_success(near->recv_cq, 1);
			expect_success(near->send_cq, 2);
			expect_success(near->send_cq, 3);
		}
	}
	assert_in_range((resident_bytes() - before) / QPS, 1, 24 * KIB);
	assert_int_equal(ibv_close_device(near->context), 0);
}

static void registering_untouched_memory_leaves_it_so(void **state)
{
	const size_t size = 16384 * MIB;
	struct endpoint *near = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
	                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t before = resident_bytes();
	struct ibv_mr *mr =
		memory == MAP_FAILED ? NULL : ibv_reg_mr(near->pd, memory, size, FULL_ACCESS);

	require(mr);
	require(resident_bytes() < before + MIB);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	endpoint_close(near);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_idle_process_is_never_woken),
		cmocka_unit_test(two_processes_share_2_mib_at_work_and_64_kib_at_rest),
		cmocka_unit_test(an_idle_qp_keeps_at_most_24_kib),
		cmocka_unit_test(registering_untouched_memory_leaves_it_so),
	};

	return run_tests_apart(argc, argv, tests);
}
