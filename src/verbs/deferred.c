/*
 * Teardown from a signal handler. A post or poll holds locks, so a handler that has interrupted one
 * cannot destroy anything. Its calls are queued here, and made when the interrupted verb returns.
 */
#include "verbs/deferred.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "verbs/pause.h"

struct deferred_call {
	struct deferred_call *next;
	void (*call)(void *argument);
	void *argument;
};

_Thread_local struct data_path_state data_path;

int defer_call(void (*call)(void *argument), void *argument)
{
	struct deferred_call *deferred = malloc(sizeof(*deferred));

	if (!deferred)
		return ENOMEM;
	*deferred = (struct deferred_call){ .next = data_path.deferred,
		                            .call = call,
		                            .argument = argument };
	data_path.deferred = deferred;
	data_path.has_end_work = true;
	return 0;
}

static struct deferred_call *take_oldest_first(void)
{
	struct deferred_call *oldest = NULL;

	while (data_path.deferred) {
		struct deferred_call *deferred = data_path.deferred;

		data_path.deferred = deferred->next;
		deferred->next = oldest;
		oldest = deferred;
	}
	return oldest;
}

/*
 * Blocks signals during the calls. The program believes that it is in a post or poll, so a handler
 * would not expect to interrupt a destroy.
 */
static void make_deferred_calls(void)
{
	int saved_errno = errno;
	sigset_t all;
	sigset_t previous;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &previous);
	for (struct deferred_call *deferred = take_oldest_first(), *next; deferred;
	     deferred = next) {
		next = deferred->next;
		deferred->call(deferred->argument);
		free(deferred);
	}
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	errno = saved_errno;
}

/* Runs as a post or poll returns, if a call was deferred or a pause rule has fired. */
void data_path_do_end_work(void)
{
	if (data_path.depth)
		return;
	data_path.has_end_work = false;
	if (data_path.deferred)
		make_deferred_calls();
	apply_pause_rule_on_return(VERB_RETURN_DATA_PATH);
}
