/* How far explore has got, on stderr: a bar on a terminal, and a line now and then elsewhere. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
	unsigned total;
	unsigned done;
	unsigned findings;
	uint64_t replay_ns; /* spent on replays, which say little about the time left */
	bool is_replaying;
	uint64_t deadline_ns;

	bool is_terminal;
	bool is_drawn;
	uint64_t start_ns;
	uint64_t shown_ns;
};

void progress_start(struct progress *progress, unsigned findings, uint64_t deadline_ns);

/* Shows it, if that is due. */
void progress_tick(void *progress);

/* Takes the bar off the screen, so that a line can be printed. */
void progress_clear(struct progress *progress);
