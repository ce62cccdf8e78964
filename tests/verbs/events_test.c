/* Completion channels and async_fd are real descriptors, and both pass the same checks. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

struct source {
	bool is_channel;
	struct pair pair;
	int fd;
	atomic_bool returned; /* from the call that a thread is making */
	int error;
};

static void source_open(struct source *source, bool is_channel)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_channel = true;
	*source = (struct source){ .is_channel = is_channel, .pair = pair_open(options) };
	source->fd = is_channel ? source->pair.sender->channel->fd
	                        : source->pair.sender->context->async_fd;
}

static void drain_send_queue(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
	move_qp(qp, IBV_QPS_RTS);
}

static void raise_event(struct source *source)
{
	struct endpoint *endpoint = source->pair.sender;

	if (!source->is_channel) {
		drain_send_queue(endpoint->qp);
		return;
	}
	require(ibv_req_notify_cq(endpoint->send_cq, 0) == 0);
	post_send(endpoint, IBV_WR_RDMA_WRITE, 1, 8);
	expect_success(endpoint->send_cq, 1);
}

/* Returns 0 or an errno. */
static int take_event(struct source *source)
{
	struct endpoint *endpoint = source->pair.sender;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *cq_context;

	if (source->is_channel) {
		if (ibv_get_cq_event(endpoint->channel, &cq, &cq_context) != 0)
			return errno;
		require(cq == endpoint->send_cq && cq_context == endpoint);
		ibv_ack_cq_events(cq, 1);
		return 0;
	}
	if (ibv_get_async_event(endpoint->context, &event) != 0)
		return errno;
	require(event.event_type == IBV_EVENT_SQ_DRAINED && event.element.qp == endpoint->qp);
	ibv_ack_async_event(&event);
	return 0;
}

static void *take_in_thread(void *argument)
{
	struct source *source = argument;

	source->error = take_event(source);
	source->returned = true;
	return NULL;
}

static void on_both(void (*check)(struct source *source))
{
	for (int is_channel = 0; is_channel < 2; is_channel++) {
		struct source source;

		source_open(&source, is_channel);
		check(&source);
		pair_close(source.pair);
	}
}

static void check_blocking(struct source *source)
{
	pthread_t reader = thread_start(take_in_thread, source);

	let_settle();
	require(!source->returned);
	raise_event(source);
	thread_finish(reader);
	assert_int_equal(source->error, 0);
	require(!is_readable(source->fd));
	require(fcntl(source->fd, F_GETFD) & FD_CLOEXEC);
}

static void read_blocks_until_an_event(void **state)
{
	on_both(check_blocking);
}

static void check_nonblocking(struct source *source)
{
	set_nonblocking(source->fd);
	assert_int_equal(take_event(source), EAGAIN);
	raise_event(source);
	require(await_readable(source->fd));
	assert_int_equal(take_event(source), 0);
	assert_int_equal(take_event(source), EAGAIN);
}

static void nonblocking_read_gives_eagain(void **state)
{
	on_both(check_nonblocking);
}

static int watch(int fd, uint32_t flags)
{
	int epoll = epoll_create1(0);

	require(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN | flags }) == 0);
	return epoll;
}

static bool reports(int epoll)
{
	struct epoll_event event;

	return epoll_wait(epoll, &event, 1, 0) == 1;
}

static void check_epoll(struct source *source)
{
	int level = watch(source->fd, 0);
	int edge = watch(source->fd, EPOLLET);

	require(!reports(level) && !reports(edge));
	for (int events = 0; events < 2; events++) {
		raise_event(source);
		eventually(reports(edge));
		require(!reports(edge));
	}
	for (int events = 2; events > 0; events--) {
		require(reports(level) && reports(level));
		assert_int_equal(take_event(source), 0);
	}
	require(!reports(level) && !reports(edge));
	close(level);
	close(edge);
}

static void epoll_sees_levels_and_an_edge_for_each_event(void **state)
{
	on_both(check_epoll);
}

static void ignore(int signal)
{
}

static void handle_signal(int flags)
{
	struct sigaction action = { .sa_handler = ignore, .sa_flags = flags };

	require(sigaction(SIGUSR1, &action, NULL) == 0);
}

