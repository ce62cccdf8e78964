/*
 * Provokes each transport error, and prints what both ends saw. It runs on any RoCE device: there a
 * row that differs is a difference from shadownic, and a shorter TEST_DEADLINE_MS saves time.
 */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "errors/row.h"

static const char *status_text(int status)
{
	if (status < 0)
		return status == NONE ? "no completion" : "post refused";
	return ibv_wc_status_str((enum ibv_wc_status)status);
}

static void print_sight(const char *who, const struct sight *sight)
{
	static const char *const states[] = { "RESET", "INIT", "RTR", "RTS",
		                              "SQD",   "SQE",  "ERR", "gone" };

	printf("    %s: %s; %s; %s; memory %s\n", who, status_text(sight->status),
	       sight->event == NONE ? "no event"
	                            : ibv_event_type_str((enum ibv_event_type)sight->event),
	       states[sight->state], sight->is_touched ? "changed" : "untouched");
}

static bool report(const char *who, const struct sight *seen, const struct sight *expected)
{
	bool agrees = seen->status == expected->status && seen->event == expected->event &&
	              seen->state == expected->state && seen->is_touched == expected->is_touched;

	print_sight(who, seen);
	if (!agrees)
		print_sight("  DIFFERS from", expected);
	return agrees;
}

static void respond_to_all(struct peer *requester)
{
	for (const struct row *row = rows; row < rows + row_count; row++) {
		struct sight sight = row_respond(row, requester);

		peer_write(requester, &sight, sizeof(sight));
	}
}

static unsigned count_differences(struct peer *responder)
{
	unsigned differences = 0;

	for (const struct row *row = rows; row < rows + row_count; row++) {
		printf("%s\n", row->name);

		struct sight ours = row_request(row, responder);
		struct sight theirs;

		peer_read(responder, &theirs, sizeof(theirs));
		differences += !report("requester", &ours, &row->requester);
		differences += !report("responder", &theirs, &row->responder);
	}
	return differences;
}

static void in_two_processes(void **state)
{
	struct peer responder = peer_start(respond_to_all, NULL);
	unsigned differences = count_differences(&responder);

	peer_finish(&responder);
	assert_int_equal(differences, 0);
}

static void *respond_in_thread(void *requester)
{
	respond_to_all(requester);
	return NULL;
}

static void in_one_process(void **state)
{
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);

	struct peer requester = { .pid = getpid(), .fd = ends[0] };
	struct peer responder = { .pid = getpid(), .fd = ends[1] };
	pthread_t thread = thread_start(respond_in_thread, &requester);
	unsigned differences = count_differences(&responder);

	thread_finish(thread);
	assert_int_equal(differences, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(in_two_processes),
		cmocka_unit_test(in_one_process),
	};

	return run_tests_apart(argc, argv, tests);
}
