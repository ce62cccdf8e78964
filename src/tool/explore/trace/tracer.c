/*
 * Starts commands, and follows all their descendants with ptrace. Only a tracer learns who sent a
 * signal, and sees a stack before a crash destroys it.
 *
 * A thread is held while we keep it in a ptrace stop. A stop request is a signal such as SIGTERM
 * from another process, which explore may hold back for a while.
 */
#include "tool/explore/trace/tracer.h"

#include <fcntl.h>
#include <search.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tool/common/memory.h"
#include "tool/explore/trace/registers.h"
#include "util/base.h"
#include "util/clock.h"

#define HOLD_LIMIT_NS (5 * NS_PER_S)
/* A thread whose system call sleeps for longer than this is blocked, and not in a loop. */
#define STEP_SLEEP_NS (20 * NS_PER_MS)

#define HARMLESS_SIGNALS                                                                         \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | \
	 SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

static void prepare_child(int gate)
{
	sigset_t none;

	/* A script may signal its whole group. */
	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (read(gate, &(char){ 0 }, 1) != 1)
		_exit(EXIT_OWN_FAILURE);
	for (int number = 1; number < NSIG; number++)
		(void)signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

struct traced_thread *tracer_thread(const struct tracer *tracer, pid_t tid)
{
	for (unsigned i = 0; i < tracer->thread_count; i++) {
		if (tracer->threads[i].tid == tid)
			return &tracer->threads[i];
	}
	return NULL;
}

static struct traced_thread *add_thread(struct tracer *tracer, pid_t tid)
{
	struct traced_thread thread = { .tid = tid, .call.number = -1 };

	if (!tracer_thread(tracer, tid))
		APPEND(tracer->threads, tracer->thread_count, thread);
	return tracer_thread(tracer, tid);
}

static void forget_thread(struct tracer *tracer, pid_t tid)
{
	struct traced_thread *thread = tracer_thread(tracer, tid);

	if (thread)
		*thread = tracer->threads[--tracer->thread_count];
}

pid_t tracer_fork(struct tracer *tracer)
{
	const long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
	                     PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
	int gate[2];

	if (pipe2(gate, O_CLOEXEC))
		return -1;
	prctl(PR_SET_CHILD_SUBREAPER, 1);

	pid_t child = fork();

	if (child == 0) {
		close(gate[1]);
		prepare_child(gate[0]);
		return 0;
	}
	tracer->is_tracing = child > 0 && ptrace(PTRACE_SEIZE, child, 0L, options) == 0;
	if (tracer->is_tracing)
		add_thread(tracer, child);
	if (child > 0 && write(gate[1], "", 1) != 1)
		child = -1;
	close(gate[0]);
	close(gate[1]);
	return child;
}

pid_t tracer_pid_of(struct traced_thread *thread)
{
	if (!thread->pid)
		thread->pid = (pid_t)proc_status(thread->tid, "Tgid", 10);
	return thread->pid;
}

static int compare_pids(const void *a, const void *b)
{
	return ((const struct traced_process *)a)->pid - ((const struct traced_process *)b)->pid;
}

struct traced_process *tracer_process(struct tracer *tracer, pid_t pid)
{
	struct traced_process *fresh = memory_or_exit(calloc(1, sizeof(*fresh)));

	fresh->pid = pid;

	struct traced_process **known =
		memory_or_exit(tsearch(fresh, &tracer->processes, compare_pids));

	if (*known != fresh)
		free(fresh);
	return *known;
}

static void resume(struct traced_thread *thread, enum __ptrace_request request)
{
	ptrace(thread->is_in_group_stop ? PTRACE_LISTEN : request, thread->tid, 0L,
	       (long)thread->signal);
	thread->is_held = thread->has_fatal_signal = thread->has_stop_request = false;
}

static bool is_timeout_command(pid_t pid)
{
	char name[32];

	return proc_read(pid, "comm", name, sizeof(name)) && strcmp(name, "timeout\n") == 0;
}

static void note_signal(struct tracer *tracer, struct traced_thread *thread, int number)
{
	siginfo_t info = { 0 };

	if (number == SIGTRAP && thread->was_stepped)
		return;
	thread->signal = number;
	if ((SIGNAL_BIT(number) & HARMLESS_SIGNALS) ||
	    ptrace(PTRACE_GETSIGINFO, thread->tid, 0L, &info))
		return;

	struct traced_process *process = tracer_process(tracer, tracer_pid_of(thread));
	bool was_sent =
		info.si_code == SI_USER || info.si_code == SI_TKILL || info.si_code == SI_QUEUE;
	bool is_foreign = was_sent && info.si_pid != process->pid;

	if (is_foreign || (number == SIGHUP && info.si_code == SI_KERNEL))
		process->signals_from_others |= SIGNAL_BIT(number);
	thread->has_stop_request =
		is_foreign && (SIGNAL_BIT(number) & STOP_SIGNALS) && info.si_pid != getpid();
	process->is_timed_out |= thread->has_stop_request && is_timeout_command(info.si_pid);
	/* A handler often ends by sending the same signal again. */
	thread->has_fatal_signal = !(process->signals_from_others & SIGNAL_BIT(number)) &&
	                           !((proc_status(thread->tid, "SigCgt", 16) |
	                              proc_status(thread->tid, "SigIgn", 16)) &
	                             SIGNAL_BIT(number));
}

static void note_system_call(struct traced_thread *thread)
{
	struct system_call call;

	if (proc_system_call(thread->tid, &call) && call.number != SYS_restart_syscall)
		thread->call = call;
}

static void note_stop(struct tracer *tracer, pid_t tid, int status)
{
	int event = status >> 16;
	unsigned long former = 0;

	/* A thread that executes takes its leader's id. */
	if (event == PTRACE_EVENT_EXEC && ptrace(PTRACE_GETEVENTMSG, tid, 0L, &former) == 0 &&
	    (pid_t)former != tid)
		forget_thread(tracer, (pid_t)former);

	struct traced_thread *thread = add_thread(tracer, tid);

	thread->signal = 0;
	thread->is_in_group_stop = event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP;
	if (event == 0)
		note_signal(tracer, thread, WSTOPSIG(status));
	if (event == PTRACE_EVENT_STOP || thread->signal)
		note_system_call(thread);
	if (event == PTRACE_EVENT_STOP || event == 0)
		registers_hide_interruption(tid, thread->signal, &thread->call);
	thread->is_held = true;
	if (!thread->hold_is_requested && !thread->has_fatal_signal && !thread->has_stop_request)
		resume(thread, PTRACE_CONT);
}

/* A program that forks without end must not keep us here. */
void tracer_serve(struct tracer *tracer)
{
	int status;
	pid_t tid;

	for (int left = 1024; left > 0; left--) {
		tid = waitpid(-1, &status, WNOHANG | __WALL);
		if (tid <= 0)
			return;
		if (WIFSTOPPED(status)) {
			note_stop(tracer, tid, status);
			continue;
		}
		forget_thread(tracer, tid);
		tracer->endings++;
		tracer_process(tracer, tid)->has_ended = true;
		tracer_process(tracer, tid)->wait_status = status;
	}
}

uint64_t tracer_starvation_ns(struct tracer *tracer)
{
	uint64_t longest_ns = tracer->stepping_ns;
	char text[96];

	tracer->stepping_ns = 0;
	for (unsigned i = 0; i < tracer->thread_count; i++) {
		struct traced_thread *thread = &tracer->threads[i];
		char *rest;

		if (!proc_read(thread->tid, "schedstat", text, sizeof(text)))
			continue;

		uint64_t run_ns = strtoull(text, &rest, 10);
		uint64_t delay_ns = strtoull(rest, NULL, 10);

		if (REGISTERS_LOSE_FIRST_ARGUMENT && run_ns != thread->run_ns)
			note_system_call(thread);
		if (run_ns != thread->run_ns)
			thread->active_ns = clock_now_ns();
		longest_ns = max_u64(longest_ns, delay_ns - min_u64(delay_ns, thread->delay_ns));
		thread->run_ns = run_ns;
		thread->delay_ns = delay_ns;
	}
	return longest_ns;
}

struct traced_thread *tracer_signalled_thread(const struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->thread_count; i++) {
		if (tracer->threads[i].has_fatal_signal || tracer->threads[i].has_stop_request)
			return &tracer->threads[i];
	}
	return NULL;
}

