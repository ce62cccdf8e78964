/*
 * Passes on the command's output, reads the console, and follows what the guest's init says.
 *
 * The command's end is not yet a pass. Init kills what is left, and a task may hang in the kernel
 * on its way out. So the run goes on until no task is blocked.
 */
#include "tool/vm/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tool/common/memory.h"
#include "tool/vm/blocked.h"
#include "tool/vm/console.h"
#include "tool/vm/lines.h"
#include "tool/vm/requests.h"
#include "util/clock.h"

enum {
	POLL_MS = 200,
	QUIET_SCANS_TO_PASS = 2,
	MAX_LAST_READS = 64,
	TAINT_WARNING = 1 << 9,
};

struct supervisor {
	struct guest *guest;
	const struct vm_config *config;
	struct verdict *verdict;
	struct mana *mana;
	int copies[PORT_COUNT]; /* where each port's bytes go, or -1 */
	struct line_buffer lines[PORT_COUNT];
	struct console console;
	struct blocked_tasks blocked;
	unsigned quiet_scans; /* in a row since the command ended, with no task blocked */
	bool is_tainted_by_warning;
	bool has_qemu_ended;
	int failure; /* an exit status, once a failure that is no finding has been logged */
};

static void take_scan(struct supervisor *supervisor, const char *taint_text)
{
	struct blocked_tasks *blocked = &supervisor->blocked;
	uint64_t limit_ns = supervisor->config->stuck_after_ns;
	uint64_t taint = 0;

	text_to_number(taint_text, UINT64_MAX, &taint);
	supervisor->is_tainted_by_warning = taint & TAINT_WARNING;
	blocked_end_scan(blocked, clock_now_ns());
	if (supervisor->verdict->has_command_ended)
		supervisor->quiet_scans = blocked->last.count ? 0 : supervisor->quiet_scans + 1;
	/* Tasks that blocked a little later are likely to be part of the same hang. */
	if (!supervisor->verdict->is_final && blocked_has_stuck_task(blocked, limit_ns))
		blocked_report(blocked, limit_ns / 2, KERNEL_STUCK, supervisor->verdict,
		               supervisor->mana);
}

static void take_control_line(struct supervisor *supervisor, char *line)
{
	struct verdict *verdict = supervisor->verdict;
	uint64_t status;
	char *rest;

	if (strcmp(line, "scan") == 0) {
		blocked_begin_scan(&supervisor->blocked);
	} else if ((rest = line_after(line, "task "))) {
		blocked_take_task(&supervisor->blocked, rest);
	} else if ((rest = line_after(line, "frame "))) {
		blocked_take_frame(&supervisor->blocked, rest);
	} else if ((rest = line_after(line, "scanned "))) {
		take_scan(supervisor, rest);
	} else if ((rest = line_after(line, "request "))) {
		request_answer(rest, supervisor->guest->ports[PORT_CONTROL]);
	} else if ((rest = line_after(line, "kernel "))) {
		(void)snprintf(verdict->kernel_release, sizeof(verdict->kernel_release), "%s",
		               rest);
	} else if (strcmp(line, "started") == 0) {
		verdict->has_command_started = true;
	} else if ((rest = line_after(line, "ended ")) &&
	           text_to_number(rest, UINT8_MAX, &status)) {
		verdict->command_status = (int)status;
		verdict->has_command_ended = true;
	} else if (strcmp(line, "missing") == 0) {
		log_line("cannot run '%s': the guest has no such executable file",
		         supervisor->config->options->operands[0]);
		supervisor->failure = EXIT_NOT_FOUND;
	} else if ((rest = line_after(line, "failed "))) {
		log_line("%s; the console ends with:", rest);
		console_log_last_lines(&supervisor->console);
		supervisor->failure = EXIT_OWN_FAILURE;
	}
}

static void copy_out(struct supervisor *supervisor, enum port port, const char *bytes,
                     size_t length)
{
	int fd = supervisor->copies[port];

	while (fd >= 0 && length) {
		ssize_t written = write(fd, bytes, length);

		if (written >= 0) {
			bytes += written;
			length -= (size_t)written;
		} else if (errno == EAGAIN) {
			(void)poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, -1);
		} else {
			log_line("cannot write the guest's %s: %s",
			         port == PORT_CONSOLE ? "console" : "output", strerror(errno));
			supervisor->failure = EXIT_OWN_FAILURE;
			supervisor->copies[port] = fd = -1;
		}
	}
}

/* Returns whether the port had anything. */
static bool read_port(struct supervisor *supervisor, enum port port)
{
	char bytes[1 << 16];
	ssize_t length = recv(supervisor->guest->ports[port], bytes, sizeof(bytes), MSG_DONTWAIT);
	const char *next = bytes;

	if (length <= 0) {
		supervisor->has_qemu_ended |= length == 0 || errno != EAGAIN;
		return false;
	}
	copy_out(supervisor, port, bytes, (size_t)length);
	if (port == PORT_STDOUT || port == PORT_STDERR)
		return true;
	for (char *line;
	     (line = line_buffer_take(&supervisor->lines[port], &next, bytes + length));) {
		if (port == PORT_CONSOLE)
			console_take_line(&supervisor->console, line);
		else
			take_control_line(supervisor, line);
	}
	return true;
}

