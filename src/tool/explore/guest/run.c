/* Starts `shadownic vm` on a fabric of its own, collects its output, and waits for it to end. */
#include "tool/explore/guest/run.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/log.h"
#include "tool/common/child.h"
#include "tool/common/environment.h"
#include "tool/explore/guest/command.h"
#include "tool/explore/guest/report.h"
#include "tool/explore/run/output.h"
#include "util/clock.h"

enum {
	GRACE_MS = 5000 /* after SIGTERM */
};

struct boot {
	const struct run_order *order;
	char folder[PATH_MAX];
	const char *report;
	struct output output;
	int signals; /* a signalfd for SIGCHLD and SIGTERM */
	pid_t pid;
	bool is_interrupted;
};

static const char *time_text(uint64_t ns)
{
	return arena_format("%" PRIu64 "ms", (ns + NS_PER_MS - 1) / NS_PER_MS);
}

/* The driver waits 30 s for a command, so a task that is behind several only seems to be stuck. */
static const char **command_for(const struct boot *boot)
{
	const struct run_order *order = boot->order;
	unsigned factor = order->purpose == RUN_CONFIRMATION ? CONFIRMATION_FACTOR : 1;
	const char *options[] = { "--report",
		                  boot->report,
		                  "--timeout",
		                  time_text(factor * order->timeout_ns),
		                  "--stuck-after",
		                  time_text(factor * order->config->guest->stuck_after_ns),
		                  NULL };

	return guest_command(order->config, options, order->rules);
}

static _Noreturn void become_vm(const struct boot *boot)
{
	sigset_t none;

	prctl(PR_SET_PDEATHSIG, SIGTERM);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	inheritance_apply(&boot->order->config->inheritance, false, boot->output.write_end);
	_exit(child_exec((char **)command_for(boot)));
}

static int start(struct boot *boot)
{
	int error = environment_set(VARIABLE_FABRIC, boot->folder);
	sigset_t signals;

	if (!error)
		error = output_open(&boot->output, boot->order->config->wrong_output);
	if (error)
		return error;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGTERM);
	boot->report = arena_format("%s/report.json", boot->folder);
	boot->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	boot->pid = boot->signals < 0 ? -1 : fork();
	if (boot->pid == 0)
		become_vm(boot);
	return boot->pid < 0 ? errno : 0;
}

/* vm keeps its own time limit. Returns its wait status. */
static int await_end(struct boot *boot)
{
	struct pollfd sources[] = { { .fd = boot->output.read_end, .events = POLLIN },
		                    { .fd = boot->signals, .events = POLLIN } };
	struct signalfd_siginfo signal;
	int status = 0;

	while (waitpid(boot->pid, &status, WNOHANG) == 0) {
		if (poll(sources, ARRAY_SIZE(sources), boot->is_interrupted ? GRACE_MS : -1) == 0)
			kill(boot->pid, SIGKILL);
		output_read(&boot->output);
		if (read(boot->signals, &signal, sizeof(signal)) > 0 &&
		    signal.ssi_signo == SIGTERM && !boot->is_interrupted) {
			boot->is_interrupted = true;
			kill(boot->pid, SIGTERM);
		}
	}
	return status;
}

bool guest_run(const struct run_order *order, struct outcome *outcome)
{
	static struct boot boot;
	uint64_t start_ns = clock_now_ns();

	boot.order = order;

	int error = run_create_fabric(boot.folder);
	bool has_fabric = !error;

	if (!error)
		error = start(&boot);
	if (error) {
		log_line("cannot start a run: %s", strerror(error));
	} else {
		outcome->wait_status = await_end(&boot);
		outcome->has_status = outcome->is_traced = true;
		outcome->duration_ns = outcome->total_ns = clock_now_ns() - start_ns;
		output_finish(&boot.output);
		outcome->output = arena_text(boot.output.text);
		outcome->wrong_line = boot.output.matched_line;
		guest_report_read(boot.report, order, outcome);
	}
	if (has_fabric)
		remove_folder_tree(boot.folder);
	return !error && !boot.is_interrupted;
}
