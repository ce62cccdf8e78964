/*
 * The cleanup process of `run`. It is separate, since `run` may be killed too.
 *
 * A process with a peer on another host keeps its exit MADs in a file: the REJ, DREQ or DREP that
 * the kernel would send if it died. This process sends them when it does die. It also repairs a
 * --pcap file that a killed process left cut short.
 */
#include "tool/cli/cleanup.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "link/capture.h"
#include "link/udp/udp.h"
#include "os/log.h"

enum {
	POLL_PERIOD_MS = 50
};

bool cleanup_is_needed(const struct settings *settings)
{
	return settings->udp_device || settings->pcap;
}

static void send_over_udp(const struct exit_mad *exit_mads, size_t count, void *context)
{
	const struct settings *settings = context;
	struct capture capture;

	if (count == 0 || !settings->udp_device)
		return;

	bool captures = settings->pcap && capture_open(&capture, settings->pcap) == 0;

	udp_send_exit_mads(&settings->udp_device->gids[0], captures ? &capture : NULL, exit_mads,
	                   count);
	if (captures)
		capture_close(&capture);
}

static unsigned send_exit_mads(const struct cleanup *cleanup)
{
	return exit_mad_files_send(cleanup->exit_mads, send_over_udp, (void *)cleanup->settings);
}

/* Turns the --pcap pattern into a glob, in which %p matches any pid, and repairs each file. */
static void repair_captures(const char *pattern)
{
	char wildcard[3 * PATH_MAX];
	char *end = wildcard;
	glob_t files;

	if (!pattern || strlen(pattern) >= PATH_MAX)
		return;
	for (; *pattern; pattern++) {
		if (pattern[0] == '%' && pattern[1] == 'p') {
			end = stpcpy(end, "[0-9]*");
			pattern++;
			continue;
		}
		pattern += pattern[0] == '%' && pattern[1] == '%';
		if (strchr("*?[\\", *pattern))
			*end++ = '\\';
		*end++ = *pattern;
	}
	*end = '\0';
	if (glob(wildcard, GLOB_NOSORT, NULL, &files) == 0)
		for (size_t i = 0; i < files.gl_pathc; i++)
			capture_repair(files.gl_pathv[i]);
	globfree(&files);
}

/*
 * The cleanup process. It closes the run's descriptors, since their readers wait for end of file.
 */
static _Noreturn void run_cleanup_process(const struct cleanup *cleanup, int liveness_pipe)
{
	struct pollfd end = { .fd = STDIN_FILENO, .events = POLLIN };

	setsid();
	dup2(liveness_pipe, STDIN_FILENO);
	closefrom(STDOUT_FILENO);
	/* Reopen stdout and stderr on /dev/null. */
	(void)!open("/dev/null", O_WRONLY);
	(void)!dup(STDOUT_FILENO);
	while (poll(&end, 1, cleanup->settings->udp_device ? POLL_PERIOD_MS : -1) <= 0)
		send_exit_mads(cleanup);

	/* A killed `run` writes no byte to the pipe, and its program dies a moment after it. */
	bool was_killed = read(STDIN_FILENO, &(char){ 0 }, 1) <= 0;

	if (was_killed)
		(void)poll(NULL, 0, POLL_PERIOD_MS);
	while (send_exit_mads(cleanup))
		(void)poll(NULL, 0, POLL_PERIOD_MS);
	if (was_killed)
		repair_captures(cleanup->settings->pcap);
	remove_folder_tree(cleanup->exit_mads);
	_exit(0);
}

int cleanup_start(struct cleanup *cleanup, const struct environment *environment)
{
	int ends[2];

	errno = format_path(cleanup->exit_mads, "%s/exit-mads-XXXXXX", environment->fabric_folder);
	if (errno || !mkdtemp(cleanup->exit_mads) || pipe2(ends, O_CLOEXEC)) {
		log_line("cannot make a folder and a pipe in %s: %s", environment->fabric_folder,
		         strerror(errno));
		return EIO;
	}
	cleanup->settings = &environment->settings;
	cleanup->liveness_pipe = ends[1];

	/*
	 * Fork twice, so that `run` does not take the cleanup process for a daemon of the program.
	 */
	pid_t parent = fork();
	int status = 0;

	if (parent == 0) {
		pid_t orphan = fork();

		if (orphan == 0)
			run_cleanup_process(cleanup, ends[0]);
		_exit(orphan < 0);
	}
	close(ends[0]);
	if (parent > 0)
		waitpid(parent, &status, 0);
	if (parent > 0 && status == 0)
		return environment_set(VARIABLE_EXIT_MADS, cleanup->exit_mads);
	log_line("cannot start a process");
	return EAGAIN;
}

void cleanup_finish(struct cleanup *cleanup)
{
	if (!cleanup->settings)
		return;
	send_exit_mads(cleanup);
	repair_captures(cleanup->settings->pcap);
	(void)!write(cleanup->liveness_pipe, "", 1);
	close(cleanup->liveness_pipe);
}
