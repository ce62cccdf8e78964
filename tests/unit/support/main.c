/* Usage: unit_test [NAME]    Runs the test of that name, or all of them. */
#include <stdio.h>
#include <stdlib.h>

#include "endpoint.h"
#include "guest.h"

enum {
	MAX_TESTS = 512
};

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;

static int set_up(void **state)
{
	rig_start();
	return 0;
}

static int tear_down(void **state)
{
	guest_stop();
	endpoints_destroy();
	rig_stop();
	return 0;
}

void test_register(const char *name, void (*run)(void **state))
{
	if (test_count == MAX_TESTS)
		abort();
	tests[test_count++] = (struct CMUnitTest){ name, run, set_up, tear_down, NULL };
}

int main(int argc, char **argv)
{
	size_t chosen = 0;

	for (size_t i = 0; i < test_count; i++)
		if (argc < 2 || strcmp(tests[i].name, argv[1]) == 0)
			tests[chosen++] = tests[i];
	if (chosen == 0) {
		fprintf(stderr, "There is no test named %s\n", argv[1]);
		return 2;
	}
	/* A failure may come on another thread or under a lock, where cmocka cannot unwind. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setvbuf(stdout, NULL, _IONBF, 0);
	return _cmocka_run_group_tests("unit", tests, chosen, NULL, NULL) != 0;
}
