/* An rdma_cm_id. rcm.lock guards it, and functions need that lock unless they say otherwise. */
#pragma once

#include "diag/object_counts.h"
#include "rdmacm/device.h"

enum id_state {
	ID_IDLE,
	ID_BOUND,
	ID_ADDRESS_RESOLVED,
	ID_ROUTE_RESOLVED,
	ID_LISTENING,
	ID_CONNECTED, /* or connecting, or disconnected: see connection->state */
	ID_STOPPED,   /* its device or its channel has gone, and it can only be destroyed */
};

struct acknowledgements {
	unsigned missing; /* events that the program has read and not acknowledged */
	sem_t *done;      /* while a thread waits for those */
};

struct rcm_id {
	struct rdma_cm_id rdma;
	unsigned generation;
	struct counted_object counted;
	enum id_state state;
	bool is_synchronous; /* its channel is its own, and each call waits for its event */
	bool awaits_accept;  /* it came with a request, and gets no event until it is accepted */
	bool has_had_connect_error; /* the program gets no REJECTED or DISCONNECTED after that */
	bool watches_neighbor;      /* it has resolved a route on RoCE */
	unsigned neighbor_updates;  /* its device's count, when the id last looked */

	struct rcm_channel *channel; /* NULL until its request is read, and once it is destroyed */
	struct list in_channel;
	struct list unqueued_events;   /* delayed, or waiting behind a delayed one */
	struct list queued_events;     /* in the channel */
	struct rcm_event *spare_event; /* allocated ahead, in case memory runs out */
	struct list among_delayed;
	struct acknowledgements acknowledgements;
	atomic_bool has_lost_channel; /* the program destroyed its channel first */

	struct rcm_device *device;
	struct list link; /* among its device's ids, or the wildcard listeners */
	bool has_port;
	struct port_binding binding;
	struct cm_path path;
	struct ibv_sa_path_rec path_record;
	struct cm_listener *listeners[MAX_DEVICES];
	struct stats_entry *listener_stats[MAX_DEVICES]; /* the listeners, for `status` */
	unsigned backlog;
	unsigned unread_requests;
	struct cm_connection *connection;
	struct list memberships; /* of multicast groups */

	bool reuses_address;
	bool is_ipv6_only;
	bool has_ack_timeout;
	uint8_t ack_timeout;
	uint8_t type_of_service;
	uint32_t psn; /* the first that its QP expects to receive */
	struct ibv_ece ece;
	struct ibv_qp_init_attr *endpoint_qp; /* a listening endpoint makes one for each request */
	struct rdma_addrinfo *addrinfo;
};

static inline struct rcm_id *id_of(struct rdma_cm_id *rdma)
{
	return container_of(rdma, struct rcm_id, rdma);
}

static inline struct rcm_id *id_in_list(struct list *node)
{
	return container_of(node, struct rcm_id, link);
}

static inline bool port_space_is_datagram(int port_space)
{
	return port_space == RDMA_PS_UDP || port_space == RDMA_PS_IPOIB;
}

static inline bool id_is_datagram(const struct rcm_id *id)
{
	return id->rdma.qp_type == IBV_QPT_UD;
}

/*
 * Call these two without the lock. Both check that the call may proceed, and return 0 or an errno.
 * rcm_id_precheck_and_lock() returns with the lock held if it succeeds.
 */
int rcm_id_precheck(struct rcm_id *id, enum fault_verb verb);
int rcm_id_precheck_and_lock(struct rcm_id *id, enum fault_verb verb);

/* Crashes if `rdma->verbs` is NULL, for a call in which librdmacm would. Needs no lock. */
void rcm_id_crash_if_no_device(const struct rdma_cm_id *rdma, const char *verb);

/*
 * Finishes a call that raises an event: unlocks, and on a synchronous id waits for the event.
 * Returns 0, or -1 with errno set.
 */
int rcm_unlock_and_wait_if_sync(struct rcm_id *id, int error);

/* Returns an id that has no channel yet, or NULL if memory runs out. */
struct rcm_id *rcm_id_new(enum rdma_port_space port_space, void *context);
void rcm_id_attach(struct rcm_id *id, struct rcm_device *device);
/* As in librdmacm, the program sees the device only after a bind, or once it has read the event. */
void rcm_id_fill_public_device(struct rcm_id *id);
/* Ends the id's connection, and stops it listening. */
void rcm_id_stop(struct rcm_id *id);
/* Stops the id, and also releases its port, its unread events and its channel. */
void rcm_id_close(struct rcm_id *id);
void rcm_id_free(struct rcm_id *id);

/* address.c. These two copy the id's path into the public struct rdma_cm_id. */
void rcm_id_fill_public_addresses(struct rcm_id *id);
void rcm_id_fill_public_route(struct rcm_id *id);
int rcm_id_bind_anywhere(struct rcm_id *id);
/*
 * If `address` is a wildcard, returns the families that it covers (PORT_IPV4, PORT_IPV6). Else 0.
 */
unsigned rcm_id_wildcard_families(const struct rcm_id *id, const struct gid *address);

/* listen.c */
int rcm_id_listen_everywhere(struct rcm_id *id);
void rcm_id_unlisten(struct rcm_id *id, const struct device_spec *spec);
bool rcm_backlog_has_room(void *listener);
void *rcm_on_request(void *listener, struct cm_connection *connection,
                     const struct cm_message *message);

/* connect.c */
void rcm_on_event(struct cm_connection *connection, enum cm_event event,
                  const struct cm_message *message);
/* Whether librdmacm drops the event as it reads it, although the descriptor was readable. */
bool rcm_id_ignores_event(const struct rcm_id *id, const struct rdma_cm_event *event);
/* Does what librdmacm does as the program reads an event. It may change the event. */
void rcm_on_event_read(struct rcm_id *id, struct rdma_cm_event *event, bool is_rep);

/* multicast.c. Reading a join's event attaches the id's QP. If that fails, so does the join. */
void rcm_on_join_read(struct rcm_id *id, struct rdma_cm_event *event);
void rcm_id_free_memberships(struct rcm_id *id);

/* qp.c: both do nothing for an id with no QP, and return an errno. */
int rcm_id_move_qp_to_rts(struct rcm_id *id, const struct cm_qp_param *ours);
int rcm_id_move_qp_to_err(struct rcm_id *id);
void rcm_id_peer_ah_attr(const struct rcm_id *id, struct ibv_ah_attr *address);
/* Without the lock. Readies a new QP for receives, and makes it the id's. Returns an errno. */
int rcm_id_adopt_qp(struct rcm_id *id, struct ibv_qp *qp);

/* The port that has the id's address. */
uint8_t rcm_id_port(const struct rcm_id *id);
