/*
 * Works out, from the system call that a thread is blocked in, what it waits for and for how long.
 */
#include "tool/explore/trace/waits.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "util/base.h"
#include "util/clock.h"

/* Programs write a wait of this length when they mean for ever. */
#define FOR_EVER_NS (3600 * NS_PER_S)

enum timeout_form {
	TIMEOUT_NONE,
	TIMEOUT_MILLISECONDS,
	TIMEOUT_TIMESPEC,
	TIMEOUT_TIMEVAL,
};

static const struct blocking_call {
	long number;
	enum activity activity;
	enum timeout_form form;
	unsigned argument; /* which one holds the timeout */
} blocking_calls[] = {
#ifdef SYS_poll
	{ SYS_poll, ACTIVITY_SELECTING, TIMEOUT_MILLISECONDS, 2 },
	{ SYS_select, ACTIVITY_SELECTING, TIMEOUT_TIMEVAL, 4 },
	{ SYS_epoll_wait, ACTIVITY_SELECTING, TIMEOUT_MILLISECONDS, 3 },
	{ SYS_pause, ACTIVITY_LOCKED, TIMEOUT_NONE, 0 },
#endif
#ifdef SYS_epoll_pwait2
	{ SYS_epoll_pwait2, ACTIVITY_SELECTING, TIMEOUT_TIMESPEC, 3 },
#endif
	{ SYS_ppoll, ACTIVITY_SELECTING, TIMEOUT_TIMESPEC, 2 },
	{ SYS_pselect6, ACTIVITY_SELECTING, TIMEOUT_TIMESPEC, 4 },
	{ SYS_epoll_pwait, ACTIVITY_SELECTING, TIMEOUT_MILLISECONDS, 3 },
	{ SYS_io_uring_enter, ACTIVITY_SELECTING, TIMEOUT_NONE, 0 },
	{ SYS_futex, ACTIVITY_LOCKED, TIMEOUT_TIMESPEC, 3 },
	{ SYS_rt_sigtimedwait, ACTIVITY_LOCKED, TIMEOUT_TIMESPEC, 2 },
	{ SYS_semtimedop, ACTIVITY_LOCKED, TIMEOUT_TIMESPEC, 3 },
	{ SYS_nanosleep, ACTIVITY_SLEEPING, TIMEOUT_TIMESPEC, 0 },
	{ SYS_clock_nanosleep, ACTIVITY_SLEEPING, TIMEOUT_TIMESPEC, 2 },
	{ SYS_wait4, ACTIVITY_REAPING, TIMEOUT_NONE, 0 },
	{ SYS_waitid, ACTIVITY_REAPING, TIMEOUT_NONE, 0 },
};

static uint64_t ns_of(uint64_t seconds, uint64_t ns)
{
	return seconds < UINT32_MAX ? seconds * NS_PER_S + ns : TIME_NEVER;
}

/* If the call's timeout is a point in time, this is the time now on its clock. Otherwise 0. */
static uint64_t origin_of(const struct system_call *call)
{
	const uint64_t *arguments = call->arguments;
	clockid_t clock = (clockid_t)arguments[0];
	struct timespec now = { 0 };

	if (call->number == SYS_futex)
		clock = arguments[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
	if ((call->number == SYS_futex && ((int)arguments[1] & FUTEX_CMD_MASK) != FUTEX_WAIT) ||
	    (call->number == SYS_clock_nanosleep && (arguments[1] & TIMER_ABSTIME)))
		clock_gettime(clock, &now);
	return ns_of((uint64_t)now.tv_sec, (uint64_t)now.tv_nsec);
}

static uint64_t timeout_of(pid_t tid, const struct system_call *call,
                           const struct blocking_call *kind)
{
	uint64_t argument = call->arguments[kind->argument];
	uint64_t parts[2];

	if (kind->form == TIMEOUT_MILLISECONDS)
		return (int)argument > 0 ? (unsigned)argument * NS_PER_MS : 0;
	if (kind->form == TIMEOUT_NONE || !proc_read_memory(tid, argument, parts, sizeof(parts)))
		return 0;

	uint64_t ns = ns_of(parts[0], parts[1] * (kind->form == TIMEOUT_TIMEVAL ? NS_PER_US : 1));

	return max_u64(ns - min_u64(ns, origin_of(call)), 1);
}

struct timer_search {
	pid_t tid;
	uint64_t soonest_ns;
};

/* The field reads "(SECONDS, NANOSECONDS)". */
static uint64_t timer_field(pid_t tid, int fd, const char *field)
{
	char text[64];
	char *rest;

	if (!proc_descriptor_field(tid, fd, field, text, sizeof(text)))
		return 0;

	uint64_t seconds = strtoull(text + strspn(text, " \t("), &rest, 10);

	return ns_of(seconds, strtoull(rest + (*rest == ','), NULL, 10));
}

/* An event loop may keep its deadlines in a timerfd. One that repeats is a tick, and no deadline.
 */
static void note_timer(int fd, const char *target, void *context)
{
	struct timer_search *search = context;

	if (strcmp(target, "anon_inode:[timerfd]") != 0 ||
	    timer_field(search->tid, fd, "it_interval"))
		return;

	uint64_t left_ns = timer_field(search->tid, fd, "it_value");

	if (left_ns && (!search->soonest_ns || left_ns < search->soonest_ns))
		search->soonest_ns = left_ns;
}

struct thread_wait wait_of_call(pid_t pid, pid_t tid, const struct system_call *call)
{
	struct thread_wait wait = { .activity = ACTIVITY_READING };
	struct timer_search timers = { .tid = tid };
	uint64_t value = call->arguments[2];

	for (size_t i = 0; i < ARRAY_SIZE(blocking_calls); i++) {
		if (blocking_calls[i].number != call->number)
			continue;
		wait.activity = blocking_calls[i].activity;
		wait.timeout_ns = timeout_of(tid, call, &blocking_calls[i]);
	}
	if (wait.activity == ACTIVITY_SELECTING && !wait.timeout_ns) {
		proc_visit_descriptors(tid, note_timer, &timers);
		wait.timeout_ns = timers.soonest_ns;
	}
	if (wait.timeout_ns >= FOR_EVER_NS)
		wait.timeout_ns = 0;
	/* glibc joins a thread by waiting while a word holds the thread's id. */
	if (call->number == SYS_futex && value > 2 && value <= INT32_MAX &&
	    proc_status((pid_t)value, "Tgid", 10) == (uint64_t)pid) {
		wait.activity = ACTIVITY_JOINING;
		wait.joins = (pid_t)value;
	}
	return wait;
}
