/* `shadownic demo`: runs five commands on programs from examples/, which are installed with us. */
#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "tool/common/child.h"
#include "tool/common/memory.h"
#include "util/base.h"

/* The kinds that change the timing would make these steps several times as long. */
#define KINDS "cqe-error,qp-fatal,device-fatal,verb-fail"

static const struct step {
	const char *caption;
	const char *words[12];
	int status; /* the expected exit status */
} steps[] = {
	{ "RDMA writes between two processes, with no adapter, no kernel module and no root.",
	  { "shadownic", "run", "--", "./stream", "4096" },
	  0 },
	{ "The writer's device dies half way, and returns 50 ms later. The program survives.",
	  { "shadownic", "run", "--fault", "device-fatal,after=2048,for=50ms", "--", "./stream",
	    "4096" },
	  0 },
	{ "This program passes its test. explore tries four kinds of fault at each call site.",
	  { "shadownic", "explore", "--timeout", "1s", "--kinds", KINDS, "--", "./unacked_event" },
	  1 },
	{ "The fixed version acknowledges each event before it looks at the completions.",
	  { "shadownic", "explore", "--timeout", "1s", "--kinds", KINDS, "--",
	    "./unacked_event_fixed" },
	  0 },
	{ "These two processes have a race. explore finds it by pausing one where it matters.",
	  { "shadownic", "explore", "--timeout", "500ms", "--kinds", "pause", "--site",
	    "await_completion", "--", "./missed_wakeup" },
	  1 },
};

static int enter_examples(const char *command)
{
	char copy[PATH_MAX];
	char folder[PATH_MAX];

	format_path(copy, "%s", command);
	errno = format_path(folder, "%s/lib/shadownic", dirname(dirname(copy)));
	if (errno || chdir(folder)) {
		log_line("cannot find the demo's programs in %s: %s", folder, strerror(errno));
		return ENOENT;
	}
	printf("$ cd %s\n", folder);
	return 0;
}

/* Rules and settings from an enclosing job would change the demo's results. */
static void forget_settings(void)
{
	for (char **variable = environ; *variable;) {
		char *name = memory_or_exit(strndup(*variable, strcspn(*variable, "=")));

		if (strncmp(name, "SHADOWNIC_", strlen("SHADOWNIC_")) != 0 || !getenv(name) ||
		    unsetenv(name))
			variable++;
		free(name);
	}
}

/* Returns a wait status. */
static int run_step(const char *command, const struct step *step)
{
	int status = W_EXITCODE(EXIT_OWN_FAILURE, 0);

	printf("\n%d. %s\n$", (int)(step - steps) + 1, step->caption);
	for (const char *const *word = step->words; *word; word++)
		printf(" %s", *word);
	printf("\n");
	(void)fflush(stdout);

	pid_t child = fork();

	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		execv(command, (char **)step->words);
		_exit(EXIT_CANNOT_EXECUTE);
	}
	if (child > 0)
		waitpid(child, &status, 0);
	return status;
}

int command_demo(const struct options *options)
{
	char command[PATH_MAX];

	if (!realpath("/proc/self/exe", command)) {
		log_line("cannot find my own path through /proc/self/exe: %s", strerror(errno));
		return EXIT_OWN_FAILURE;
	}
	if (enter_examples(command))
		return EXIT_OWN_FAILURE;
	forget_settings();
	(void)signal(SIGCHLD, SIG_DFL);
	for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++) {
		int status = run_step(command, step);

		if (WIFSIGNALED(status))
			return child_propagate_exit(status);
		if (WEXITSTATUS(status) != step->status) {
			log_line("that should have ended with status %d, not %d", step->status,
			         WEXITSTATUS(status));
			return EXIT_OWN_FAILURE;
		}
	}
	printf("\nNow try your own test: shadownic explore --html explore.html -- ./my_test\n");
	return 0;
}
