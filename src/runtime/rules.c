/*
 * Owns this process's fault rules: loads them on first use, and serves requests to inject and heal.
 * A forked child loads its own, unless it takes over its parent's devices (see os/handover.h).
 */
#include "runtime/rules.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "diag/object_counts.h"
#include "diag/stats.h"
#include "diag/watchdog.h"
#include "fabric/host_faults.h"
#include "fabric/sysfs.h"
#include "fault/points.h"
#include "os/fork.h"
#include "os/handover.h"
#include "os/log.h"
#include "runtime/controller.h"
#include "runtime/host_rules.h"
#include "runtime/process.h"
#include "util/clock.h"
#include "util/lock.h"

struct state {
	struct rule_set rule_set;
	bool is_valid;
	bool is_started;
	struct state *parent_state; /* in a forked child; inherited devices point at it */
};

/* Guards the state. It is outside the fault set's lock, and never held while a device runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct state *_Atomic current;
static struct state *inherited;         /* that of the nearest ancestor that had one */
static struct state *offered_by_parent; /* the parent's own, restored on a takeover; or NULL */
static bool serves_guest;

void process_serve_guest(void)
{
	serves_guest = true;
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	firings_after_fork_in_child();
}

static void set_aside_parent_state(void)
{
	controller_disown();
	offered_by_parent = current;
	if (current)
		inherited = current;
	current = NULL;
}

