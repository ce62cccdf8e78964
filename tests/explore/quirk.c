/* Exchanges a few messages, and if that fails behaves as its argument says. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../examples/common.h"

enum {
	ROUNDS = 4,
	/* Longer than a confirmation at the tests' timeout. */
	DEADLINE_MS = 700,
};

static struct pair pair;

static bool exchange_all(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		if (pair_exchange(&pair))
			return false;
	}
	return true;
}

/* These are called after an error. */

static void hang(void)
{
	pause();
}

static void have_killed(void)
{
	pid_t victim = getpid();

	if (fork() == 0)
		_exit(kill(victim, SIGSEGV));
	pause();
}

static void end_slowly(void)
{
	for (int i = 0; i < 45; i++)
		usleep(10000);
}

static void overrun_the_heap(void)
{
	volatile size_t size = 8;
	volatile char *bytes = malloc(size);

	bytes[size] = 1;
	free((void *)bytes);
}

static void sleep_once(void)
{
	usleep(DEADLINE_MS * 1000);
}

static void sleep_for_minutes(void)
{
	sleep(600);
}

static void wait_on_timer(void)
{
	struct itimerspec once = { .it_value.tv_nsec = DEADLINE_MS * 1000000L };
	struct pollfd timer = { .fd = timerfd_create(CLOCK_MONOTONIC, 0), .events = POLLIN };

	if (timerfd_settime(timer.fd, 0, &once, NULL) == 0)
		poll(&timer, 1, -1);
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void poll_until_deadline(void)
{
	struct ibv_wc wc;

	for (long end_ms = now_ms() + DEADLINE_MS; now_ms() < end_ms;)
		ibv_poll_cq(pair.host.cq, 1, &wc);
}

static long times_stopped(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nvcsw;
}

/* Like a loop whose deadline passes during an inspection, once that has stopped it $STOPS times. */
static void poll_until_inspected(void)
{
	const char *stops = getenv("STOPS");
	struct ibv_wc wc;

	for (long end = times_stopped() + strtol(stops ? stops : "1", NULL, 10);
	     times_stopped() < end;)
		ibv_poll_cq(pair.host.cq, 1, &wc);
}

static void sleep_again_and_again(void)
{
	for (;;)
		usleep(100000);
}

/* A sample all but never lands outside it, and most of its steps bring no new instruction. */
__attribute__((noinline)) static void count_a_while(void)
{
	for (volatile int i = 0; i < 200; i++)
		continue;
}

static void spin_in_a_long_loop(void)
{
	for (;;)
		count_a_while();
}

static void reconnect(void)
{
	do {
		pair_close(&pair);
		usleep(10000);
	} while (pair_open(&pair) || !exchange_all());
}

/* The context that it keeps stays dead after the device has returned. */
static void retry_on_old_context(void)
{
	while (!create_qp(&pair.host))
		usleep(10000);
}

static void recover_carelessly(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(pair.host.context);

	printf("%u\n", pd->handle); // NOLINT(clang-analyzer-core.NullDereference): it is the bug
	ibv_dealloc_pd(pd);
}

/* It goes back to its event loop, whether or not the peer could be told. */
static void tell_peer_and_idle(void)
{
	post_receive(&pair.host, pair.receiver, 0);
	poll(NULL, 0, -1);
}

static void abort_over_own_mistake(void)
{
	if (ibv_destroy_cq(pair.host.cq))
		abort();
}

static void free_a_message_and_abort(void)
{
	ibv_dereg_mr(pair.host.mr);
	abort();
}

static void query_and_abort(void)
{
	ibv_query_qp(pair.sender, &(struct ibv_qp_attr){ 0 }, IBV_QP_STATE,
	             &(struct ibv_qp_init_attr){ 0 });
	abort();
}

__attribute__((noinline)) static void crash_the_first_time(void)
{
	if (mkdir("crashed", 0700) == 0)
		__builtin_trap();
}

static void crash_here_or_there(void)
{
	crash_the_first_time();
	rmdir("crashed");
	__builtin_trap();
}

static void crash_the_second_time(void)
{
	if (mkdir("survived", 0700) != 0 && mkdir("crashed", 0700) == 0)
		__builtin_trap();
}

static void close_and_abort(void)
{
	pair_close(&pair);
	abort();
}

static void *query_port(void *unused)
{
	ibv_query_port(pair.host.context, 1, &(struct ibv_port_attr){ 0 });
	return NULL;
}

static void abort_while_another_thread_works(void)
{
	pthread_t other;

	if (pthread_create(&other, NULL, query_port, NULL) == 0)
		pthread_join(other, NULL);
	abort();
}

static void *poll_for_ever(void *unused)
{
	for (struct ibv_wc wc;;)
		ibv_poll_cq(pair.host.cq, 1, &wc);
	return NULL;
}

static void wait_beside_a_poller(void)
{
	struct timespec end;
	pthread_t poller;
	sem_t never;

	clock_gettime(CLOCK_REALTIME, &end);
	end.tv_sec++;
	if (sem_init(&never, 0, 0) == 0 && pthread_create(&poller, NULL, poll_for_ever, NULL) == 0)
		sem_timedwait(&never, &end);
	_exit(1);
}

static void on_signal(int number)
{
}

static void handle_own_signal(void)
{
	(void)signal(SIGUSR1, on_signal);
	(void)raise(SIGUSR1);
}

/* Without a tracer, the child's SIGCHLD is ignored and does not end the wait. */
static void wait_while_child_ends(void)
{
	struct epoll_event event;

	if (fork() == 0) {
		usleep(30000);
		_exit(0);
	}
	if (epoll_wait(epoll_create1(0), &event, 1, 80) < 0)
		hang();
}

/* These take the place of the exchange. */

/* It makes another call between the event and reading it. */
static void abort_on_event(void)
{
	struct ibv_async_event event;
	struct ibv_port_attr port;

	post_receive(&pair.host, pair.receiver, 0);
	post_send(&pair.host, pair.sender, 0);
	usleep(20000);
	ibv_query_port(pair.host.context, 1, &port);
	if (ibv_get_async_event(pair.host.context, &event) == 0)
		abort();
}

static void do_nothing(void)
{
}

static void free_nothing(void)
{
	exit(0);
}

static void ignore_errors(void)
{
	for (int round = 0; round < ROUNDS; round++)
		pair_exchange(&pair);
}

static void hang_if_strict(void)
{
	if (getenv("SHADOWNIC_STRICT"))
		hang();
	exchange_all();
}

static void abort_if_strict(void)
{
	if (getenv("SHADOWNIC_STRICT"))
		abort();
	exchange_all();
}

static void hang_before_the_fault(void)
{
	if (getenv("SHADOWNIC_FAULT"))
		hang();
	exchange_all();
}

static bool handle_get(void)
{
	return pair_exchange(&pair) == 0;
}

static bool handle_put(void)
{
	return pair_exchange(&pair) == 0;
}

/* Each handler forgets to answer after an error. */
static void run_event_loop(void)
{
	if (!handle_get() || !handle_put())
		poll(NULL, 0, -1);
}

/* NOLINTNEXTLINE(misc-no-recursion): a handler that enters itself is what is tested */
static bool handle_nested(int depth)
{
	volatile bool is_done = depth ? handle_nested(depth - 1) : pair_exchange(&pair) == 0;

	return is_done;
}

__attribute__((noinline)) static void drop_an_event(void)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(pair.host.context, &event) == 0)
		ibv_ack_async_event(&event);
}

