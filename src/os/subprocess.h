/* Running a command inside someone else's process. */
#pragma once

enum {
	SUBPROCESS_TIMED_OUT = 126,
	SUBPROCESS_FAILED = 127,
};

/*
 * Runs it with no environment and none of the program's descriptors but the standard streams. The
 * program sees no child and no SIGCHLD. Returns its exit status, or one of the above.
 */
int subprocess_run(char **arguments, unsigned limit_s);
