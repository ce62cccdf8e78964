/* Turns an address as a program gives it into one for the driver. */
#pragma once

#include "verbs/context.h"

/*
 * `sgid_index` goes from the port's GID table to the device's list of addresses. If the port is
 * down, or the source GID cannot cross the router of a routed network, the destination becomes one
 * that nobody answers. Returns 0 or EINVAL.
 */
int route_translate(struct ibv_context *context, struct ibv_ah_attr *address);

/* Returns 0 or EINVAL. */
int route_check_port(const struct device_spec *spec, const char *name, uint32_t port);
