/*
 * Shows on stderr how far explore has got: a bar on a terminal, and otherwise a line now and then.
 */
#include "tool/explore/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "diag/explain.h"
#include "os/log.h"
#include "util/base.h"
#include "util/clock.h"

#define REDRAW_NS (100 * NS_PER_MS)
#define LINE_NS (10 * NS_PER_S)

enum {
	BAR_WIDTH = 20
};

void progress_start(struct progress *progress, unsigned findings, uint64_t deadline_ns)
{
	const char *terminal = getenv("TERM");

	*progress = (struct progress){
		.findings = findings,
		.deadline_ns = deadline_ns,
		.is_terminal =
			isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
		.start_ns = clock_now_ns(),
		.shown_ns = clock_now_ns(),
	};
}

static void describe(const struct progress *progress, char *text, size_t size)
{
	uint64_t spent_ns = progress->shown_ns - progress->start_ns - progress->replay_ns;
	uint64_t left_ns =
		spent_ns / max_u32(progress->done, 1) * (progress->total - progress->done);
	uint64_t budget_ns =
		progress->deadline_ns - min_u64(progress->shown_ns, progress->deadline_ns);
	unsigned left_s = (unsigned)(min_u64(left_ns, budget_ns) / NS_PER_S) + 1;
	char left[32] = "confirming one";

	if (!progress->is_replaying)
		(void)snprintf(left, sizeof(left), "%u:%02u left", left_s / 60, left_s % 60);
	(void)snprintf(text, size, "%u of %u runs, %u finding%s, %s", progress->done,
	               progress->total, progress->findings, plural(progress->findings), left);
}

void progress_tick(void *context)
{
	struct progress *progress = context;
	struct winsize screen = { 0 };
	char status[96];
	char line[160];

	if (clock_now_ns() - progress->shown_ns < (progress->is_terminal ? REDRAW_NS : LINE_NS))
		return;
	progress->shown_ns = clock_now_ns();
	describe(progress, status, sizeof(status));
	if (!progress->is_terminal) {
		log_line("%s", status);
		return;
	}
	(void)snprintf(line, sizeof(line), "[%*s] %s", BAR_WIDTH, "", status);
	memset(line + 1, '#', (size_t)BAR_WIDTH * progress->done / max_u32(progress->total, 1));
	ioctl(STDERR_FILENO, TIOCGWINSZ, &screen);
	(void)fprintf(stderr, "\r%.*s\033[K", screen.ws_col ? screen.ws_col - 1 : 79, line);
	progress->is_drawn = true;
}

void progress_clear(struct progress *progress)
{
	if (progress->is_drawn)
		(void)fputs("\r\033[K", stderr);
	progress->is_drawn = false;
}
