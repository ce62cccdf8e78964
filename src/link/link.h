/*
 * The link interface, through which the device does everything external: a link moves packets,
 * allocates QP numbers and tells the time. Each of the device's engines has a link of its own, and
 * calls it under the engine's lock, except where noted.
 */
#pragma once

#include "hw/idle.h"
#include "ib/drops.h"
#include "ib/gid.h"
#include "ib/grh.h"
#include "ib/packet.h"
#include "ib/peer_state.h"
#include "ib/port_counters.h"
#include "link/grants.h"
#include "pin/dma.h"
#include "util/clock.h"
#include "util/list.h"

/* QP numbers are multiples of 4, leased this many at a time. */
enum {
	LINK_QPN_BLOCK = 256
};

/* The longest payload that send() takes. */
enum {
	LINK_SMALL_PAYLOAD = 4096
};

/* Limits on one packet for another host, which the link cuts into MTU-sized packets. */
enum {
	LINK_REMOTE_PAYLOAD = 64 * 1024,
	LINK_REMOTE_PACKETS = 64,
};

/*
 * No QP has this number. A packet sent to it wraps a network packet that reached the wrong process
 * of this host, and is being forwarded to the right one.
 */
#define LINK_FORWARDED_QPN 2U

/* The path to one peer. It lives as long as the link. */
struct link_path {
	/*
	 * To another host; such a path may be reused for another address once nothing waits or is
	 * held on it.
	 */
	bool is_remote;
	/* If not NULL, resolve() keeps giving this path until `*address_version` changes. */
	const atomic_uint *address_version;
	const struct grants *grants; /* that the peer has from us, or NULL */
	/* Only the device uses the fields below. */
	struct list waiters; /* its QPs that wait for room here */
	uint32_t held[2];    /* packets that a fault is holding back, outbound and inbound */
	bool is_grantee;     /* the peer was ever granted direct access; see grants.h */
	struct link_path *next_grantee;
};

enum link_room {
	LINK_READY,
	/* The sink is called when there is room; a UD packet never waits for a peer to read. */
	LINK_FULL,
	LINK_LOST, /* the packet would reach nobody */
};

/* Room for a payload, and the quickest way to fill it. */
struct link_buffer {
	uint8_t *data;
	dma_copy_fn *copy;
};

/* What a thread of the program is doing, so that the link can avoid or hasten wake-ups. */
enum link_activity {
	LINK_POSTED,   /* it has posted, and `yields_after_post` was set */
	LINK_POLLING,  /* it is about to run the device, and is likely to be back at once */
	LINK_IDLE,     /* it polled and found no work */
	LINK_STARVED,  /* it keeps finding the device locked by a thread that is not running */
	LINK_SLEEPING, /* it is about to run the device, and is likely to block next */
};

enum link_poll_result {
	LINK_NO_INPUT,
	LINK_AWAITS_CPU, /* no input, and a peer may need this CPU: hint LINK_IDLE */
	LINK_DELIVERED,
	LINK_NEEDS_RUN, /* poll() has done nothing; call receive() and flush() */
};

/* The callbacks that the link makes from receive(). They may send packets. */
struct link_sink {
	/* The packet is the sink's own copy, and `payload` is valid for its length. */
	void (*deliver)(struct link_sink *sink, struct link_path *from, const struct packet *packet,
	                const void *payload);
	void (*writable)(struct link_sink *sink, struct link_path *path);
	/* The peer can be given grants from now on, and any that it had are gone. */
	void (*connected)(struct link_sink *sink, struct link_path *path);
	/* A peer that is watched has ended, and all that it sent has been delivered. */
	void (*departed)(struct link_sink *sink);
	/*
	 * Called before a packet from the network is delivered, to fill in the fields that RoCE
	 * does not carry.
	 */
	enum drop (*admit)(struct link_sink *sink, const struct gid *source, struct packet *packet);
};

struct link;

