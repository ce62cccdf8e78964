#include "wiring/process.h"

#include <errno.h>
#include <signal.h>

#include "link/shm.h"
#include "util/lock.h"
#include "wiring/function.h"
#include "wiring/rules.h"

struct opened {
	unsigned users;
	bool has_failed;
	struct link *link;
	struct drv_device *device;
	pthread_t thread;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these; outside every other */
static struct opened opened[MAX_DEVICES];
static struct faults faults;
static bool has_faults;

static bool run_device(void *device)
{
	return drv_progress(device, HW_IN_BACKGROUND);
}

static void *progress_thread(void *argument)
{
	struct opened *function = argument;

	shm_link_serve(function->link, run_device, function->device);
	return NULL;
}

/* The thread inherits our mask, so it never takes one of the program's signals. */
static int start_thread(struct opened *function)
{
	sigset_t all;
	sigset_t previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);

	int error = pthread_create(&function->thread, NULL, progress_thread, function);

	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (!error)
		pthread_setname_np(function->thread, "shadownic");
	return error;
}

static int load_faults(void)
{
	const struct fault_rule *rules;
	unsigned count;

	if (has_faults)
		return 0;
	faults_destroy(&faults); /* in a forked child, its parent's */
	faults = (struct faults){ 0 };

	int error = process_rules(&rules, &count);

	if (!error)
		error = faults_init(&faults, rules, count, clock_now_ns(), process_rule_fired);
	has_faults = !error;
	return error;
}

static int start(struct opened *function, const struct settings *settings, unsigned index)
{
	const struct device_spec *spec = &settings->devices[index];
	int error = function->has_failed ? EIO : load_faults();

	if (!error)
		error = shm_link_open(settings->fabric, spec->gids, spec->gid_count,
		                      &function->link);
	if (error)
		return error;
	error = function_create(spec, function->link, &faults, &function->device);
	if (error)
		goto close_link;
	error = start_thread(function);
	if (error)
		goto destroy_function;
	return 0;

destroy_function:
	function_destroy(function->device);
close_link:
	shm_link_close(function->link);
	return error;
}

static void stop(struct opened *function)
{
	shm_link_stop_serving(function->link);
	pthread_join(function->thread, NULL);
	function->has_failed = function->device->failed;
	function_destroy(function->device);
	shm_link_close(function->link);
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void after_fork_in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

/* The parent's threads are gone and may have held any lock, so its functions are left untouched. */
static void after_fork_in_child(void)
{
	for (struct opened *function = opened; function < opened + MAX_DEVICES; function++) {
		if (function->users)
			shm_link_disown(function->link);
		*function = (struct opened){ 0 };
	}
	has_faults = false;
	pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int process_open_device(unsigned index, struct drv_device **device)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct opened *function = &opened[index];
	int cancel = cancel_disable();

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&lock);

	int error = function->users ? 0 : start(function, settings_of_process(), index);

	if (!error) {
		function->users++;
		*device = function->device;
	}
	pthread_mutex_unlock(&lock);
	cancel_restore(cancel);
	return error;
}

void process_close_device(unsigned index)
{
	int cancel = cancel_disable();

	pthread_mutex_lock(&lock);
	if (--opened[index].users == 0)
		stop(&opened[index]);
	pthread_mutex_unlock(&lock);
	cancel_restore(cancel);
}

/* A program may exit the moment that it sees a WRITE land, while we are yet to acknowledge it. */
__attribute__((destructor)) static void before_exit(void)
{
	if (pthread_mutex_trylock(&lock))
		return;
	for (struct opened *function = opened; function < opened + MAX_DEVICES; function++)
		if (function->users)
			function_quiesce(function->device);
	pthread_mutex_unlock(&lock);
}
