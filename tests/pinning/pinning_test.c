/* A region stays on the pages that it was registered on, whatever the program maps there later. */
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "changes.h"
#include "harness/harness.h"

enum {
	GRANTED_BYTES = 256 << 10, /* the most that is placed directly */
};

static struct endpoint_options large_options(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.size = REGION_BYTES;
	return options;
}

static struct ibv_mr *register_region(const struct endpoint *owner, void *start, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(owner->pd, start, length, FULL_ACCESS | IBV_ACCESS_MW_BIND);

	require(mr);
	return mr;
}

static struct ibv_sge whole(const struct ibv_mr *mr)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, (uint32_t)mr->length, mr->lkey };
}

static void expect_untouched(const struct memory *memory)
{
	for (size_t i = 0; i < memory->unregistered_bytes; i++)
		require(memory->unregistered[i] == NEW_BYTE);
}

/* The owner posts it, with the region as its buffer. */
static void use_locally(struct endpoint *owner, const struct ibv_mr *mr, enum ibv_wr_opcode opcode)
{
	struct request request;

	request_init(&request, owner, opcode, 1, mr->length);
	request.sge = whole(mr);
	request_post(owner, &request);
	expect_success(owner->send_cq, 1);
}

static void use_remotely(struct endpoint *peer, enum ibv_wr_opcode opcode, struct ibv_sge target,
                         enum ibv_wc_status status)
{
	struct request request;

	request_init(&request, peer, opcode, 1, target.length);
	request_aim(&request, target.addr, target.lkey);
	request_post(peer, &request);
	expect_wc(peer->send_cq, 1, status);
}

static void expect_region_to_hold(struct endpoint *peer, struct ibv_sge target, uint64_t stream)
{
	memset(peer->buffer, 0, target.length);
	use_remotely(peer, IBV_WR_RDMA_READ, target, IBV_WC_SUCCESS);
	expect_pattern(peer->buffer, target.length, stream);
}

static void expect_atomics_to_work(struct endpoint *peer, struct ibv_sge target)
{
	uint64_t first;
	uint64_t second;

	target = (struct ibv_sge){ target.addr + target.length / 2, sizeof(first), target.lkey };
	use_remotely(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, target, IBV_WC_SUCCESS);
	memcpy(&first, peer->buffer, sizeof(first));
	use_remotely(peer, IBV_WR_ATOMIC_FETCH_AND_ADD, target, IBV_WC_SUCCESS);
	memcpy(&second, peer->buffer, sizeof(second));
	assert_int_equal(second, first + 1);
}

/* The region holds pattern 1. Each step writes it in one way, and reads it back in another. */
static void expect_every_path_to_agree(struct pair pair, struct ibv_mr *mr, const uint8_t *view)
{
	struct endpoint *owner = pair.receiver;
	struct endpoint *peer = pair.sender;
	struct ibv_sge region = whole(mr);

	expect_region_to_hold(peer, region, 1);
	pattern_fill(peer->buffer, mr->length, 2);
	use_remotely(peer, IBV_WR_RDMA_WRITE, region, IBV_WC_SUCCESS);
	post_recv(peer, 2, 0, mr->length);
	memset(peer->buffer, 0, mr->length);
	use_locally(owner, mr, IBV_WR_SEND);
	expect_success(peer->recv_cq, 2);
	expect_pattern(peer->buffer, mr->length, 2);

	pattern_fill(peer->buffer, mr->length, 3);
	require(try_recv(owner, 3, &region, 1) == 0);
	post_send(peer, IBV_WR_SEND, 3, mr->length);
	expect_success(peer->send_cq, 3);
	expect_success(owner->recv_cq, 3);
	expect_region_to_hold(peer, region, 3);

	pattern_fill(peer->buffer, mr->length, 4);
	use_locally(owner, mr, IBV_WR_RDMA_READ);
	expect_region_to_hold(peer, region, 4);
	if (view)
		expect_pattern(view, mr->length, 4);
	expect_atomics_to_work(peer, region);
}

static void for_each_change(void (*check)(const struct change *change))
{
	for (const struct change *change = changes; change < changes + change_count; change++) {
		if (SANITIZED && change->needs_glibc)
			continue;
		printf("%s\n", change->name);
		(void)fflush(stdout);
		check(change);
	}
}

