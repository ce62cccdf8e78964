/*
 * `shadownic sysfs`: shows the devices' files at a real path, for programs that the library cannot
 * redirect, such as those written in Go.
 */
#include "fabric/sysfs.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "fabric/sysfs_counters.h"
#include "os/log.h"
#include "tool/common/command.h"
#include "tool/common/environment.h"
#include "util/clock.h"

#define UPDATE_PERIOD_NS (250 * NS_PER_MS)

/* Replaces the link in one step, so that a reader always finds a tree. */
static int point_link(const char *link, const char *root)
{
	char target[PATH_MAX];
	char draft[PATH_MAX];

	if (format_path(target, "%s/sys", root) || format_path(draft, "%s.%d", link, getpid()))
		return ENAMETOOLONG;
	if (symlink(target, draft) != 0)
		return errno;

	int error = rename(draft, link) ? errno : 0;

	if (error)
		unlink(draft);
	return error;
}

/* The link is removed at the end, so that nobody goes on reading figures that no longer change. */
static int serve(const struct settings *settings, const char *healthy_root, const char *link)
{
	struct timespec period = timespec_of(UPDATE_PERIOD_NS);
	char shown[PATH_MAX] = "";
	char root[PATH_MAX];
	sigset_t stop_signals;
	int error = 0;

	sigemptyset(&stop_signals);
	sigaddset(&stop_signals, SIGINT);
	sigaddset(&stop_signals, SIGTERM);
	sigaddset(&stop_signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &stop_signals, NULL);
	do {
		sysfs_tree_now(settings, healthy_root, root);
		sysfs_update_counters(settings, root, NULL);
		if (strcmp(root, shown) != 0 && (error = point_link(link, root)) == 0)
			format_path(shown, "%s", root);
	} while (!error && sigtimedwait(&stop_signals, NULL, &period) < 0);
	if (error)
		log_line("cannot make the link %s: %s", link, strerror(error));
	if (shown[0])
		unlink(link);
	return error;
}

int command_sysfs(const struct options *options)
{
	const char *link = options->operands[0];
	struct environment environment = { 0 };
	char healthy_root[PATH_MAX];
	struct stat status;

	if (!link) {
		log_line("sysfs needs the path of the link that it is to make");
		return EXIT_OWN_FAILURE;
	}
	if (lstat(link, &status) == 0 && !S_ISLNK(status.st_mode)) {
		log_line("%s exists and is not a symbolic link, so it will not be replaced", link);
		return EXIT_OWN_FAILURE;
	}

	int error = environment_apply(&environment, options);

	if (!error)
		error = sysfs_tree(&environment.settings, healthy_root);
	if (!error)
		error = serve(&environment.settings, healthy_root, link);
	environment_free(&environment);
	return error ? EXIT_OWN_FAILURE : 0;
}
