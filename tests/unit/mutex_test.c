/* The mutex and the condition variable, under real threads. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>

#include "support/test.h"
#include "util/mutex.h"

enum {
	THREADS = 4,
	TURNS = 2000,
};

static struct mutex mutex;
static struct condition changed;
static unsigned count;

static void run_threads(void *(*run)(void *index))
{
	pthread_t threads[THREADS];

	count = 0;
	for (uintptr_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, run, (void *)i), 0);
	for (unsigned i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

/* The yield makes the others spin out, and sleep. */
static void *count_slowly(void *index)
{
	errno = EDOM;
	for (unsigned turn = 0; turn < TURNS; turn++) {
		mutex_lock(&mutex);

		unsigned before = count;

		if (turn % 100 == 0)
			sched_yield();
		count = before + (errno == EDOM && mutex_is_held_by_this_thread(&mutex));
		mutex_unlock(&mutex);
	}
	return NULL;
}

TEST(a_mutex_excludes_other_threads_and_keeps_errno)
{
	run_threads(count_slowly);
	assert_int_equal(count, THREADS * TURNS);
	assert_false(mutex_is_held_by_this_thread(&mutex));
}

static void *count_in_turn(void *index)
{
	mutex_lock(&mutex);
	for (unsigned turn = 0; turn < TURNS / 20; turn++) {
		while (count % THREADS != (uintptr_t)index)
			condition_wait(&changed, &mutex);
		count++;
		condition_broadcast(&changed);
	}
	mutex_unlock(&mutex);
	return NULL;
}

TEST(a_broadcast_wakes_every_waiter)
{
	run_threads(count_in_turn);
	assert_int_equal(count, THREADS * TURNS / 20);
}
