/* All that is known of a process's last moments, from which a timeline's rows are picked. */
#pragma once

#include "diag/timeline_file.h"
#include "tool/explore/run/run_state.h"
#include "tool/explore/timeline/timeline.h"

/* A step that the process recorded, a message of its diagnostic log, or how it was left. */
struct entry {
	const struct process_info *process;
	struct step step;              /* with `text`, only its time, object and number hold */
	const char *text;              /* NULL for a recorded step */
	const struct fault_rule *rule; /* of a fault, unless the program itself injected it */
	enum row_kind kind;
	bool has_time;        /* otherwise the time only gives its place in the order */
	unsigned order;       /* among entries of the same time */
	uint64_t overwritten; /* steps just before it that the ring had no room for */
	unsigned count;       /* how many like steps it stands for, or how often its rule fired */
	uint64_t last_value;
	bool is_shown;
};

struct entry_list {
	struct entry *at;
	unsigned count;
};

/* Adds the process's entries, in no particular order. Returns false if it has recorded no step. */
bool entries_add(struct entry_list *list, const struct run_state *run_state,
                 const struct process_info *process, const struct observation *observation);

/* The kind of row that a recorded step makes, and its words. */
enum row_kind step_kind(const struct step *step);
const char *entry_describe(const struct entry *entry);
