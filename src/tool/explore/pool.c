/*
 * Starts each run in a child process of its own, waits for those, and collects their outcomes. The
 * pool closes at an interrupt, a failure or the end of --budget, and then ends its runs.
 */
#include "tool/explore/pool.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tool/common/memory.h"
#include "tool/explore/guest/run.h"
#include "util/clock.h"

#define TICK_NS (100 * NS_PER_MS)
/* All runs past the deadline together get this long, plus OVERTIME_TIMEOUTS timeouts. */
#define OVERTIME_NS (40 * NS_PER_S)

enum {
	OVERTIME_TIMEOUTS = 2 * CONFIRMATION_FACTOR
};

static sigset_t awaited_signals(void)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	/* As under nohup. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	return signals;
}

void pool_open(struct pool *pool, uint64_t deadline_ns)
{
	sigset_t signals = awaited_signals();

	pool->deadline_ns = deadline_ns;
	(void)signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, &pool->inherited_mask);
}

bool pool_is_closed(const struct pool *pool)
{
	return pool->signal || pool->has_failed || clock_now_ns() >= pool->deadline_ns;
}

/* The terminal's signals are for the parent alone. If the parent dies, the run still clears up. */
static _Noreturn void become_run(const struct run_order *order, struct arena *arena, pid_t parent)
{
	setsid();
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (getppid() != parent)
		_exit(EXIT_OWN_FAILURE);
	arena_enter(arena);

	struct outcome *outcome = arena_allocate(sizeof(*outcome));
	bool is_whole =
		order->config->guest ? guest_run(order, outcome) : run_command(order, outcome);

	_exit(is_whole ? 0 : EXIT_OWN_FAILURE);
}

void pool_start(struct pool *pool, const struct run_order *order, void *tag)
{
	struct job job = { .arena = arena_create_shared(), .tag = tag };
	pid_t self = getpid();

	job.pid = job.arena ? fork() : -1;
	if (job.pid == 0)
		become_run(order, job.arena, self);
	if (job.pid > 0) {
		APPEND(pool->jobs, pool->count, job);
		return;
	}
	log_line("cannot start a run: %s", strerror(errno));
	pool->has_failed = true;
	if (job.arena)
		arena_destroy(job.arena);
}

static void cache_frames(const struct frame_list *frames)
{
	struct source_frame unused[SYMBOLS_MAX_INLINED];

	for (unsigned i = 0; i < frames->count; i++) {
		if (frames->at[i].offset)
			symbols_resolve(frames->at[i].module, frames->at[i].offset, unused);
	}
}

/* Later runs are forked from this process, and so start with these symbols already read. */
static void cache_symbols(const struct outcome *outcome)
{
	for (unsigned i = 0; i < outcome->module_count; i++)
		symbols_name(outcome->modules[i], 0);
	for (unsigned i = 0; i < outcome->observations.count; i++) {
		const struct observation *observation = outcome->observations.at[i];

		cache_frames(&observation->error_frames);
		for (unsigned j = 0; j < observation->thread_count; j++)
			cache_frames(&observation->threads[j].frames);
	}
}

static struct outcome *collect(struct pool *pool, struct job *job, int status)
{
	struct arena *arena = job->arena;
	struct outcome *outcome = arena_first(arena);

	*job = pool->jobs[--pool->count];
	if (status == 0) {
		arena_trim(arena);
		outcome->arena = arena;
		cache_symbols(outcome);
		return outcome;
	}
	if (WIFSIGNALED(status))
		log_line("the process that watched a run died of signal %d", WTERMSIG(status));
	pool->has_failed |= !pool_is_closed(pool);
	arena_destroy(arena);
	return NULL;
}

void pool_release(struct outcome *outcome)
{
	if (outcome && !outcome->is_referenced)
		arena_destroy(outcome->arena);
}

struct outcome *pool_next(struct pool *pool, void **tag)
{
	struct timespec tick = timespec_of(TICK_NS);
	sigset_t signals = awaited_signals();
	int status;

	while (pool->count) {
		for (unsigned i = pool->count; i-- > 0;) {
			struct job *job = &pool->jobs[i];

			if (pool_is_closed(pool))
				kill(job->pid, SIGTERM);
			if (waitpid(job->pid, &status, WNOHANG) != job->pid)
				continue;
			*tag = job->tag;

			struct outcome *outcome = collect(pool, job, status);

			if (outcome)
				return outcome;
		}

		int number = pool->count ? sigtimedwait(&signals, NULL, &tick) : 0;

		if (number > 0 && number != SIGCHLD)
			pool->signal = number;
		if (pool->on_tick)
			pool->on_tick(pool->context);
	}
	return NULL;
}

struct outcome *pool_run_alone(struct pool *pool, const struct run_order *order)
{
	void *unused;

	if (!pool_is_closed(pool))
		pool_start(pool, order, NULL);
	return pool_next(pool, &unused);
}

struct outcome *pool_run_in_overtime(struct pool *pool, const struct run_order *order)
{
	uint64_t deadline_ns = pool->deadline_ns;

	if (deadline_ns != TIME_NEVER)
		pool->deadline_ns += OVERTIME_NS + OVERTIME_TIMEOUTS * order->config->timeout_ns;

	struct outcome *outcome = pool_run_alone(pool, order);

	pool->deadline_ns = deadline_ns;
	return outcome;
}

int pool_probe_isolation(void)
{
	pid_t child = fork();
	int status;

	if (child == 0)
		_exit(run_isolate());
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return errno;
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}
