/* Compares each scan of the guest's blocked tasks with the one before. */
#include "tool/vm/blocked.h"

#include <inttypes.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"

/* A longer gap between scans means that the guest itself was not running. */
#define MAX_SCAN_GAP_NS (4 * NS_PER_S)
/* A task that wakes more often than this is working through many waits. */
#define MIN_SLEEP_NS (5 * NS_PER_S)

void blocked_begin_scan(struct blocked_tasks *blocked)
{
	blocked->next.count = 0;
	blocked->described = NULL;
}

/* The text is: ID SWITCHES NAME */
void blocked_take_task(struct blocked_tasks *blocked, char *text)
{
	struct blocked_task task = { 0 };
	const char *id = strsep(&text, " ");
	const char *switches = strsep(&text, " ");

	blocked->described = NULL;
	if (!text || !text_to_number(id, UINT64_MAX, &task.id) ||
	    !text_to_number(switches, UINT64_MAX, &task.switches) ||
	    blocked->next.count == MAX_BLOCKED_TASKS)
		return;
	task.first_switches = task.switches;
	(void)snprintf(task.name, sizeof(task.name), "%s", text);
	blocked->described = &blocked->next.tasks[blocked->next.count++];
	*blocked->described = task;
}

void blocked_take_frame(struct blocked_tasks *blocked, const char *text)
{
	if (blocked->described)
		stack_add_frame(blocked->described->stack, text);
}

static void carry_over(struct blocked_task *task, const struct blocked_task *before,
                       uint64_t gap_ns)
{
	uint64_t blocked_ns = before->blocked_ns + gap_ns;

	if (task->id != before->id || strcmp(task->stack, before->stack) != 0 ||
	    task->switches - before->first_switches > 1 + blocked_ns / MIN_SLEEP_NS)
		return;
	task->blocked_ns = blocked_ns;
	task->first_switches = before->first_switches;
}

void blocked_end_scan(struct blocked_tasks *blocked, uint64_t now_ns)
{
	uint64_t gap_ns = min_u64(now_ns - blocked->last_scan_ns, MAX_SCAN_GAP_NS);

	for (unsigned i = 0; i < blocked->next.count; i++)
		for (unsigned j = 0; j < blocked->last.count; j++)
			carry_over(&blocked->next.tasks[i], &blocked->last.tasks[j], gap_ns);
	blocked->last = blocked->next;
	blocked->last_scan_ns = now_ns;
	blocked_begin_scan(blocked);
}

bool blocked_has_stuck_task(const struct blocked_tasks *blocked, uint64_t limit_ns)
{
	for (unsigned i = 0; i < blocked->last.count; i++)
		if (blocked->last.tasks[i].blocked_ns >= limit_ns)
			return true;
	return false;
}

void blocked_report(const struct blocked_tasks *blocked, uint64_t least_ns,
                    enum kernel_finding_kind kind, struct verdict *verdict, struct mana *mana)
{
	for (unsigned i = 0; i < blocked->last.count; i++) {
		const struct blocked_task *task = &blocked->last.tasks[i];
		char function[128];
		char title[256];

		if (task->blocked_ns < least_ns)
			continue;
		stack_culprit(task->stack, function, sizeof(function));
		(void)snprintf(title, sizeof(title), "%s has been blocked%s%s for %" PRIu64 " s",
		               task->name, *function ? " in " : "", function,
		               task->blocked_ns / NS_PER_S);
		verdict_add(verdict, mana, kind, title, task->stack);
	}
}
