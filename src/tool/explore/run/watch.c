/*
 * Follows a run's processes: their signals, their output, and whether they make progress.
 *
 * Times are on the run's own clock, which starts at 0 and stops while threads wait for a CPU, so
 * that a busy machine causes no false hang. A daemon is a process that runs until it is stopped.
 * In a recorded time 0 means never, so an event at 0 is recorded as 1.
 */
#include "tool/explore/run/watch.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "control/channel.h"
#include "tool/explore/judge/judges.h"
#include "tool/explore/run/stuck.h"

#define TICK_NS (10 * NS_PER_MS)
/* A daemon that is still busy this long after it was to stop has work of its own. */
#define BUSY_DAEMON_NS (300 * NS_PER_MS)

enum {
	/* Time spent waiting for a CPU may stretch a run to this many times its length. */
	MAX_STRETCH = 6,
};

int watch_open(struct watch *watch)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGTERM);
	watch->signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	watch->ticked_ns = watch->run_state.start_ns = clock_now_ns();
	if (watch->signal_fd < 0)
		return errno;
	return output_open(&watch->output, watch->run_state.order->config->wrong_output);
}

/*
 * A script stops its server as soon as the client ends, which would hide a hang in the server. So
 * the signal waits until the server is idle. A clean run waits too, to learn what idle looks like.
 */
static bool defers_stop(struct watch *watch, pid_t pid)
{
	const struct process_info *process = run_state_find(&watch->run_state, pid);

	if (!process || watch->run_state.is_stopping_servers)
		return false;
	return watch->run_state.order->purpose == RUN_CLEAN ||
	       (process->role && process->role->is_daemon && process->has_seen_error);
}

static void handle_signal(struct watch *watch, struct traced_thread *thread)
{
	struct run_state *run_state = &watch->run_state;
	pid_t tid = thread->tid;
	pid_t pid = tracer_pid_of(thread);
	bool is_test_stop = thread->has_stop_request && !run_state->is_stopping_servers;

	if (!watch->is_ending)
		run_state_read(run_state);
	if (!watch->is_ending && thread->has_fatal_signal) {
		judge_fatal_signal(run_state, tid);
	} else if (!watch->is_ending && defers_stop(watch, pid)) {
		tracer_defer(&run_state->tracer, thread);
		watch->deferred_ns = max_u64(watch->now_ns, 1);
		return;
	}
	if (is_test_stop)
		tracer_process(&run_state->tracer, pid)->is_stopped_at_once = true;
	tracer_release(&run_state->tracer, tid);
}

void watch_serve(struct watch *watch)
{
	struct pollfd sources[] = { { .fd = watch->signal_fd, .events = POLLIN },
		                    { .fd = watch->output.read_end, .events = POLLIN } };
	struct tracer *tracer = &watch->run_state.tracer;
	struct signalfd_siginfo signal;

	poll(sources, ARRAY_SIZE(sources), TICK_NS / NS_PER_MS);
	while (sources[0].revents && read(watch->signal_fd, &signal, sizeof(signal)) > 0)
		watch->is_interrupted |= signal.ssi_signo == SIGTERM;
	if (sources[1].revents)
		output_read(&watch->output);
	tracer_serve(tracer);
	for (struct traced_thread *thread; (thread = tracer_signalled_thread(tracer));)
		handle_signal(watch, thread);
}

/* `activity` is a checksum of all that counts as progress: only a change in it has a meaning. */
static void note_activity(struct watch *watch)
{
	const struct run_state *run_state = &watch->run_state;
	uint64_t activity = run_state->last_fired_ns + run_state->healed_ns;
	uint64_t successes = 0;

	for_each_process(process, run_state) {
		successes += process->successes;
		activity += process->successes + process->call_log.last_control_ns +
		            !!process->last_notified_ns + 2 * process->is_alive +
		            4 * process->is_asked_to_stop;
	}
	if (successes != watch->successes)
		watch->advanced_ns = watch->now_ns;
	if (activity != watch->activity) {
		stuck_note_activity(watch);
		watch->changed_ns = watch->now_ns;
	}
	watch->successes = successes;
	watch->activity = activity;
}

