#include "tool/explore/trace/inspect.h"

#include <elfutils/libdwfl.h>
#include <string.h>
#include <sys/syscall.h>

#include "tool/common/memory.h"
#include "tool/explore/trace/proc.h"
#include "util/base.h"
#include "util/clock.h"

#define RECENTLY_NS (100 * NS_PER_MS)

enum {
	MAX_THREADS = 256,
	MAX_STEPPED_THREADS = 4,
	/* A loop is known once this many steps have brought nothing new. */
	STEPS_WITHOUT_NEWS = 1000,
	MAX_STEPS = 40000,
	SEEN_BITS = 1 << 20,
};

struct unwinding {
	Dwfl *session;
	struct frames *frames;
};

static int no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                         const char *file, const char *link, GElf_Word crc, char **found)
{
	return -1;
}

static Dwfl *open_session(pid_t pid)
{
	static const Dwfl_Callbacks callbacks = { .find_elf = dwfl_linux_proc_find_elf,
		                                  .find_debuginfo = no_debug_file };
	Dwfl *session = memory_or_exit(dwfl_begin(&callbacks));

	dwfl_linux_proc_report(session, pid);
	dwfl_report_end(session, NULL, NULL);
	dwfl_linux_proc_attach(session, pid, true);
	return session;
}

static const char *module_at(Dwfl *session, uint64_t address, uint64_t *offset)
{
	Dwfl_Module *module = dwfl_addrmodule(session, address);
	GElf_Addr bias = 0;

	if (!module || !dwfl_module_getelf(module, &bias))
		return NULL;
	*offset = address - bias;
	return dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
}

static int add_frame(Dwfl_Frame *frame, void *context)
{
	struct unwinding *unwinding = context;
	Dwarf_Addr address;
	uint64_t offset = 0;
	bool is_exact;

	if (!dwfl_frame_pc(frame, &address, &is_exact))
		return DWARF_CB_ABORT;

	const char *module = module_at(unwinding->session, address - !is_exact, &offset);

	frames_add(unwinding->frames, module, offset, is_exact && unwinding->frames->count);
	return unwinding->frames->count < MAX_FRAMES ? DWARF_CB_OK : DWARF_CB_ABORT;
}

static void unwind(Dwfl *session, pid_t tid, struct frames *frames)
{
	frames->count = 0;
	dwfl_getthread_frames(session, tid, add_frame, &(struct unwinding){ session, frames });
}

/* Keeps the outer frames that the two have in common, and prefers a line that calls a verb. */
static void narrow(struct frames *loop, const struct frames *sample, bool is_in_verb)
{
	unsigned common = 0;

	while (common < loop->count && common < sample->count &&
	       strcmp(loop->at[loop->count - 1 - common].source.function,
	              sample->at[sample->count - 1 - common].source.function) == 0)
		common++;
	/* A stack that was cut short has nothing in common with any. */
	if (common == 0 || sample->count == MAX_FRAMES)
		return;
	frames_drop(loop, loop->count - common);
	if (is_in_verb)
		loop->at[0] = sample->at[sample->count - common];
}

static bool is_news(uint8_t *seen, uint64_t instruction, uint64_t stack)
{
	uint64_t bit = (instruction * 0x9e3779b97f4a7c15U ^ stack * 0xc2b2ae3d27d4eb4fU) >> 44;
	bool was_seen = seen[bit / 8] & 1U << bit % 8;

	seen[bit / 8] |= (uint8_t)(1U << bit % 8);
	return !was_seen;
}

/*
 * The loop is in the innermost function that the thread never leaves. Samples would land in one of
 * its callees or another by chance, and a finding's id must not, so we follow it step by step.
 */
