/* Wraps the calls of util/mutex.h, to run two threads in a chosen interleaving. See race.h. */
#include "race.h"

#include <limits.h>
#include <pthread.h>
#include <semaphore.h>

#include "test.h"
#include "util/mutex.h"

struct runner {
	sem_t turn;
	const void *awaited; /* a mutex or a condition; NULL if it can run */
	bool is_done;
	void (*run)(void);
	struct runner *other;
};

static struct runner leader, rival;
static _Thread_local struct runner *self; /* NULL outside a race */
static unsigned points_left;

void __real_mutex_lock(struct mutex *mutex);
bool __real_mutex_try_lock(struct mutex *mutex);
void __real_mutex_unlock(struct mutex *mutex);
void __real_condition_wait(struct condition *condition, struct mutex *mutex);
void __real_condition_broadcast(struct condition *condition);

static bool can_run(const struct runner *runner)
{
	return !runner->is_done && !runner->awaited;
}

static void hand_over(void)
{
	if (!can_run(self->other))
		fail_msg("deadlock");
	sem_post(&self->other->turn);
}

static void wait_for_turn(void)
{
	while (sem_wait(&self->turn))
		;
}

static void block_on(const void *object)
{
	self->awaited = object;
	hand_over();
	wait_for_turn();
}

static void wake_other(const void *object)
{
	if (self && self->other->awaited == object)
		self->other->awaited = NULL;
}

static void pass_point(void)
{
	if (self != &leader)
		return;
	if (points_left)
		points_left--;
	else if (can_run(&rival))
		block_on(NULL);
}

void race_yield(void)
{
	assert_non_null(self);
	points_left = 0;
	if (can_run(self->other))
		block_on(NULL);
}

void __wrap_mutex_lock(struct mutex *mutex)
{
	if (!self) {
		__real_mutex_lock(mutex);
		return;
	}
	pass_point();
	while (!__real_mutex_try_lock(mutex))
		block_on(mutex);
}

bool __wrap_mutex_try_lock(struct mutex *mutex)
{
	pass_point();
	return __real_mutex_try_lock(mutex);
}

void __wrap_mutex_unlock(struct mutex *mutex)
{
	__real_mutex_unlock(mutex);
	wake_other(mutex);
	pass_point();
}

void __wrap_condition_wait(struct condition *condition, struct mutex *mutex)
{
	if (!self) {
		__real_condition_wait(condition, mutex);
		return;
	}
	__real_mutex_unlock(mutex);
	wake_other(mutex);
	block_on(condition);
	__wrap_mutex_lock(mutex);
}

void __wrap_condition_broadcast(struct condition *condition)
{
	wake_other(condition);
	__real_condition_broadcast(condition);
}

static void *take_part(void *runner)
{
	self = runner;
	wait_for_turn();
	self->run();
	self->is_done = true;
	if (!self->other->is_done)
		hand_over();
	self = NULL;
	return NULL;
}

/* Returns whether `first` got as far as that point. */
static bool race_at(unsigned point, void (*first)(void), void (*second)(void))
{
	pthread_t thread;

	leader = (struct runner){ .run = first, .other = &rival };
	rival = (struct runner){ .run = second, .other = &leader };
	points_left = point;
	sem_init(&leader.turn, 0, 1);
	sem_init(&rival.turn, 0, 0);
	assert_int_equal(pthread_create(&thread, NULL, take_part, &rival), 0);
	take_part(&leader);
	pthread_join(thread, NULL);
	sem_destroy(&leader.turn);
	sem_destroy(&rival.turn);
	return points_left == 0;
}

void race(void (*first)(void), void (*second)(void))
{
	assert_true(race_at(UINT_MAX, first, second));
}

void race_next(struct sweep *sweep, void (*first)(void), void (*second)(void))
{
	sweep->is_over = !race_at(sweep->point++, first, second);
	if (sweep->is_over && sweep->point <= 2)
		fail_msg("the first thread takes no lock, so there was no race");
}
