/*
 * The commands of the hardware channel, as Linux's drivers lay them out. All numbers are
 * little-endian. Each body follows its header, and ends here at the last field that we use.
 */
#pragma once

#include <stdint.h>

enum {
	MANA_MESSAGE_BYTES = 4096
};

#define MANA_STATUS_FAILED 1U
#define MANA_STATUS_MORE_PAGES 0x105U
#define MANA_STATUS_UNSUPPORTED UINT32_MAX

/* The parts of the function, which a driver registers one by one. */
enum mana_device_type {
	MANA_DEVICE_CHANNEL = 1,
	MANA_DEVICE_ETHERNET,
	MANA_DEVICE_RDMA,
};

enum mana_queue_type {
	MANA_QUEUE_SQ = 1,
	MANA_QUEUE_RQ,
	MANA_QUEUE_CQ,
	MANA_QUEUE_EQ,
};

struct mana_message_header {
	uint32_t format;
	uint32_t code;
	uint16_t version;
	uint16_t id;
	uint32_t bytes;
};

struct mana_request_header {
	struct mana_message_header message;
	struct mana_message_header expected_reply;
	uint32_t device;
	uint32_t activity;
};

struct mana_reply_header {
	struct mana_message_header message;
	uint32_t device;
	uint32_t activity;
	uint32_t status;
	uint32_t reserved;
};

struct mana_version_request {
	uint64_t oldest;
	uint64_t newest;
};

struct mana_resources_reply {
	uint32_t status;
	uint32_t sqs, rqs, cqs, eqs, doorbell_pages, keys;
	uint32_t moderation[2];
	uint32_t vectors;
};

struct mana_devices_reply {
	uint32_t count;
	uint32_t reserved;
	uint32_t devices[3];
};

struct mana_registration_reply {
	uint32_t pd;
	uint32_t physical_key;
	uint32_t doorbell_page;
};

struct mana_create_eq_request {
	uint32_t type;
	uint32_t unused[3];
	uint64_t region;
	uint32_t unused_too[3];
	uint32_t vector;
};

struct mana_destroy_eq_request {
	uint32_t type;
	uint32_t id;
};

enum {
	MANA_RESOURCE_DOORBELL_PAGE = 27
};

struct mana_resource_request {
	uint32_t type;
	uint32_t count;
	uint32_t first; /* when they are returned */
};

struct mana_create_region_request {
	uint64_t length;
	uint32_t offset; /* in the first page */
	uint32_t page_shift_over_4k;
	uint32_t page_total;
	uint32_t page_count; /* of the addresses that follow */
};

struct mana_add_pages_request {
	uint64_t region;
	uint32_t page_count; /* of the addresses that follow */
	uint32_t reserved;
};

#define MANA_PD_ALLOWS_PHYSICAL 1U

/* The reply that makes a PD or a CQ. */
struct mana_handle_reply {
	uint64_t handle;
	uint32_t id;
};

enum mana_mr_type {
	MANA_MR_PHYSICAL = 1,
	MANA_MR_VIRTUAL = 2,
	MANA_MR_ZERO_BASED = 4,
};

enum mana_right {
	MANA_LOCAL_READ = 1,
	MANA_LOCAL_WRITE = 2,
	MANA_REMOTE_READ = 4,
	MANA_REMOTE_WRITE = 8,
};

struct mana_create_mr_request {
	uint64_t pd;
	uint32_t type;
	uint32_t reserved;
	uint64_t region;
	union {
		uint64_t iova;
		uint32_t zero_based_rights;
	};
	uint32_t rights;
};

struct mana_create_mr_reply {
	uint64_t handle;
	uint32_t lkey;
	uint32_t rkey;
};

struct mana_eth_device_reply {
	uint64_t features[4];
	uint16_t ports;
	uint16_t reserved;
	uint32_t eqs;
	uint16_t frame_bytes;
};

struct mana_eth_port_reply {
	uint32_t sqs, rqs;
	uint32_t indirection_entries;
	uint32_t reserved;
	uint8_t mac[8]; /* in the first 6 */
	uint64_t handle;
};

