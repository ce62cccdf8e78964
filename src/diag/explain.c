/*
 * Formats the messages that say what went wrong, and passes them to the diagnostic log.
 *
 * The code that refuses a call keeps its reason here, for each thread. The verb then logs that
 * reason as it returns the error.
 */
#include "diag/explain.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void (*listen_to)(enum explanation_kind kind, const char *message);

static _Thread_local struct {
	const char *verb;
	int error; /* the errno that the reason explains, or 0 */
	char reason[MESSAGE_SIZE - 64];
	/* A failure may pass through several functions that each report it. */
	const char *reported_by;
	int reported_error;
	struct error_facts facts;
} call;

void explain_set_listener(void (*listener)(enum explanation_kind kind, const char *message))
{
	listen_to = listener;
}

void explain(enum explanation_kind kind, const char *format, ...)
{
	int saved_errno = errno;
	char message[MESSAGE_SIZE];
	va_list arguments;

	if (!listen_to)
		return;
	va_start(arguments, format);
	(void)vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	listen_to(kind, message);
	call.facts = (struct error_facts){ 0 };
	errno = saved_errno;
}

void explain_set_facts(struct error_facts facts)
{
	call.facts = facts;
}

struct error_facts explain_facts(void)
{
	return call.facts;
}

void explain_keep_reason(int error, const char *format, ...)
{
	int saved_errno = errno;
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(call.reason, sizeof(call.reason), format, arguments);
	va_end(arguments);
	call.error = error;
	errno = saved_errno;
}

void explain_set_current_verb(const char *verb)
{
	call.verb = verb;
	call.error = call.reported_error = 0;
}

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *usual_reason(int error)
{
	if (error == EIO)
		return "the device has failed";
	return error == EOPNOTSUPP ? "this device does not offer that" : strerrordesc_np(error);
}

/* These errors are normal results: there is no event yet, or no GID at that index. */
static bool is_normal_result(int error)
{
	return error == EAGAIN || error == EINTR || error == ENODATA;
}

void explain_failed_verb(const char *function, int error)
{
	bool has_reason = call.error == error;
	bool is_repeat = call.reported_error == error && call.reported_by != function;
	const char *prefix = "";
	const char *verb = function;

	call.error = 0;
	if (!has_reason && (is_repeat || is_normal_result(error)))
		return;
	call.reported_by = function;
	call.reported_error = error;
	/*
	 * Find the name that the program called. Our verbs_X() implements ibv_X(), and a helper
	 * function reports under the name of the verb that the thread last entered.
	 */
	if (starts_with(function, "verbs_")) {
		prefix = "ibv_";
		verb += strlen("verbs_");
	} else if (!starts_with(function, "ibv_") && !starts_with(function, "rdma_")) {
		verb = call.verb ? call.verb : "a verb";
	}
	/* These errors are the program's own doing: no fault of a device or a peer causes them. */
	call.facts.is_self_inflicted = error == EBUSY || (error == EINVAL && strstr(verb, "post_"));
	if (strerrorname_np(error))
		explain(EXPLAIN_REFUSAL, "%s%s failed with %s: %s", prefix, verb,
		        strerrorname_np(error), has_reason ? call.reason : usual_reason(error));
	else
		explain(EXPLAIN_REFUSAL, "%s%s failed with errno %d", prefix, verb, error);
}
