/* The calls that a rule can name. A verb stands for its variants too: ibv_reg_mr_iova2, say. */
#pragma once

#include <stdbool.h>

#define FAULT_VERBS(VERB)                                            \
	VERB(GET_DEVICE_LIST, "ibv_get_device_list")                 \
	VERB(OPEN_DEVICE, "ibv_open_device")                         \
	VERB(CLOSE_DEVICE, "ibv_close_device")                       \
	VERB(QUERY_DEVICE, "ibv_query_device")                       \
	VERB(QUERY_PORT, "ibv_query_port")                           \
	VERB(QUERY_GID, "ibv_query_gid")                             \
	VERB(QUERY_PKEY, "ibv_query_pkey")                           \
	VERB(ALLOC_PD, "ibv_alloc_pd")                               \
	VERB(DEALLOC_PD, "ibv_dealloc_pd")                           \
	VERB(ALLOC_TD, "ibv_alloc_td")                               \
	VERB(DEALLOC_TD, "ibv_dealloc_td")                           \
	VERB(REG_MR, "ibv_reg_mr")                                   \
	VERB(REREG_MR, "ibv_rereg_mr")                               \
	VERB(DEREG_MR, "ibv_dereg_mr")                               \
	VERB(ALLOC_MW, "ibv_alloc_mw")                               \
	VERB(DEALLOC_MW, "ibv_dealloc_mw")                           \
	VERB(BIND_MW, "ibv_bind_mw")                                 \
	VERB(CREATE_COMP_CHANNEL, "ibv_create_comp_channel")         \
	VERB(DESTROY_COMP_CHANNEL, "ibv_destroy_comp_channel")       \
	VERB(CREATE_CQ, "ibv_create_cq")                             \
	VERB(RESIZE_CQ, "ibv_resize_cq")                             \
	VERB(DESTROY_CQ, "ibv_destroy_cq")                           \
	VERB(REQ_NOTIFY_CQ, "ibv_req_notify_cq")                     \
	VERB(POLL_CQ, "ibv_poll_cq")                                 \
	VERB(GET_CQ_EVENT, "ibv_get_cq_event")                       \
	VERB(GET_ASYNC_EVENT, "ibv_get_async_event")                 \
	VERB(CREATE_SRQ, "ibv_create_srq")                           \
	VERB(MODIFY_SRQ, "ibv_modify_srq")                           \
	VERB(QUERY_SRQ, "ibv_query_srq")                             \
	VERB(DESTROY_SRQ, "ibv_destroy_srq")                         \
	VERB(CREATE_QP, "ibv_create_qp")                             \
	VERB(MODIFY_QP, "ibv_modify_qp")                             \
	VERB(QUERY_QP, "ibv_query_qp")                               \
	VERB(DESTROY_QP, "ibv_destroy_qp")                           \
	VERB(ATTACH_MCAST, "ibv_attach_mcast")                       \
	VERB(DETACH_MCAST, "ibv_detach_mcast")                       \
	VERB(CREATE_AH, "ibv_create_ah")                             \
	VERB(DESTROY_AH, "ibv_destroy_ah")                           \
	VERB(POST_SEND, "ibv_post_send")                             \
	VERB(POST_RECV, "ibv_post_recv")                             \
	VERB(POST_SRQ_RECV, "ibv_post_srq_recv")                     \
	VERB(RDMA_GET_DEVICES, "rdma_get_devices")                   \
	VERB(RDMA_CREATE_EVENT_CHANNEL, "rdma_create_event_channel") \
	VERB(RDMA_GET_CM_EVENT, "rdma_get_cm_event")                 \
	VERB(RDMA_CREATE_ID, "rdma_create_id")                       \
	VERB(RDMA_DESTROY_ID, "rdma_destroy_id")                     \
	VERB(RDMA_MIGRATE_ID, "rdma_migrate_id")                     \
	VERB(RDMA_SET_OPTION, "rdma_set_option")                     \
	VERB(RDMA_BIND_ADDR, "rdma_bind_addr")                       \
	VERB(RDMA_RESOLVE_ADDR, "rdma_resolve_addr")                 \
	VERB(RDMA_RESOLVE_ROUTE, "rdma_resolve_route")               \
	VERB(RDMA_LISTEN, "rdma_listen")                             \
	VERB(RDMA_CONNECT, "rdma_connect")                           \
	VERB(RDMA_ACCEPT, "rdma_accept")                             \
	VERB(RDMA_REJECT, "rdma_reject")                             \
	VERB(RDMA_ESTABLISH, "rdma_establish")                       \
	VERB(RDMA_DISCONNECT, "rdma_disconnect")                     \
	VERB(RDMA_JOIN_MULTICAST, "rdma_join_multicast")             \
	VERB(RDMA_LEAVE_MULTICAST, "rdma_leave_multicast")           \
	VERB(RDMA_INIT_QP_ATTR, "rdma_init_qp_attr")                 \
	VERB(RDMA_CREATE_QP, "rdma_create_qp")                       \
	VERB(RDMA_GET_REQUEST, "rdma_get_request")                   \
	VERB(RDMA_GETADDRINFO, "rdma_getaddrinfo")                   \
	VERB(RDMA_QUERY_ADDRINFO, "rdma_query_addrinfo")             \
	VERB(RDMA_NOTIFY, "rdma_notify")                             \
	VERB(RDMA_WRITE_CM_EVENT, "rdma_write_cm_event")             \
	VERB(FORK_INIT, "ibv_fork_init")                             \
	VERB(QUERY_PORT_SPEED, "ibv_query_port_speed")               \
	VERB(QUERY_GID_TYPE, "ibv_query_gid_type")                   \
	VERB(GET_PKEY_INDEX, "ibv_get_pkey_index")                   \
	VERB(OPEN_XRCD, "ibv_open_xrcd")                             \
	VERB(CLOSE_XRCD, "ibv_close_xrcd")                           \
	VERB(OPEN_QP, "ibv_open_qp")                                 \
	VERB(INIT_AH_FROM_WC, "ibv_init_ah_from_wc")                 \
	VERB(ADVISE_MR, "ibv_advise_mr")                             \
	VERB(ALLOC_DM, "ibv_alloc_dm")                               \
	VERB(FREE_DM, "ibv_free_dm")

