/*
 * rdma_cm's lock, its timer thread, and what becomes of them at fork and at exit.
 *
 * A thread that unlocks rcm.lock first runs the connection managers, so a message is usually
 * handled by the thread that received it.
 */
#include "rdmacm/core.h"

#include "os/fork.h"
#include "os/log.h"
#include "os/thread.h"
#include "rdmacm/device.h"
#include "rdmacm/event.h"
#include "runtime/process.h"
#include "util/lock.h"
#include "util/random.h"

struct rcm rcm;
/* In a forked child. It is only ever copied back, since its lists point at `rcm`. */
static struct rcm parent_state;

static _Thread_local bool holds_lock;
static _Thread_local int cancel_state;

static void reset_state(unsigned generation)
{
	rcm = (struct rcm){ .generation = generation, .random = random_unseeded() };
	rcm.serial = (uint32_t)random_unseeded();
	lock_init(&rcm.lock);
	sem_init(&rcm.wakeup, 0, 0);
	list_init(&rcm.destroyed_channels);
	list_init(&rcm.devices);
	list_init(&rcm.wildcard_listeners);
	list_init(&rcm.delayed_ids);
}

static bool has_channel(void)
{
	return rcm.channel_count;
}

/*
 * A forked child sets its parent's state aside (see os/fork.h). The fork may have caught the
 * parent's threads anywhere, so the child leaves its objects untouched.
 */
static void set_aside_parent_state(void)
{
	if (rcm.ports.is_open)
		close_unless_handover_pending(rcm.ports.fd);
	parent_state = rcm;
	reset_state(parent_state.generation + 1);
}

/* In a forked child whose parent has exited: restores the parent's state and its thread. */
static void take_over(void)
{
	rcm = parent_state;
	lock_init(&rcm.lock);
	sem_init(&rcm.wakeup, 0, 0);
	rcm.has_thread = false;

	int error = parent_state.has_thread ? rcm_start_thread() : 0;

	if (error)
		log_line("rdma_cm has no thread for its timers after the fork: %s",
		         strerror(error));
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_RDMACM,
	              (struct fork_handlers){ .is_in_use = has_channel,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
}

/* Updates the devices at once, so that listeners are back by the time that a heal returns. */
static void on_rules_changed(void)
{
	if (holds_lock) {
		rcm.needs_device_update = true;
		return;
	}
	rcm_lock();
	rcm_devices_update();
	rcm_unlock();
}

static void start(void)
{
	reset_state(0);
	process_on_sync(on_rules_changed);
}

static void note_lock_taken(void)
{
	holds_lock = true;
	cancel_state = cancel_disable();
}

void rcm_lock(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	handover_wait_if_pending(HANDOVER_WAIT_BRIEFLY);
	pthread_once(&once, start);
	pthread_mutex_lock(&rcm.lock);
	note_lock_taken();
}

/*
 * Runs the connection managers and releases delayed events. The caller may be inside a driver's
 * handler, so it opens and closes nothing. Returns the time at which it must run again.
 */
static uint64_t run_due_work(void)
{
	uint64_t now_ns;
	uint64_t due_ns;

	do {
		rcm.needs_cm_run = false;
		now_ns = clock_now_ns();
		due_ns = rcm_devices_run(now_ns);
	} while (rcm.needs_cm_run);
	due_ns = min_u64(due_ns, rcm_queue_delayed_events(now_ns));
	return rcm.needs_device_update ? 0 : due_ns;
}

static bool try_lock(void)
{
	if (pthread_mutex_trylock(&rcm.lock))
		return false;
	note_lock_taken();
	return true;
}

void rcm_unlock(void)
{
	do {
		uint64_t due_ns = run_due_work();

		if (due_ns < rcm.wakeup_ns && rcm.has_thread) {
			rcm.wakeup_ns = due_ns;
			sem_post(&rcm.wakeup);
		}
		holds_lock = false;
		pthread_mutex_unlock(&rcm.lock);
		cancel_restore(cancel_state);
		/*
		 * A thread that failed to get the lock in rcm_wake() has set the flag, so look
		 * again.
		 */
		store_load_fence_after_lock();
	} while (rcm.needs_cm_run && try_lock());
}

/* If the lock is taken, its holder sees the flag after unlocking. */
void rcm_wake(void)
{
	rcm.needs_cm_run = true;
	if (try_lock())
		rcm_unlock();
}

static void *run_timer_thread(void *unused)
{
	for (bool is_running = true; is_running;) {
		background_work_begin();
		rcm_lock();
		is_running = rcm.has_thread;
		if (is_running) {
			rcm_devices_update();
			rcm.wakeup_ns = run_due_work();
		}

		struct timespec wakeup = timespec_of(rcm.wakeup_ns);

		rcm_unlock();
		background_work_end();
		if (is_running)
			sem_clockwait(&rcm.wakeup, CLOCK_MONOTONIC, &wakeup);
	}
	return NULL;
}

int rcm_start_thread(void)
{
	if (rcm.has_thread)
		return 0;

	int error = thread_start(&rcm.thread, "shadownic-cm", run_timer_thread, NULL);

	rcm.has_thread = !error;
	rcm.wakeup_ns = 0;
	return error;
}

/* Stops the timer thread, unless a channel still exists: a later destructor may use that. */
__attribute__((destructor)) static void stop_at_exit(void)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	if (holds_lock || pthread_mutex_timedlock(&rcm.lock, &deadline))
		return;

	bool stops = rcm.has_thread && !rcm.channel_count;
	pthread_t thread = rcm.thread;

	rcm.has_thread &= !stops;
	pthread_mutex_unlock(&rcm.lock);
	if (!stops)
		return;
	sem_post(&rcm.wakeup);
	thread_join_at_exit(thread);
}
