/*
 * Direct placement. A stopped process serves no packet, so a request that completes while its
 * target is stopped has been placed.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	SIZE = 256 << 10,
	SHORT_TIMEOUT = 6, /* a quarter of a millisecond */
	POISON = 0xa5,
};

static struct endpoint *open_to(struct peer *peer)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.size = SIZE;
	options.timeout = SHORT_TIMEOUT;
	options.retry_cnt = 0;
	return endpoint_open_to(peer, options);
}

static struct peer start(peer_role *role, const char *when)
{
	setenv("SHADOWNIC_DIRECT", when, 1);
	return peer_start(role, NULL);
}

static void expect_request(struct endpoint *near, enum ibv_wr_opcode opcode, size_t length,
                           enum ibv_wc_status status)
{
	post_send(near, opcode, length, length);
	expect_wc(near->send_cq, length, status);
}

/* The first request goes as packets, while the target is well. */
static struct endpoint *open_granted(struct peer *peer)
{
	struct endpoint *near = open_to(peer);

	expect_request(near, IBV_WR_RDMA_WRITE, 1, IBV_WC_SUCCESS);
	return near;
}

static void take_one_send(struct peer *parent)
{
	struct endpoint *far = open_to(parent);
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	post_recv(far, 1, 0, 0);
	peer_meet(parent);
	assert_int_equal(ibv_query_qp(far->qp, &attr, IBV_QP_RQ_PSN, &init), 0);
	peer_write(parent, &attr.rq_psn, sizeof(attr.rq_psn));
	expect_success(far->recv_cq, 1);
	peer_meet(parent);
	endpoint_close(far);
}

static void expect_psns_to_agree_and_finish(struct endpoint *near, struct peer *peer)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	uint32_t expected_psn;

	peer_meet(peer);
	peer_read(peer, &expected_psn, sizeof(expected_psn));
	assert_int_equal(ibv_query_qp(near->qp, &attr, IBV_QP_SQ_PSN, &init), 0);
	assert_int_equal(expected_psn, attr.sq_psn);
	expect_request(near, IBV_WR_RDMA_WRITE, 1, IBV_WC_SUCCESS);
	expect_request(near, IBV_WR_SEND, 0, IBV_WC_SUCCESS);
	peer_meet(peer);
	peer_finish(peer);
	endpoint_close(near);
}

static void writes_and_reads_need_no_help_from_the_target(void **state)
{
	struct peer peer = start(take_one_send, "always");
	struct endpoint *near = open_granted(&peer);

	peer_stop(&peer);
	for (size_t length = 1; length <= SIZE; length = length < 20 ? length + 1 : length * 3) {
		pattern_fill(near->buffer, length, length);
		expect_request(near, IBV_WR_RDMA_WRITE, length, IBV_WC_SUCCESS);
		memset(near->buffer, 0, length);
		expect_request(near, IBV_WR_RDMA_READ, length, IBV_WC_SUCCESS);
		expect_pattern(near->buffer, length, length);
	}
	peer_continue(&peer);
	expect_psns_to_agree_and_finish(near, &peer);
}

enum {
	LONG_SIZE = 4 * SIZE + 100, /* more than a ring holds, and than one copy takes */
};

static struct endpoint *open_long(struct peer *peer, uint8_t timeout)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.size = LONG_SIZE;
	options.timeout = timeout;
	options.retry_cnt = 0;
	return endpoint_open_to(peer, options);
}

static void poll_until_sent_to(struct peer *parent)
{
	struct endpoint *far = open_long(parent, SHORT_TIMEOUT);

	post_recv(far, 1, 0, 0);
	peer_meet(parent);
	expect_success(far->recv_cq, 1);
	expect_pattern(far->buffer, LONG_SIZE, 2);
	peer_meet(parent);
	endpoint_close(far);
}

/* The first WRITE is still in the ring when the target goes on, and must not land after the second.
 */