static void check_in_one_process(const struct change *change)
{
	struct pair pair = pair_open(large_options());
	static struct memory kept[64]; /* so that no block counts as leaked */
	struct memory *memory = &kept[change - changes];

	change->allocate(memory);
	pattern_fill(memory->start, REGION_BYTES, 1);

	struct ibv_mr *mr = register_region(pair.receiver, memory->start, REGION_BYTES);

	change->make(memory);
	if (change->loses_pages)
		use_remotely(pair.sender, IBV_WR_RDMA_WRITE, whole(mr), IBV_WC_REM_ACCESS_ERR);
	else
		expect_every_path_to_agree(pair, mr, memory->view);
	expect_untouched(memory);
	require(ibv_dereg_mr(mr) == 0);
	expect_untouched(memory);
	pair_close(pair);
}

static void every_data_path_uses_the_old_pages(void **state)
{
	for_each_change(check_in_one_process);
}

/* Its first WRITE earns a grant, which the change must take back. */
static void write_before_and_after(struct peer *parent)
{
	struct endpoint *far = endpoint_open_to(parent, large_options());
	enum ibv_wc_status status;
	struct ibv_sge target;

	peer_read(parent, &target, sizeof(target));
	peer_read(parent, &status, sizeof(status));
	target = (struct ibv_sge){ target.addr + target.length / 2, GRANTED_BYTES, target.lkey };
	pattern_fill(far->buffer, target.length, 1);
	use_remotely(far, IBV_WR_RDMA_WRITE, target, IBV_WC_SUCCESS);
	expect_region_to_hold(far, target, 1);
	peer_meet(parent);
	peer_meet(parent);
	for (uint64_t stream = 2; stream < (status ? 3 : 5); stream++) {
		if (!status)
			expect_region_to_hold(far, target, stream - 1);
		pattern_fill(far->buffer, target.length, stream);
		use_remotely(far, IBV_WR_RDMA_WRITE, target, status);
	}
	endpoint_close(far);
}

static void check_between_processes(const struct change *change)
{
	struct peer peer = peer_start(write_before_and_after, NULL);
	struct endpoint *near = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_RC));
	enum ibv_wc_status status = change->loses_pages ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS;
	static struct memory kept[64];
	struct memory *memory = &kept[change - changes];

	change->allocate(memory);

	struct ibv_mr *mr = register_region(near, memory->start, REGION_BYTES);
	struct ibv_sge target = whole(mr);

	peer_write(&peer, &target, sizeof(target));
	peer_write(&peer, &status, sizeof(status));
	peer_meet(&peer);
	/* TSan cannot follow the peer, so only a verb orders the device's copies with ours. */
	state_of(near->qp);
	change->make(memory);
	state_of(near->qp);
	peer_meet(&peer);
	peer_finish(&peer);
	require(ibv_dereg_mr(mr) == 0);
	expect_untouched(memory);
	endpoint_close(near);
}

static void a_peer_in_another_process_uses_the_old_pages(void **state)
{
	for_each_change(check_between_processes);
}

static void write_until_told(struct peer *parent)
{
	struct endpoint *far = endpoint_open_to(parent, large_options());
	struct ibv_sge target;

	for (peer_read(parent, &target, sizeof(target)); target.length;
	     peer_read(parent, &target, sizeof(target))) {
		for (uint64_t stream = 0; stream < 2 || !is_readable(parent->fd); stream++) {
			pattern_fill(far->buffer, target.length, stream);
			use_remotely(far, IBV_WR_RDMA_WRITE, target, IBV_WC_SUCCESS);
			expect_region_to_hold(far, target, stream);
			if (stream == 1)
				peer_write(parent, "", 1);
		}
	}
	endpoint_close(far);
}

static void no_byte_strays_when_the_change_comes_under_traffic(void **state)
{
	struct peer peer = peer_start(write_until_told, NULL);
	struct endpoint *near = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_RC));
	struct ibv_mr *mrs[SANITIZED ? 10 : 100];
	char started;

	for (size_t i = 0; i < COUNT_OF(mrs); i++) {
		struct memory memory = { .start = map_memory(GRANTED_BYTES) };
		struct ibv_sge target =
			whole(mrs[i] = register_region(near, memory.start, GRANTED_BYTES));

		peer_write(&peer, &target, sizeof(target));
		peer_read(&peer, &started, 1);
		usleep((unsigned)i * 3);
		require(mmap(memory.start, GRANTED_BYTES, PROT_NONE,
		             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory.start);
	}
	peer_write(&peer, &(struct ibv_sge){ 0 }, sizeof(struct ibv_sge));
	peer_finish(&peer);
	for (size_t i = 0; i < COUNT_OF(mrs); i++)
		require(ibv_dereg_mr(mrs[i]) == 0);
	endpoint_close(near);
}

