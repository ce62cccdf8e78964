/* What the processes of a replay did around a finding, as a few dozen rows in lanes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct observation;
struct run_state;

enum row_kind {
	ROW_CALL, /* a control verb, an empty poll or an arming */
	ROW_POST,
	ROW_COMPLETION,
	ROW_STATE,
	ROW_EVENT,
	ROW_ERROR,
	ROW_FAULT,
	ROW_LOST, /* the post of a WR that never came back */
	ROW_END,  /* how a process or a queue was left */
	ROW_FINDING,
	ROW_GAP, /* it stands for the steps that are left out, and is in no lane */
	ROW_KIND_COUNT,
};

extern const char *const row_kind_names[ROW_KIND_COUNT];

/* A process's own lane comes first, and those of its QPs and SRQs follow it. */
struct timeline_lane {
	const char *program;
	pid_t pid;
	const char *queue; /* such as "QP 1028"; NULL for the process's own */
	uint32_t peer_qpn; /* 0 for none */
};

struct timeline_row {
	enum row_kind kind;
	unsigned lane;
	bool has_time;
	int64_t time_ns; /* from the last rule's first firing, or else from the first step */
	const char *text;
};

struct timeline {
	struct timeline_lane *lanes;
	unsigned lane_count;
	struct timeline_row *rows;
	unsigned row_count;
	unsigned processes_omitted;
};

/* For a run that has ended. It is in the arena, or NULL if no process has recorded a step. */
const struct timeline *timeline_of(const struct run_state *run_state,
                                   const struct observation *observation);
