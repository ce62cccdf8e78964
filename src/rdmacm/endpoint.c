/* Endpoints: synchronous ids that one call makes ready to connect or to listen. */
#include <rdma/rdma_verbs.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "rdmacm/event.h"

enum {
	RESOLVE_MS = 2000
};

static int prepare_listener(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
                            struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	if (rdma_bind_addr(id, info->ai_src_addr))
		return -1;
	if (pd)
		id->pd = pd;
	if (!init)
		return 0;

	struct ibv_qp_init_attr *copy = malloc(sizeof(*copy));

	if (!copy)
		return rcm_set_errno(ENOMEM);
	*copy = *init;
	copy->qp_type = id->qp_type;
	id_of(id)->endpoint_qp = copy;
	return 0;
}

static int prepare_client(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
                          struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, RESOLVE_MS) ||
	    rdma_resolve_route(id, RESOLVE_MS))
		return -1;
	if (!init)
		return 0;
	init->qp_type = id->qp_type;
	return rdma_create_qp(id, pd, init);
}

EXPORT int rdma_create_ep(struct rdma_cm_id **created, struct rdma_addrinfo *info,
                          struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, (enum rdma_port_space)info->ai_port_space))
		return -1;
	if (info->ai_qp_type)
		id->qp_type = (enum ibv_qp_type)info->ai_qp_type;
	if (info->ai_flags & RAI_PASSIVE ? prepare_listener(id, info, pd, init)
	                                 : prepare_client(id, info, pd, init)) {
		int error = errno;

		rdma_destroy_ep(id);
		return rcm_set_errno(error);
	}
	*created = id;
	return 0;
}

EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	if (id->srq)
		rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

/* The request's event stays in the new id's `event` until the program's next call on that id. */
EXPORT int rdma_get_request(struct rdma_cm_id *listener, struct rdma_cm_id **created)
{
	struct rcm_id *id = id_of(listener);
	int error =
		id->is_synchronous ? rcm_id_precheck_and_lock(id, VERB_RDMA_GET_REQUEST) : EINVAL;

	if (error)
		return rcm_set_errno(error);
	if (id->state != ID_LISTENING) {
		rcm_unlock();
		misuse_warn(MISUSE_ENDLESS_WAIT,
		            "rdma_get_request was called on an id that does not listen, so it "
		            "waits for a request that will not come, as with rdma-core");
		rcm_lock();
	}
	/* This waits for the listener's next event, and leaves it in `listener->event`. */
	if (rcm_unlock_and_wait_if_sync(id, 0))
		return -1;

	struct rdma_cm_event *event = listener->event;
	struct rdma_cm_id *request = event->id;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return rcm_set_errno(EINVAL);
	listener->event = NULL;
	request->event = event;
	/* These are the QP attributes that rdma_create_ep() was given for the listener. */
	if (id->endpoint_qp) {
		struct ibv_qp_init_attr init = *id->endpoint_qp;

		if (rdma_create_qp(request, listener->pd, &init)) {
			error = errno;
			rdma_destroy_id(request);
			return rcm_set_errno(error);
		}
	}
	*created = request;
	return 0;
}
