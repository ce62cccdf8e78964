#include "tool/explore/run.h"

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
#include "tool/explore/observe.h"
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
	struct scene scene;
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
	struct tracer *tracer = &watch->scene.tracer;
	struct signalfd_siginfo signal;

	poll(sources, ARRAY_SIZE(sources), TICK_NS / NS_PER_MS);
	while (sources[0].revents && read(watch->signals, &signal, sizeof(signal)) > 0)
		watch->is_interrupted |= signal.ssi_signo == SIGTERM;
	if (sources[1].revents)
		read_output(watch);
	tracer_serve(tracer);
	for (pid_t tid; (tid = tracer_doomed(tracer));) {
		scene_read(&watch->scene);
		observe_doom(&watch->scene, tid, watch->observations);
		tracer_release(tracer, tid);
	}
}

static void take_pulse(struct watch *watch)
{
	const struct scene *scene = &watch->scene;
	uint64_t successes = 0;
	uint64_t pulse = scene->struck_ns;

	for (unsigned i = 0; i < scene->witness_count; i++) {
		const struct witness *witness = &scene->witnesses[i];

		successes += witness->successes;
		pulse += witness->successes + witness->trail.last_control_ns + !!witness->told_ns +
		         2 * witness->is_alive + 4 * witness->is_asked_to_stop;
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
	struct scene *scene = &watch->scene;

	watch->starved_ns += tracer_starvation_ns(&scene->tracer);
	watch->ticked_ns = clock_now_ns();

	uint64_t elapsed_ns = watch->ticked_ns - scene->start_ns;

	watch->now_ns = max_u64(max_u64(watch->now_ns, elapsed_ns / MAX_STRETCH),
	                        elapsed_ns - min_u64(watch->starved_ns, elapsed_ns));
	scene_read(scene);
	take_pulse(watch);
	if (scene->struck_ns && !watch->struck_ns)
		watch->struck_ns = watch->now_ns;
}

static bool is_over(const struct watch *watch)
{
	const struct scene *scene = &watch->scene;

	if (!watch->ended_ns)
		return false;
	if (scene->order->purpose == RUN_CLEAN && watch->now_ns > watch->ended_ns + DAEMON_GRACE_NS)
		return true;
	for (unsigned i = 0; i < scene->witness_count; i++) {
		if (scene->witnesses[i].is_alive &&
		    !witness_is_on_duty(scene, &scene->witnesses[i]))
			return false;
	}
	return true;
}

/* A trial that is late for its fault must still get the time to show what the fault does. */
static bool is_overdue(const struct watch *watch)
{
	const struct run_order *order = watch->scene.order;
	uint64_t limit_ns = watch->limit_ns;

	if (order->purpose == RUN_CLEAN && watch->ended_ns)
		return false;
	if (order->purpose == RUN_TRIAL && !watch->struck_ns)
		limit_ns = order->timeout_ns * CONFIRMATION_FACTOR;
	return watch->now_ns >= max_u64(limit_ns, watch->struck_ns + order->timeout_ns / 2);
}

static const char *what_is_known(const struct watch *watch, const json_t *stall)
{
	return text_of(watch->scene.order->experience->stalls, text_of(stall, "id"));
}

/* Whether to wait on could only repeat what earlier runs have shown. */
static bool is_repeat(struct watch *watch, json_t *stalls, uint64_t quiet_ns)
{
	const struct scene *scene = &watch->scene;
	bool is_patient = quiet_ns >= WAIT_QUIET_NS && !scene->has_retries &&
	                  watch->now_ns > scene->order->experience->last_start_ns + WAIT_QUIET_NS;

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
	const struct run_order *order = watch->scene.order;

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
	struct scene *scene = &watch->scene;
	uint64_t quiet_ns = watch->now_ns - watch->changed_ns;
	uint64_t successes = watch->successes;
	bool is_due = is_overdue(watch);

	if (!is_due && (scene->order->purpose != RUN_TRIAL || !scene->struck_ns ||
	                quiet_ns < watch->next_look_ns ||
	                json_object_size(scene->order->experience->stalls) == 0))
		return false;

	json_t *stalls = json_array();

	observe_stalls(scene, is_due && watch->now_ns - watch->advanced_ns < watch->now_ns / 3,
	               stalls);

	bool is_final = is_due ? !extends(watch, stalls) : is_repeat(watch, stalls, quiet_ns);

	/* They ran on while we looked. */
	tick(watch);
	if (!is_due && watch->successes != successes)
		is_final = false;
	for_each_item(stall, stalls) {
		const struct witness *witness = scene_find(scene, (pid_t)number_of(stall, "pid"));

		if (witness && !witness->is_alive)
			is_final = false;
	}
	if (is_final)
		json_array_extend(watch->observations, stalls);
	json_decref(stalls);
	return is_final;
}

static void follow(struct watch *watch)
{
	struct tracer *tracer = &watch->scene.tracer;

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
	struct scene *scene = &watch->scene;
	json_t *outcome = json_object();
	json_t *processes = json_array();
	uint64_t last_start_ns = scene->start_ns;

	for (int i = 0; i < 4 && watch->pipe >= 0 && read_output(watch); i++)
		continue;
	observe_endings(scene, watch->output, watch->observations);
	for (unsigned i = 0; scene->order->purpose == RUN_CLEAN && i < scene->witness_count; i++) {
		json_array_append_new(processes, witness_to_json(scene, &scene->witnesses[i]));
		last_start_ns = scene->witnesses[i].trail.start_ns;
	}
	put(outcome, "fired", json_boolean(scene->struck_ns));
	put(outcome, "timed_out", json_boolean(watch->has_timed_out));
	put(outcome, "traced", json_boolean(scene->tracer.is_tracing));
	put_number(outcome, "wait_status",
	           (uint64_t)tracer_process(&scene->tracer, scene->tracer.root)->wait_status);
	put_number(outcome, "duration_ns", watch->ended_ns ? watch->ended_ns : watch->now_ns);
	put_number(outcome, "last_start_ns", last_start_ns - scene->start_ns);
	put_text(outcome, "output", "%s", watch->output);
	json_object_set(outcome, "observations", watch->observations);
	put(outcome, "processes", processes);
	return outcome;
}

static int set_variables(const struct scene *scene)
{
	const struct run_order *order = scene->order;
	bool sets_faults = order->purpose != RUN_REPLAY;
	const char *const settings[][2] = {
		{ VARIABLE_FABRIC, scene->folder },
		{ VARIABLE_RECORDS, scene->record.path },
		{ VARIABLE_TRAILS, scene->folder },
		{ VARIABLE_SURVEY, order->purpose == RUN_CLEAN ? "1" : NULL },
		{ VARIABLE_FAULT, sets_faults ? order->rule : NULL },
		{ VARIABLE_STRICT, sets_faults && order->is_strict ? "1" : NULL },
	};
	struct record_rule *tally =
		sets_faults && order->rule
			? record_add_rule(&scene->record, order->rule, ORIGIN_SETTINGS)
			: NULL;
	int error = 0;

	if (tally)
		tally->marks = MARK_OWED;
	for (size_t i = 0; !error && i < ARRAY_SIZE(settings); i++)
		error = settings[i][1] ? environment_set(settings[i][0], settings[i][1]) : 0;
	observe_direct_sanitizers(scene);
	return error;
}

static int start(struct watch *watch)
{
	struct scene *scene = &watch->scene;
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
	watch->limit_ns = scene->order->timeout_ns;
	watch->ticked_ns = scene->start_ns = clock_now_ns();

	int error = tracer_start(&scene->tracer, scene->order->command, ends[1]);

	close(ends[1]);
	return error;
}

static int create_fabric(struct scene *scene)
{
	char parent[PATH_MAX];
	int error = fabric_user_folder(parent);

	if (error)
		return error;
	fabric_path(scene->folder, "%s/explore-XXXXXX", parent);
	return mkdtemp(scene->folder) ? 0 : errno;
}

json_t *run_conduct(const struct run_order *order)
{
	static struct watch watch;
	struct scene *scene = &watch.scene;
	json_t *outcome = NULL;

	scene->order = order;
	watch.observations = json_array();

	int error = create_fabric(scene);
	bool has_fabric = !error;

	if (!error && order->brief->is_isolated)
		error = run_isolate();
	if (!error)
		error = record_create_for_run(&scene->record, scene->folder, RECORD_FEW_PROCESSES);
	if (!error)
		error = set_variables(scene);
	if (!error)
		error = start(&watch);
	if (error)
		log_line("cannot start a run: %s", strerror(error));
	else
		follow(&watch);
	if (!error && !watch.is_interrupted)
		outcome = sum_up(&watch);
	tracer_kill_all(&scene->tracer);
	if (has_fabric)
		fabric_remove_tree(scene->folder);
	return outcome;
}
