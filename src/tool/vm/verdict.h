/* How a guest's run went: what became of its command, and what went wrong in its kernel. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "mana/mana.h"

enum {
	EXIT_KERNEL_FAILED = 123,
	EXIT_TIMED_OUT = 124, /* as for timeout(1) */
	MAX_FINDINGS = 16,
	STACK_TEXT_SIZE = 4096,
};

/* A warning lets the run go on. The others end it. */
enum kernel_finding_kind {
	KERNEL_WARNING,
	KERNEL_OOPS,
	KERNEL_STUCK,
	KERNEL_TIMEOUT,
};

struct kernel_finding {
	enum kernel_finding_kind kind;
	char title[320];
	char stack[STACK_TEXT_SIZE]; /* a line for each frame, innermost first */
	char owed[4096];             /* the lines of mana_print_owed() */
};

/* A kind of command or WR, and how often the guest used it. */
struct guest_place {
	char name[64];
	uint64_t count;
};

/* It has no pointers, since the process that runs the guest shares it with the one that reports. */
struct verdict {
	bool has_console; /* we boot the guest ourselves, and so can judge its kernel */
	bool has_command_started;
	bool has_command_ended;
	bool is_final; /* a finding has ended the run */
	int command_status;
	char kernel_release[80];
	unsigned finding_count;
	struct kernel_finding findings[MAX_FINDINGS];
	unsigned place_count;
	struct guest_place places[MANA_MAX_PLACES];
};

/* Adds a frame to a stack, if there is room. */
void stack_add_frame(char stack[STACK_TEXT_SIZE], const char *frame);

/* The innermost function that is in a module, or else the innermost of all. It may be empty. */
void stack_culprit(const char *stack, char *function, size_t size);

/* Notes what the device owes, and logs and keeps the finding. A repeated warning counts once. */
void verdict_add(struct verdict *verdict, struct mana *mana, enum kernel_finding_kind kind,
                 const char *title, const char *stack);

void verdict_note_places(struct verdict *verdict, struct mana *mana);

/* The exit status that the findings call for, or 0 if there are none. */
int verdict_status(const struct verdict *verdict);

/* The report's "guest", as a new reference. */
json_t *json_of_verdict(const struct verdict *verdict);
