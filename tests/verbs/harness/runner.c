#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	TEST_LIMIT_S = 200
};

void fail_now(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fprintf(stderr, " (pid %d)\n", getpid());
	abort();
}

uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);
	char *end;

	if (!text || !*text)
		return otherwise;

	uint64_t value = strtoull(text, &end, 0);

	if (*end)
		fail_now("%s=%s is not a number", name, text);
	return value;
}

void *zeroed(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	require(memory);
	return memory;
}

pthread_t thread_start(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	require(pthread_create(&thread, NULL, function, argument) == 0);
	return thread;
}

void *thread_finish(pthread_t thread)
{
	void *result;

	require(pthread_join(thread, &result) == 0);
	return result;
}

/* In the environment, where peers find it too. */
static void choose_seed(void)
{
	char text[32];

	snprintf(text, sizeof(text), "%" PRIu64, setting("TEST_SEED", now_ns()));
	require(setenv("TEST_SEED", text, 1) == 0);
	printf("TEST_SEED=%s\n", text);
}

static bool passes(const struct CMUnitTest *test)
{
	pid_t pid = fork();
	int status;

	require(pid >= 0);
	if (pid == 0) {
		const struct CMUnitTest alone[] = { *test };

		alarm(TEST_LIMIT_S);
		exit(cmocka_run_group_tests_name(test->name, alone, NULL, NULL));
	}
	require(waitpid(pid, &status, 0) == pid);
	if (status)
		printf("\n[  FAILED  ] %s: %s\n", test->name,
		       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "bad exit status");
	return status == 0;
}

int runner_main(int argc, char **argv, const struct CMUnitTest *tests, size_t count)
{
	unsigned run = 0;
	unsigned failed = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	/* Otherwise an assertion that fails in a thread or a peer says nothing. */
	require(setenv("CMOCKA_TEST_ABORT", "1", 1) == 0);
	if (peer_play_role(argc, argv))
		return 0;
	choose_seed();
	for (const struct CMUnitTest *test = tests; test < tests + count; test++) {
		if (argc > 1 && fnmatch(argv[1], test->name, 0) != 0)
			continue;
		run++;
		failed += !passes(test);
	}
	printf("%u run, %u failed\n", run, failed);
	return run == 0 || failed;
}
