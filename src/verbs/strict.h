/* What --strict changes in the verbs themselves: when they take effect, and what they refuse. */
#pragma once

#include "verbs/context.h"

/* Replaces the operations that a strict device makes late. */
void strict_replace_operations(struct ibv_context_ops *operations);

/* These return 0 or an errno, and always 0 unless the device is strict. */
int strict_check_address(struct drv_device *device, const struct ibv_ah_attr *attr);
int strict_check_modify(struct drv_device *device, const struct ibv_qp_attr *attr, int mask);
