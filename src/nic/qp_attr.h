/* Which attributes a QP takes on which change of state, and with what values. */
#pragma once

#include "nic/qp.h"

/* Returns 0, EINVAL, or EOPNOTSUPP for path migration. */
int nic_qp_attr_check(const struct nic_qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr,
                      uint32_t mask);

/* Stores all that `mask` names but the state. */
void nic_qp_attr_apply(struct nic_qp *qp, const struct ibv_qp_attr *attr, uint32_t mask);