static void serve_stopped_target(uint8_t timeout)
{
	struct peer peer = start(poll_until_sent_to, "auto");
	struct endpoint *near = open_long(&peer, timeout);

	peer_meet(&peer);
	peer_stop(&peer);
	for (unsigned seed = 1; seed <= 2; seed++) {
		pattern_fill(near->buffer, LONG_SIZE, seed);
		expect_request(near, IBV_WR_RDMA_WRITE, LONG_SIZE, IBV_WC_SUCCESS);
		memset(near->buffer, 0, LONG_SIZE);
		expect_request(near, IBV_WR_RDMA_READ, LONG_SIZE, IBV_WC_SUCCESS);
		expect_pattern(near->buffer, LONG_SIZE, seed);
	}
	peer_continue(&peer);
	expect_request(near, IBV_WR_SEND, 0, IBV_WC_SUCCESS);
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(near);
}

static void a_stopped_target_serves_its_first_request_and_long_ones(void **state)
{
	serve_stopped_target(SHORT_TIMEOUT);
	serve_stopped_target(0);
}

static void expect_write_to_wait_for_the_target(struct endpoint *near, struct peer *peer)
{
	post_send(near, IBV_WR_RDMA_WRITE, 2, 8);
	let_settle();
	expect_no_wc(near->send_cq);
	peer_continue(peer);
}

static void the_setting_turns_it_off(void **state)
{
	struct peer peer = start(take_one_send, "never");
	struct endpoint *near = open_granted(&peer);

	peer_stop(&peer);
	expect_write_to_wait_for_the_target(near, &peer);
	expect_success(near->send_cq, 2);
	expect_psns_to_agree_and_finish(near, &peer);
}

static void a_placement_never_overtakes_a_packet(void **state)
{
	struct peer peer = start(take_one_send, "always");
	struct endpoint *near = open_granted(&peer);

	peer_stop(&peer);
	post_send(near, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8);
	expect_write_to_wait_for_the_target(near, &peer);
	expect_success(near->send_cq, 1);
	expect_success(near->send_cq, 2);
	expect_psns_to_agree_and_finish(near, &peer);
}

enum change {
	NOTHING,
	DEREGISTER,
	REGISTER_READ_ONLY,
	FORBID_WRITES,
	FLUSH,
	RESET,
	UNMAP,
};

static void make_change(struct endpoint *far, enum change change)
{
	struct ibv_qp_attr attr = { .qp_access_flags = IBV_ACCESS_REMOTE_READ };

	if (change == DEREGISTER) {
		assert_int_equal(ibv_dereg_mr(far->mr), 0);
		far->mr = NULL;
	} else if (change == REGISTER_READ_ONLY) {
		assert_int_equal(ibv_rereg_mr(far->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
		                              IBV_ACCESS_REMOTE_READ),
		                 0);
	} else if (change == FORBID_WRITES) {
		assert_int_equal(ibv_modify_qp(far->qp, &attr, IBV_QP_ACCESS_FLAGS), 0);
	} else if (change == FLUSH || change == RESET) {
		move_qp(far->qp, change == FLUSH ? IBV_QPS_ERR : IBV_QPS_RESET);
	}
}

static void expect_poison(const uint8_t *bytes)
{
	require(bytes[0] == POISON && memcmp(bytes, bytes + 1, SIZE - 1) == 0);
}

/* libc's own, so that the change is as unseen as one by a bare system call. */
static __typeof__(&mprotect) unhooked_mprotect(void)
{
	return dlsym(dlopen(LIBC_SO, RTLD_LAZY), "mprotect");
}

static void change_on_request(struct peer *parent)
{
	struct endpoint *far = open_to(parent);
	enum change change;

	peer_read(parent, &change, sizeof(change));
	make_change(far, change);
	/* TSan cannot follow the peer, so only a verb orders this after the device's copy. */
	state_of(far->qp);
	memset(far->buffer, POISON, SIZE);
	if (change == UNMAP)
		require(unhooked_mprotect()(far->buffer, SIZE, PROT_READ) == 0);
	peer_meet(parent);
	peer_meet(parent);
	expect_poison(far->buffer);
	endpoint_close(far);
}

static void expect_refusal_after(enum change change, size_t offset, enum ibv_wc_status status)
{
	struct peer peer = start(change_on_request, "always");
	struct endpoint *near = open_granted(&peer);
	struct request request;

	peer_write(&peer, &change, sizeof(change));
	peer_meet(&peer);
	request_init(&request, near, IBV_WR_RDMA_WRITE, 1, 100);
	request_aim(&request, near->remote.iova + offset, (uint32_t)near->remote.rkey);
	request_post(near, &request);
	expect_wc(near->send_cq, 1, status);
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(near);
}