static void check_restart(struct source *source)
{
	pthread_t reader = thread_start(take_in_thread, source);

	for (int signals = 0; signals < 3; signals++) {
		let_settle();
		require(pthread_kill(reader, SIGUSR1) == 0);
	}
	let_settle();
	require(!source->returned);
	raise_event(source);
	thread_finish(reader);
	assert_int_equal(source->error, 0);
}

static void read_goes_on_after_a_signal_with_sa_restart(void **state)
{
	handle_signal(SA_RESTART);
	on_both(check_restart);
}

static void check_interruption(struct source *source)
{
	pthread_t reader = thread_start(take_in_thread, source);

	eventually((pthread_kill(reader, SIGUSR1), source->returned));
	thread_finish(reader);
	assert_int_equal(source->error, EINTR);
}

static void read_gives_eintr_without_sa_restart(void **state)
{
	handle_signal(0);
	on_both(check_interruption);
}

static void check_cancellation(struct source *source)
{
	pthread_t reader = thread_start(take_in_thread, source);

	let_settle();
	require(pthread_cancel(reader) == 0);
	require(thread_finish(reader) == PTHREAD_CANCELED);
	check_nonblocking(source);
	require(!is_readable(source->fd));
}

static void reader_can_be_cancelled(void **state)
{
	on_both(check_cancellation);
}

static void *take_one(void *source)
{
	assert_int_equal(take_event(source), 0);
	return NULL;
}

static void check_several_readers(struct source *source)
{
	pthread_t readers[4];

	for (size_t i = 0; i < COUNT_OF(readers); i++)
		readers[i] = thread_start(take_one, source);
	let_settle();
	for (size_t i = 0; i < COUNT_OF(readers); i++) {
		raise_event(source);
		let_settle();
	}
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		thread_finish(readers[i]);
	require(!is_readable(source->fd));
}

static void each_of_several_readers_gets_one_event(void **state)
{
	on_both(check_several_readers);
}

static void *destroy_in_thread(void *argument)
{
	struct source *source = argument;
	struct endpoint *endpoint = source->pair.sender;

	require(ibv_destroy_qp(endpoint->qp) == 0);
	require(ibv_destroy_cq(endpoint->send_cq) == 0);
	endpoint->qp = NULL;
	endpoint->send_cq = NULL;
	source->returned = true;
	return NULL;
}

static void check_waiting_destroy(struct source *source)
{
	struct endpoint *endpoint = source->pair.sender;
	struct ibv_async_event event;
	struct ibv_cq *cq = NULL;
	void *cq_context;

	raise_event(source);
	if (source->is_channel)
		require(ibv_get_cq_event(endpoint->channel, &cq, &cq_context) == 0);
	else
		require(ibv_get_async_event(endpoint->context, &event) == 0);

	pthread_t destroyer = thread_start(destroy_in_thread, source);

	let_settle();
	require(!source->returned);
	if (cq)
		ibv_ack_cq_events(cq, 1);
	else
		ibv_ack_async_event(&event);
	thread_finish(destroyer);
}

static void destroy_waits_for_events_that_were_read(void **state)
{
	on_both(check_waiting_destroy);
}

static void check_discarding_destroy(struct source *source)
{
	raise_event(source);
	require(await_readable(source->fd));
	destroy_in_thread(source);
	require(!is_readable(source->fd));
	set_nonblocking(source->fd);
	assert_int_equal(take_event(source), EAGAIN);
}

static void destroy_discards_events_that_were_not_read(void **state)
{
	on_both(check_discarding_destroy);
}

/* More events than a socket's buffer holds, and none of them read. */
static void check_sigio(struct source *source)
{
	sigset_t sigio;

	sigemptyset(&sigio);
	sigaddset(&sigio, SIGIO);
	require(pthread_sigmask(SIG_BLOCK, &sigio, NULL) == 0);
	require(fcntl(source->fd, F_SETOWN_EX, &(struct f_owner_ex){ F_OWNER_TID, gettid() }) == 0);
	require(fcntl(source->fd, F_SETFL, O_ASYNC) == 0);
	for (int i = 0; i < 1000; i++) {
		raise_event(source);
		assert_int_equal(sigtimedwait(&sigio, NULL, &(struct timespec){ .tv_sec = 10 }),
		                 SIGIO);
	}
	for (int i = 0; i < 1000; i++)
		assert_int_equal(take_event(source), 0);
	require(!is_readable(source->fd));
}