struct link_ops {
	uint64_t (*now_ns)(struct link *link);
	/* Gives the first of LINK_QPN_BLOCK numbers. Returns 0 or ENOMEM. */
	int (*lease_qpns)(struct link *link, uint32_t *first_qpn);
	/* Returns NULL if nobody has that QP number at that address. */
	struct link_path *(*resolve)(struct link *link, const struct gid *gid, uint32_t qpn);
	/*
	 * Optional. Called when a QP is connected to the path, to acquire the resources that
	 * sending needs.
	 */
	void (*connect)(struct link *link, struct link_path *path);
	/*
	 * Multicast groups are hashed into 64 classes. Subscribes to the classes whose bits are
	 * set.
	 */
	void (*subscribe)(struct link *link, uint64_t classes);
	/*
	 * Iterates over the subscribers to any of `classes`, including this link. `cursor` starts
	 * at 0. Returns NULL after the last.
	 */
	struct link_path *(*next_subscriber)(struct link *link, uint64_t classes, uint32_t *cursor);
	/* False once no more packets can come from that peer. May make a system call. */
	bool (*is_alive)(struct link *link, struct link_path *path);
	/*
	 * Finds room for the payload. The caller fills it in and commits; if it does not commit,
	 * nothing is sent.
	 */
	enum link_room (*reserve)(struct link *link, struct link_path *path,
	                          const struct packet *packet, struct link_buffer *payload);
	void (*commit)(struct link *link, struct link_path *path, const struct packet *packet);
	/*
	 * send() and poll() are for the fast path, and need no flush(). send() reserves, copies
	 * and commits a small packet on a path within this host, and wakes the peer. It does
	 * nothing and returns false unless there is room at once.
	 */
	bool (*send)(struct link *link, struct link_path *path, const struct packet *packet,
	             const void *payload);
	/* A receive() for a thread of the program that polls. It counts as LINK_POLLING. */
	enum link_poll_result (*poll)(struct link *link, struct link_sink *sink);
	/* Delivers a bounded batch of arrived packets. Returns whether there were any. */
	bool (*receive)(struct link *link, struct link_sink *sink);
	/* Ends a run: wakes the peers that need it. The device must run again by `deadline_ns`. */
	void (*flush)(struct link *link, uint64_t deadline_ns);
	/* Called without the engine's lock. */
	void (*hint_activity)(struct link *link, enum link_activity activity);
	/* Replaces the port's GIDs. Their number does not change. */
	void (*readdress)(struct link *link, const struct gid *gids);
	/* The device is dead: nothing more is sent or received, and peers can tell. */
	void (*unplug)(struct link *link);
};

/* The further operations that a device with a GSI QP needs. An int result is 0 or an errno. */
struct link_cm_ops {
	/*
	 * Lets peers watch for this process's end. Call it before any other operation here, except
	 * set_blocked_peers().
	 */
	int (*allow_watching)(struct link *link);
	/*
	 * Adds or removes a listener under `key`; `qpn` is any QP number of ours. Finding a
	 * listener returns a QP number of another process's device that has set the key, or 0.
	 */
	int (*set_listener)(struct link *link, uint64_t key, uint32_t qpn, bool is_on);
	uint32_t (*find_listener)(struct link *link, uint64_t key);
	bool (*reaches)(struct link *link, const struct gid *gid);
	/*
	 * Has the sink called when that QP's process ends. If this fails, the caller has to poll
	 * the peer's state.
	 */
	int (*watch)(struct link *link, const struct gid *gid, uint32_t qpn);
	enum peer_state (*peer_state_of)(struct link *link, const struct gid *gid, uint32_t qpn);
	/* Sets the peers that must not learn when this process ends. */
	void (*set_blocked_peers)(struct link *link, const struct blocked_peers *blocked_peers);
};

enum link_placement {
	PLACEMENT_DONE,
	PLACEMENT_DECLINED, /* nothing was touched */
	/* Registered memory was not there. */
	PLACEMENT_LOCAL_FAULT,
	PLACEMENT_REMOTE_FAULT,
};

/*
 * Direct placement, in which a requester copies straight to or from its peer's memory. See
 * link/grants.h.
 */
