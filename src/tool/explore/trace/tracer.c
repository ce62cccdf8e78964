#include "tool/explore/trace/tracer.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tool/common/child.h"
#include "tool/common/memory.h"
#include "tool/explore/trace/proc.h"
#include "util/base.h"
#include "util/clock.h"

#define HOLD_LIMIT_NS (5 * NS_PER_S)
/* A system call that sleeps for longer is where the thread waits, and no step of a loop. */
#define STEP_SLEEP_NS (20 * NS_PER_MS)

#define HARMLESS_SIGNALS                                                                         \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | \
	 SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

static _Noreturn void become_command(char **command, int output, int gate)
{
	sigset_t none;

	/* A script may signal its whole group. */
	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (read(gate, &(char){ 0 }, 1) != 1)
		_exit(EXIT_OWN_FAILURE);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	close(STDIN_FILENO);
	(void)open("/dev/null", O_RDONLY);
	for (int number = 1; number < NSIG; number++)
		(void)signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	_exit(child_exec(command));
}

struct traced_thread *tracer_thread(const struct tracer *tracer, pid_t tid)
{
	for (unsigned i = 0; i < tracer->thread_count; i++) {
		if (tracer->threads[i].tid == tid)
			return &tracer->threads[i];
	}
	return NULL;
}

static struct traced_thread *meet_thread(struct tracer *tracer, pid_t tid)
{
	struct traced_thread thread = { .tid = tid };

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

int tracer_start(struct tracer *tracer, char **command, int output)
{
	const long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
	                     PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
	int gate[2];

	if (pipe2(gate, O_CLOEXEC))
		return errno;
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	tracer->root = fork();
	if (tracer->root == 0) {
		close(gate[1]);
		become_command(command, output, gate[0]);
	}

	int error = tracer->root < 0 ? errno : 0;

	tracer->is_tracing = !error && ptrace(PTRACE_SEIZE, tracer->root, 0L, options) == 0;
	if (tracer->is_tracing)
		meet_thread(tracer, tracer->root);
	if (!error && write(gate[1], "", 1) != 1)
		error = errno;
	close(gate[0]);
	close(gate[1]);
	return error;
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

static bool move_registers(enum __ptrace_request request, pid_t tid,
                           struct user_regs_struct *registers)
{
	struct iovec room = { registers, sizeof(*registers) };

	return ptrace(request, tid, (long)NT_PRSTATUS, &room) == 0;
}

bool tracer_position(pid_t tid, uint64_t *instruction, uint64_t *stack)
{
	struct user_regs_struct registers = { 0 };
	bool is_known = move_registers(PTRACE_GETREGSET, tid, &registers);

#ifdef __x86_64__
	*instruction = registers.rip;
	*stack = registers.rsp;
#else
	*instruction = registers.pc;
	*stack = registers.sp;
#endif
	return is_known;
}

/* Any stop makes epoll_wait() and a few others fail. This restarts them unless a handler runs. */
static void hide_interruption(pid_t tid)
{
#ifdef __x86_64__
	const long restart_unless_handled = -514;
	struct user_regs_struct registers = { 0 };

	if (move_registers(PTRACE_GETREGSET, tid, &registers) && (long)registers.orig_rax >= 0 &&
	    (long)registers.rax == -EINTR) {
		registers.rax = (unsigned long)restart_unless_handled;
		move_registers(PTRACE_SETREGSET, tid, &registers);
	}
#endif
}

static void resume(struct traced_thread *thread, enum __ptrace_request request)
{
	ptrace(thread->is_in_group_stop ? PTRACE_LISTEN : request, thread->tid, 0L,
	       (long)thread->signal);
	thread->is_held = thread->has_fatal_signal = false;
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

	pid_t pid = (pid_t)proc_status(thread->tid, "Tgid", 10);
	struct traced_process *process = tracer_process(tracer, pid);
	bool was_sent =
		info.si_code == SI_USER || info.si_code == SI_TKILL || info.si_code == SI_QUEUE;

	if ((was_sent && info.si_pid != pid) || (number == SIGHUP && info.si_code == SI_KERNEL))
		process->foreign_signals |= SIGNAL_BIT(number);
	/* A handler often ends by sending the same signal again. */
	thread->has_fatal_signal =
		!((process->foreign_signals | proc_status(thread->tid, "SigCgt", 16) |
	           proc_status(thread->tid, "SigIgn", 16)) &
	          SIGNAL_BIT(number));
}

static void note_stop(struct tracer *tracer, pid_t tid, int status)
{
	int event = status >> 16;
	unsigned long former = 0;

	/* A thread that executes takes its leader's id. */
	if (event == PTRACE_EVENT_EXEC && ptrace(PTRACE_GETEVENTMSG, tid, 0L, &former) == 0 &&
	    (pid_t)former != tid)
		forget_thread(tracer, (pid_t)former);

	struct traced_thread *thread = meet_thread(tracer, tid);

	thread->signal = 0;
	thread->is_in_group_stop = event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP;
	if (event == 0)
		note_signal(tracer, thread, WSTOPSIG(status));
	if (event == 0 || event == PTRACE_EVENT_STOP)
		hide_interruption(tid);
	thread->is_held = true;
	if (!thread->is_wanted && !thread->has_fatal_signal)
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
		tracer_process(tracer, tid)->has_ended = true;
		tracer_process(tracer, tid)->wait_status = status;
	}
}

uint64_t tracer_starvation_ns(struct tracer *tracer)
{
	uint64_t longest_ns = 0;
	char text[96];

	for (unsigned i = 0; i < tracer->thread_count; i++) {
		struct traced_thread *thread = &tracer->threads[i];
		char *rest;

		if (!proc_read(thread->tid, "schedstat", text, sizeof(text)))
			continue;

		uint64_t run_ns = strtoull(text, &rest, 10);
		uint64_t delay_ns = strtoull(rest, NULL, 10);

		if (run_ns != thread->run_ns)
			thread->active_ns = clock_now_ns();
		longest_ns = max_u64(longest_ns, delay_ns - min_u64(delay_ns, thread->delay_ns));
		thread->run_ns = run_ns;
		thread->delay_ns = delay_ns;
	}
	return longest_ns;
}

pid_t tracer_fatal_signal(const struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->thread_count; i++) {
		if (tracer->threads[i].has_fatal_signal)
			return tracer->threads[i].tid;
	}
	return 0;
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
	thread->is_wanted = true;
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
		thread->is_wanted = false;
	if (thread && thread->is_held)
		resume(thread, PTRACE_CONT);
}

enum step_result tracer_step(struct tracer *tracer, pid_t tid)
{
	struct traced_thread *thread = tracer_thread(tracer, tid);

	if (!thread || thread->has_fatal_signal || thread->is_in_group_stop)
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

/* Whoever loses a parent becomes our child, and so comes within reach. */
void tracer_kill_all(struct tracer *tracer)
{
	bool is_uncounted = !tracer->is_tracing;
	siginfo_t unused;

	while (waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0) {
		for (unsigned i = 0; i < tracer->thread_count; i++)
			kill(tracer->threads[i].tid, SIGKILL);
		if (is_uncounted)
			proc_kill_children();
		is_uncounted = tracer->thread_count == 0;
		await_child(5 * NS_PER_MS);
		tracer_serve(tracer);
	}
}
