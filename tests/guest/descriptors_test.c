/* The library's descriptors never stand in for a standard stream, and never survive exec(). */
#include <fcntl.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/far.h"

enum {
	STREAM_COUNT = 3,
	MAX_FD = 256,
};

static struct ibv_comp_channel *channel;

/* Connects to another process and takes an injection, which between them open every kind. */
static void use_everything(struct peer *far)
{
	connect_to_far(far);
	require((channel = ibv_create_comp_channel(here.id->verbs)));
	far_inject(far, "gid-change,scope=host,name=change");
	heal("change");
}

static _Noreturn void run_without_streams(struct peer *far)
{
	require(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
	for (int fd = 0; fd < STREAM_COUNT; fd++)
		close(fd);
	raise(SIGSTOP);
	use_everything(far);
	/* A daemon counts on these numbers when it opens /dev/null. */
	for (int fd = 0; fd < STREAM_COUNT; fd++)
		eventually(fcntl(fd, F_GETFD) < 0);
	_exit(0);
}

/* libc and the sanitizers open files of their own for reading, which we cannot help. */
static void expect_no_writable_stream(pid_t tid)
{
	for (int fd = 0; fd < STREAM_COUNT; fd++) {
		char link[64];
		char target[256] = "";
		struct stat status;

		snprintf(link, sizeof(link), "/proc/%d/fd/%d", tid, fd);
		if (lstat(link, &status) == 0 && status.st_mode & S_IWUSR) {
			(void)!readlink(link, target, sizeof(target) - 1);
			fail_now("descriptor %d is open for writing: %s", fd, target);
		}
	}
}

/* It looks before and after each system call of each thread, so no moment is missed. */
static void closed_streams_stay_closed_at_every_moment(void **state)
{
	struct peer far = far_start_listening(NULL);
	pid_t child = fork();
	unsigned stops = 0;
	int status;

	if (child == 0)
		run_without_streams(&far);
	require(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
	require(ptrace(PTRACE_SETOPTIONS, child, NULL,
	               PTRACE_O_TRACECLONE | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL) == 0);
	for (pid_t tid = child; tid != child || WIFSTOPPED(status); stops++) {
		expect_no_writable_stream(tid);
		ptrace(PTRACE_SYSCALL, tid, NULL, NULL);
		require((tid = waitpid(-1, &status, __WALL)) > 0);
	}
	assert_int_equal(status, 0);
	assert_true(stops > 100);
	peer_kill(&far);
}

static void every_descriptor_closes_on_exec(void **state)
{
	struct peer far = far_start_listening(NULL);
	bool was_open[MAX_FD];
	unsigned count = 0;

	for (int fd = 0; fd < MAX_FD; fd++)
		was_open[fd] = fcntl(fd, F_GETFD) >= 0;
	use_everything(&far);
	for (int fd = 0; fd < MAX_FD; fd++) {
		int flags = was_open[fd] ? -1 : fcntl(fd, F_GETFD);

		count += flags >= 0;
		if (flags == 0)
			fail_now("descriptor %d would survive exec()", fd);
	}
	assert_true(count > 5);
	assert_int_equal(ibv_destroy_comp_channel(channel), 0);
	far_exit(&far);
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(closed_streams_stay_closed_at_every_moment),
		cmocka_unit_test(every_descriptor_closes_on_exec),
	};

	return run_tests_apart(argc, argv, tests);
}
