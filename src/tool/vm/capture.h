/* Runs a program to its end, and keeps what it printed. */
#pragma once

struct capture {
	int status; /* as a shell gives it */
	char *output;
	char *errors;
};

/* Returns 0, or an errno if the program could not be run. Call capture_free() either way. */
int capture_run(struct capture *capture, char *const *arguments);
void capture_free(struct capture *capture);