static void run_polling_loop(void)
{
	fcntl(pair.host.context->async_fd, F_SETFL, O_NONBLOCK);
	if (handle_nested(0) && handle_nested(2))
		return;
	for (;;)
		drop_an_event();
}

static sem_t finished;

static void *work(void *unused)
{
	sem_t never;

	if (!exchange_all() && sem_init(&never, 0, 0) == 0)
		sem_wait(&never);
	sem_post(&finished);
	return NULL;
}

static void wait_for_worker(void)
{
	pthread_t worker;

	if (sem_init(&finished, 0, 0) || pthread_create(&worker, NULL, work, NULL))
		exit(1);
	sem_wait(&finished);
}

static void wait_for_worker_elsewhere(void)
{
	pthread_t worker;

	if (sem_init(&finished, 0, 0) || pthread_create(&worker, NULL, work, NULL))
		exit(2);
	sem_wait(&finished);
}

static void insist_on_freeing(void)
{
	struct ibv_dm *memory =
		ibv_alloc_dm(pair.host.context, &(struct ibv_alloc_dm_attr){ .length = 64 });

	if (!memory)
		exit(1);
	if (ibv_free_dm(memory))
		abort();
	(void)exchange_all();
}

static const struct quirk {
	const char *name;
	void (*after_error)(void);
	void (*instead)(void);
} quirks[] = {
	{ "abort", abort },
	{ "hang", hang },
	{ "killed", have_killed },
	{ "slow", end_slowly },
	{ "overrun", overrun_the_heap },
	{ "sleep", sleep_once },
	{ "sleep-for-minutes", sleep_for_minutes },
	{ "timer", wait_on_timer },
	{ "poll-until-deadline", poll_until_deadline },
	{ "poll-until-inspected", poll_until_inspected },
	{ "sleep-for-ever", sleep_again_and_again },
	{ "long-loop", spin_in_a_long_loop },
	{ "reconnect", reconnect },
	{ "retry-on-old-context", retry_on_old_context },
	{ "recover-carelessly", recover_carelessly },
	{ "tell-peer-and-idle", tell_peer_and_idle },
	{ "abort-over-own-mistake", abort_over_own_mistake },
	{ "free-and-abort", free_a_message_and_abort },
	{ "query-and-abort", query_and_abort },
	{ "crash-here-or-there", crash_here_or_there },
	{ "crash-the-second-time", crash_the_second_time },
	{ "close-and-abort", close_and_abort },
	{ "abort-beside-thread", abort_while_another_thread_works },
	{ "wait-beside-poller", wait_beside_a_poller },
	{ "handle-signal", handle_own_signal },
	{ "epoll", wait_while_child_ends },
	{ "abort-on-event", .instead = abort_on_event },
	{ "insist-on-freeing", .instead = insist_on_freeing },
	{ "no-traffic", .instead = do_nothing },
	{ "free-nothing", .instead = free_nothing },
	{ "ignore-errors", .instead = ignore_errors },
	{ "hang-if-strict", .instead = hang_if_strict },
	{ "abort-if-strict", .instead = abort_if_strict },
	{ "hang-before-fault", .instead = hang_before_the_fault },
	{ "event-loop", .instead = run_event_loop },
	{ "polling-loop", .instead = run_polling_loop },
	{ "worker", .instead = wait_for_worker },
	{ "worker-elsewhere", .instead = wait_for_worker_elsewhere },
};

int main(int argc, char **argv)
{
	struct quirk quirk = { .after_error = do_nothing };
	bool has_failed = false;

	for (size_t i = 0; argc > 1 && i < sizeof(quirks) / sizeof(quirks[0]); i++) {
		if (strcmp(argv[1], quirks[i].name) == 0)
			quirk = quirks[i];
	}
	if ((argc > 1 && !quirk.name) || pair_open(&pair))
		return 1;
	if (quirk.instead)
		quirk.instead();
	else if ((has_failed = !exchange_all()))
		quirk.after_error();
	pair_close(&pair);
	return has_failed;
}
