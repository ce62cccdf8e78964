/* The RDMA adapter: its limits, addresses and counters. */
#pragma once

#include "mana/function.h"

/* The address's index in the device, or MAX_GIDS if the guest has not added it. */
unsigned mana_gid_index(const struct mana_adapter *adapter, const struct gid *gid);
