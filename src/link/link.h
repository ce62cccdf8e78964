/*
 * A link is the device's whole outside world: it moves packets, owns the space of QP numbers, and
 * tells the time. The device calls it under its own lock, except where noted.
 */
#pragma once

#include "ib/drops.h"
#include "ib/gid.h"
#include "ib/packet.h"
#include "ib/peer_state.h"
#include "link/grants.h"
#include "pin/dma.h"
#include "util/clock.h"
#include "util/list.h"

/* QP numbers are multiples of 4, leased this many at a time. */
enum {
	LINK_QPN_BLOCK = 256
};

/* The most that one packet for another host may stand for. */
enum {
	LINK_REMOTE_PAYLOAD = 64 * 1024,
	LINK_REMOTE_PACKETS = 64,
};

/* No QP has this number. A packet for it wraps one that came from the network to the wrong peer. */
#define LINK_FORWARDED_QPN 2U

/* The way to one peer. It lives as long as the link. */
struct link_path {
	bool is_remote; /* once nothing waits or is held here, it may come to lead elsewhere */
	/* These are the device's. */
	struct list waiters; /* its QPs that wait for room here */
	uint32_t held[2];    /* packets that a fault is holding back, outbound and inbound */
	bool is_grantee;
	struct link_path *next_grantee;
};

enum link_room {
	LINK_READY,
	LINK_FULL, /* the sink hears when there is room; a UD packet never waits for a peer to read
	            */
	LINK_LOST, /* the packet would reach nobody */
};

/* Room for a payload, and the quickest way to fill it. */
struct link_buffer {
	uint8_t *data;
	dma_copy_fn *copy;
};

/* What a thread of the program is doing, so that the link can spare or hasten wake-ups. */
enum link_activity {
	LINK_POSTED,   /* it has posted, and `shares_cpu` was set */
	LINK_POLLING,  /* it is about to run the device, and is likely to be back at once */
	LINK_IDLE,     /* it polled and found no work */
	LINK_STARVED,  /* it keeps finding the device taken by a thread that is not running */
	LINK_SLEEPING, /* it is about to run the device, and is likely to block next */
};

/* What the link calls from receive(). They may send. */
struct link_sink {
	/* The packet is the sink's own copy, and `payload` is valid for its length. */
	void (*deliver)(struct link_sink *sink, struct link_path *from, const struct packet *packet,
	                const void *payload);
	void (*writable)(struct link_sink *sink, struct link_path *path);
	/* A peer that is watched has ended, and all that it sent has been delivered. */
	void (*departed)(struct link_sink *sink);
	/* Comes before delivering a packet from the network, and fills in what RoCE leaves out. */
	enum drop (*admit)(struct link_sink *sink, const struct gid *source, struct packet *packet);
};

struct link;

struct link_ops {
	uint64_t (*now_ns)(struct link *link);
	/* Gives the first of LINK_QPN_BLOCK numbers. Returns 0 or ENOMEM. */
	int (*lease_qpns)(struct link *link, uint32_t *first_qpn);
	/* Returns NULL if nobody has that QP number at that address. */
	struct link_path *(*resolve)(struct link *link, const struct gid *gid, uint32_t qpn);
	/* Optional: a QP now leads there. Gets from the system all that sending will need. */
	void (*connect)(struct link *link, struct link_path *path);
	/* Multicast groups are hashed into 64 classes. We are to hear those whose bit is set. */
	void (*subscribe)(struct link *link, uint64_t classes);
	/* Goes over those who hear any of `classes`, ourselves too. `cursor` starts at 0. Ends in
	 * NULL. */
	struct link_path *(*next_subscriber)(struct link *link, uint64_t classes, uint32_t *cursor);
	/* False once nothing more can come from there. May make a system call. */
	bool (*is_alive)(struct link *link, struct link_path *path);
	/* Finds room for the payload. The caller fills it in and commits, or just walks away. */
	enum link_room (*reserve)(struct link *link, struct link_path *path,
	                          const struct packet *packet, struct link_buffer *payload);
	void (*commit)(struct link *link, struct link_path *path, const struct packet *packet);
	/* Hands over a bounded batch of what has arrived. Returns whether there was anything. */
	bool (*receive)(struct link *link, struct link_sink *sink);
	/* Ends a run: wakes the peers that need it. The device must run again by `deadline_ns`. */
	void (*flush)(struct link *link, uint64_t deadline_ns);
	/* Called without the device's lock. */
	void (*hint_activity)(struct link *link, enum link_activity activity);
	/* The port has as many addresses as before, but these. */
	void (*readdress)(struct link *link, const struct gid *gids);
	/* The device is dead: nothing more is sent or received, and peers can tell. */
	void (*unplug)(struct link *link);
};