static void a_grant_covers_only_its_region(void **state)
{
	expect_refusal_after(NOTHING, SIZE - 99, IBV_WC_REM_ACCESS_ERR);
	expect_refusal_after(NOTHING, SIZE_MAX, IBV_WC_REM_ACCESS_ERR);
}

static void a_grant_ends_with_any_change_of_its_region_or_qp(void **state)
{
	expect_refusal_after(DEREGISTER, 0, IBV_WC_REM_ACCESS_ERR);
	expect_refusal_after(REGISTER_READ_ONLY, 0, IBV_WC_REM_ACCESS_ERR);
	expect_refusal_after(FORBID_WRITES, 0, IBV_WC_REM_ACCESS_ERR);
	expect_refusal_after(FLUSH, 0, IBV_WC_RETRY_EXC_ERR);
	expect_refusal_after(RESET, 0, IBV_WC_RETRY_EXC_ERR);
}

static void memory_that_is_gone_gives_an_error_completion(void **state)
{
	expect_refusal_after(UNMAP, 0, IBV_WC_REM_OP_ERR);
}

/*
 * The parent sends a byte once it holds this thread at the start of a copy. That may take several
 * WRITEs, since the progress thread, which is not traced, can carry one out.
 */
static void write_until_held(struct peer *parent)
{
	struct endpoint *far = open_granted(parent);
	struct pollfd held = { .fd = parent->fd, .events = POLLIN };
	struct ibv_wc wc;
	char go;

	peer_meet(parent);
	peer_read(parent, &go, 1);
	do {
		post_send(far, IBV_WR_RDMA_WRITE, 1, SIZE);
		require(await_wc(far->send_cq, &wc));
	} while (wc.status == IBV_WC_SUCCESS && poll(&held, 1, 0) == 0);
	require(wc.status == IBV_WC_REM_ACCESS_ERR);
	peer_read(parent, &go, 1);
	peer_meet(parent);
	endpoint_close(far);
}

static bool next_call_is_a_copy(pid_t pid)
{
	struct __ptrace_syscall_info call;
	int status;

	require(ptrace(PTRACE_SYSCALL, pid, 0, 0) == 0 && waitpid(pid, &status, 0) == pid);
	require(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call) > 0);
	return call.op == PTRACE_SYSCALL_INFO_ENTRY && call.entry.nr == SYS_process_vm_writev;
}

static void a_copy_is_called_off_after_its_last_check(void **state)
{
	struct peer peer = start(write_until_held, "always");
	struct endpoint *near = open_to(&peer);

	peer_meet(&peer);
	require(ptrace(PTRACE_SEIZE, peer.pid, 0, PTRACE_O_TRACESYSGOOD) == 0);
	require(ptrace(PTRACE_INTERRUPT, peer.pid, 0, 0) == 0 &&
	        waitpid(peer.pid, NULL, 0) == peer.pid);
	peer_write(&peer, "", 1);
	while (!next_call_is_a_copy(peer.pid))
		;
	peer_write(&peer, "", 1);
	make_change(near, DEREGISTER);
	memset(near->buffer, POISON, SIZE);
	require(ptrace(PTRACE_DETACH, peer.pid, 0, 0) == 0);
	peer_meet(&peer);
	expect_poison(near->buffer);
	peer_finish(&peer);
	endpoint_close(near);
}

struct pager {
	struct peer *parent;
	int faults;
	uint8_t *page;
};

/* Holds the fault until the target has deregistered its region. */
static void *supply_page_late(void *argument)
{
	struct pager *pager = argument;
	size_t size = (size_t)getpagesize();
	struct uffd_msg fault;

	require(read(pager->faults, &fault, sizeof(fault)) == sizeof(fault));
	peer_meet(pager->parent);
	peer_meet(pager->parent);
	require(ioctl(pager->faults, UFFDIO_ZEROPAGE,
	              &(struct uffdio_zeropage){ .range = { (uintptr_t)pager->page, size } }) == 0);
	return NULL;
}