static void find_loop(struct tracer *tracer, Dwfl *session, struct thread_view *thread)
{
	uint8_t *seen = memory_or_exit(calloc(SEEN_BITS / 8, 1));
	enum code_owner previous = CODE_SYSTEM;
	enum step_result result = STEP_DONE;
	uint64_t instruction, stack, offset;
	struct frames sample;
	bool has_verb = false;

	for (unsigned step = 0, idle = 0; step < MAX_STEPS && idle < STEPS_WITHOUT_NEWS; step++) {
		result = tracer_step(tracer, thread->tid);
		if (result != STEP_DONE || !tracer_position(thread->tid, &instruction, &stack))
			break;

		enum code_owner owner = frames_owner_of(module_at(session, instruction, &offset));
		bool enters_verb = !has_verb && owner == CODE_OURS && previous == CODE_PROGRAM;

		previous = owner;
		idle = is_news(seen, instruction, stack) ? 0 : idle + 1;
		if (!enters_verb && (idle || owner != CODE_PROGRAM))
			continue;
		unwind(session, thread->tid, &sample);
		narrow(&thread->frames, &sample, enters_verb);
		has_verb |= enters_verb;
	}
	free(seen);
	if (result == STEP_BLOCKED)
		unwind(session, thread->tid, &thread->frames);
	else
		thread->activity = ACTIVITY_SPINNING;
}

static void read_system_call(pid_t pid, struct thread_view *thread)
{
	char text[256];
	char *rest = text;

	if (!proc_read(thread->tid, "syscall", text, sizeof(text)))
		return;

	long number = strtol(text, &rest, 10);
	uint64_t third = 0;

	for (int i = 0; i < 3; i++)
		third = strtoull(rest, &rest, 16);
	thread->activity = ACTIVITY_BLOCKED;
	if (number == SYS_wait4 || number == SYS_waitid)
		thread->activity = ACTIVITY_REAPING;
	if (number == SYS_nanosleep || number == SYS_clock_nanosleep)
		thread->activity = ACTIVITY_SLEEPING;
	/* glibc joins a thread by waiting while a word holds its id. */
	if (number == SYS_futex && third > 2 && third <= INT32_MAX &&
	    proc_status((pid_t)third, "Tgid", 10) == (uint64_t)pid) {
		thread->activity = ACTIVITY_JOINING;
		thread->joins = (pid_t)third;
	}
}

static bool is_busy(const struct tracer *tracer, pid_t tid)
{
	const struct traced_thread *thread = tracer_thread(tracer, tid);

	return thread &&
	       (proc_state(tid) == 'R' || clock_now_ns() - thread->active_ns < RECENTLY_NS);
}

static bool is_programs(pid_t pid, pid_t tid)
{
	char name[32];

	return proc_read(tid, "comm", name, sizeof(name)) && proc_state(tid) != 'Z' &&
	       (tid == pid || strncmp(name, "shadownic", strlen("shadownic")) != 0);
}

void inspect(struct tracer *tracer, pid_t pid, bool finds_loops, struct process_view *view)
{
	pid_t tids[MAX_THREADS];
	unsigned count = proc_threads(pid, tids, MAX_THREADS);
	unsigned steppable = finds_loops ? MAX_STEPPED_THREADS : 0;

	*view = (struct process_view){
		.threads = memory_or_exit(calloc(count + 1, sizeof(*view->threads))),
	};
	for (unsigned i = 0; i < count; i++) {
		if (!is_programs(pid, tids[i]))
			continue;

		struct thread_view *thread = &view->threads[view->count++];
		bool may_spin = steppable && is_busy(tracer, tids[i]);

		thread->tid = tids[i];
		/* Before the stop, after which a sleep shows as a call that is restarted. */
		read_system_call(pid, thread);
		if (!tracer_hold(tracer, thread->tid))
			continue;
		/* By a thread that is alive: the maps of a leader that has ended are empty. */
		if (!view->session)
			view->session = open_session(thread->tid);
		unwind(view->session, thread->tid, &thread->frames);
		if (may_spin) {
			find_loop(tracer, view->session, thread);
			steppable -= thread->activity == ACTIVITY_SPINNING;
		}

		const struct traced_thread *traced = tracer_thread(tracer, thread->tid);

		if (traced && !traced->has_fatal_signal)
			tracer_release(tracer, thread->tid);
	}
}

void process_view_free(struct process_view *view)
{
	free(view->threads);
	dwfl_end(view->session);
}