/* What a device with a GSI QP needs besides. Those that return an int return 0 or an errno. */
struct link_cm_ops {
	/* Lets others watch us. It comes before any other but the last. */
	int (*allow_watching)(struct link *link);
	/* `qpn` is one of ours. Finding gives one of another's that has set the key, or 0. */
	int (*set_listener)(struct link *link, uint64_t key, uint32_t qpn, bool is_on);
	uint32_t (*find_listener)(struct link *link, uint64_t key);
	bool (*reaches)(struct link *link, const struct gid *gid);
	/* The sink hears when that QP's owner ends. If this fails, the caller has to keep asking.
	 */
	int (*watch)(struct link *link, const struct gid *gid, uint32_t qpn);
	enum peer_state (*peer_state_of)(struct link *link, const struct gid *gid, uint32_t qpn);
	/* Who is not to hear of our end. */
	void (*set_blocked_peers)(struct link *link, const struct blocked_peers *blocked_peers);
};

enum link_placement {
	PLACEMENT_DONE,
	PLACEMENT_DECLINED, /* nothing was touched */
	/* Registered memory was not there. */
	PLACEMENT_LOCAL_FAULT,
	PLACEMENT_REMOTE_FAULT,
};

/* Direct placement; see link/grants.h. */
struct link_direct_ops {
	/* The table that this peer reads, or NULL. It is ours to write until the link next runs. */
	struct grants *(*grants_to)(struct link *link, struct link_path *path);
	/* Returns once that peer can go on with nothing that the table no longer grants. */
	void (*cancel_copy)(struct link *link, struct link_path *path);
	/* Whether placing would be quicker than packets just now. */
	bool (*prefers)(struct link *link, struct link_path *path, bool is_in_series);
	enum link_placement (*place)(struct link *link, struct link_path *path,
	                             const struct transfer *transfer);
};

/* What a link that reaches other hosts has besides. */
struct link_network {
	bool keeps_secrets; /* keys and QP numbers must be hard to guess */
	/* Sends what has been committed. */
	void (*push)(struct link *link);
	/* The same before leaving: it waits a bounded time for room in the socket. */
	void (*drain)(struct link *link);
	void (*take_forwarded)(struct link *link, struct link_sink *sink,
	                       const struct packet *packet, const void *payload);
	/* The MAD that this peer is to get if we die, or NULL. `*entry` starts at 0, and names it.
	 */
	int (*set_exit_mad)(struct link *link, uint32_t *entry, const struct gid *peer,
	                    const uint8_t *mad);
};

/* A true packet that passes the device's port. */
struct link_sighting {
	struct link_path *path;
	bool is_inbound;
	const struct gid *source;
	const struct gid *destination;
	const struct packet *packet;
	const uint8_t *payload;
};

struct link {
	const struct link_ops *ops;
	const struct link_cm_ops *cm_ops;
	const struct link_direct_ops *direct_ops; /* NULL if it never places */
	uint32_t max_payload;                     /* a multiple of every MTU */
	bool loopback_pending; /* the device has sent itself something: receive() will find it */
	bool is_attended;      /* this round is run from a post, a poll or a command */
	bool is_owed_poll; /* it has counted a post as one, so the next must do all that a poll does
	                    */
	atomic_bool shares_cpu; /* with a peer that may be spinning until it sees our last WRITE */
	bool has_unsent;        /* for the network to push */
	struct link_network *network; /* NULL without --listen */
	/* Both are NULL without --pcap. */
	struct capture *capture;
	void (*tap)(struct link *link, const struct link_sighting *sighting);
};

/* Returns one of the target's QP numbers, or 0 if no other function listens there. */
static inline uint32_t link_find_mad_owner(struct link *link, const struct mad_target *target,
                                           const struct gid *gid)
{
	if (target->comm_id)
		return comm_id_qpn(target->comm_id);

	uint32_t qpn = link->cm_ops->find_listener(
		link, mad_listener_key(target->service, &target->address, false));

	return qpn ? qpn
	           : link->cm_ops->find_listener(link,
	                                         mad_listener_key(target->service, gid, true));
}
