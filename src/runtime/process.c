/*
 * Opens and closes this process's devices. Each is a function in the PCI sense: a device model, its
 * driver, and for each engine a link and a progress thread. A forked child sets its parent's
 * functions aside, and takes them over if the parent exits (see os/handover.h).
 */
#include "runtime/process.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "fault/points.h"
#include "link/shm/shm.h"
#include "link/shm/tap.h"
#include "link/udp/udp.h"
#include "os/fork.h"
#include "os/handover.h"
#include "os/log.h"
#include "os/thread.h"
#include "runtime/function.h"
#include "runtime/link.h"
#include "runtime/rules.h"
#include "util/lock.h"

struct open_engine {
	struct drv_device *device;
	unsigned index;
	struct link *link;
	pthread_t thread;
	bool has_thread;
};

struct open_function {
	struct list node;
	unsigned users;
	struct drv_device *device;
	bool is_paused;       /* across a fork */
	bool has_last_engine; /* another could not be started */
	unsigned engine_count;
	struct open_engine engines[HW_MAX_ENGINES];
};

#define for_each_engine(engine, function)                      \
	for (struct open_engine *engine = (function)->engines; \
	     engine < (function)->engines + (function)->engine_count; engine++)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the lists; outermost */
static struct list functions = { &functions, &functions };
static struct list parents = { &parents, &parents }; /* the functions that a fork set aside */
static atomic_uint open_count;
static void (*_Atomic on_sync)(void);

static struct open_function *open_function_of(struct list *node)
{
	return container_of(node, struct open_function, node);
}

static bool run_engine(void *argument)
{
	const struct open_engine *engine = argument;

	background_work_begin();

	bool worked = drv_progress(engine->device, 1U << engine->index, HW_IN_BACKGROUND);

	background_work_end();
	return worked;
}

static void *progress_thread(void *argument)
{
	struct open_engine *engine = argument;

	shm_link_serve(engine->link, run_engine, engine);
	return NULL;
}

static int start_thread(struct open_engine *engine)
{
	int error = thread_start(&engine->thread, "shadownic", progress_thread, engine);

	engine->has_thread = !error;
	return error;
}

static void stop_threads(struct open_engine *engine)
{
	udp_link_stop(engine->link);
	shm_link_stop_serving(engine->link);
	if (engine->has_thread)
		pthread_join(engine->thread, NULL);
}

static int start(struct open_function *function, const struct device_spec *spec)
{
	struct open_engine *engine = &function->engines[0];
	int error = process_link_open(spec, &engine->link);

	if (error)
		return error;
	error = function_create(spec, engine->link, process_faults(), &function->device);
	if (error)
		goto close_link;
	engine->device = function->device;
	if (spec->has_udp_link)
		error = udp_link_start(engine->link, run_engine, engine);
	if (!error)
		error = start_thread(engine);
	if (error)
		goto destroy_function;
	function->engine_count = 1;
	list_init(&function->node);
	list_append(&functions, &function->node);
	open_count++;
	return 0;

destroy_function:
	udp_link_stop(engine->link);
	function_destroy(function->device);
close_link:
	process_link_close(engine->link);
	return error;
}

static void stop(struct open_function *function)
{
	handover_mark_child_copy_stale();
	open_count--;
	list_remove(&function->node);
	for_each_engine(engine, function)
		stop_threads(engine);
	function_destroy(function->device);
	for_each_engine(engine, function)
		process_link_close(engine->link);
	free(function);
}

/* The thread starts first, since an engine cannot be taken away. It runs none until there is one.
 */
static int add_engine(struct open_function *function)
{
	struct open_engine *engine = &function->engines[function->engine_count];

	*engine =
		(struct open_engine){ .device = function->device, .index = function->engine_count };

	int error = process_link_open(function->device->spec, &engine->link);

	if (error)
		return error;
	error = shm_link_can_join(engine->link, function->engines[0].link) ? start_thread(engine)
	                                                                   : EXDEV;
	if (!error)
		error = function_add_engine(function->device, engine->link);
	if (!error) {
		function->engine_count++;
		return 0;
	}
	stop_threads(engine);
	process_link_close(engine->link);
	return error;
}

/*
 * A device that listens has one engine. With a socket for each, a DREQ from another host could
 * overtake the data before it.
 */
static unsigned max_engines(const struct device_spec *spec)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);

	return spec->has_udp_link || cpus < 1 ? 1
	                                      : (unsigned)min_u64((uint64_t)cpus, HW_MAX_ENGINES);
}

/* Counts from 0, in the order in which threads first ask. */
static unsigned number_of_thread(void)
{
	static atomic_uint threads;
	static _Thread_local unsigned number_plus_one;

	if (!number_plus_one)
		number_plus_one = ++threads;
	return number_plus_one - 1;
}

unsigned process_engine_of_thread(struct drv_device *device)
{
	unsigned index = number_of_thread();

	if (index == 0)
		return 0;
	index %= max_engines(device->spec);

	int cancel = lock_uncancellably(&lock);

	list_for_each(node, &functions) {
		struct open_function *function = open_function_of(node);

		if (function->device != device)
			continue;
		while (function->engine_count <= index && !function->has_last_engine)
			function->has_last_engine = add_engine(function);
		assert(function->engine_count);
		index %= function->engine_count;
	}
	unlock_and_restore(&lock, cancel);
	return index;
}

