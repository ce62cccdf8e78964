/* The port's active MTU. It is below the device's maximum only if the network interface's is. */
#pragma once

#include <infiniband/verbs.h>

#include "config/settings.h"
#include "hw/limits.h"

static inline uint32_t port_mtu_bytes(const struct device_spec *spec)
{
	return spec->listens ? spec->mtu : HW_MTU;
}

static inline enum ibv_mtu port_mtu_of(const struct device_spec *spec)
{
	return (enum ibv_mtu)(IBV_MTU_256 + __builtin_ctz(port_mtu_bytes(spec) / 256));
}
