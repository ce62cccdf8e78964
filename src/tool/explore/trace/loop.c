/*
 * Finds the loop that a busy thread spins in, which is the innermost function that it never leaves.
 *
 * Samples of the stack show which outer frames stay the same. But they can all land in one callee
 * by chance, and a finding's id must not depend on chance. So the thread is then single-stepped for
 * a short while, to see whether it returns from that function.
 */
#include "tool/explore/trace/loop.h"

#include <string.h>

#include "tool/explore/trace/python.h"
#include "tool/explore/trace/registers.h"
#include "tool/explore/trace/unwind.h"
#include "util/base.h"
#include "util/clock.h"

#define SAMPLE_GAP_NS (100 * NS_PER_US)

enum {
	SAMPLES = 24,
	STEPS_PER_CLOCK_READ = 32,
	SEEN_BITS_LOG2 = 18,
};

struct search {
	struct tracer *tracer;
	struct Dwfl *session;
	struct thread_view *thread;
	uint64_t highest_stack;     /* the outermost stack pointer seen in the program's code */
	unsigned verb_caller_depth; /* of the outermost function that called a verb, or 0 */
	/* A bit for each hash of an instruction pointer and a stack pointer that has been met. */
	uint8_t seen[(1 << SEEN_BITS_LOG2) / 8];
};

static uint64_t cpu_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* Keeps the outer frames that the two have in common, and prefers a line that calls a verb. */
static void keep_common_frames(struct frames *loop, const struct frames *sample, bool is_in_verb)
{
	unsigned common = 0;

	while (common < loop->count && common < sample->count &&
	       strcmp(loop->at[loop->count - 1 - common].source.function,
	              sample->at[sample->count - 1 - common].source.function) == 0)
		common++;
	/* A stack that was cut short has nothing in common with any other. */
	if (common == 0 || sample->count == MAX_FRAMES)
		return;
	frames_drop(loop, loop->count - common);
	if (is_in_verb)
		loop->at[0] = sample->at[sample->count - common];
}

static bool is_clock(const char *module)
{
	return module && strncmp(module, "[vdso", strlen("[vdso")) == 0;
}

static void take_sample(struct search *search)
{
	struct thread_view *thread = search->thread;
	struct frames sample;
	bool is_in_verb = false;

	unwind_thread(search->session, thread->tid, &sample);

	unsigned caller = frames_find_program(&sample);
	unsigned depth = sample.count - caller;

	for (unsigned i = 0; i < caller; i++)
		is_in_verb |= sample.at[i].owner == CODE_OURS;
	thread->reads_clock |= !is_in_verb && sample.count && is_clock(sample.at[0].module);
	is_in_verb &= !search->verb_caller_depth || depth < search->verb_caller_depth;
	if (is_in_verb)
		search->verb_caller_depth = depth;
	keep_common_frames(&thread->frames, &sample, is_in_verb);
}

static void take_python_sample(struct search *search)
{
	struct thread_view *thread = search->thread;
	struct frames sample;

	python_read_frames(search->session, thread->tid, &thread->frames, &sample);
	keep_common_frames(&thread->python, &sample, false);
}

/* Lets the thread run for a moment, which differs each time so as not to keep step with it. */
static bool run_briefly(struct search *search, unsigned round)
{
	struct timespec gap = timespec_of(SAMPLE_GAP_NS + round * 7 * NS_PER_US);
	pid_t tid = search->thread->tid;
	const struct traced_thread *traced = tracer_thread(search->tracer, tid);

	if (!traced || traced->has_fatal_signal || traced->has_stop_request)
		return false;
	tracer_release(search->tracer, tid);
	nanosleep(&gap, NULL);
	return tracer_hold(search->tracer, tid);
}

static bool is_new_position(struct search *search, uint64_t instruction, uint64_t stack)
{
	uint64_t bit = (instruction * 0x9e3779b97f4a7c15U ^ stack * 0xc2b2ae3d27d4eb4fU) >>
	               (64 - SEEN_BITS_LOG2);
	bool was_seen = search->seen[bit / 8] & 1U << bit % 8;

	search->seen[bit / 8] |= (uint8_t)(1U << bit % 8);
	return !was_seen;
}

/* Unwinds only where the thread enters a verb, or is as far out as it has been. */
static enum step_result follow_steps(struct search *search, const struct stepping *stepping)
{
	uint64_t end_ns = cpu_now_ns() + stepping->cpu_ns;
	pid_t tid = search->thread->tid;
	enum code_owner caller = CODE_SYSTEM; /* the last owner that was not the system */
	uint64_t instruction, stack, offset;

	for (unsigned step = 1, stale_steps = 0; stale_steps < stepping->steps_without_news;
	     step++) {
		enum step_result result = tracer_step(search->tracer, tid);

		if (result != STEP_DONE || !registers_position(tid, &instruction, &stack) ||
		    (step % STEPS_PER_CLOCK_READ == 0 && cpu_now_ns() > end_ns))
			return result;

		const char *module = unwind_module_at(search->session, instruction, &offset);
		enum code_owner owner = frames_owner_of(module);
		bool is_outermost = owner == CODE_PROGRAM && stack >= search->highest_stack;

		stale_steps = is_new_position(search, instruction, stack) ? 0 : stale_steps + 1;
		search->thread->reads_clock |= caller == CODE_PROGRAM && is_clock(module);
		if (!stale_steps &&
		    (is_outermost || (owner == CODE_OURS && caller == CODE_PROGRAM)))
			take_sample(search);
		if (is_outermost)
			search->highest_stack = stack;
		if (owner != CODE_SYSTEM)
			caller = owner;
	}
	return STEP_DONE;
}

bool loop_find(struct tracer *tracer, struct Dwfl *session, struct thread_view *thread,
               const struct stepping *stepping)
{
	struct search search = { .tracer = tracer, .session = session, .thread = thread };

	/* A thread that ran a moment ago may have blocked for good since. */
	for (int i = 0; i < 4; i++) {
		if (tracer_step(tracer, thread->tid) == STEP_BLOCKED)
			return false;
	}
	for (unsigned i = 0; i < SAMPLES && run_briefly(&search, i); i++) {
		take_sample(&search);
		if (thread->python.count)
			take_python_sample(&search);
	}

	uint64_t start_ns = clock_now_ns();
	enum step_result result = follow_steps(&search, stepping);

	tracer->stepping_ns += clock_now_ns() - start_ns;
	if (result == STEP_BLOCKED)
		return false;
	thread->calls_verb = search.verb_caller_depth ==
	                     thread->frames.count - frames_find_program(&thread->frames);
	return true;
}
