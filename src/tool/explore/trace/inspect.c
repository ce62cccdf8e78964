/*
 * Finds out what each thread of a traced process is doing: its stack, and what it waits for or
 * which loop it spins in.
 */
#include "tool/explore/trace/inspect.h"

#include <string.h>
#include <sys/syscall.h>

#include "tool/common/memory.h"
#include "tool/explore/trace/loop.h"
#include "tool/explore/trace/python.h"
#include "tool/explore/trace/unwind.h"
#include "util/base.h"
#include "util/clock.h"

#define RECENTLY_NS (100 * NS_PER_MS)

enum {
	MAX_THREADS = 256,
	MAX_SAMPLED_THREADS = 4,
};

/* The time is for all the loops of one process. */
static const struct stepping steppings[] = {
	[INSPECT_LOOPS] = { 80 * NS_PER_MS, 200 },
	[INSPECT_LONG_LOOPS] = { NS_PER_S, 2000 },
};

static bool is_busy(const struct tracer *tracer, pid_t tid)
{
	const struct traced_thread *thread = tracer_thread(tracer, tid);

	return thread &&
	       (proc_state(tid) == 'R' || clock_now_ns() - thread->active_ns < RECENTLY_NS);
}

static bool is_program_thread(pid_t pid, pid_t tid)
{
	char name[32];

	return proc_read(tid, "comm", name, sizeof(name)) && proc_state(tid) != 'Z' &&
	       (tid == pid || strncmp(name, "shadownic", strlen("shadownic")) != 0);
}

static void read_wait(const struct tracer *tracer, pid_t pid, struct thread_view *thread)
{
	const struct traced_thread *traced = tracer_thread(tracer, thread->tid);
	struct system_call call;

	if (proc_system_call(thread->tid, &call))
		thread->wait = wait_of_call(
			pid, thread->tid,
			traced && call.number == SYS_restart_syscall ? &traced->call : &call);
}

static void inspect_thread(struct tracer *tracer, pid_t pid, struct process_view *view,
                           struct thread_view *thread, bool may_spin,
                           const struct stepping *stepping)
{
	read_wait(tracer, pid, thread);
	if (!tracer_hold(tracer, thread->tid))
		return;
	/* Through a thread that is alive: the maps of a leader that has ended are empty. */
	if (!view->session)
		view->session = unwind_open(thread->tid);
	unwind_thread(view->session, thread->tid, &thread->frames);
	python_read_frames(view->session, thread->tid, &thread->frames, &thread->python);
	if (may_spin && loop_find(tracer, view->session, thread, stepping)) {
		thread->wait = (struct thread_wait){ .activity = ACTIVITY_SPINNING };
	} else if (may_spin) {
		read_wait(tracer, pid, thread);
		unwind_thread(view->session, thread->tid, &thread->frames);
		python_read_frames(view->session, thread->tid, &thread->frames, &thread->python);
	}

	const struct traced_thread *traced = tracer_thread(tracer, thread->tid);

	if (traced && !traced->has_fatal_signal && !traced->has_stop_request)
		tracer_release(tracer, thread->tid);
}

void inspect(struct tracer *tracer, pid_t pid, enum inspection depth, struct process_view *view)
{
	pid_t tids[MAX_THREADS];
	bool may_spin[MAX_THREADS] = { 0 };
	unsigned count = proc_threads(pid, tids, MAX_THREADS);
	unsigned busy = 0;

	*view = (struct process_view){
		.threads = memory_or_exit(calloc(count + 1, sizeof(*view->threads))),
	};
	for (unsigned i = 0; i < count; i++) {
		if (!is_program_thread(pid, tids[i]))
			continue;
		may_spin[view->count] = depth != INSPECT_STACKS && is_busy(tracer, tids[i]);
		busy += may_spin[view->count];
		view->threads[view->count++].tid = tids[i];
	}

	struct stepping stepping = steppings[depth];

	stepping.cpu_ns /= min_u32(max_u32(busy, 1), MAX_SAMPLED_THREADS);
	for (unsigned i = 0, spinning = 0; i < view->count; i++) {
		inspect_thread(tracer, pid, view, &view->threads[i],
		               may_spin[i] && spinning < MAX_SAMPLED_THREADS, &stepping);
		spinning += view->threads[i].wait.activity == ACTIVITY_SPINNING;
	}
}

void process_view_free(struct process_view *view)
{
	free(view->threads);
	unwind_close(view->session);
}

const struct thread_view *process_view_thread(const struct process_view *view, pid_t tid)
{
	for (unsigned i = 0; i < view->count; i++) {
		if (view->threads[i].tid == tid)
			return &view->threads[i];
	}
	return NULL;
}
