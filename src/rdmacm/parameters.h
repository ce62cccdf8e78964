/* Converts between the program's rdma_conn_param and the connection manager's messages. */
#pragma once

#include "rdmacm/event.h"

/* `parameters` may be NULL. Returns 0 or EINVAL. */
int rcm_conn_param_of(const struct rcm_id *id, const struct rdma_conn_param *parameters,
                      struct cm_conn_param *conn_param);

void rcm_event_fill_params(struct rcm_event *event, const struct rcm_id *id,
                           const struct cm_message *message);

/* The READ depths that match the peer's, for an id that has not chosen its own or has had a REP. */
struct cm_qp_param rcm_matching_qp_param(const struct rcm_id *id, const struct cm_qp_param *theirs);