static void take_over(void)
{
	current = offered_by_parent;
	if (offered_by_parent && offered_by_parent->is_started) {
		int error = controller_take_over();

		if (error)
			log_line("cannot serve the control channel after the fork: %s",
			         strerror(error));
		if (offered_by_parent->rule_set.settings->explain_is_on)
			watchdog_start();
	}
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_RULES,
	              (struct fork_handlers){ .in_child = after_fork_in_child,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
}

/* A bit for each device whose GIDs a port-down rule has moved to other indexes. */
static unsigned reindexed_devices(void)
{
	struct state *state = current;

	return state && state->is_valid ? state->rule_set.faults.reindexed_devices : 0;
}

__attribute__((constructor)) static void show_reindexing_in_sysfs(void)
{
	sysfs_follow_reindexing(reindexed_devices);
}

/* The program may exit on seeing a fault, before the thread that injected it has reported it. */
__attribute__((destructor)) static void report_at_exit(void)
{
	struct state *state = current;

	if (state && state->is_valid)
		faults_report(&state->rule_set.faults);
}

__attribute__((cold)) static struct state *load(void)
{
	const struct settings *settings = settings_of_process();

	handover_wait_if_pending(HANDOVER_WAIT_BRIEFLY);

	int cancel = lock_uncancellably(&lock);
	struct state *state = current;

	if (!state && (state = calloc(1, sizeof(*state)))) {
		state->parent_state = inherited;
		state->rule_set.serves_guest = serves_guest;
		state->is_valid = settings && rule_set_load(&state->rule_set, settings) == 0;
		current = state;
	}
	unlock_and_restore(&lock, cancel);
	return state;
}

static struct state *valid_state(void)
{
	struct state *state = current;

	if (unlikely(!state || handover_is_awaited))
		state = load();
	return state && state->is_valid ? state : NULL;
}

struct faults *process_faults(void)
{
	struct state *state = valid_state();

	return state ? &state->rule_set.faults : NULL;
}

int process_faults_error(void)
{
	return current ? EINVAL : ENOMEM;
}

/*
 * Takes over the rule's strings. Returns 0, ENOENT if the rule is for another process, or an errno.
 */
static int add_injected(struct rule_set *rule_set, struct fault_rule *rule,
                        struct loaded_rule **loaded)
{
	int cancel = lock_uncancellably(&lock);
	int error = ENOENT;

	if (rule_set_is_meant_for(rule_set, rule))
		error = rule_set_add(rule_set, rule, ORIGIN_INJECTED, loaded);
	else
		fault_rule_free(rule);
	unlock_and_restore(&lock, cancel);
	if (!error && fault_rule_is_random(&(*loaded)->rule))
		log_line("the seed of process %d is %" PRIu64, getpid(),
		         rule_set->faults.options.seed);
	return error;
}

/* Returns 0, or ENOENT if the rule should have fired at once but matched nothing. */
static int apply_injected(struct rule_set *rule_set, struct loaded_rule *loaded)
{
	process_sync_devices();

	int cancel = lock_uncancellably(&lock);
	bool missed = faults_firing_count(&rule_set->faults, &loaded->rule) == 0 &&
	              fault_rule_is_immediate(&loaded->rule) && !loaded->rule.has_at;

	if (missed)
		rule_set_heal(rule_set, loaded);
	else
		rule_set_require_firing(rule_set, loaded);
	unlock_and_restore(&lock, cancel);
	return missed ? ENOENT : 0;
}

static unsigned heal_in_this_process(struct rule_set *rule_set, enum control_op op,
                                     const char *name)
{
	unsigned count = 0;
	int cancel = lock_uncancellably(&lock);

	for (struct loaded_rule *loaded = rule_set->newest; loaded; loaded = loaded->older) {
		bool is_in_scope =
			op == CONTROL_HEAL || loaded->rule.host_scope == (op == CONTROL_HEAL_HOST);

		if (is_in_scope && !loaded->is_healed && fault_rule_is_named(&loaded->rule, name))
			count += rule_set_heal(rule_set, loaded);
	}
	unlock_and_restore(&lock, cancel);
	return count;
}

static void sync_host_faults(struct state *state)
{
	int cancel = lock_uncancellably(&lock);

	if (state->is_started)
		host_rules_sync(&state->rule_set);
	unlock_and_restore(&lock, cancel);
}

static int (*serve_child)(const void *message);

void process_serve_children(int (*serve)(const void *message))
{
	serve_child = serve;
}

int process_ask_parent(const char *stats_path, const void *message, size_t size)
{
	int cancel = cancel_disable();
	int error = control_ask_parent(stats_path, message, size);

	cancel_restore(cancel);
	return error;
}

static void serve(int connection, const struct control_request *request)
{
	struct rule_set *rule_set = &current->rule_set;
	struct control_reply reply = { .serves_guest = rule_set->serves_guest,
		                       .seed = rule_set->faults.options.seed };
	struct loaded_rule *loaded = NULL;
	struct fault_rule rule;
	struct parse_error why;

	if (request->op == CONTROL_INJECT) {
		int error = fault_rule_parse_one(&rule, request->text, &why);

		/*
		 * Answer once before the rule is added, since a `kill` rule may end the process at
		 * once.
		 */
		reply.matched = !error && rule_set_is_meant_for(rule_set, &rule);
		control_answer(connection, reply);
		if (!error)
			error = add_injected(rule_set, &rule, &loaded);
		if (!error)
			error = apply_injected(rule_set, loaded);
		reply.matched = !error;
		reply.error = error == ENOENT ? 0 : error;
	} else if (request->op == CONTROL_FROM_CHILD) {
		reply.error = serve_child ? serve_child(request->text) : EOPNOTSUPP;
	} else {
		if (request->op == CONTROL_HOST_FAULTS_CHANGED)
			sync_host_faults(current);
		else
			reply.matched = heal_in_this_process(rule_set, request->op,
			                                     *request->text ? request->text : NULL);
		control_answer(connection, reply);
		process_sync_devices();
	}
	reply.is_final = true;
	control_answer(connection, reply);
}

/* Creates the stats file and the control thread, and starts the clock of `at=`. */
static int start(struct state *state)
{
	struct rule_set *rule_set = &state->rule_set;
	const char *stats;
	int error = rule_set_find_folder(rule_set);

	if (!error)
		error = stats_start(&stats);
	if (error)
		return error;
	object_counts_copy_to_stats();
	error = controller_start(stats, serve);
	if (error) {
		log_line("cannot open the control channel in %s: %s", rule_set->folder,
		         strerror(error));
		return error;
	}
	for (unsigned i = 0; i < rule_set->enclosing_runs.count; i++)
		run_stats_link_stats_file(&rule_set->enclosing_runs.runs[i], stats);
	for (struct loaded_rule *loaded = rule_set->newest; loaded; loaded = loaded->older)
		firings_reserve_stats(loaded);
	faults_start_clock(&rule_set->faults);
	/* Read the host's faults only once our socket exists, so that we hear of any later one. */
	host_rules_sync(rule_set);
	if (rule_set->settings->explain_is_on)
		watchdog_start();
	state->is_started = true;
	return 0;
}

int process_faults_start(void)
{
	struct state *state = valid_state();

	if (!state)
		return process_faults_error();

	int cancel = lock_uncancellably(&lock);
	int error = state->is_started ? 0 : start(state);

	unlock_and_restore(&lock, cancel);
	return error;
}

static int find_folder(struct rule_set *rule_set)
{
	int cancel = lock_uncancellably(&lock);
	int error = rule_set_find_folder(rule_set);

	unlock_and_restore(&lock, cancel);
	return error;
}

/* `context` points to a device's name. Sets that to NULL if this fault has removed the device. */
static void clear_name_if_removed(const struct host_fault *fault, void *context)
{
	const char **name = context;

	if (*name && fault->effect == HOST_DEVICE_REMOVE && clock_now_ns() < fault->end_ns &&
	    (!fault->device[0] || strcmp(fault->device, *name) == 0))
		*name = NULL;
}

bool process_device_is_removed(const struct device_spec *spec)
{
	struct state *state = valid_state();
	const char *name = spec->name;

	if (!state)
		return false;

	int cancel = lock_uncancellably(&lock);

	/*
	 * A process that has opened no device has no copies of the host's faults, so read the
	 * files.
	 */
	if (!state->is_started && rule_set_find_folder(&state->rule_set) == 0)
		host_faults_visit(state->rule_set.folder, clear_name_if_removed, (void *)&name);
	unlock_and_restore(&lock, cancel);
	return !name || faults_conditions(&state->rule_set.faults, spec).removed;
}

/* Publishes the fault as if another process had fired it, so that it needs no open device. */
static int inject_into_host(struct state *state, struct fault_rule *rule)
{
	int error = find_folder(&state->rule_set);

	if (!error)
		error = rule_set_publish_to_host(&state->rule_set, rule, rule->device, 0);
	fault_rule_free(rule);
	sync_host_faults(state);
	process_sync_devices();
	return error;
}

static int parse_injected(const struct rule_set *rule_set, const char *text,
                          struct fault_rule *rule)
{
	struct parse_error why;
	int error = fault_rule_parse_one(rule, text ? text : "", &why);

	if (!error && fault_rule_resolve_device(rule, rule_set->settings, &why)) {
		fault_rule_free(rule);
		error = EINVAL;
	}
	if (error)
		log_line("shadownic_inject: %s", why.text);
	return error;
}

int process_inject(const char *text)
{
	struct state *state = valid_state();
	struct fault_rule rule;
	struct loaded_rule *loaded;
	int error = state ? parse_injected(&state->rule_set, text, &rule) : process_faults_error();

	if (error)
		return error;

	bool is_for_host = rule.host_scope;

	if (fault_rule_needs_no_process(&rule)) {
		error = inject_into_host(state, &rule);
	} else {
		error = add_injected(&state->rule_set, &rule, &loaded);
		if (!error)
			error = apply_injected(&state->rule_set, loaded);
	}
	if (!error && is_for_host &&
	    control_ask_all(state->rule_set.folder, 0, CONTROL_HOST_FAULTS_CHANGED, NULL).failed)
		return ETIMEDOUT;
	return error;
}

int process_heal(const char *name)
{
	struct state *state = valid_state();
	int error = state ? find_folder(&state->rule_set) : process_faults_error();

	if (error)
		return error;

	unsigned here = heal_in_this_process(&state->rule_set, CONTROL_HEAL, name);
	unsigned host_faults_healed = host_faults_heal(state->rule_set.folder, name);

	process_sync_devices();
	if (host_faults_healed &&
	    control_ask_all(state->rule_set.folder, 0, CONTROL_HEAL_HOST, name).failed)
		return ETIMEDOUT;
	return here || host_faults_healed ? 0 : ENOENT;
}

bool process_has_fired(const char *name)
{
	struct state *state = valid_state();
	bool has_fired = false;

	if (!state)
		return false;

	int cancel = lock_uncancellably(&lock);

	for (struct loaded_rule *loaded = state->rule_set.newest; loaded && !has_fired;
	     loaded = loaded->older) {
		if (!fault_rule_is_named(&loaded->rule, name))
			continue;
		has_fired = faults_firing_count(&state->rule_set.faults, &loaded->rule) > 0;
		/*
		 * Stop at the newest injected rule of that name, so that test cases which share a
		 * process and a name do not see each other's firings.
		 */
		if (name && loaded->origin == ORIGIN_INJECTED)
			break;
	}
	unlock_and_restore(&lock, cancel);
	return has_fired;
}
