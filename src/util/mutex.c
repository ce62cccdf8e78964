/* A mutex and a condition variable on futexes. Link-time optimisation inlines the usual case. */
#include "util/mutex.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/barrier.h"
#include "util/base.h"

enum {
	HAS_SLEEPERS = 1,
	SPINS = 100,
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the futex is the holder's low half");

/* These exist only if the user's program has ThreadSanitizer, which must be told of our locks. */
__attribute__((weak, visibility("default"))) void __tsan_acquire(void *address);
__attribute__((weak, visibility("default"))) void __tsan_release(void *address);

static uintptr_t this_thread(void)
{
	return (uintptr_t)__builtin_thread_pointer();
}

static COLD void futex(void *word, int operation, uint32_t value)
{
	int saved = errno;

	syscall(SYS_futex, word, operation, value, NULL, NULL, 0);
	errno = saved;
}

static ALWAYS_INLINE bool take_if_free(struct mutex *mutex, uintptr_t holder)
{
	uintptr_t nobody = 0;

	if (unlikely(!atomic_compare_exchange_strong(&mutex->holder, &nobody, holder)))
		return false;
	if (unlikely(__tsan_acquire))
		__tsan_acquire(mutex);
	return true;
}

static COLD void wait_for_turn(struct mutex *mutex)
{
	for (unsigned spins = 0; spins < SPINS; spins++) {
		cpu_relax();
		if (!load_relaxed(&mutex->holder) && take_if_free(mutex, this_thread()))
			return;
	}
	/* A thread that has slept cannot know whether others still do, so it keeps the bit set. */
	while (!take_if_free(mutex, this_thread() | HAS_SLEEPERS)) {
		uintptr_t holder = load_relaxed(&mutex->holder);

		if (holder &&
		    atomic_compare_exchange_strong(&mutex->holder, &holder, holder | HAS_SLEEPERS))
			futex(&mutex->holder, FUTEX_WAIT_PRIVATE, (uint32_t)holder | HAS_SLEEPERS);
	}
}

ALWAYS_INLINE void mutex_lock(struct mutex *mutex)
{
	if (unlikely(!mutex_try_lock(mutex)))
		wait_for_turn(mutex);
}

ALWAYS_INLINE bool mutex_try_lock(struct mutex *mutex)
{
	return take_if_free(mutex, this_thread());
}

ALWAYS_INLINE void mutex_unlock(struct mutex *mutex)
{
	if (unlikely(__tsan_release))
		__tsan_release(mutex);
	if (unlikely(atomic_exchange(&mutex->holder, 0) & HAS_SLEEPERS))
		futex(&mutex->holder, FUTEX_WAKE_PRIVATE, 1);
}

bool mutex_is_held_by_this_thread(const struct mutex *mutex)
{
	return (load_relaxed(&mutex->holder) & ~(uintptr_t)HAS_SLEEPERS) == this_thread();
}

void condition_wait(struct condition *condition, struct mutex *mutex)
{
	uint32_t broadcasts = condition->broadcasts;

	condition->waiters++;
	mutex_unlock(mutex);
	futex(&condition->broadcasts, FUTEX_WAIT_PRIVATE, broadcasts);
	mutex_lock(mutex);
	condition->waiters--;
}

void condition_broadcast(struct condition *condition)
{
	if (!condition->waiters)
		return;
	condition->broadcasts++;
	futex(&condition->broadcasts, FUTEX_WAKE_PRIVATE, INT_MAX);
}