void tracer_defer(struct tracer *tracer, struct traced_thread *thread)
{
	tracer_process(tracer, tracer_pid_of(thread))->deferred_signal = thread->signal;
	thread->signal = 0;
	tracer_release(tracer, thread->tid);
}

void tracer_deliver_deferred(struct traced_process *process)
{
	if (process->deferred_signal && !process->has_ended)
		kill(process->pid, process->deferred_signal);
	process->deferred_signal = 0;
}

static void await_child(uint64_t limit_ns)
{
	struct timespec limit = timespec_of(limit_ns);
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, SIGCHLD);
	sigtimedwait(&only, NULL, &limit);
}

static bool await_stop(struct tracer *tracer, pid_t tid, uint64_t limit_ns)
{
	uint64_t end_ns = clock_now_ns() + limit_ns;

	for (;;) {
		await_child(min_u64(limit_ns, 5 * NS_PER_MS));
		tracer_serve(tracer);

		const struct traced_thread *thread = tracer_thread(tracer, tid);

		if (!thread || thread->is_held || clock_now_ns() >= end_ns)
			return thread && thread->is_held;
	}
}

bool tracer_hold(struct tracer *tracer, pid_t tid)
{
	struct traced_thread *thread = tracer_thread(tracer, tid);

	if (!thread || proc_state(tid) == 'Z')
		return false;
	thread->hold_is_requested = true;
	if (REGISTERS_LOSE_FIRST_ARGUMENT)
		note_system_call(thread);
	if (thread->is_held ||
	    (ptrace(PTRACE_INTERRUPT, tid, 0L, 0L) == 0 && await_stop(tracer, tid, HOLD_LIMIT_NS)))
		return true;
	tracer_release(tracer, tid);
	return false;
}

