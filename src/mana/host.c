/*
 * Runs a function in this process. See host.h.
 *
 * The progress thread runs the device, and never takes the function's lock, so the function may
 * close the device under that lock. It wakes the service thread, which does take it.
 */
#include "mana/host.h"

#include <errno.h>

#include "fault/guest.h"
#include "link/shm/shm.h"
#include "mana/backend.h"
#include "nic/nic.h"
#include "os/log.h"
#include "os/thread.h"
#include "runtime/link.h"
#include "runtime/process.h"
#include "runtime/rules.h"
#include "util/lock.h"

static struct {
	struct mana_backend backend;
	struct device_spec spec;

	/* The function's lock guards these, and they are fixed while the progress thread runs. */
	struct link *link;
	struct hw_device *hw;
	pthread_t progress_thread;

	pthread_mutex_t sync_lock; /* keeps the function alive for the control thread; outermost */
	struct mana *mana;

	pthread_t service_thread;
	pthread_mutex_t lock; /* guards the rest; innermost */
	pthread_cond_t wakeup;
	uint64_t due_ns;
	bool is_stopping;
} host = { .sync_lock = PTHREAD_MUTEX_INITIALIZER,
	   .lock = PTHREAD_MUTEX_INITIALIZER,
	   .wakeup = PTHREAD_COND_INITIALIZER };

static void serve_by(struct mana_backend *backend, uint64_t due_ns)
{
	pthread_mutex_lock(&host.lock);
	if (due_ns < host.due_ns) {
		host.due_ns = due_ns;
		pthread_cond_signal(&host.wakeup);
	}
	pthread_mutex_unlock(&host.lock);
}

static void *serve_function(void *mana)
{
	pthread_mutex_lock(&host.lock);
	while (!host.is_stopping) {
		struct timespec due = timespec_of(host.due_ns);

		if (host.due_ns > clock_now_ns()) {
			pthread_cond_clockwait(&host.wakeup, &host.lock, CLOCK_MONOTONIC, &due);
			continue;
		}
		host.due_ns = TIME_NEVER;
		pthread_mutex_unlock(&host.lock);
		mana_serve(mana);
		pthread_mutex_lock(&host.lock);
	}
	pthread_mutex_unlock(&host.lock);
	return NULL;
}

static bool run_device(void *unused)
{
	bool worked = host.hw->progress(host.hw, HW_ALL_ENGINES, HW_IN_BACKGROUND);

	if (worked || host.hw->interrupts)
		serve_by(&host.backend, 0);
	return worked;
}

static void *serve_link(void *unused)
{
	shm_link_serve(host.link, run_device, NULL);
	return NULL;
}

static int open_device(struct mana_backend *backend, struct hw_device **hw)
{
	int error = process_link_open(&host.spec, &host.link);

	if (error)
		return error;
	host.hw = nic_create(&host.spec, host.link, backend->faults);
	error = host.hw ? thread_start(&host.progress_thread, "shadownic", serve_link, NULL)
	                : ENOMEM;
	if (error && host.hw)
		nic_destroy(host.hw);
	if (error)
		process_link_close(host.link);
	else
		*hw = host.hw;
	return error;
}

static void close_device(struct mana_backend *backend, struct hw_device *hw)
{
	shm_link_stop_serving(host.link);
	pthread_join(host.progress_thread, NULL);
	nic_destroy(hw);
	process_link_close(host.link);
}

static void on_rules_changed(void)
{
	pthread_mutex_lock(&host.sync_lock);
	if (host.mana)
		mana_sync(host.mana);
	pthread_mutex_unlock(&host.sync_lock);
}

static void set_function(struct mana *mana)
{
	pthread_mutex_lock(&host.sync_lock);
	host.mana = mana;
	pthread_mutex_unlock(&host.sync_lock);
}

static int check_rules(const struct settings *settings)
{
	struct fault_rule_list list = { .settings = settings };
	struct parse_error why;
	int error = fault_rule_list_read_environment(&list, &why);

	if (error)
		log_line("%s", why.text);
	for (unsigned i = 0; i < list.count && !error; i++)
		if ((error = fault_rule_check_for_guest(&list.rules[i], &why)))
			log_line("%s: %s", list.rules[i].text, why.text);
	fault_rule_list_free(&list);
	return error;
}

int mana_host_start(struct mana_bus *bus, struct mana **mana)
{
	const struct settings *settings = settings_of_process();
	int error = settings ? check_rules(settings) : EINVAL;

	process_serve_guest();
	if (error || (error = process_faults_start()))
		return error;
	host.spec = mana_device_spec(&settings->devices[0]);
	host.backend = (struct mana_backend){ .spec = &host.spec,
		                              .address = settings->devices[0].gids[0],
		                              .faults = process_faults(),
		                              .keeps_stats = true,
		                              .open_device = open_device,
		                              .close_device = close_device,
		                              .serve_by = serve_by };
	host.due_ns = TIME_NEVER;
	host.is_stopping = false;
	error = mana_create(bus, &host.backend, mana);
	if (!error &&
	    (error = thread_start(&host.service_thread, "shadownic-mana", serve_function, *mana)))
		mana_destroy(*mana);
	if (error) {
		log_line("cannot start the guest's device: %s", strerror(error));
		return error;
	}
	set_function(*mana);
	process_on_sync(on_rules_changed);
	return 0;
}

void mana_host_stop(struct mana *mana)
{
	set_function(NULL);
	pthread_mutex_lock(&host.lock);
	host.is_stopping = true;
	pthread_cond_signal(&host.wakeup);
	pthread_mutex_unlock(&host.lock);
	pthread_join(host.service_thread, NULL);
	mana_destroy(mana);
	faults_report(host.backend.faults);
}