/* Returns whether any port had anything. */
static bool read_ports(struct supervisor *supervisor, int wait_ms)
{
	struct pollfd fds[PORT_COUNT];
	bool has_read = false;

	for (int i = 0; i < PORT_COUNT; i++)
		fds[i] = (struct pollfd){ supervisor->guest->ports[i], POLLIN, 0 };
	(void)poll(fds, PORT_COUNT, wait_ms);
	for (int i = 0; i < PORT_COUNT; i++)
		has_read |= fds[i].revents && read_port(supervisor, (enum port)i);
	return has_read;
}

static bool is_over(const struct supervisor *supervisor)
{
	return supervisor->failure || supervisor->has_qemu_ended || supervisor->verdict->is_final ||
	       supervisor->quiet_scans >= QUIET_SCANS_TO_PASS ||
	       supervisor->guest->transport->has_failed;
}

static void report_timeout(struct supervisor *supervisor)
{
	struct verdict *verdict = supervisor->verdict;
	const char *what = verdict->has_command_ended     ? "tasks were still blocked"
	                   : verdict->has_command_started ? "the command had not ended"
	                                                  : "the command had not started";
	char title[128];

	(void)snprintf(title, sizeof(title), "%s after %g s", what,
	               (double)supervisor->config->timeout_ns / NS_PER_S);
	verdict_add(verdict, supervisor->mana, KERNEL_TIMEOUT, title, "");
	blocked_report(&supervisor->blocked, 0, KERNEL_TIMEOUT, verdict, supervisor->mana);
	if (!verdict->has_command_started)
		console_log_last_lines(&supervisor->console);
}

static void report_early_end(struct supervisor *supervisor)
{
	int wait_status = qemu_wait(&supervisor->guest->qemu);

	log_line("QEMU ended early, %s %d; the console ends with:",
	         WIFSIGNALED(wait_status) ? "by signal" : "with status",
	         WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
	console_log_last_lines(&supervisor->console);
}

static int conclude(struct supervisor *supervisor)
{
	struct verdict *verdict = supervisor->verdict;
	bool is_complete = supervisor->quiet_scans >= QUIET_SCANS_TO_PASS;

	console_finish(&supervisor->console);
	if (supervisor->is_tainted_by_warning && !verdict->finding_count)
		verdict_add(verdict, supervisor->mana, KERNEL_WARNING,
		            "the kernel gave a warning that its console did not show", "");
	if (supervisor->guest->transport->has_failed)
		supervisor->failure = EXIT_OWN_FAILURE;
	if (!is_over(supervisor)) {
		report_timeout(supervisor);
	} else if (!is_complete && !supervisor->failure && !verdict->is_final) {
		report_early_end(supervisor);
		supervisor->failure = EXIT_OWN_FAILURE;
	}
	if (verdict->finding_count)
		return verdict_status(verdict);
	verdict->has_command_ended &= !supervisor->failure;
	return supervisor->failure ? supervisor->failure : verdict->command_status;
}

static int watch(struct supervisor *supervisor)
{
	uint64_t start_ns = clock_now_ns();

	while (!is_over(supervisor) && clock_now_ns() - start_ns < supervisor->config->timeout_ns)
		read_ports(supervisor, POLL_MS);
	for (int i = 0; i < MAX_LAST_READS && read_ports(supervisor, 0); i++)
		continue;
	return conclude(supervisor);
}

int supervise_guest(struct guest *guest, const struct vm_config *config, struct verdict *verdict)
{
	const char *path = config->options->for_vm[VM_CONSOLE];
	int console =
		path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666) : -1;

	if (path && console < 0) {
		log_line("cannot write %.512s: %s", path, strerror(errno));
		return EXIT_OWN_FAILURE;
	}

	struct supervisor *supervisor = memory_or_exit(calloc(1, sizeof(*supervisor)));

	supervisor->guest = guest;
	supervisor->config = config;
	supervisor->verdict = supervisor->console.verdict = verdict;
	supervisor->mana = supervisor->console.mana = guest->transport->mana;
	supervisor->copies[PORT_CONSOLE] = console;
	supervisor->copies[PORT_STDOUT] = STDOUT_FILENO;
	supervisor->copies[PORT_STDERR] = STDERR_FILENO;
	supervisor->copies[PORT_CONTROL] = -1;

	int status = watch(supervisor);

	verdict_note_places(verdict, supervisor->mana);
	free(supervisor);
	if (console >= 0)
		close(console);
	return status;
}
