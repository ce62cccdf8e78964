/* Between the program's connection parameters and the manager's messages. */
#pragma once

#include "rdmacm/event.h"

/* `parameters` may be NULL. Returns 0 or EINVAL. */
int rcm_conn_param_of(const struct rcm_id *id, const struct rdma_conn_param *parameters,
                      struct cm_conn_param *words);

void rcm_describe_message(struct rcm_event *event, const struct rcm_id *id,
                          const struct cm_message *message);

/* What fits the peer's offer, for an id that has not made its own yet or was answered. */
struct cm_qp_param rcm_matching_offer(const struct cm_qp_param *theirs);
