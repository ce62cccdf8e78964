#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

#define PEER_OPTION "--peer"

enum {
	PARENT_FD = 3
};

static size_t length_of(const char *const *list)
{
	size_t length = 0;

	while (list[length])
		length++;
	return length;
}

/* getenv() takes the first of two variables with one name. */
static char **environment_with(const char *const *variables)
{
	size_t added = length_of(variables);
	size_t inherited = length_of((const char *const *)environ);
	char **all = zeroed(added + inherited + 1, sizeof(*all));

	memcpy(all, variables, added * sizeof(*all));
	memcpy(all + added, environ, inherited * sizeof(*all));
	return all;
}

/* The copy is loaded elsewhere, so a role is named by its distance from a function of ours. */
struct peer peer_start_with(peer_role *role, const char *const *variables)
{
	char distance[32];
	char *arguments[] = { program_invocation_name, PEER_OPTION, distance, NULL };
	char **environment = environment_with(variables);
	posix_spawn_file_actions_t actions;
	int ends[2];
	pid_t pid;

	snprintf(distance, sizeof(distance), "%" PRIdPTR, (intptr_t)role - (intptr_t)peer_meet);
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
	require(posix_spawn_file_actions_init(&actions) == 0);
	require(posix_spawn_file_actions_adddup2(&actions, ends[1], PARENT_FD) == 0);
	require(posix_spawn(&pid, "/proc/self/exe", &actions, NULL, arguments, environment) == 0);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	free(environment);
	return (struct peer){ .pid = pid, .fd = ends[0] };
}

struct peer peer_start(peer_role *role, const char *variable)
{
	return peer_start_with(role, (const char *[]){ variable, NULL });
}

bool peer_play_role(int argc, char **argv)
{
	if (argc != 3 || strcmp(argv[1], PEER_OPTION) != 0)
		return false;

	peer_role *role = (peer_role *)((intptr_t)peer_meet + strtoll(argv[2], NULL, 10));

	require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
	role(&(struct peer){ .pid = getppid(), .fd = PARENT_FD });
	return true;
}

void peer_write(struct peer *peer, const void *data, size_t length)
{
	if (send(peer->fd, data, length, MSG_NOSIGNAL) != (ssize_t)length)
		fail_now("process %d has gone", peer->pid);
}

void peer_read(struct peer *peer, void *data, size_t length)
{
	if (recv(peer->fd, data, length, MSG_WAITALL) != (ssize_t)length)
		fail_now("process %d has gone", peer->pid);
}

void peer_meet(struct peer *peer)
{
	char mark = 'm';

	peer_write(peer, &mark, 1);
	peer_read(peer, &mark, 1);
	require(mark == 'm');
}

void peer_await_stop(struct peer *peer)
{
	int status;

	require(waitpid(peer->pid, &status, WUNTRACED) == peer->pid && WIFSTOPPED(status));
}

void peer_stop(struct peer *peer)
{
	require(kill(peer->pid, SIGSTOP) == 0);
	peer_await_stop(peer);
}

void peer_continue(struct peer *peer)
{
	require(kill(peer->pid, SIGCONT) == 0);
}

int peer_wait(struct peer *peer)
{
	int status;

	require(waitpid(peer->pid, &status, 0) == peer->pid);
	close(peer->fd);
	return status;
}

void peer_finish(struct peer *peer)
{
	int status = peer_wait(peer);

	if (status)
		fail_now("process %d ended with wait status %#x", peer->pid, status);
}

void peer_kill(struct peer *peer)
{
	require(kill(peer->pid, SIGKILL) == 0);

	int status = peer_wait(peer);

	require(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}
