/* What every run of the command inherits: the same standard input, and no descriptor of ours. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct inheritance {
	int input; /* a file with the standard input, or -1 for none */
	off_t input_start;
	int *descriptors; /* those that explore itself was started with */
	unsigned descriptor_count;
};

/* Call it before explore opens anything. */
void inheritance_note_descriptors(struct inheritance *inheritance);

/*
 * Copies the standard input, if it is a pipe, until it ends, falls silent or reaches a size limit.
 * Returns 0, or an errno after saying why.
 */
int inheritance_keep_input(struct inheritance *inheritance);

/* In a child that is about to execute. A server gets no input. */
void inheritance_apply(const struct inheritance *inheritance, bool gets_input, int output);
