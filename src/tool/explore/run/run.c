#include "tool/explore/run/run.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "tool/common/environment.h"
#include "tool/common/memory.h"
#include "tool/explore/judge/observe.h"
#include "util/clock.h"

#define TICK_NS (10 * NS_PER_MS)
/* After a clean run's command has ended, what is still alive this much later is a daemon. */
#define DAEMON_GRACE_NS NS_PER_S
/* How long nothing must happen before a stall is taken for one that we know. */
#define HANG_QUIET_NS (30 * NS_PER_MS)
#define WAIT_QUIET_NS (250 * NS_PER_MS)

enum {
	OUTPUT_KEPT = 64 << 10,
	/* Time spent waiting for a CPU may stretch a run to this many times its length. */
	MAX_STRETCH = 6,
};

/* Its times are on the run's own clock, which starts at 0 and stands still while the run starves.
 */
struct watch {
	struct run_state run_state;
	json_t *observations;
	int signals;
	int pipe;
	char output[2 * OUTPUT_KEPT + 1];
	size_t output_length;

	uint64_t now_ns;
	uint64_t starved_ns;
	uint64_t ticked_ns; /* on the machine's clock */
	uint64_t limit_ns;
	uint64_t struck_ns;
	uint64_t ended_ns; /* of the command itself; 0 until then */
	uint64_t successes;
	uint64_t advanced_ns;
	uint64_t pulse; /* changes with anything that the processes do on the device */
	uint64_t changed_ns;
	uint64_t next_look_ns; /* after that change */
	bool is_interrupted;
	bool has_timed_out;
};

static bool read_output(struct watch *watch)
{
	if (watch->output_length > OUTPUT_KEPT + OUTPUT_KEPT / 2) {
		memmove(watch->output, watch->output + watch->output_length - OUTPUT_KEPT,
		        OUTPUT_KEPT);
		watch->output_length = OUTPUT_KEPT;
	}

	char *end = watch->output + watch->output_length;
	ssize_t length = read(watch->pipe, end, sizeof(watch->output) - 1 - watch->output_length);

	if (length == 0) {
		close(watch->pipe);
		watch->pipe = -1;
	}
	for (ssize_t i = 0; i < length; i++) {
		if (!end[i])
			end[i] = ' ';
	}
	watch->output_length += length > 0 ? (size_t)length : 0;
	watch->output[watch->output_length] = '\0';
	return length > 0;
}

static void await_news(struct watch *watch)
{
	struct pollfd sources[] = { { .fd = watch->signals, .events = POLLIN },
		                    { .fd = watch->pipe, .events = POLLIN } };
	struct tracer *tracer = &watch->run_state.tracer;
	struct signalfd_siginfo signal;

	poll(sources, ARRAY_SIZE(sources), TICK_NS / NS_PER_MS);
	while (sources[0].revents && read(watch->signals, &signal, sizeof(signal)) > 0)
		watch->is_interrupted |= signal.ssi_signo == SIGTERM;
	if (sources[1].revents)
		read_output(watch);
	tracer_serve(tracer);
	for (pid_t tid; (tid = tracer_fatal_signal(tracer));) {
		run_state_read(&watch->run_state);
		observe_fatal_signal(&watch->run_state, tid, watch->observations);
		tracer_release(tracer, tid);
	}
}

static void take_pulse(struct watch *watch)
{
	const struct run_state *run_state = &watch->run_state;
	uint64_t successes = 0;
	uint64_t pulse = run_state->struck_ns;

	for (unsigned i = 0; i < run_state->process_count; i++) {
		const struct process_info *process_info = &run_state->processes[i];

		successes += process_info->successes;
		pulse += process_info->successes + process_info->call_log.last_control_ns +
		         !!process_info->told_ns + 2 * process_info->is_alive +
		         4 * process_info->is_asked_to_stop;
	}
	if (successes != watch->successes)
		watch->advanced_ns = watch->now_ns;
	if (pulse != watch->pulse) {
		watch->changed_ns = watch->now_ns;
		watch->next_look_ns = HANG_QUIET_NS;
	}
	watch->successes = successes;
	watch->pulse = pulse;
}

static void tick(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;

	watch->starved_ns += tracer_starvation_ns(&run_state->tracer);
	watch->ticked_ns = clock_now_ns();

	uint64_t elapsed_ns = watch->ticked_ns - run_state->start_ns;

	watch->now_ns = max_u64(max_u64(watch->now_ns, elapsed_ns / MAX_STRETCH),
	                        elapsed_ns - min_u64(watch->starved_ns, elapsed_ns));
	run_state_read(run_state);
	take_pulse(watch);
	if (run_state->struck_ns && !watch->struck_ns)
		watch->struck_ns = watch->now_ns;
}

