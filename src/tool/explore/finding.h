/* An observation with the fault that led to it: a finding, a note, or a wait for a silent peer. */
#pragma once

#include "tool/explore/outcome.h"

/* Where a trial's last fault fired. */
struct fault_location {
	const char *program;
	const char *command_line;
	const char *verb;
	uint64_t use; /* from 1 */
	uint64_t uses;
	struct frame_list frames;
};

struct finding {
	struct observation observation;
	bool is_unconfirmed;
	bool is_known;
	bool is_setup_leak; /* a control verb failed, and the set-up left its objects behind */
	const char *rules;  /* NULL for no fault */
	bool is_strict_only;
	const struct fault_location *location; /* may be NULL */
	const char *replay;
	const char *output; /* its last lines */
	bool has_status;    /* of the test */
	int wait_status;
	unsigned runs;
};

struct finding_list {
	struct finding **at;
	unsigned count;
};

enum finding_list_name {
	LIST_FINDINGS,
	LIST_WAITING,
	LIST_NOTES,
	LIST_COUNT,
};

/* NULL if the list has none with that id. */
struct finding *finding_list_find(const struct finding_list *list, const char *id);
