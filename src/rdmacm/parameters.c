/* Checks the program's connection parameters, and fills in those of an event from a message. */
#include "rdmacm/parameters.h"

#include "driver/explain.h"
#include "verbs/adapter.h"

enum {
	MAX_RETRIES = 7
};

struct cm_qp_param rcm_matching_qp_param(const struct rcm_id *id, const struct cm_qp_param *theirs)
{
	const uint64_t *limits = id->device->spec->adapter.limits;

	return (struct cm_qp_param){
		.responder_resources =
			(uint8_t)min_u64(theirs->initiator_depth, limits[LIMIT_RESPONDER_READS]),
		.initiator_depth = (uint8_t)min_u64(theirs->responder_resources,
		                                    limits[LIMIT_REQUESTER_READS]),
	};
}

/* Sets a READ depth, and returns whether it is valid. RDMA_MAX_RESP_RES (255) keeps the default. */
static bool choose_depth(const struct rcm_id *id, enum adapter_limit limit, const char *name,
                         uint8_t asked, uint8_t *depth)
{
	if (asked != RDMA_MAX_RESP_RES)
		*depth = asked;
	return !adapter_check_limit(id->device->spec, limit, name, *depth) &&
	       drv_is_in_range(name, *depth, 0, HW_MAX_RD_ATOMIC);
}

int rcm_conn_param_of(const struct rcm_id *id, const struct rdma_conn_param *parameters,
                      struct cm_conn_param *conn_param)
{
	static const struct cm_qp_param most = { .responder_resources = UINT8_MAX,
		                                 .initiator_depth = UINT8_MAX };
	static const struct rdma_conn_param defaults = {
		.responder_resources = RDMA_MAX_RESP_RES,
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
		.retry_count = MAX_RETRIES,
		.rnr_retry_count = MAX_RETRIES,
	};
	const struct rdma_conn_param *given = parameters ? parameters : &defaults;
	const struct ibv_qp *qp = id->rdma.qp;
	struct cm_qp_param *qp_param = &conn_param->qp_param;

	if (!qp && !parameters && id->rdma.ps == RDMA_PS_TCP)
		return REFUSAL(EINVAL, "the id has no QP, so conn_param must name one");
	/* The default READ depths match the peer's, or are our limits if there is no peer yet. */
	*qp_param = rcm_matching_qp_param(id, id->connection ? &id->connection->theirs : &most);
	qp_param->qpn = (qp ? qp->qp_num : given->qp_num) & HW_ID_MASK;
	qp_param->srq = qp ? qp->srq != NULL : given->srq != 0;
	qp_param->psn = id->psn;
	qp_param->qkey = id_is_datagram(id) ? RDMA_UDP_QKEY : 0;
	qp_param->flow_control = given->flow_control != 0;
	qp_param->retry_count = (uint8_t)min_u32(given->retry_count, MAX_RETRIES);
	qp_param->rnr_retry_count = (uint8_t)min_u32(given->rnr_retry_count, MAX_RETRIES);
	qp_param->ece_vendor = id->ece.vendor_id;
	qp_param->ece_options = id->ece.options;
	conn_param->private_data = given->private_data;
	conn_param->private_data_size = given->private_data ? given->private_data_len : 0;
	if (id_is_datagram(id))
		return 0;
	return choose_depth(id, LIMIT_RESPONDER_READS, "responder_resources",
	                    given->responder_resources, &qp_param->responder_resources) &&
	                       choose_depth(id, LIMIT_REQUESTER_READS, "initiator_depth",
	                                    given->initiator_depth, &qp_param->initiator_depth)
	               ? 0
	               : EINVAL;
}

/* As on Linux, private_data_len is the size of the whole field, since messages carry no length. */
void rcm_event_fill_params(struct rcm_event *event, const struct rcm_id *id,
                           const struct cm_message *message)
{
	const struct cm_qp_param *qp_param = &message->qp_param;
	uint8_t size = cm_private_data_size(message->kind);

	memcpy(event->private_data, message->private_data, size);
	if (id_is_datagram(id)) {
		event->rdma.param.ud = (struct rdma_ud_param){ .private_data = event->private_data,
			                                       .private_data_len = size,
			                                       .qp_num = qp_param->qpn,
			                                       .qkey = qp_param->qkey };
		rcm_id_peer_ah_attr(id, &event->rdma.param.ud.ah_attr);
	} else if (size) {
		event->rdma.param.conn = (struct rdma_conn_param){
			.private_data = event->private_data,
			.private_data_len = size,
			/* The event gives the peer's two depths from our point of view. */
			.responder_resources = qp_param->initiator_depth,
			.initiator_depth = qp_param->responder_resources,
			.flow_control = qp_param->flow_control,
			.retry_count = qp_param->retry_count,
			.rnr_retry_count = qp_param->rnr_retry_count,
			.srq = qp_param->srq,
			.qp_num = qp_param->qpn,
		};
	}
}