static bool is_over(const struct watch *watch)
{
	const struct run_state *run_state = &watch->run_state;

	if (!watch->ended_ns)
		return false;
	if (run_state->order->purpose == RUN_CLEAN &&
	    watch->now_ns > watch->ended_ns + DAEMON_GRACE_NS)
		return true;
	for (unsigned i = 0; i < run_state->process_count; i++) {
		if (run_state->processes[i].is_alive &&
		    !process_is_on_duty(run_state, &run_state->processes[i]))
			return false;
	}
	return true;
}

/* A trial that is late for its fault must still get the time to show what the fault does. */
static bool is_overdue(const struct watch *watch)
{
	const struct run_order *order = watch->run_state.order;
	uint64_t limit_ns = watch->limit_ns;

	if (order->purpose == RUN_CLEAN && watch->ended_ns)
		return false;
	if (order->purpose == RUN_TRIAL && !watch->struck_ns)
		limit_ns = order->timeout_ns * CONFIRMATION_FACTOR;
	return watch->now_ns >= max_u64(limit_ns, watch->struck_ns + order->timeout_ns / 2);
}

static const char *what_is_known(const struct watch *watch, const json_t *stall)
{
	return text_of(watch->run_state.order->history->stalls, text_of(stall, "id"));
}

/* Whether to wait on could only repeat what earlier runs have shown. */
static bool is_repeat(struct watch *watch, json_t *stalls, uint64_t quiet_ns)
{
	const struct run_state *run_state = &watch->run_state;
	bool is_patient = quiet_ns >= WAIT_QUIET_NS && !run_state->has_retries &&
	                  watch->now_ns > run_state->order->history->last_start_ns + WAIT_QUIET_NS;

	watch->next_look_ns = max_u64(2 * quiet_ns, WAIT_QUIET_NS);
	for_each_item(stall, stalls) {
		if (strcmp(what_is_known(watch, stall), "lasts") != 0 ||
		    (!text_is(stall, "type", "hang") && !is_patient))
			return false;
	}
	return true;
}

/* Where an earlier run was only slow, this one is given the time that its replay would have. */
static bool extends(struct watch *watch, json_t *stalls)
{
	const struct run_order *order = watch->run_state.order;

	if (order->purpose != RUN_TRIAL || watch->limit_ns > order->timeout_ns)
		return false;
	for_each_item(stall, stalls) {
		if (strcmp(what_is_known(watch, stall), "passes") == 0)
			watch->limit_ns = order->timeout_ns * CONFIRMATION_FACTOR;
	}
	return !is_overdue(watch);
}

/* Looks at the processes, if it is time to. Returns whether they are stuck for good. */
static bool is_stuck(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	uint64_t quiet_ns = watch->now_ns - watch->changed_ns;
	uint64_t successes = watch->successes;
	bool is_due = is_overdue(watch);

	if (!is_due && (run_state->order->purpose != RUN_TRIAL || !run_state->struck_ns ||
	                quiet_ns < watch->next_look_ns ||
	                json_object_size(run_state->order->history->stalls) == 0))
		return false;

	json_t *stalls = json_array();

	observe_stalls(run_state, is_due && watch->now_ns - watch->advanced_ns < watch->now_ns / 3,
	               stalls);

	bool is_final = is_due ? !extends(watch, stalls) : is_repeat(watch, stalls, quiet_ns);

	/* They ran on while we looked. */
	tick(watch);
	if (!is_due && watch->successes != successes)
		is_final = false;
	for_each_item(stall, stalls) {
		const struct process_info *process_info =
			run_state_find(run_state, (pid_t)number_of(stall, "pid"));

		if (process_info && !process_info->is_alive)
			is_final = false;
	}
	if (is_final)
		json_array_extend(watch->observations, stalls);
	json_decref(stalls);
	return is_final;
}

static void follow(struct watch *watch)
{
	struct tracer *tracer = &watch->run_state.tracer;

	while (!watch->is_interrupted && !watch->has_timed_out) {
		await_news(watch);

		bool has_just_ended =
			!watch->ended_ns && tracer_process(tracer, tracer->root)->has_ended;

		if (!has_just_ended && clock_now_ns() - watch->ticked_ns < TICK_NS)
			continue;
		tick(watch);
		if (has_just_ended)
			watch->ended_ns = max_u64(watch->now_ns, 1);
		if (is_over(watch))
			return;
		watch->has_timed_out = is_stuck(watch);
	}
}

