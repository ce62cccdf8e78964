/*
 * Runs this command for the guest. The guest is untrusted, so it chooses only among fixed command
 * lines, and its rules are confined to our own process.
 */
#include "tool/vm/requests.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fault/rule.h"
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

static bool reaches_other_processes(const char *text)
{
	struct fault_rule rule;
	struct parse_error why;

	if (!text || fault_rule_parse_one(&rule, text, &why))
		return false;

	bool has_host_scope = rule.host_scope;

	fault_rule_free(&rule);
	return has_host_scope;
}

/* Returns NULL, or why a guest may not make this request. Any of its words may be NULL. */
static const char *refusal_of(const char *verb, const char *operand, const char *surplus)
{
	static const char usage[] = "a guest has only: inject RULE, heal [NAME], status [--json]";

	if (!verb || surplus)
		return usage;
	if (strcmp(verb, "inject") == 0)
		return reaches_other_processes(operand) ? "a guest's rule cannot have scope=host"
		                                        : NULL;
	if (strcmp(verb, "status") == 0)
		return operand && strcmp(operand, "--json") != 0 ? usage : NULL;
	return strcmp(verb, "heal") == 0 ? NULL : usage;
}

static void run_request(const char *verb, char *operand, struct capture *capture)
{
	char pid[16];
	char *change[] = { "/proc/self/exe", (char *)verb, "--pid", pid, "--", operand, NULL };
	char *status[] = { "/proc/self/exe", "status", operand, NULL };

	(void)snprintf(pid, sizeof(pid), "%d", getpid());

	int error = capture_run(capture, strcmp(verb, "status") == 0 ? status : change);

	if (error)
		log_line("cannot run 'shadownic %s' for the guest: %s", verb, strerror(error));
}

void request_answer(char *request, int socket)
{
	const char *id = strsep(&request, "\t");
	const char *verb = strsep(&request, "\t");
	char *operand = strsep(&request, "\t");
	const char *refusal = refusal_of(verb, operand, request);
	struct capture capture = { .status = EXIT_OWN_FAILURE };
	char *text = NULL;
	size_t length = 0;

	if (!text_to_number(id, INT32_MAX, &(uint64_t){ 0 }))
		return;

	FILE *answer = memory_or_exit(open_memstream(&text, &length));

	if (refusal)
		(void)fprintf(answer, "%s err shadownic: %s\n", id, refusal);
	else
		run_request(verb, operand, &capture);
	add_lines(answer, id, "err", capture.errors);
	add_lines(answer, id, "out", capture.output);
	(void)fprintf(answer, "%s exit %d\n", id, capture.status);
	(void)fclose(answer);
	if (send(socket, text, length, MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)length)
		log_line("the guest is not reading the answers to its requests");
	free(text);
	capture_free(&capture);
}