static int open_userfaultfd(void)
{
	return (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
}

static void write_from_a_missing_page(struct peer *parent)
{
	struct endpoint *far = open_granted(parent);
	struct pager pager = { parent, open_userfaultfd(), map_memory(4 * MIB) };
	struct ibv_mr *mr = ibv_reg_mr(far->pd, pager.page, 4 * MIB, 0);
	struct uffdio_register missing = { .range = { (uintptr_t)pager.page, MIB },
		                           .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct request request;

	require(mr && ioctl(pager.faults, UFFDIO_API, &(struct uffdio_api){ UFFD_API }) == 0);
	require(ioctl(pager.faults, UFFDIO_REGISTER, &missing) == 0);

	pthread_t thread = thread_start(supply_page_late, &pager);

	request_init(&request, far, IBV_WR_RDMA_WRITE, 1, 64);
	request.sge = (struct ibv_sge){ (uintptr_t)pager.page, 64, mr->lkey };
	request_post(far, &request);
	expect_wc(far->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	thread_finish(thread);
	require(ibv_dereg_mr(mr) == 0);
	endpoint_close(far);
}

static void a_write_that_sleeps_in_a_page_fault_lands_nothing_later(void **state)
{
	if (open_userfaultfd() < 0)
		skip();

	struct peer peer = start(write_from_a_missing_page, "always");
	struct endpoint *near = open_to(&peer);

	peer_meet(&peer);
	make_change(near, DEREGISTER);
	memset(near->buffer, POISON, SIZE);
	peer_meet(&peer);
	peer_finish(&peer);
	expect_poison(near->buffer);
	endpoint_close(near);
}

static uint64_t stops(void)
{
	return setting("TEST_STOPS", SANITIZED ? 100 : 1000);
}

/* Short WRITEs spend more of their time between the last check and the copy. */
static void write_until_refused(struct peer *parent)
{
	struct endpoint *far = open_to(parent);

	for (uint64_t stop = 0; stop < stops(); stop++) {
		struct ibv_wc wc;

		for (unsigned count = 1;; count++) {
			post_send(far, IBV_WR_RDMA_WRITE, 1, stop % 4 ? 8 : SIZE);
			require(await_wc(far->send_cq, &wc));
			if (wc.status != IBV_WC_SUCCESS)
				break;
			if (count == 2)
				peer_write(parent, "", 1);
		}
		peer_meet(parent);
		move_qp(far->qp, IBV_QPS_RESET);
		endpoint_connect_peer(far, parent);
	}
	endpoint_close(far);
}

static void a_stopped_initiator_writes_nothing_when_it_goes_on(void **state)
{
	struct peer peer = start(write_until_refused, "always");
	struct endpoint *near = open_to(&peer);
	struct ibv_async_event event;
	char started;

	set_nonblocking(near->context->async_fd);
	for (uint64_t stop = 0; stop < stops(); stop++) {
		peer_read(&peer, &started, 1);
		usleep(50 + stop % 50);
		peer_stop(&peer);
		make_change(near, stop / 4 % 2 ? DEREGISTER : FLUSH);
		memset(near->buffer, POISON, SIZE);
		peer_continue(&peer);
		peer_meet(&peer);
		expect_poison(near->buffer);

		move_qp(near->qp, IBV_QPS_RESET);
		while (ibv_get_async_event(near->context, &event) == 0)
			ibv_ack_async_event(&event);
		if (!near->mr)
			require((near->mr = ibv_reg_mr(near->pd, near->buffer, SIZE, FULL_ACCESS)));
		near->local.rkey = near->mr->rkey;
		endpoint_connect_peer(near, &peer);
	}
	peer_finish(&peer);
	endpoint_close(near);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(writes_and_reads_need_no_help_from_the_target),
		cmocka_unit_test(a_stopped_target_serves_its_first_request_and_long_ones),
		cmocka_unit_test(the_setting_turns_it_off),
		cmocka_unit_test(a_placement_never_overtakes_a_packet),
		cmocka_unit_test(a_grant_covers_only_its_region),
		cmocka_unit_test(a_grant_ends_with_any_change_of_its_region_or_qp),
		cmocka_unit_test(memory_that_is_gone_gives_an_error_completion),
		cmocka_unit_test(a_copy_is_called_off_after_its_last_check),
		cmocka_unit_test(a_write_that_sleeps_in_a_page_fault_lands_nothing_later),
		cmocka_unit_test(a_stopped_initiator_writes_nothing_when_it_goes_on),
	};

	return run_tests_apart(argc, argv, tests);
}
