#include "tool/explore/pool.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tool/common/memory.h"
#include "util/clock.h"

#define TICK_NS (100 * NS_PER_MS)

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

/* The terminal's signals are for us alone, and if we are killed the run still clears up. */
static _Noreturn void conduct(const struct run_order *order, int outcome_fd, pid_t parent)
{
	setsid();
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (getppid() != parent)
		_exit(EXIT_OWN_FAILURE);

	json_t *outcome = run_conduct(order);
	char *text = outcome ? json_dumps(outcome, JSON_COMPACT) : NULL;

	_exit(text && dprintf(outcome_fd, "%s", text) > 0 ? 0 : EXIT_OWN_FAILURE);
}

void pool_start(struct pool *pool, const struct run_order *order, void *tag)
{
	struct job job = {
		.outcome_fd = memfd_create("outcome", MFD_CLOEXEC),
		.tag = tag,
	};
	pid_t self = getpid();

	job.pid = job.outcome_fd < 0 ? -1 : fork();
	if (job.pid == 0)
		conduct(order, job.outcome_fd, self);
	if (job.pid > 0) {
		APPEND(pool->jobs, pool->count, job);
		return;
	}
	log_line("cannot start a run: %s", strerror(errno));
	pool->has_failed = true;
	if (job.outcome_fd >= 0)
		close(job.outcome_fd);
}

static json_t *collect(struct pool *pool, struct job *job, int status)
{
	off_t size = lseek(job->outcome_fd, 0, SEEK_END);
	char *text = status == 0 && size > 0
	                     ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, job->outcome_fd, 0)
	                     : MAP_FAILED;
	json_t *outcome = text == MAP_FAILED ? NULL : json_loadb(text, (size_t)size, 0, NULL);

	if (text != MAP_FAILED)
		munmap(text, (size_t)size);
	if (WIFSIGNALED(status))
		log_line("the process that watched a run died of signal %d", WTERMSIG(status));
	if (!outcome && !pool_is_closed(pool))
		pool->has_failed = true;
	close(job->outcome_fd);
	*job = pool->jobs[--pool->count];
	return outcome;
}

json_t *pool_next(struct pool *pool, void **tag)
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

			json_t *outcome = collect(pool, job, status);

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

json_t *pool_run_alone(struct pool *pool, const struct run_order *order)
{
	void *unused;

	if (!pool_is_closed(pool))
		pool_start(pool, order, NULL);
	return pool_next(pool, &unused);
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
