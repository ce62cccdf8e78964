/* The messages of the InfiniBand connection manager, decoded, with rdma_cm's IP addressing. */
#pragma once

#include "ib/mad.h"

enum {
	CM_MAX_PRIVATE_DATA = 196
};

/* Why a REJ was sent (IBA 12.6.7.2). */
enum cm_reason {
	CM_REASON_NO_RESOURCES = 3,
	CM_REASON_TIMEOUT = 4,
	CM_REASON_INVALID_COMM_ID = 6,
	CM_REASON_INVALID_SERVICE = 8,
	CM_REASON_INVALID_TRANSPORT = 9,
	CM_REASON_STALE_CONNECTION = 10,
	CM_REASON_INVALID_MTU = 26,
	CM_REASON_CONSUMER = 28,
	CM_REASON_VENDOR_OPTION = 35,
};

/* The status in a SIDR_REP. */
enum cm_sidr_status {
	CM_SIDR_FOUND = 0,
	CM_SIDR_UNSUPPORTED = 1,
	CM_SIDR_REJECTED = 2,
};

/* Which message a REJ or an MRA is about. */
enum cm_subject {
	CM_ABOUT_REQ,
	CM_ABOUT_REP,
	CM_ABOUT_OTHER,
};

enum cm_transport {
	CM_TRANSPORT_RC,
	CM_TRANSPORT_UC,
};

/* The QP parameters that one end sends to the other. */
struct cm_qp_param {
	uint32_t qpn;
	uint32_t psn; /* the first PSN that the sender expects to receive */
	uint32_t qkey;
	uint32_t ece_vendor;
	uint32_t ece_options;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t flow_control;
	uint8_t retry_count;
	uint8_t rnr_retry_count; /* for the other end to use */
	uint8_t srq;
};

struct cm_endpoint {
	struct gid gid;
	struct gid address;
	uint16_t port;
};

/* A path from its holder's point of view. In a message, `local` is the sender. */
struct cm_path {
	struct cm_endpoint local;
	struct cm_endpoint remote;
	uint16_t port_space;
	uint32_t flow_label;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t ack_timeout;
	uint8_t transport;
};

/* A field that the kind does not have is ignored, and decodes as 0. */
struct cm_message {
	uint16_t kind; /* enum mad_kind */
	uint64_t transaction;
	uint32_t local_id;
	uint32_t remote_id;
	uint64_t guid;
	/* The sender's QP parameters. A DREQ has only the receiver's QP number. */
	struct cm_qp_param qp_param;
	struct cm_path path;
	uint16_t reason; /* or a SIDR_REP's status */
	uint8_t subject;
	uint8_t timeout; /* 4.096 us times 2 to this power */
	uint8_t retries;
	uint8_t private_data[CM_MAX_PRIVATE_DATA];
};

/* How many bytes of the program's private data a message of that kind carries. */
uint8_t cm_private_data_size(enum mad_kind kind);

void cm_message_encode(const struct cm_message *message, uint8_t mad[MAD_BYTES]);

/*
 * Returns false if the MAD is not a CM message that we know. A service ID that is not an IP service
 * decodes with port space 0.
 */
bool cm_message_decode(struct cm_message *message, const uint8_t *mad, uint32_t length);

static inline uint32_t cm_service_of(uint16_t port_space, uint16_t port)
{
	return (uint32_t)port_space << 16 | port;
}