static void regions_that_share_pages_go_on_sharing_them(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	uint8_t *memory = map_memory(64 * KIB);
	struct ibv_mr *outer = register_region(pair.receiver, memory + 100, 40 * KIB);
	struct ibv_mr *inner = register_region(pair.receiver, memory + 100, 5000);

	require(munmap(memory, 64 * KIB) == 0);
	pattern_fill(pair.sender->buffer, outer->length, 1);
	use_remotely(pair.sender, IBV_WR_RDMA_WRITE, whole(outer), IBV_WC_SUCCESS);
	require(ibv_dereg_mr(outer) == 0);
	expect_region_to_hold(pair.sender, whole(inner), 1);
	require(ibv_dereg_mr(inner) == 0);
	pair_close(pair);
}

static void new_rights_keep_the_pages_and_a_new_translation_does_not(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	uint8_t *memory = map_memory(16 * KIB);
	struct ibv_mr *mr = register_region(pair.receiver, memory, 16 * KIB);

	pattern_fill(memory, mr->length, 1);
	require(madvise(memory, mr->length, MADV_DONTNEED) == 0);
	pattern_fill(memory, mr->length, 2);
	require(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS) == 0);
	expect_region_to_hold(pair.sender, whole(mr), 1);
	require(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, mr->length, 0) ==
	        0);
	expect_region_to_hold(pair.sender, whole(mr), 2);
	require(ibv_dereg_mr(mr) == 0);
	pair_close(pair);
}

static size_t mapped_pages(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char text[64];

	require(file && fgets(text, sizeof(text), file) && fclose(file) == 0);
	return strtoul(text, NULL, 10);
}

static void the_old_pages_go_with_their_region(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	size_t before = mapped_pages();

	for (int i = 0; i < 20; i++) {
		void *memory = map_memory(64 * MIB);
		struct ibv_mr *mr = register_region(endpoint, memory, 64 * MIB);

		require(munmap(memory, 64 * MIB) == 0 && ibv_dereg_mr(mr) == 0);
	}
	assert_in_range(mapped_pages(), 0, before + 32 * MIB / (size_t)getpagesize());
	endpoint_close(endpoint);
}

static void *register_own_stack(void *owner)
{
	uint8_t buffer[128 * KIB];

	pattern_fill(buffer, sizeof(buffer), 1);
	return register_region(owner, buffer, 32 * KIB);
}

static void a_region_outlives_the_thread_whose_stack_it_is_on(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_mr *mr = thread_finish(thread_start(register_own_stack, pair.receiver));

	expect_region_to_hold(pair.sender, whole(mr), 1);
	require(ibv_dereg_mr(mr) == 0);
	pair_close(pair);
}

/* A cache that patched our hook instead would miss what free() unmaps, and go stale. */
static void a_cache_that_patches_libc_finds_libc_s_functions(void **state)
{
	static const char *const names[] = { "munmap", "mremap", "madvise", "brk", "shmdt" };
	void *libc = dlopen(LIBC_SO, RTLD_LAZY);

	if (SANITIZED)
		skip();
	for (size_t i = 0; i < COUNT_OF(names); i++)
		assert_ptr_equal(dlsym(RTLD_DEFAULT, names[i]), dlsym(libc, names[i]));
	assert_ptr_not_equal(dlsym(RTLD_NEXT, "munmap"), dlsym(libc, "munmap"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_data_path_uses_the_old_pages),
		cmocka_unit_test(a_peer_in_another_process_uses_the_old_pages),
		cmocka_unit_test(no_byte_strays_when_the_change_comes_under_traffic),
		cmocka_unit_test(regions_that_share_pages_go_on_sharing_them),
		cmocka_unit_test(new_rights_keep_the_pages_and_a_new_translation_does_not),
		cmocka_unit_test(a_cache_that_patches_libc_finds_libc_s_functions),
		cmocka_unit_test(the_old_pages_go_with_their_region),
		cmocka_unit_test(a_region_outlives_the_thread_whose_stack_it_is_on),
	};

	return run_tests_apart(argc, argv, tests);
}
