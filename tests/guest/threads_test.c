/* The library's threads never end behind the program's back, and never keep it from ending. */
#include <dirent.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/far.h"

enum {
	EXITED_IN_ORDER = 42
};

static unsigned count_threads_named(const char *wanted)
{
	DIR *tasks = opendir("/proc/self/task");
	unsigned count = 0;

	require(tasks);
	for (const struct dirent *entry; (entry = readdir(tasks));) {
		char path[300];
		char name[32] = "";

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", entry->d_name);

		FILE *in = fopen(path, "re");

		count += in && fscanf(in, "%31s", name) == 1 && strcmp(name, wanted) == 0;
		if (in)
			fclose(in);
	}
	closedir(tasks);
	return count;
}

/*
 * libfabric makes and destroys ids, and then patches madvise(). A thread that was ending just then
 * crashed inside that function.
 */
static void the_cm_thread_does_not_end_after_the_last_channel(void **state)
{
	for (int round = 0; round < 2; round++) {
		ends_close(ends_open());
		let_settle();
		assert_int_equal(count_threads_named("shadownic-cm"), 1);
	}
}

static void the_delaying_thread_does_not_end_after_the_last_event(void **state)
{
	require(setenv("SHADOWNIC_FAULT", "event-delay,by=1ms,times=100", 1) == 0);

	struct ibv_context *context = open_device(0);

	inject("gid-change");
	expect_event(context, IBV_EVENT_GID_CHANGE, NULL);
	let_settle();
	assert_int_equal(count_threads_named("shadownic-late"), 1);
	assert_int_equal(ibv_close_device(context), 0);
}

static pthread_t main_thread;
static atomic_bool has_finished;

static void skip_under_tsan(void)
{
#ifdef __SANITIZE_THREAD__
	skip(); /* TSan cannot join the main thread, and its own thread keeps the process alive. */
#endif
}

/* The kernel lets go of a thread's part of /proc a moment after it can be joined. */
static void await_end_of_main(void)
{
	char path[64];

	thread_finish(main_thread);
	eventually(readlink("/proc/self/ns/net", path, sizeof(path)) < 0);
}

static void tell_how_it_ended(void)
{
	_exit(has_finished ? EXITED_IN_ORDER : 1);
}

/* It leaves every object open, and so every thread of the library running. */
static void *outlive_main(void *far)
{
	await_end_of_main();
	connect_to_far(far);
	sleep_ms(200);
	has_finished = true;
	return NULL;
}

static void expect_exit_with_last_thread(bool opens_first)
{
	static struct peer far;
	int status;

	skip_under_tsan();
	far = far_start_listening(NULL);

	pid_t child = fork();

	if (child == 0) {
		if (opens_first)
			open_device(0);
		atexit(tell_how_it_ended);
		main_thread = pthread_self();
		thread_start(outlive_main, &far);
		pthread_exit(NULL);
	}
	eventually(waitpid(child, &status, WNOHANG) == child);
	assert_int_equal(status, W_EXITCODE(EXITED_IN_ORDER, 0));
	peer_kill(&far);
}

static void the_process_ends_with_its_last_thread(void **state)
{
	expect_exit_with_last_thread(true);
}

static void the_device_can_be_opened_after_main_has_left(void **state)
{
	expect_exit_with_last_thread(false);
}

static void *take_writes(void *parent)
{
	await_end_of_main();

	struct endpoint *target = endpoint_open_to(parent, endpoint_defaults(IBV_QPT_RC));

	peer_meet(parent);
	expect_pattern(target->buffer, target->options.size, 1);
	endpoint_close(target);
	exit(0);
}

static void leave_it_to_a_thread(struct peer *parent)
{
	static struct peer kept;

	kept = *parent;
	main_thread = pthread_self();
	thread_start(take_writes, &kept);
	pthread_exit(NULL);
}

/* The first WRITE asks for direct placement, which names the target by its main thread. */
static void writes_reach_a_process_whose_main_has_left(void **state)
{
	skip_under_tsan();

	struct peer peer = peer_start(leave_it_to_a_thread, NULL);
	struct endpoint *writer = endpoint_open_to(&peer, endpoint_defaults(IBV_QPT_RC));

	for (uint64_t id = 20; id > 0; id--) {
		pattern_fill(writer->buffer, writer->options.size, id);
		post_send(writer, IBV_WR_RDMA_WRITE, id, writer->options.size);
		expect_success(writer->send_cq, id);
	}
	peer_meet(&peer);
	peer_finish(&peer);
	endpoint_close(writer);
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_cm_thread_does_not_end_after_the_last_channel),
		cmocka_unit_test(the_delaying_thread_does_not_end_after_the_last_event),
		cmocka_unit_test(the_process_ends_with_its_last_thread),
		cmocka_unit_test(the_device_can_be_opened_after_main_has_left),
		cmocka_unit_test(writes_reach_a_process_whose_main_has_left),
	};

	return run_tests_apart(argc, argv, tests);
}
