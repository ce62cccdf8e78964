/* cmocka, with a fresh process for each test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

/*
 * The body of main(). Runs the tests that match the glob in argv[1], or all. Each starts with the
 * library untouched, so it may set SHADOWNIC_* variables before its first verb.
 */
#define run_tests_apart(argc, argv, tests) runner_main(argc, argv, tests, COUNT_OF(tests))
int runner_main(int argc, char **argv, const struct CMUnitTest *tests, size_t count);

/* Unlike fail_msg(), it is known not to return. */
__attribute__((format(printf, 1, 2))) _Noreturn void fail_now(const char *format, ...);

#define require(condition) \
	((condition) ? (void)0 : fail_now("%s:%d: not true: %s", __FILE__, __LINE__, #condition))

/* For a verb that returns a pointer. */
#define expect_refusal(call, error)              \
	do {                                     \
		errno = 0;                       \
		const void *made = (call);       \
		int reason = errno;              \
		require(!made);                  \
		assert_int_equal(reason, error); \
	} while (0)

/* The value of an environment variable. */
uint64_t setting(const char *name, uint64_t otherwise);

void *zeroed(size_t count, size_t size);
pthread_t thread_start(void *(*function)(void *), void *argument);
void *thread_finish(pthread_t thread);
