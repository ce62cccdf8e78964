/* Exchanges a few messages, and if that fails behaves as its argument says. */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../examples/common.h"

static void have_killed(void)
{
	pid_t victim = getpid();

	if (fork() == 0)
		_exit(kill(victim, SIGSEGV));
	pause();
}

static void overrun_the_heap(void)
{
	volatile size_t size = 8;
	volatile char *bytes = malloc(size);

	bytes[size] = 1;
	free((void *)bytes);
}

/* It makes another call between the event and reading it. */
static void abort_on_event(struct pair *pair)
{
	struct ibv_async_event event;
	struct ibv_port_attr port;

	post_receive(&pair->host, pair->receiver, 0);
	post_send(&pair->host, pair->sender, 0);
	usleep(20000);
	ibv_query_port(pair->host.context, 1, &port);
	if (ibv_get_async_event(pair->host.context, &event) == 0)
		abort();
	pair_close(pair);
	exit(0);
}

int main(int argc, char **argv)
{
	const char *quirk = argc > 1 ? argv[1] : "";
	struct pair pair;
	bool has_failed = false;

	if (pair_open(&pair))
		return 1;
	if (strcmp(quirk, "abort-on-event") == 0)
		abort_on_event(&pair);
	for (int round = 0; round < 4 && !has_failed; round++)
		has_failed = pair_exchange(&pair);
	if (has_failed && strcmp(quirk, "abort") == 0)
		abort();
	if (has_failed && strcmp(quirk, "killed") == 0)
		have_killed();
	if (has_failed && strcmp(quirk, "slow") == 0)
		usleep(450000);
	if (has_failed && strcmp(quirk, "overrun") == 0)
		overrun_the_heap();
	if (has_failed && strcmp(quirk, "hang") == 0)
		pause();
	pair_close(&pair);
	return has_failed;
}
