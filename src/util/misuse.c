#include "util/misuse.h"

#include <errno.h>
#include <signal.h>

#include "util/settings.h"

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

void misuse_report_here(const char *sentence, struct misuse_place earlier, const char *caption)
{
	struct stack here;

	stack_capture(&here);
	misuse_report(&(struct misuse){ sentence, { earlier, { caption, &here } } });
}
