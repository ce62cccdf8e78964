/* The set-up that the examples share. It has no bug. Each call returns 0, or -1 after saying why.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	QUEUE_DEPTH = 16,
	MESSAGE_SIZE = 64,
};

struct host {
	struct ibv_context *context;
	union ibv_gid gid;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	bool is_dead;
	char messages[2][MESSAGE_SIZE];
};

/* Two connected QPs in one process, on one CQ. */
struct pair {
	struct host host;
	struct ibv_qp *sender;
	struct ibv_qp *receiver;
};

int fail(const char *what);

/* The first argument, or 4. */
int rounds_from(int argc, char **argv);

/* If they fail, they leave nothing behind. */
int host_open(struct host *host);
int pair_open(struct pair *pair);
void host_close(struct host *host);
void pair_close(struct pair *pair);

struct ibv_qp *create_qp(const struct host *host);
int connect_qp(struct ibv_qp *qp, uint32_t peer_qpn, union ibv_gid peer_gid);
int move_qp(struct ibv_qp *qp, enum ibv_qp_state state);

int post_send(struct host *host, struct ibv_qp *qp, uint64_t id);
int post_receive(struct host *host, struct ibv_qp *qp, uint64_t id);

/* Takes the asynchronous events that wait. After some of them, nothing more may complete. */
bool host_is_dead(struct host *host);

/* Polls for a completion of any status. Fails if none can come. */
int next_completion(struct host *host, struct ibv_wc *wc);

/* Sleeps until the completion channel has an event. Fails if none can come. */
int await_cq_event(struct host *host);

/* Sends one message across the pair, and waits for both of its completions. */
int pair_exchange(struct pair *pair);
