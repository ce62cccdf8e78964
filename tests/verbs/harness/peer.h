/* A second process, joined to the test by a socket. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct peer {
	pid_t pid;
	int fd;
};

typedef void peer_role(struct peer *parent);

/*
 * Runs `role` in a fresh copy of this program, which exits with 0 when that returns and dies with
 * the calling thread. `variable`, such as "SHADOWNIC_FAULT=device-fatal", may be NULL.
 */
struct peer peer_start(peer_role *role, const char *variable);
/* The list ends in NULL. */
struct peer peer_start_with(peer_role *role, const char *const *variables);

void peer_write(struct peer *peer, const void *data, size_t length);
void peer_read(struct peer *peer, void *data, size_t length);
/* Returns once the other side has called it too. */
void peer_meet(struct peer *peer);

/* For a peer that stops itself. Returns once all of its threads have stopped. */
void peer_await_stop(struct peer *peer);
/* Sends SIGSTOP, and then does as peer_await_stop(). */
void peer_stop(struct peer *peer);
void peer_continue(struct peer *peer);

/* Each of these is the end of a peer. peer_wait() returns its status, as waitpid() does. */
int peer_wait(struct peer *peer);
void peer_finish(struct peer *peer);
void peer_kill(struct peer *peer);

/* For the runner: if this process is a peer, plays its role and returns true. */
bool peer_play_role(int argc, char **argv);