struct mana_eth_link_reply {
	uint32_t limit_mbps;
	uint32_t is_unlimited;
	uint32_t speed_mbps;
};

struct mana_eth_tx_request {
	uint64_t port;
	uint32_t pd;
	uint32_t doorbell_page;
};

struct mana_create_eth_queue_request {
	uint64_t port;
	uint32_t type;
	uint32_t reserved;
	uint64_t region;
	uint64_t cq_region;
	uint32_t unused[3];
	uint32_t eq;
};

struct mana_create_eth_queue_reply {
	uint32_t id;
	uint32_t cq;
	uint64_t handle;
};

/* A request that names one object, after the adapter or after a type. */
struct mana_object_request {
	uint64_t owner;
	uint64_t handle;
};

#define MANA_FEATURE_ERROR_CQES (1U << 4)

struct mana_adapter_reply {
	uint32_t last_sq_id, last_rq_id, last_cq_id;
	uint32_t qps, cqs, mrs, pds;
	uint32_t reads_in, reads_out;
	uint32_t windows, srqs;
	uint32_t ring_bytes[4];
	uint32_t send_sges, receive_sges;
	uint32_t inline_bytes;
	uint64_t features;
};

enum mana_address_change {
	MANA_ADDRESS_ADD = 1,
	MANA_ADDRESS_REMOVE,
};

struct mana_ip_request {
	uint64_t adapter;
	uint32_t change;
	uint32_t family;
	uint8_t reversed_gid[16];
};

struct mana_create_cq_request {
	uint64_t adapter;
	uint64_t region;
	uint32_t eq;
	uint32_t doorbell_page;
};

/* How each request for a QP starts. */
struct mana_qp_owners {
	uint64_t adapter;
	uint64_t pd;
	uint64_t send_cq;
	uint64_t receive_cq;
};

/* How each request for a QP ends. */
struct mana_qp_capacity {
	uint32_t send_wrs, receive_wrs;
	uint32_t send_sges, receive_sges;
};

enum mana_ud_type {
	MANA_UD_GSI = 1,
	MANA_UD_PLAIN = 4,
};

struct mana_create_ud_request {
	struct mana_qp_owners owners;
	uint64_t sends, receives;
	uint32_t type;
	uint32_t doorbell_page;
	struct mana_qp_capacity capacity;
};

struct mana_create_uc_request {
	struct mana_qp_owners owners;
	uint64_t sends, receives, memory_ops;
	uint64_t flags;
	uint32_t doorbell_page;
	struct mana_qp_capacity capacity;
};

#define MANA_RC_LACKS_MEMORY_OPS 2U

struct mana_create_rc_request {
	struct mana_qp_owners owners;
	uint64_t sends, responses, memory_ops, response_buffers, receives;
	uint64_t unused[2];
	uint64_t flags;
	uint32_t doorbell_page;
	struct mana_qp_capacity capacity;
};

struct mana_create_qp_reply {
	uint64_t handle;
	uint32_t queue_ids[5]; /* in the order of the request's regions */
};

struct mana_qp_state_request {
	uint64_t adapter;
	uint64_t qp;
	uint64_t mask;
	uint32_t state, path_mtu, rq_psn, sq_psn, dest_qpn;
	uint32_t reads_in, retries, rnr_retries, rnr_timer, rate_limit;
	uint8_t reversed_sgid[16];
	uint8_t reversed_dgid[16];
	uint8_t macs_and_families[14];
	uint8_t hop_limit;
	uint8_t dscp;
	uint16_t udp_ports[2];
	uint32_t flow_label;
	/* From version 3 on. */
	uint64_t reserved;
	uint32_t qkey;
	uint32_t access;
	uint8_t timeout;
	uint8_t reads_out;
};

_Static_assert(sizeof(struct mana_request_header) == 40 && sizeof(struct mana_reply_header) == 32,
               "as on the channel");
_Static_assert(__builtin_offsetof(struct mana_qp_state_request, qkey) == 128, "as on the channel");
