/* What the connection manager's files share. */
#pragma once

#include "cm/cm.h"

enum {
	CM_TIMEOUT = 20, /* 4.3 s, as in Linux. A peer that is only slow never uses up a retry. */
	CM_RETRIES = 15,
	CM_MRA_TIMEOUT = 24,
};

struct cm_listener {
	struct cm *cm;
	struct list link;
	struct cm_service service;
	void *owner;         /* NULL once the listener has stopped */
	unsigned references; /* the owner's, and one for each request that may come again */
};

/* Whether the connection is being made, is established, or is waiting for the DREP to its DREQ. */
static inline bool cm_connection_is_open(const struct cm_connection *connection)
{
	return connection->state <= CM_DREQ_SENT;
}

/* Whether the connection is still in its handshake: REQ, REP and RTU. */
static inline bool cm_is_connecting(const struct cm_connection *connection)
{
	return connection->state <= CM_REP_RECEIVED;
}

static inline struct drv_device *cm_device(const struct cm *cm)
{
	return cm->agent.pd.device;
}

static inline struct cm_connection *cm_connection_of(struct list *node)
{
	return container_of(node, struct cm_connection, link);
}

/* Returns the path as the other end sees it. */
static inline struct cm_path cm_path_reversed(const struct cm_path *path)
{
	struct cm_path reversed = *path;

	reversed.local = path->remote;
	reversed.remote = path->local;
	return reversed;
}

/* listener.c */
struct cm_listener *cm_listener_find(struct cm *cm, const struct cm_path *path);
void cm_listener_put(struct cm_listener *listener);

/* table.c: allocating connections and looking them up. */
struct cm_connection *cm_connection_new(struct cm *cm, const struct cm_path *path,
                                        uint32_t request_id);
void cm_connection_put(struct cm_connection *connection);
/* For a connection that has ended and has no owner. */
void cm_connection_end(struct cm_connection *connection);
void cm_connection_forget(struct cm_connection *connection);
struct cm_connection *cm_find_by_id(struct cm *cm, uint32_t local_id);
struct cm_connection *cm_find_by_request(struct cm *cm, const struct gid *from,
                                         uint32_t request_id);
/*
 * Claims the peer's QP for this connection and returns NULL, or returns the connection that already
 * has it.
 */
struct cm_connection *cm_claim_remote_qp(struct cm_connection *connection);
void cm_release_remote_qp(struct cm_connection *connection);

/* exchange.c: sending, retransmitting and timing out. */
struct cm_message cm_message_from(const struct cm_connection *connection, enum mad_kind kind);
/* Sends the message, and keeps it for cm_resend(). */
void cm_send(struct cm_connection *connection, const struct cm_message *message);
void cm_resend(struct cm_connection *connection);
/* Starts the timer for an answer to the last message. */
void cm_start_response_timer(struct cm_connection *connection);
/*
 * Schedules a retry of a request that found no listener. Returns false once it has waited long
 * enough.
 */
bool cm_await_listener(struct cm_connection *connection);
void cm_watch_peer(struct cm_connection *connection);
void cm_check_peer(struct cm_connection *connection);
void cm_on_timer(struct timer *timer);

/* connection.c: states. The connection may be freed by the time that these return. */
void cm_set_state(struct cm_connection *connection, enum cm_state state);
void cm_set_state_and_notify(struct cm_connection *connection, enum cm_state state,
                             enum cm_event event, const struct cm_message *message);
/* Closes the connection as if the peer had sent a REJ with that reason. */
void cm_reject_locally(struct cm_connection *connection, enum cm_reason reason);
/* Counts an attempt against the fault rules, which may refuse or mute it. */
void cm_apply_fault_rules(struct cm_connection *connection);

/* exit_mad.c */
void cm_update_exit_mad(struct cm_connection *connection);

/* receive.c */
void cm_receive(struct cm *cm, const struct cm_message *message);
