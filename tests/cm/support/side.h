/* One end of rdma_cm connections. Every function checks its own calls and fails the test. */
#pragma once

#include <rdma/rdma_verbs.h>

#include "support/support.h"

#define HOME "127.0.0.1"
#define EVENT(name) RDMA_CM_EVENT_##name

enum {
	SERVICE = 7471,
	QUEUE_DEPTH = 128,
	REASON_TIMEOUT = 4,
	REASON_NO_LISTENER = 8,
	REASON_STALE = 10,
	REASON_CONSUMER = 28,
};

/* For a call that returns -1 and sets errno. */
#define expect_errno(call, error)                \
	do {                                     \
		errno = 0;                       \
		int result = (call);             \
		int reason = errno;              \
		assert_int_equal(result, -1);    \
		assert_int_equal(reason, error); \
	} while (0)

/* The result is valid until the fourth call after this one. */
struct sockaddr *address_of(const char *text, uint16_t port);
void expect_address(const struct sockaddr *address, const char *text, uint16_t port);
uint16_t port_of(struct rdma_cm_id *id);

struct rdma_event_channel *channel_open(void);
struct rdma_cm_id *id_open(struct rdma_event_channel *channel, enum rdma_port_space space);
/* With its QP, if it has one. */
void id_close(struct rdma_cm_id *id);
void set_flag(struct rdma_cm_id *id, int option, int value);
struct rdma_cm_id *listen_at(struct rdma_event_channel *channel, const char *text, uint16_t port);
void resolve(struct rdma_cm_id *id, const char *text, uint16_t port);
struct rdma_cm_id *route_to(struct rdma_event_channel *channel, const char *text, uint16_t port);
struct ibv_qp_init_attr qp_attributes(enum ibv_qp_type type);
void give_qp(struct rdma_cm_id *id);
struct rdma_cm_id *connect_to(struct rdma_event_channel *channel, const char *text, uint16_t port);

/* An event that has been acknowledged. */
struct seen {
	struct rdma_cm_event event;
	uint8_t private_data[UINT8_MAX];
};

/* These are about the very next event, but pass over TIMEWAIT_EXIT unless that is asked for. */
struct seen next_event(struct rdma_event_channel *channel);
#define expect_cm(channel, type, status) expect_cm_at(channel, type, status, __FILE__, __LINE__)
struct seen expect_cm_at(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
                         int status, const char *file, int line);
#define expect_on(cm_id, type, status) \
	assert_ptr_equal(expect_cm((cm_id)->channel, type, status).event.id, cm_id)
void expect_no_cm_event(struct rdma_event_channel *channel);
struct rdma_cm_id *take_request(struct rdma_event_channel *channel);
/* Whether its connection is over. An id that was never accepted gets no event to say so. */
bool has_ended(struct rdma_cm_id *id);

/* A connection within this process. Each end has a channel of its own. */
struct ends {
	struct rdma_cm_id *listener;
	struct rdma_cm_id *server;
	struct rdma_cm_id *client;
};

/* The listener, and a client that has a route to it. */
struct ends ends_prepare(const char *listens_at, const char *connects_to);
/* Gives QPs to those that lack them. */
void ends_establish(struct ends *ends);
struct ends ends_open(void);
void ends_close(struct ends ends);

/* One SEND, checked byte for byte. */
void expect_message_passes(struct rdma_cm_id *from, struct rdma_cm_id *to);
/* Each is of no bytes, and their ids count from 0. */
void post_empty_receives(struct rdma_cm_id *id, unsigned count);
void post_empty_send(struct rdma_cm_id *id);

unsigned count_descriptors(void);
/* Bytes that malloc() has handed out, or 0 under a sanitizer, which has a leak check of its own. */
size_t heap_in_use(void);
/* Whether a line of `shadownic status` has that text. */
bool status_shows(const char *text);
