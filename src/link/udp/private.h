/* The UDP link's own state. The engine's lock guards all of it but `struct udp_watcher`. */
#pragma once

#include <pthread.h>
#include <sys/socket.h>

#include "ib/wire.h"
#include "link/udp/port_file.h"
#include "link/udp/udp.h"
#include "os/interface.h"

enum {
	UDP_PATH_SETS = 1024,
	UDP_PATH_WAYS = 8,
	UDP_FRAMES = 256, /* that the outbox holds */
	UDP_STAGE_BYTES = 2 * LINK_REMOTE_PAYLOAD,
	UDP_READS = 8, /* in one system call */
	UDP_READ_BYTES = 64 * 1024,
	UDP_INDEX_PROBE_BYTES = 12,
};

/*
 * The path to one address, with one traffic class and hop limit. Any host can make us answer, so
 * idle paths are reused to bound memory.
 */
struct udp_path {
	struct link_path path;
	struct gid address;
	struct ip_fields ip_fields;
	struct list blocked;
};

struct udp_frame {
	struct frame frame;
	struct gid to;
	struct ip_fields ip_fields;
	uint8_t trailer[WIRE_MAX_TRAILER];
	uint8_t id; /* IPv4's, which the kernel counts up through a batch */
};

/* Consecutive frames that the kernel takes as one buffer, and segments. */
struct udp_batch {
	union socket_address to;
	uint32_t frames;
	_Alignas(struct cmsghdr) char control[3 * CMSG_SPACE(sizeof(int))];
};

/* What has been committed, and has yet to go to the kernel. */
struct udp_outbox {
	uint32_t first;
	uint32_t end;
	uint32_t staged;     /* bytes of payload */
	uint32_t burst;      /* frames in this run of the device */
	bool socket_is_full; /* the socket's buffer is full */
	struct list blocked; /* paths on which QPs wait */
	struct udp_frame frames[UDP_FRAMES];
	struct udp_batch batches[UDP_FRAMES];
	struct mmsghdr messages[UDP_FRAMES];
	struct iovec parts[3 * UDP_FRAMES];
	uint8_t stage[UDP_STAGE_BYTES];
};

struct udp_read {
	union socket_address from;
	struct iovec part;
	_Alignas(struct cmsghdr) char control[3 * CMSG_SPACE(sizeof(int))];
	uint8_t bytes[WIRE_HEADROOM + UDP_READ_BYTES];
};

/* Shared by the program's threads and the link's own thread, with no lock; see wake.c. */
struct udp_watcher {
	pthread_t thread;
	bool is_started;
	int wake_fd; /* an eventfd that wakes the thread */
	bool (*run)(void *context);
	void *context;
	atomic_bool is_stopping;
	atomic_bool is_unplugged;
	atomic_bool is_napping;
	/* How many more empty reads pollers make before they leave the socket to the thread. */
	atomic_uint reads_left;
	atomic_uint arrivals;
	atomic_uint polls; /* since a CQ was last armed */
	atomic_uint idle_polls;
	/*
	 * For this many more arrivals the thread keeps waiting on the socket, even if the program
	 * polls.
	 */
	atomic_uint arrivals_to_watch;
};

struct udp_link {
	struct link_network network;
	struct link *link;
	struct fabric_member *member;
	/* The shared-memory link's operations, and ours, which fall back on them. */
	const struct link_ops *local;
	const struct link_cm_ops *local_cm;
	struct link_ops ops;
	struct link_cm_ops cm_ops;

	struct gid address;
	bool lacks_address; /* a fault has changed the port's address */
	int socket;         /* -1 once the port is left */
	int claim;
	bool can_segment;
	bool lacks_mmsg;
	/* A bit for each enum drop that has been logged, and bit 0 for a failed send. */
	uint32_t logged_causes;

	struct roce_port *port;
	uint32_t index_probe; /* the last that we answered */
	uint64_t next_index_probe_ns;

	const char *exit_mads;
	struct exit_mad_file exit_mad_file;
	struct udp_watcher watcher;
	struct link_path inbound; /* the path on which received packets are delivered */
	struct udp_path *last_path;
	struct udp_path *last_path_with_fields;
	uint32_t evictions;
	struct udp_path paths[UDP_PATH_SETS][UDP_PATH_WAYS];
	struct udp_outbox outbox;
	struct mmsghdr messages[UDP_READS];
	struct udp_read reads[UDP_READS];
};

static inline struct udp_link *udp_link_of(struct link *link)
{
	return container_of(link->network, struct udp_link, network);
}

static inline bool udp_owns(const struct udp_link *udp, uint32_t qpn)
{
	return fabric_owner_of(udp->member, qpn) == udp->member->identity;
}

/* udp.c */
bool udp_can_route(const struct udp_link *udp, const struct gid *gid);
struct link_path *udp_path_to(struct udp_link *udp, const struct gid *gid);

/*
 * socket.c. udp_socket_open() logs why it fails and returns -1. Sending and receiving return a
 * count or a negated errno.
 */
int udp_socket_open(const struct gid *address, uint16_t port);
bool udp_socket_enable_batches(int fd);
int udp_socket_send(struct udp_link *udp, struct mmsghdr *messages, unsigned count);
int udp_socket_receive(struct udp_link *udp, struct mmsghdr *messages, unsigned count);

/* send.c */
enum link_room udp_reserve(struct udp_link *udp, struct link_path *path,
                           const struct packet *packet, struct link_buffer *payload);
void udp_commit(struct udp_link *udp, struct link_path *path, const struct packet *packet);
void udp_push(struct link *link);
void udp_drain(struct link *link);
bool udp_resume_blocked(struct udp_link *udp, struct link_sink *sink);

/* receive.c */
bool udp_read_socket(struct udp_link *udp, struct link_sink *sink);
void udp_take_forwarded(struct link *link, struct link_sink *sink, const struct packet *packet,
                        const void *payload);

/* share.c */
int udp_join_port(struct udp_link *udp);
void udp_leave_port(struct udp_link *udp);
void udp_steer(struct udp_link *udp);
void udp_reprobe_indices(struct udp_link *udp);
bool udp_answer_index_probe(struct udp_link *udp, const uint8_t datagram[UDP_INDEX_PROBE_BYTES]);

/* wake.c */
void udp_hint_activity(struct udp_link *udp, enum link_activity activity);
bool udp_should_read(struct udp_link *udp);
void udp_note_read(struct udp_link *udp, bool found_any, bool found_one_sided);
void udp_keep_polling_socket(struct udp_link *udp);
void udp_wake_watcher(struct udp_link *udp);

/* cm.c */
void udp_extend_cm_ops(struct udp_link *udp);
uint32_t udp_mad_owner(struct udp_link *udp, const uint8_t mad[MAD_BYTES]);
void udp_answer_unclaimed_mad(struct udp_link *udp, const struct gid *to,
                              const uint8_t mad[MAD_BYTES]);
