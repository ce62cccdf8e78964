/*
 * Passes each report of the program's misuse of the API to the listener, and reproduces the crashes
 * and hangs of rdma-core.
 */
#include "diag/misuse.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "config/settings.h"

static void (*listen_to)(enum misuse_type type, const struct misuse *misuse);

void misuse_set_listener(void (*listener)(enum misuse_type type, const struct misuse *misuse))
{
	listen_to = listener;
}

bool check_option_is_on(void)
{
	const struct settings *settings = listen_to ? settings_of_process() : NULL;

	return settings && settings->check_is_on;
}

/* Whether a `shadownic run --check` around this process is alive, and so will print its misuses. */
bool misuse_is_printed_by_run(void)
{
	const char *text = getenv_nonempty(VARIABLE_CHECKER_PID);
	uint64_t pid;

	return text && text_to_number(text, INT32_MAX, &pid) && pid &&
	       (kill((pid_t)pid, 0) == 0 || errno == EPERM);
}

__attribute__((format(printf, 4, 0))) static void report(enum misuse_type type,
                                                         struct misuse misuse, const char *suffix,
                                                         const char *format, va_list arguments)
{
	int saved_errno = errno;
	char message[MESSAGE_SIZE];

	if (!listen_to)
		return;
	(void)vsnprintf(message, sizeof(message) - strlen(suffix), format, arguments);
	memcpy(message + strlen(message), suffix, strlen(suffix) + 1);
	misuse.message = message;
	listen_to(type, &misuse);
	errno = saved_errno;
}

/* Reports a misuse with up to two call sites that the caller has recorded. */
void misuse_at(enum misuse_type type, struct misuse_site first, struct misuse_site second,
               const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report(type, (struct misuse){ .places = { first, second } }, "", format, arguments);
	va_end(arguments);
}

/* Reports a misuse with an earlier call site, and with the current stack under `caption`. */
void misuse_here(enum misuse_type type, struct misuse_site earlier, const char *caption,
                 const char *format, ...)
{
	struct stack here;
	va_list arguments;

	stack_capture(&here);
	va_start(arguments, format);
	report(type, (struct misuse){ .places = { earlier, { caption, &here } } }, "", format,
	       arguments);
	va_end(arguments);
}

__attribute__((format(printf, 3, 0))) static void
report_call(enum misuse_type type, const char *suffix, const char *format, va_list arguments)
{
	struct stack here;

	stack_capture(&here);
	report(type, (struct misuse){ .places[1] = { "called", &here } }, suffix, format,
	       arguments);
}

void misuse_warn(enum misuse_type type, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report_call(type, "", format, arguments);
	va_end(arguments);
}

/* Reports the misuse, and then reads through a null pointer, as rdma-core would. */
__attribute__((no_sanitize("undefined"))) void misuse_crash(const char *format, ...)
{
	const volatile char *volatile nowhere = NULL;
	va_list arguments;

	va_start(arguments, format);
	report_call(MISUSE_CRASH, "; rdma-core crashes here, and so does shadownic", format,
	            arguments);
	va_end(arguments);
	for (;;)
		(void)*nowhere; // NOLINT(clang-analyzer-core.NullDereference)
}

void misuse_hang(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report_call(MISUSE_ENDLESS_WAIT, "; rdma-core hangs here, and so does shadownic", format,
	            arguments);
	va_end(arguments);
	for (;;)
		pause();
}
