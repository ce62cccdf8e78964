/* Passes each misuse to the listener, and reproduces the crashes and hangs of rdma-core. */
#include "diag/misuse.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "config/settings.h"

static void (*listen_to)(const struct misuse *misuse);

void misuse_set_listener(void (*listener)(const struct misuse *misuse))
{
	listen_to = listener;
}

bool misuse_is_checked(void)
{
	const struct settings *settings = listen_to ? settings_of_process() : NULL;

	return settings && settings->checks;
}

bool misuse_has_checker(void)
{
	const char *text = settings_variable(VARIABLE_CHECKER);
	uint64_t pid;

	return text && text_to_number(text, INT32_MAX, &pid) && pid &&
	       (kill((pid_t)pid, 0) == 0 || errno == EPERM);
}

void misuse_report(const struct misuse *misuse)
{
	int saved_errno = errno;

	if (listen_to)
		listen_to(misuse);
	errno = saved_errno;
}

void misuse_report_here(const char *message, struct misuse_site earlier, const char *caption)
{
	struct stack here;

	stack_capture(&here);
	misuse_report(&(struct misuse){ message, { earlier, { caption, &here } } });
}

__attribute__((format(printf, 2, 0))) static void report_call(const char *outcome,
                                                              const char *format, va_list arguments)
{
	char mistake[MESSAGE_SIZE / 2];
	char message[MESSAGE_SIZE];

	(void)vsnprintf(mistake, sizeof(mistake), format, arguments);
	(void)snprintf(message, sizeof(message), "%s%s", mistake, outcome);
	misuse_report_here(message, (struct misuse_site){ 0 }, "called");
}

void misuse_warn(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report_call("", format, arguments);
	va_end(arguments);
}

__attribute__((no_sanitize("undefined"))) void misuse_crash(const char *format, ...)
{
	const volatile char *volatile nowhere = NULL;
	va_list arguments;

	va_start(arguments, format);
	report_call("; rdma-core crashes here, and so does shadownic", format, arguments);
	va_end(arguments);
	for (;;)
		(void)*nowhere; // NOLINT(clang-analyzer-core.NullDereference)
}

void misuse_hang(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	report_call("; rdma-core hangs here, and so does shadownic", format, arguments);
	va_end(arguments);
	for (;;)
		pause();
}
