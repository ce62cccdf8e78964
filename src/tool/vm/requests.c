/*
 * Runs this command for the guest. The guest is untrusted, so it chooses only among fixed command
 * lines, and its rules are confined to our own process.
 */
#include "tool/vm/requests.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tool/common/memory.h"
#include "tool/vm/capture.h"

/* Output is cut here, so that an answer always fits in the socket and we never wait for the guest.
 */
enum {
	MAX_ANSWER_BYTES = 96 << 10
};

static void add_lines(FILE *answer, const char *id, const char *stream, char *text)
{
	for (char *line; text && *text && (line = strsep(&text, "\n"));) {
		if ((size_t)ftell(answer) + strlen(line) > MAX_ANSWER_BYTES) {
			(void)fprintf(answer, "%s err shadownic: the rest does not fit\n", id);
			return;
		}
		(void)fprintf(answer, "%s %s %s\n", id, stream, line);
	}
}

/* Returns whether the request is one that a guest may make. `operand` may be NULL. */
static bool run_request(const char *verb, char *operand, struct capture *capture)
{
	char pid[16];
	char *change[] = { "/proc/self/exe", (char *)verb, "--pid", pid, "--", operand, NULL };
	char *status[] = { "/proc/self/exe", "status", operand, NULL };
	bool is_change = strcmp(verb, "inject") == 0 || strcmp(verb, "heal") == 0;
	bool is_status =
		strcmp(verb, "status") == 0 && (!operand || strcmp(operand, "--json") == 0);

	if (!is_change && !is_status)
		return false;
	(void)snprintf(pid, sizeof(pid), "%d", getpid());

	int error = capture_run(capture, is_change ? change : status);

	if (error)
		log_line("cannot run 'shadownic %s' for the guest: %s", verb, strerror(error));
	return true;
}

void request_answer(char *request, int socket)
{
	const char *id = strsep(&request, "\t");
	const char *verb = strsep(&request, "\t");
	char *operand = strsep(&request, "\t");
	struct capture capture = { .status = EXIT_OWN_FAILURE };
	char *text = NULL;
	size_t length = 0;

	if (!text_to_number(id, INT32_MAX, &(uint64_t){ 0 }))
		return;

	FILE *answer = memory_or_exit(open_memstream(&text, &length));

	if (!verb || request || !run_request(verb, operand, &capture))
		(void)fprintf(answer,
		              "%s err shadownic: a guest has only: inject RULE, heal [NAME], "
		              "status [--json]\n",
		              id);
	add_lines(answer, id, "err", capture.errors);
	add_lines(answer, id, "out", capture.output);
	(void)fprintf(answer, "%s exit %d\n", id, capture.status);
	(void)fclose(answer);
	if (send(socket, text, length, MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)length)
		log_line("the guest is not reading the answers to its requests");
	free(text);
	capture_free(&capture);
}
