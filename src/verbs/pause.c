/*
 * Makes a thread sleep in a verb for a `pause` fault rule, on entry or with `when=after` as the
 * verb returns. The devices and the peers go on meanwhile.
 */
#include "verbs/pause.h"

#include <errno.h>

#include "runtime/process.h"
#include "util/clock.h"
#include "util/lock.h"
#include "verbs/deferred.h"

/*
 * The pauses that are due as a verb returns. Verbs form three groups (data path, ibv_modify_qp and
 * rdma_cm), and each has its own, because an rdma_cm call may call ibv_modify_qp.
 */
static _Thread_local struct pending_pause {
	struct faults *faults;
	uint64_t duration_ns; /* 0 for none */
} pending_pauses[VERB_RETURN_COUNT];

/*
 * Runs the devices before the sleep, to release delayed completions. Runs them after it too, so
 * that what arrived meanwhile has been handled even if the progress thread got no CPU.
 */
static void pause_thread(struct faults *faults, uint64_t duration_ns)
{
	int saved_errno = errno;
	int cancel = cancel_disable();
	struct timespec end = timespec_of(faults_begin_pause(faults, duration_ns));

	process_sync_devices();
	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR)
		continue;
	process_sync_devices();
	cancel_restore(cancel);
	errno = saved_errno;
}

void apply_pause_rule(struct faults *faults, const struct fault_rule *rule)
{
	enum fault_verb_return_group group = fault_verb_return_group(rule->verb);

	if (!rule->pauses_after) {
		pause_thread(faults, rule->by_ns);
		return;
	}
	pending_pauses[group].faults = faults;
	pending_pauses[group].duration_ns += rule->by_ns;
	if (group == VERB_RETURN_DATA_PATH)
		data_path.has_end_work = true;
}

void apply_pause_rule_on_return(enum fault_verb_return_group group)
{
	struct pending_pause pending = pending_pauses[group];

	if (!pending.duration_ns)
		return;
	pending_pauses[group].duration_ns = 0;
	pause_thread(pending.faults, pending.duration_ns);
}