static void each_event_raises_sigio_with_o_async(void **state)
{
	on_both(check_sigio);
}

static void events_are_read_in_the_order_of_their_raising(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct endpoint ends[3] = { *endpoint, *endpoint, *endpoint };
	const int order[] = { 0, 0, 1, 2, 0, 2, 1, 1, 0 };

	for (size_t i = 0; i < COUNT_OF(ends); i++) {
		ends[i].qp = endpoint_create_qp(endpoint);
		endpoint_bring_to(&ends[i], endpoint->local, IBV_QPS_RTS);
	}
	for (size_t i = 0; i < COUNT_OF(order); i++)
		drain_send_queue(ends[order[i]].qp);
	require(ibv_destroy_qp(ends[2].qp) == 0);
	for (size_t i = 0; i < COUNT_OF(order); i++)
		if (order[i] != 2)
			expect_event(endpoint->context, IBV_EVENT_SQ_DRAINED, ends[order[i]].qp);
	expect_no_event(endpoint->context);
	require(ibv_destroy_qp(ends[0].qp) == 0 && ibv_destroy_qp(ends[1].qp) == 0);
	endpoint_close(endpoint);
}

static void acknowledge_too_many(struct peer *parent)
{
	struct source source;
	int which;

	peer_read(parent, &which, sizeof(which));
	require(dup2(parent->fd, STDERR_FILENO) >= 0);
	source_open(&source, false);

	struct endpoint *endpoint = source.pair.sender;
	struct ibv_async_event event = { .element.qp = endpoint->qp,
		                         .event_type = IBV_EVENT_SQ_DRAINED };
	struct ibv_cq *plain = ibv_create_cq(endpoint->context, 1, NULL, NULL, 0);

	if (which == 0)
		ibv_ack_async_event(&event);
	else
		ibv_ack_cq_events(which == 1 ? endpoint->send_cq : plain, 1);
	require(ibv_destroy_cq(plain) == 0);
	destroy_in_thread(&source);
}

static void destroy_hangs_after_an_acknowledgement_too_many_and_says_so(void **state)
{
	for (int which = 0; which < 3; which++) {
		struct peer peer = peer_start(acknowledge_too_many, NULL);
		char said[256] = "";

		peer_write(&peer, &which, sizeof(which));
		for (size_t i = 0; !strstr(said, "acknowledged 1 more event than"); i++) {
			require(i < sizeof(said) - 1);
			peer_read(&peer, &said[i], 1);
		}
		require(strstr(said, which ? "ibv_destroy_cq" : "ibv_destroy_qp"));
		let_settle();
		require(waitpid(peer.pid, NULL, WNOHANG) == 0);
		peer_kill(&peer);
	}
}

static void acknowledgement_may_come_before_its_event_is_read(void **state)
{
	struct source source;
	struct ibv_cq *cq;
	void *cq_context;

	source_open(&source, true);
	raise_event(&source);
	ibv_ack_cq_events(source.pair.sender->send_cq, 1);
	require(ibv_get_cq_event(source.pair.sender->channel, &cq, &cq_context) == 0);
	pair_close(source.pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(read_blocks_until_an_event),
		cmocka_unit_test(nonblocking_read_gives_eagain),
		cmocka_unit_test(epoll_sees_levels_and_an_edge_for_each_event),
		cmocka_unit_test(read_goes_on_after_a_signal_with_sa_restart),
		cmocka_unit_test(read_gives_eintr_without_sa_restart),
		cmocka_unit_test(reader_can_be_cancelled),
		cmocka_unit_test(each_of_several_readers_gets_one_event),
		cmocka_unit_test(destroy_waits_for_events_that_were_read),
		cmocka_unit_test(destroy_discards_events_that_were_not_read),
		cmocka_unit_test(each_event_raises_sigio_with_o_async),
		cmocka_unit_test(events_are_read_in_the_order_of_their_raising),
		cmocka_unit_test(destroy_hangs_after_an_acknowledgement_too_many_and_says_so),
		cmocka_unit_test(acknowledgement_may_come_before_its_event_is_read),
	};

	return run_tests_apart(argc, argv, tests);
}
