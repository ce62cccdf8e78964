/*
 * The InfiniBand connection manager (CM) of one open device (IBA chapter 12). It only exchanges
 * messages, and its owner modifies the QPs. It reads no clock and takes no lock. The owner
 * serialises access, and calls cm_run() after any other call, when woken, and at the deadline.
 *
 * Functions return 0 or an errno. EINVAL means that the connection's state does not allow the call.
 */
#pragma once

#include "cm/agent.h"
#include "util/timer.h"

enum cm_state {
	CM_REQ_SENT,
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED, /* the DREP waits until the owner disconnects or abandons */
	CM_TIMEWAIT,
	CM_DISCONNECTED,
	CM_CLOSED, /* rejected, timed out, a finished lookup, or its device is gone */
};

enum cm_event {
	CM_EVENT_REPLY, /* a REP, which cm_establish() answers, or a SIDR_REP */
	CM_EVENT_ESTABLISHED,
	CM_EVENT_REJECTED,
	CM_EVENT_UNREACHABLE,
	CM_EVENT_DISCONNECTED,
	CM_EVENT_TIMEWAIT_EXIT,
};

struct cm_connection {
	void *owner; /* NULL once the connection is abandoned */
	enum cm_state state;
	bool is_sidr; /* a SIDR request and reply, which find a UD QP's number */
	bool is_passive;
	struct cm_path path;
	struct cm_qp_param ours;
	struct cm_qp_param theirs;

	/* The rest is internal to the connection manager. */
	struct cm *cm;
	struct list link;
	unsigned references; /* one while it is listed, and one for each message in flight */
	unsigned in_flight;
	struct cm_listener *listener; /* referenced while the peer may repeat its request */
	uint32_t local_id;
	uint32_t remote_id;
	uint64_t transaction;
	/* the device's id for the MAD to send if we die (see exit_mad.c), or 0 */
	uint32_t exit_mad;
	bool holds_remote_qp;
	bool polls_for_peer_exit;  /* the link cannot report the peer's exit, so a timer checks for
	                              it */
	bool fault_drops_messages; /* a fault drops this connection's messages */
	bool fault_rejects;        /* a cm-reject rule has picked this attempt */
	struct cm_message last_sent; /* the last message sent, kept for retransmission */
	struct timer timer;
	uint64_t sent_ns;
	uint8_t retries_left;
	uint8_t no_listener_retries; /* how often the request has found no listener */
	bool awaits_listener;        /* the timer will resend a request that found no listener */
	bool has_lost_listener;      /* the listener ended before it answered the request */
};

/* The service and the addresses on which a listener accepts requests. */
struct cm_service {
	uint32_t service;
	bool any_ipv4;
	bool any_ipv6;
	struct gid address; /* used if neither wildcard is set */
};

struct cm_hooks {
	/* Called on any thread at any time, when cm_run() has work to do. */
	void (*on_wakeup)(struct cm *cm);
	/* cm_run() calls the remaining hooks. This one may be NULL, for a backlog with no limit. */
	bool (*backlog_has_room)(void *listener_owner);
	/* Returns the new connection's owner, or NULL to reject the request. */
	void *(*on_request)(void *listener_owner, struct cm_connection *connection,
	                    const struct cm_message *message);
	/* `message` is NULL if no message caused the event, as after a timeout. */
	void (*on_event)(struct cm_connection *connection, enum cm_event event,
	                 const struct cm_message *message);
	void (*on_malformed)(struct cm *cm);
	void (*on_address_change)(struct cm *cm);
	/*
	 * The device is being removed, and every message has completed. The driver flushes the
	 * program's WRs next.
	 */
	void (*on_device_release)(struct cm *cm);
	/*
	 * After the driver has stopped the device and begun to flush, whether the device was
	 * removed or has died.
	 */
	void (*on_device_gone)(struct cm *cm);
};

struct cm {
	void *owner;

	/* The rest is internal to the connection manager. */
	const struct cm_hooks *hooks;
	struct cm_agent agent;
	uint64_t now_ns;
	uint32_t *serial;
	struct timer_heap timers;
	struct list listeners;
	struct list connections;
	struct list ended; /* abandoned and ended, but kept to recognise repeated requests */
	unsigned ended_count;
	unsigned connection_count;    /* listed, or held by a message */
	unsigned awaiting_drep_count; /* abandoned, and waiting for a DREP */
	/* Trees of connections. */
	void *by_local_id;
	void *by_request;
	void *by_remote_qp;
	atomic_uint notices; /* a bit for each enum drv_gsi_notice that is yet to be acted on */
	bool device_is_being_removed;
	bool device_is_gone;
};

/*
 * `cm` is zeroed. `serial` numbers the connections, and keeps counting if the manager is opened
 * again.
 */
int cm_open(struct cm *cm, struct drv_device *device, const struct cm_hooks *hooks,
            uint32_t *serial);
/* No listener or connection may still have an owner. Does not wait for the device or a peer. */
void cm_close(struct cm *cm);

/* Returns when it must next run, or TIME_NEVER. */
uint64_t cm_run(struct cm *cm, uint64_t now_ns);

/* Whether a packet to that GID would find a port. */
bool cm_reaches(struct cm *cm, const struct gid *gid);

/*
 * For a program that reads DISCONNECTED. An adapter writes the CQEs of earlier traffic before that
 * of the DREQ, so the program may count on finding them.
 */
void cm_write_delayed_cqes(const struct cm_connection *connection);

int cm_listen(struct cm *cm, const struct cm_service *service, void *owner,
              struct cm_listener **listener);
void cm_unlisten(struct cm_listener *listener);

/* The program's parameters for a REQ, REP or REJ. */
struct cm_conn_param {
	struct cm_qp_param qp_param;
	const void *private_data;
	uint8_t private_data_size;
};

/* EIO on a device that has failed. */
int cm_connect(struct cm *cm, const struct cm_path *path, bool is_sidr,
               const struct cm_conn_param *param, void *owner, struct cm_connection **connection);
int cm_accept(struct cm_connection *connection, const struct cm_conn_param *param);
int cm_reject(struct cm_connection *connection, enum cm_reason reason,
              const struct cm_conn_param *param);
int cm_establish(struct cm_connection *connection);
/*
 * Establishes a passive connection that has received data, and whose RTU is therefore lost or late.
 * Fails with EISCONN if it is already established.
 */
int cm_presume_established(struct cm_connection *connection);
void cm_disconnect(struct cm_connection *connection);

/*
 * The owner gives up the connection at once. The manager rejects or disconnects it, and then frees
 * it.
 */
void cm_abandon(struct cm_connection *connection);
