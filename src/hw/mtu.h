/* The ports' active MTU. A profile or the network interface may put it below the maximum. */
#pragma once

#include <infiniband/verbs.h>

#include "config/settings.h"
#include "hw/limits.h"

static inline uint32_t port_mtu_bytes(const struct device_spec *spec)
{
	return spec->mtu;
}

static inline enum ibv_mtu port_mtu_of(const struct device_spec *spec)
{
	return (enum ibv_mtu)(IBV_MTU_256 + __builtin_ctz(port_mtu_bytes(spec) / 256));
}