#define FAULT_VERB_CONSTANT(constant, name) VERB_##constant,

enum fault_verb {
	VERB_NONE,
	FAULT_VERBS(FAULT_VERB_CONSTANT) VERB_COUNT,
};

static inline bool fault_verb_is_post(enum fault_verb verb)
{
	return verb == VERB_POST_SEND || verb == VERB_POST_RECV || verb == VERB_POST_SRQ_RECV ||
	       verb == VERB_BIND_MW;
}

/* How often a program makes these calls depends on timing alone. */
static inline bool fault_verb_polls_or_waits(enum fault_verb verb)
{
	return verb == VERB_POLL_CQ || verb == VERB_REQ_NOTIFY_CQ || verb == VERB_GET_CQ_EVENT ||
	       verb == VERB_GET_ASYNC_EVENT || verb == VERB_RDMA_GET_CM_EVENT;
}

/* The groups of verbs that can pause as they return. Each group returns through one function. */
enum fault_verb_return_group {
	VERB_RETURN_NONE,
	VERB_RETURN_DATA_PATH,
	VERB_RETURN_MODIFY_QP,
	VERB_RETURN_RDMA_CM,
	VERB_RETURN_COUNT,
};

static inline enum fault_verb_return_group fault_verb_return_group(enum fault_verb verb)
{
	if (fault_verb_is_post(verb) || verb == VERB_POLL_CQ || verb == VERB_REQ_NOTIFY_CQ)
		return VERB_RETURN_DATA_PATH;
	switch (verb) {
	case VERB_MODIFY_QP:
		return VERB_RETURN_MODIFY_QP;
	case VERB_RDMA_RESOLVE_ADDR:
	case VERB_RDMA_RESOLVE_ROUTE:
	case VERB_RDMA_LISTEN:
	case VERB_RDMA_CONNECT:
	case VERB_RDMA_ACCEPT:
	case VERB_RDMA_REJECT:
	case VERB_RDMA_ESTABLISH:
	case VERB_RDMA_DISCONNECT:
	case VERB_RDMA_JOIN_MULTICAST:
		return VERB_RETURN_RDMA_CM;
	default:
		return VERB_RETURN_NONE;
	}
}
