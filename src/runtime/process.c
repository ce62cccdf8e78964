/*
 * Opens and closes this process's devices. Each is a function in the PCI sense: a device model, its
 * driver, a link and a progress thread. A forked child sets its parent's functions aside, and takes
 * them over if the parent exits (see os/handover.h).
 */
#include "runtime/process.h"

#include <errno.h>
#include <stdlib.h>

#include "diag/stats.h"
#include "fault/points.h"
#include "link/shm/shm.h"
#include "link/shm/tap.h"
#include "link/udp/udp.h"
#include "os/fork.h"
#include "os/handover.h"
#include "os/log.h"
#include "os/thread.h"
#include "runtime/function.h"
#include "runtime/rules.h"
#include "util/lock.h"

struct open_function {
	struct list node;
	unsigned users;
	struct link *link;
	struct drv_device *device;
	pthread_t thread;
	bool lacks_thread;
	bool is_paused; /* across a fork */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the lists; outermost */
static struct list functions = { &functions, &functions };
static struct list parents = { &parents, &parents }; /* the functions that a fork set aside */
static atomic_uint open_count;
static void (*_Atomic on_sync)(void);

static struct open_function *open_function_of(struct list *node)
{
	return container_of(node, struct open_function, node);
}

static bool run_device(void *device)
{
	background_work_begin();

	bool worked = drv_progress(device, HW_IN_BACKGROUND);

	background_work_end();
	return worked;
}

static void *progress_thread(void *argument)
{
	struct open_function *function = argument;

	shm_link_serve(function->link, run_device, function->device);
	return NULL;
}

static void close_link(struct link *link)
{
	udp_link_detach(link);
	link_tap_close(link);
	shm_link_close(link);
}

static int open_link(const struct device_spec *spec, struct link **link)
{
	const struct settings *settings = settings_of_process();
	struct udp_options options = { .address = spec->gids[0],
		                       .is_seeded = settings->has_seed,
		                       .exit_mads = settings->exit_mads };
	int error = shm_link_open(settings->fabric, spec->gids, spec->gid_count, link);

	if (error)
		return error;
	if (settings->pcap)
		error = link_tap_open(*link, settings->pcap);
	if (!error && spec->listens)
		error = udp_link_attach(*link, &options);
	if (error)
		close_link(*link);
	return error;
}

static int start(struct open_function *function, const struct device_spec *spec)
{
	int error = open_link(spec, &function->link);

	if (error)
		return error;
	shm_link_allow_placement(function->link, settings_of_process()->direct,
	                         &stats_header()->direct);
	error = function_create(spec, function->link, process_faults(), &function->device);
	if (error)
		goto close_link;
	if (spec->listens)
		error = udp_link_start(function->link, run_device, function->device);
	if (!error)
		error = thread_start(&function->thread, "shadownic", progress_thread, function);
	if (error)
		goto destroy_function;
	list_init(&function->node);
	list_append(&functions, &function->node);
	open_count++;
	return 0;

destroy_function:
	udp_link_stop(function->link);
	function_destroy(function->device);
close_link:
	close_link(function->link);
	return error;
}

static void stop(struct open_function *function)
{
	handover_note_use();
	open_count--;
	list_remove(&function->node);
	udp_link_stop(function->link);
	shm_link_stop_serving(function->link);
	if (!function->lacks_thread)
		pthread_join(function->thread, NULL);
	function_destroy(function->device);
	close_link(function->link);
	free(function);
}

static bool has_open_device(void)
{
	return open_count;
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
	list_for_each(node, &functions) {
		struct open_function *function = open_function_of(node);

		function->is_paused =
			handover_is_being_offered() && function_pause(function->device);
		if (function->is_paused)
			shm_link_prepare_offer(function->link);
		else
			handover_cancel();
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
static void disown(void)
{
	static struct list ancestors = { &ancestors, &ancestors }; /* for a leak checker */

	move_all(&ancestors, &parents);
	move_all(&parents, &functions);
	open_count = 0;
	list_for_each(node, &parents) {
		udp_link_disown(open_function_of(node)->link);
		link_tap_disown(open_function_of(node)->link);
		shm_link_disown(open_function_of(node)->link);
	}
}

static void take_over(void)
{
	pthread_mutex_lock(&lock);
	move_all(&functions, &parents);
	list_for_each(node, &functions) {
		struct open_function *function = open_function_of(node);
		int error = shm_link_take_over(function->link);

		open_count++;
		if (!error)
			error = udp_link_take_over(function->link);
		if (!error)
			error = thread_start(&function->thread, "shadownic", progress_thread,
			                     function);
		function->lacks_thread = error;
		if (error)
			log_line("%s now runs only during verbs, for want of a thread after the "
			         "fork: %s",
			         function->device->spec->name, strerror(error));
	}
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_DEVICES, (struct fork_handlers){ .is_in_use = has_open_device,
	                                                    .before = before_fork,
	                                                    .in_parent = after_fork_in_parent,
	                                                    .in_child = after_fork_in_child,
	                                                    .disown = disown,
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
	if (handover_is_likely() || pthread_mutex_trylock(&lock))
		return;
	list_for_each(node, &functions)
		function_quiesce(open_function_of(node)->device);
	pthread_mutex_unlock(&lock);
}