static bool has_open_device(void)
{
	return open_count;
}

/*
 * An offer pauses our threads. A thread that is closing a device holds `lock` while it joins them,
 * so the offer must give way.
 */
static void lock_for_fork(void)
{
	if (handover_is_being_offered() && lock_within_a_second(&lock))
		return;
	handover_cancel();
	pthread_mutex_lock(&lock);
}

static void before_fork(void)
{
	lock_for_fork();
	list_for_each(node, &functions) {
		struct open_function *function = open_function_of(node);

		function->is_paused =
			handover_is_being_offered() && function_pause(function->device);
		if (!function->is_paused) {
			handover_cancel();
			continue;
		}
		for_each_engine(engine, function)
			shm_link_prepare_offer(engine->link);
	}
}

static void resume_all(bool is_in_child)
{
	list_for_each(node, &functions)
		if (open_function_of(node)->is_paused)
			function_resume(open_function_of(node)->device, is_in_child);
	pthread_mutex_unlock(&lock);
}

static void after_fork_in_parent(void)
{
	resume_all(false);
}

static void after_fork_in_child(void)
{
	resume_all(true);
}

static void move_all(struct list *to, struct list *from)
{
	while (!list_is_empty(from))
		list_append(to, list_pop(from));
}

/* The parent's threads are gone and may have held any lock, so its functions are left untouched. */
static void set_aside_parent_state(void)
{
	static struct list ancestors = { &ancestors, &ancestors }; /* for a leak checker */

	move_all(&ancestors, &parents);
	move_all(&parents, &functions);
	open_count = 0;
	list_for_each(node, &parents) {
		for_each_engine(engine, open_function_of(node)) {
			udp_link_disown(engine->link);
			link_tap_disown(engine->link);
			shm_link_disown(engine->link);
		}
	}
}

static void report_missing_thread(const struct open_engine *engine, int error)
{
	if (error)
		log_line("%s lacks a thread after the fork, so some work now waits for a verb: %s",
		         engine->device->spec->name, strerror(error));
}

/* Every step is taken, since each replaces a thread of the parent's, which we must never join. */
static void take_over_engine(struct open_engine *engine)
{
	report_missing_thread(engine, shm_link_take_over(engine->link));
	report_missing_thread(engine, udp_link_take_over(engine->link));
	report_missing_thread(engine, start_thread(engine));
}

static void take_over(void)
{
	pthread_mutex_lock(&lock);
	move_all(&functions, &parents);
	list_for_each(node, &functions) {
		open_count++;
		for_each_engine(engine, open_function_of(node))
			take_over_engine(engine);
	}
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_DEVICES,
	              (struct fork_handlers){ .is_in_use = has_open_device,
	                                      .before = before_fork,
	                                      .in_parent = after_fork_in_parent,
	                                      .in_child = after_fork_in_child,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
}

static int find_or_start(const struct device_spec *spec, struct open_function **found)
{
	struct fault_conditions now = faults_conditions(process_faults(), spec);

	if (now.dead)
		return now.removed ? ENODEV : EIO;
	list_for_each(node, &functions) {
		*found = open_function_of(node);
		if ((*found)->device->spec == spec && !(*found)->device->failed &&
		    !(*found)->device->is_leaving)
			return 0;
	}
	*found = calloc(1, sizeof(**found));

	int error = *found ? start(*found, spec) : ENOMEM;

	if (error)
		free(*found);
	return error;
}

static int open_device(const struct device_spec *spec, struct drv_device **device)
{
	struct open_function *function;

	pthread_mutex_lock(&lock);

	int error = find_or_start(spec, &function);

	if (!error) {
		function->users++;
		*device = function->device;
	}
	pthread_mutex_unlock(&lock);
	return error;
}

int process_open_device(const struct device_spec *spec, struct drv_device **device)
{
	int cancel = cancel_disable();
	int error = process_faults_start();

	if (!error) {
		error = open_device(spec, device);
		faults_report(process_faults());
	}
	cancel_restore(cancel);
	return error;
}

void process_close_device(struct drv_device *device)
{
	int cancel = cancel_disable();

	pthread_mutex_lock(&lock);
	list_for_each_safe(node, &functions)
		if (open_function_of(node)->device == device &&
		    --open_function_of(node)->users == 0)
			stop(open_function_of(node));
	pthread_mutex_unlock(&lock);
	cancel_restore(cancel);
}

unsigned process_sync_devices(void)
{
	unsigned count = 0;

	pthread_mutex_lock(&lock);
	list_for_each(node, &functions) {
		drv_sync(open_function_of(node)->device);
		count++;
	}
	pthread_mutex_unlock(&lock);
	if (on_sync)
		on_sync();
	return count;
}

void process_on_sync(void (*hook)(void))
{
	on_sync = hook;
}

/* A program may exit the moment that it sees a WRITE land, while we are yet to acknowledge it. */
__attribute__((destructor)) static void before_exit(void)
{
	if (forked_child_will_take_over() || pthread_mutex_trylock(&lock))
		return;
	list_for_each(node, &functions)
		function_quiesce(open_function_of(node)->device);
	pthread_mutex_unlock(&lock);
}
