#include "util/fork.h"

#include <pthread.h>

static struct fork_handlers steps[FORK_STEPS];

void fork_watch(enum fork_step step, struct fork_handlers handlers)
{
	steps[step] = handlers;
}

static void before_fork(void)
{
	for (int step = 0; step < FORK_STEPS; step++)
		if (steps[step].before)
			steps[step].before();
}

static void after_fork_in_parent(void)
{
	for (int step = FORK_STEPS; step-- > 0;)
		if (steps[step].in_parent)
			steps[step].in_parent();
}

static void after_fork_in_child(void)
{
	for (int step = FORK_STEPS; step-- > 0;)
		if (steps[step].in_child)
			steps[step].in_child();
}

__attribute__((constructor)) static void install_handler(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
