/*
 * Follows the guest's tasks that are in uninterruptible sleep, from the scans that its init makes.
 * The kernel's own detector is not in every build, and misses a task that wakes only to sleep
 * again, as cm_destroy_id() does.
 */
#pragma once

#include "tool/vm/verdict.h"

enum {
	MAX_BLOCKED_TASKS = 64 /* any others are followed once there is room */
};

struct blocked_task {
	uint64_t id;
	uint64_t switches;
	uint64_t first_switches;
	uint64_t blocked_ns; /* for how long it has been seen with this stack */
	char name[64];
	char stack[STACK_TEXT_SIZE];
};

struct task_scan {
	struct blocked_task tasks[MAX_BLOCKED_TASKS];
	unsigned count;
};

struct blocked_tasks {
	struct task_scan last;
	struct task_scan next;
	struct blocked_task *described; /* the task in `next` that frames are for, or NULL */
	uint64_t last_scan_ns;
};

/* A scan is these calls in turn, with the lines of guest/init. */
void blocked_begin_scan(struct blocked_tasks *blocked);
void blocked_take_task(struct blocked_tasks *blocked, char *text);
void blocked_take_frame(struct blocked_tasks *blocked, const char *text);
void blocked_end_scan(struct blocked_tasks *blocked, uint64_t now_ns);

bool blocked_has_stuck_task(const struct blocked_tasks *blocked, uint64_t limit_ns);

/* Adds a finding for each task that has been blocked for at least that long. */
void blocked_report(const struct blocked_tasks *blocked, uint64_t least_ns,
                    enum kernel_finding_kind kind, struct verdict *verdict, struct mana *mana);