void watch_tick(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	uint64_t previous_ns = watch->ticked_ns;

	watch->starved_ns += tracer_starvation_ns(&run_state->tracer);
	watch->ticked_ns = clock_now_ns();

	uint64_t elapsed_ns = watch->ticked_ns - run_state->start_ns;

	watch->now_ns = max_u64(max_u64(watch->now_ns, elapsed_ns / MAX_STRETCH),
	                        elapsed_ns - min_u64(watch->starved_ns, elapsed_ns));
	run_state_read(run_state);
	note_activity(watch);
	if (run_state->last_fired_ns &&
	    (!watch->fired_ns || run_state->last_fired_ns > previous_ns))
		watch->fired_ns = max_u64(watch->now_ns, 1);
	if (watch->test && !watch->ended_ns &&
	    tracer_process(&run_state->tracer, watch->test)->has_ended) {
		watch->ended_ns = max_u64(watch->now_ns, 1);
		if (!run_state->test_end_ns)
			run_state->test_end_ns = watch->ticked_ns;
	}
}

bool watch_daemons_are_idle(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	uint64_t waited_ns = watch->now_ns - max_u64(watch->deferred_ns, watch->phase_ns);

	if (watch_quiet_ns(watch) < SETTLED_NS && waited_ns < BUSY_DAEMON_NS)
		return false;
	if (run_state->order->purpose == RUN_CLEAN) {
		judge_learn_idle_points(run_state, watch->deferred_ns != 0);
		return true;
	}
	if (watch->now_ns - watch->advanced_ns < SETTLED_NS)
		return true;
	if (watch->now_ns < watch->next_idle_check_ns)
		return false;

	bool are_idle = !judge_has_stuck_daemon(run_state);

	watch->next_idle_check_ns = are_idle ? 0 : watch->now_ns + max_u64(waited_ns, SETTLED_NS);
	return are_idle;
}

static void deliver_stop_requests(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;

	if (!watch->deferred_ns || !watch_daemons_are_idle(watch))
		return;
	for_each_process(process, run_state)
		tracer_deliver_deferred(tracer_process(&run_state->tracer, process->call_log.pid));
	watch->deferred_ns = 0;
}

/* Once the test has ended, any process that ends may be the one that the run is waiting for. */
static bool is_time_to_tick(struct watch *watch, unsigned endings)
{
	struct tracer *tracer = &watch->run_state.tracer;

	return clock_now_ns() - watch->ticked_ns >= TICK_NS ||
	       (tracer->endings != endings && watch->test &&
	        tracer_process(tracer, watch->test)->has_ended);
}

bool watch_until(struct watch *watch, bool (*is_done)(struct watch *watch))
{
	struct outcome *outcome = watch->run_state.outcome;

	watch->phase_ns = watch->now_ns;
	stuck_restart(watch);
	while (!watch->is_interrupted && !outcome->is_stuck) {
		unsigned endings = watch->run_state.tracer.endings;

		if (is_done(watch))
			return true;
		deliver_stop_requests(watch);
		if (stuck_check(watch))
			break;
		do
			watch_serve(watch);
		while (!is_time_to_tick(watch, endings));
		watch_tick(watch);
	}
	return false;
}

/* A child asks, since the processes may need their tracer before they can answer. */
void watch_heal(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;

	run_state->healed_ns = clock_now_ns();
	watch->healer = tracer_fork(&run_state->tracer);
	if (watch->healer != 0)
		return;
	dup2(watch->output.write_end, STDERR_FILENO);
	host_faults_heal(run_state->folder, NULL);
	control_ask_all(run_state->folder, 0, CONTROL_HEAL, NULL);
	_exit(0);
}