void tracer_release(struct tracer *tracer, pid_t tid)
{
	struct traced_thread *thread = tracer_thread(tracer, tid);

	if (thread)
		thread->hold_is_requested = false;
	if (thread && thread->is_held)
		resume(thread, PTRACE_CONT);
}

enum step_result tracer_step(struct tracer *tracer, pid_t tid)
{
	struct traced_thread *thread = tracer_thread(tracer, tid);

	if (!thread || thread->has_fatal_signal || thread->has_stop_request ||
	    thread->is_in_group_stop)
		return STEP_LOST;
	thread->was_stepped = true;
	resume(thread, PTRACE_SINGLESTEP);
	for (uint64_t waited_ns = 0; waited_ns < HOLD_LIMIT_NS; waited_ns += STEP_SLEEP_NS) {
		if (await_stop(tracer, tid, STEP_SLEEP_NS))
			return STEP_DONE;

		char state = proc_state(tid);

		if (state == 'S')
			return tracer_hold(tracer, tid) ? STEP_BLOCKED : STEP_LOST;
		if (state == 'Z' || !state)
			break;
	}
	return STEP_LOST;
}

unsigned tracer_list_processes(struct tracer *tracer, pid_t pids[MAX_PROCESSES])
{
	unsigned count = 0;

	/* A child that we forked without tracing it has no entry. */
	if (tracer->thread_count == 0)
		return tracer_has_descendants() ? proc_descendants(pids, MAX_PROCESSES) : 0;
	for (unsigned i = 0; i < tracer->thread_count && count < MAX_PROCESSES; i++) {
		if (tracer_pid_of(&tracer->threads[i]) == tracer->threads[i].tid)
			pids[count++] = tracer->threads[i].tid;
	}
	return count;
}

/* A descendant that loses its parent becomes our child, so none is left once we have no child. */
bool tracer_has_descendants(void)
{
	siginfo_t unused;

	return waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

void tracer_kill_all(struct tracer *tracer)
{
	static pid_t pids[MAX_PROCESSES];

	while (tracer_has_descendants()) {
		for (unsigned i = tracer_list_processes(tracer, pids); i-- > 0;)
			kill(pids[i], SIGKILL);
		await_child(5 * NS_PER_MS);
		tracer_serve(tracer);
	}
}
