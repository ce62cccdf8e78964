/*
 * Holds a program to what its adapter has (see config/adapter.h), as a provider library and the
 * kernel do. The driver's own users, such as the connection manager, are not held to it.
 *
 * Each check returns 0, or the errno that the verb must fail with. A limit that is still the device
 * model's is left to the driver.
 */
#pragma once

#include <infiniband/verbs.h>

#include "config/settings.h"
#include "diag/explain.h"

/* Logs that the program has met one of the adapter's limits, and keeps that as the verb's reason.
 */
EXPLAINS(2) int adapter_refuse(int error, const char *format, ...);

/* `what` completes "... needs what the device lacks". */
int adapter_require(const struct device_spec *spec, enum adapter_feature feature, const char *what);
int adapter_check_limit(const struct device_spec *spec, enum adapter_limit limit, const char *name,
                        uint64_t value);

int adapter_check_qp(const struct device_spec *spec, const struct ibv_qp_init_attr *init);
/* `operations` is the send_ops_flags of an extended QP. */
int adapter_check_operations(const struct device_spec *spec, uint64_t operations);
int adapter_check_modify(const struct device_spec *spec, const struct ibv_qp_attr *attr, int mask);
int adapter_check_srq(const struct device_spec *spec, const struct ibv_srq_attr *attr);
int adapter_check_wr(const struct device_spec *spec, const struct ibv_send_wr *wr);
/* Whether adapter_check_wr() refuses some sizes that the QP's own capacities allow. */
bool adapter_limits_wr_size(const struct adapter *adapter);

/* Takes out of `*access` what the adapter would accept, but never allow. */
int adapter_check_region(const struct device_spec *spec, size_t length, unsigned *access);

/* These take out of a query's answer what the adapter lacks. */
void adapter_restrict_attr(const struct adapter *adapter, struct ibv_device_attr *attr);
void adapter_restrict_attr_ex(const struct adapter *adapter, struct ibv_device_attr_ex *attr);

/* Replaces the operations in which the adapter differs, so that the others cost nothing more. */
void adapter_replace_operations(const struct adapter *adapter, struct verbs_context *verbs);
