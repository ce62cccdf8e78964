/* Where the program was when it called us. It needs no debug information, and names no line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	STACK_MAX_DEPTH = 24
};

/* Return addresses, innermost first. The call itself is at the byte before each. */
struct stack {
	unsigned depth;
	uintptr_t addresses[STACK_MAX_DEPTH];
};

struct stack_frame {
	const char *module; /* the file's path, valid for as long as it stays loaded */
	uintptr_t offset;   /* the address as that file has it, which is what addr2line takes */
};

/*
 * Leaves out the frames of the module that holds this code. It takes a few microseconds, and may
 * take the dynamic loader's lock, so call it with no lock held that a constructor could want.
 */
void stack_capture(struct stack *stack);

/* Returns false for an address in no module, such as generated code. */
bool stack_locate(uintptr_t address, struct stack_frame *frame);

/*
 * Hashes the modules' file names and the offsets. The result is the same in every run of one build,
 * and never 0.
 */
uint64_t stack_hash(const struct stack *stack);