static json_t *sum_up(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	json_t *outcome = json_object();
	json_t *processes = json_array();
	uint64_t last_start_ns = run_state->start_ns;

	for (int i = 0; i < 4 && watch->pipe >= 0 && read_output(watch); i++)
		continue;
	observe_endings(run_state, watch->output, watch->observations);
	for (unsigned i = 0; run_state->order->purpose == RUN_CLEAN && i < run_state->process_count;
	     i++) {
		json_array_append_new(processes,
		                      process_to_json(run_state, &run_state->processes[i]));
		last_start_ns = run_state->processes[i].call_log.start_ns;
	}
	put(outcome, "fired", json_boolean(run_state->struck_ns));
	put(outcome, "timed_out", json_boolean(watch->has_timed_out));
	put(outcome, "traced", json_boolean(run_state->tracer.is_tracing));
	put_number(
		outcome, "wait_status",
		(uint64_t)tracer_process(&run_state->tracer, run_state->tracer.root)->wait_status);
	put_number(outcome, "duration_ns", watch->ended_ns ? watch->ended_ns : watch->now_ns);
	put_number(outcome, "last_start_ns", last_start_ns - run_state->start_ns);
	put_text(outcome, "output", "%s", watch->output);
	json_object_set(outcome, "observations", watch->observations);
	put(outcome, "processes", processes);
	return outcome;
}

static int set_variables(const struct run_state *run_state)
{
	const struct run_order *order = run_state->order;
	bool sets_faults = order->purpose != RUN_REPLAY;
	const char *const settings[][2] = {
		{ VARIABLE_FABRIC, run_state->folder },
		{ VARIABLE_RUN_STATS, run_state->run_stats.path },
		{ VARIABLE_CALL_LOGS, run_state->folder },
		{ VARIABLE_BASELINE, order->purpose == RUN_CLEAN ? "1" : NULL },
		{ VARIABLE_FAULT, sets_faults ? order->rule : NULL },
		{ VARIABLE_STRICT, sets_faults && order->is_strict ? "1" : NULL },
	};
	struct run_stats_rule *tally =
		sets_faults && order->rule
			? run_stats_add_rule(&run_state->run_stats, order->rule, ORIGIN_SETTINGS)
			: NULL;
	int error = 0;

	if (tally)
		tally->marks = MARK_REQUIRED;
	for (size_t i = 0; !error && i < ARRAY_SIZE(settings); i++)
		error = settings[i][1] ? environment_set(settings[i][0], settings[i][1]) : 0;
	observe_direct_sanitizers(run_state);
	return error;
}

static int start(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	sigset_t signals;
	int ends[2];

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGTERM);
	/* Hundreds of runs may crash. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	watch->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	if (watch->signals < 0 || pipe2(ends, O_CLOEXEC) || fcntl(ends[0], F_SETFL, O_NONBLOCK))
		return errno;
	watch->pipe = ends[0];
	watch->limit_ns = run_state->order->timeout_ns;
	watch->ticked_ns = run_state->start_ns = clock_now_ns();

	int error = tracer_start(&run_state->tracer, run_state->order->command, ends[1]);

	close(ends[1]);
	return error;
}

static int create_fabric(struct run_state *run_state)
{
	char parent[PATH_MAX];
	int error = fabric_user_folder(parent);

	if (error)
		return error;
	fabric_path(run_state->folder, "%s/explore-XXXXXX", parent);
	return mkdtemp(run_state->folder) ? 0 : errno;
}

json_t *run_conduct(const struct run_order *order)
{
	static struct watch watch;
	struct run_state *run_state = &watch.run_state;
	json_t *outcome = NULL;

	run_state->order = order;
	watch.observations = json_array();

	int error = create_fabric(run_state);
	bool has_fabric = !error;

	if (!error && order->config->is_isolated)
		error = run_isolate();
	if (!error)
		error = run_stats_create_for_run(&run_state->run_stats, run_state->folder,
		                                 RUN_STATS_FEW_PROCESSES);
	if (!error)
		error = set_variables(run_state);
	if (!error)
		error = start(&watch);
	if (error)
		log_line("cannot start a run: %s", strerror(error));
	else
		follow(&watch);
	if (!error && !watch.is_interrupted)
		outcome = sum_up(&watch);
	tracer_kill_all(&run_state->tracer);
	if (has_fabric)
		fabric_remove_tree(run_state->folder);
	return outcome;
}
