/* A second process that takes steps when it is told to. The test's own can take the same ones. */
#pragma once

#include "support/side.h"

/* What the steps work on, in each process. */
extern struct side {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener;
	struct rdma_cm_id *id;
} here;

typedef void step(void);

/* At HOME and SERVICE. */
step step_listen, step_connect;
/* Takes the next request, with a QP for it. */
step step_take_request;
step step_accept, step_reject, step_disconnect, step_destroy_id, step_expect_nothing;
/* Destroys all that is there. */
step step_close;

/* `variable` may be NULL. */
struct peer far_start(const char *variable);
struct peer far_start_listening(const char *variable);
/* Each returns once it is done. */
void far_do(struct peer *far, step *action);
#define far_expect(far, type, status) far_expect_at(far, type, status, __FILE__, __LINE__)
void far_expect_at(struct peer *far, enum rdma_cm_event_type type, int status, const char *file,
                   int line);
void far_inject(struct peer *far, const char *rule);
void far_heal(struct peer *far, const char *name);
/* It exits, and leaves all its objects as they are. */
void far_exit(struct peer *far);
/* Both processes close everything, and the far one exits. */
void close_both_sides(struct peer *far);

/* Each leaves here.id established in both. The far one listens, or else this one does. */
void connect_to_far(struct peer *far);
void accept_from_far(struct peer *far);
