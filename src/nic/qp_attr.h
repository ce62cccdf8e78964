/* Which attributes a QP takes on each state transition, and their valid values (IBA 11.2.5.2). */
#pragma once

#include "nic/qp.h"

/* Returns 0, EINVAL, or EOPNOTSUPP for path migration. */
int nic_qp_attr_check(const struct nic_qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr,
                      uint32_t mask);

/* Stores every attribute that `mask` names, except the state. */
void nic_qp_attr_apply(struct nic_qp *qp, const struct ibv_qp_attr *attr, uint32_t mask);