struct link_direct_ops {
	/*
	 * The grants that this peer reads, or NULL. The caller may write them until the link next
	 * runs.
	 */
	struct grants *(*grants_to)(struct link *link, struct link_path *path);
	/* Returns once that peer can no longer copy under a grant that has been revoked. */
	void (*cancel_copy)(struct link *link, struct link_path *path);
	/* A quick test that counts no request. If it returns false, so would prefers(). */
	bool (*may_prefer)(struct link *link, struct link_path *path);
	/* Whether placing would be quicker than packets just now. */
	bool (*prefers)(struct link *link, struct link_path *path, bool is_in_series);
	/*
	 * Takes back a QP's requests from a peer that is not reading them, as when it is stopped.
	 * It does so only if `oldest` is granted, and its packet is the first that is unread.
	 */
	bool (*retract)(struct link *link, struct link_path *path, const struct transfer *oldest);
	/* Whether the peer has read nothing since a retraction. If so, prefers() is true. */
	bool (*is_stalled)(struct link *link, struct link_path *path);
	enum link_placement (*place)(struct link *link, struct link_path *path,
	                             struct transfer *transfer);
};

/* The further state and operations of a link that reaches other hosts. */
struct link_network {
	bool needs_random_ids; /* keys and QP numbers must be hard to guess */
	/* Optional. Returns the path to the same host whose packets have these fields, or NULL. */
	struct link_path *(*with_ip_fields)(struct link *link, struct link_path *path,
	                                    struct ip_fields fields);
	/* Sends what has been committed. */
	void (*push)(struct link *link);
	/*
	 * Like push(), but waits a bounded time for room in the socket. For use before the process
	 * exits.
	 */
	void (*drain)(struct link *link);
	void (*take_forwarded)(struct link *link, struct link_sink *sink,
	                       const struct packet *packet, const void *payload);
	/*
	 * Sets the exit MAD, a disconnect or reject message that this peer gets if we die, or with
	 * NULL removes it. `*entry` identifies it, and starts at 0.
	 */
	int (*set_exit_mad)(struct link *link, uint32_t *entry, const struct gid *peer,
	                    const uint8_t *mad);
};

/* One MTU-sized packet that passes the device's port, for --pcap. */
struct link_tapped_packet {
	struct link_path *path;
	bool is_inbound;
	const struct gid *source;
	const struct gid *destination;
	struct ip_fields ip_fields;
	const struct packet *packet;
	const uint8_t *payload;
};

struct link {
	const struct link_ops *ops;
	const struct link_cm_ops *cm_ops;
	const struct link_direct_ops *direct_ops; /* NULL if it never places */
	/* Only poll() sets `idle.input`, and flush() clears it. */
	struct hw_idle_status idle;
	uint32_t max_payload;   /* a multiple of every MTU */
	bool loopback_pending;  /* the device has sent itself something: receive() will find it */
	bool is_run_by_program; /* this round is run from a post, a poll or a command */
	/* A post was counted as a poll, so the next round must do all that a poll does. */
	bool needs_full_poll;
	/* We share a CPU with a peer that may be spinning until it sees our last WRITE. */
	atomic_bool yields_after_post;
	bool has_unsent; /* the network has committed packets that push() is yet to send */
	struct link_network *network;             /* NULL without --listen */
	struct port_counter_table *counter_table; /* NULL if nobody reads the counters */
	/* Both are NULL without --pcap. */
	struct capture *capture;
	void (*tap)(struct link *link, const struct link_tapped_packet *tapped);
};

/* `path` may be NULL, or lead to this host, and is then returned as it is. */
static inline struct link_path *link_with_ip_fields(struct link *link, struct link_path *path,
                                                    struct ip_fields fields)
{
	return path && path->is_remote && link->network->with_ip_fields
	               ? link->network->with_ip_fields(link, path, fields)
	               : path;
}

/* Returns one of the target's QP numbers, or 0 if no other device listens there. */
static inline uint32_t link_find_mad_owner(struct link *link, const struct mad_target *target,
                                           const struct gid *gid)
{
	uint32_t (*find)(struct link *, uint64_t) = link->cm_ops->find_listener;
	uint32_t qpn =
		target->comm_id
			? comm_id_qpn_block(target->comm_id)
			: find(link, mad_listener_key(target->service, &target->address, false));

	if (!qpn && !target->comm_id)
		qpn = find(link, mad_listener_key(target->service, gid, true));
	if (target->comm_id ? link->ops->resolve(link, gid, qpn) != NULL : qpn)
		return qpn;

	uint32_t guest_qpn = find(link, mad_guest_key(gid));

	return guest_qpn ? guest_qpn : qpn;
}
