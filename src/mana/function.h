/*
 * The state of the function, for this folder alone. Its lock guards everything here, and is outside
 * the device's locks.
 */
#pragma once

#include "diag/explain.h"
#include "mana/backend.h"
#include "mana/channel.h"
#include "mana/events.h"
#include "mana/limits.h"
#include "mana/object.h"
#include "mana/pci.h"
#include "mana/places.h"
#include "mana/ram.h"

/* The RDMA part of the function, which mana_ib creates. */
struct mana_adapter {
	uint64_t handle; /* 0 while there is none */
	uint32_t fatal_eq;
	/* The guest may add an address more than once. Each is at that index in the device. */
	struct gid gids[MAX_GIDS];
	unsigned gid_users[MAX_GIDS];
};

struct mana {
	pthread_mutex_t lock;
	struct mana_backend *backend;
	/* NULL with no channel, and once the device has died or asked for a reset. */
	struct hw_device *hw;
	struct mana_pci pci;
	struct mana_ram ram;
	struct mana_channel channel;
	struct mana_events events;
	struct mana_adapter adapter;
	struct mana_objects objects[MANA_TYPE_COUNT];
	struct id_table qps_by_number;
	struct id_table qps_by_private_cq;
	struct mana_qp *gsi;
	uint32_t listed_pages;
	uint32_t ring_bytes;
	uint32_t serial; /* for epochs and adapter handles */
	struct mana_places places;
};

void mana_lock(struct mana *mana);
/* First does whatever has become due. */
void mana_unlock(struct mana *mana);

/* Returns 0, or an errno with a reason kept. */
int mana_open_device(struct mana *mana);
/* The function then touches nothing of the guest's, and keeps its objects for mana_print_owed(). */
void mana_close_device(struct mana *mana);
/* Closes the device, and deletes all that the guest has made. */
void mana_forget_guest(struct mana *mana);

/* Returns 0 or an errno, which is EIO if the device is closed or dead. */
static inline int mana_command_device(struct mana *mana, struct hw_command *command)
{
	return mana->hw ? mana->hw->command(mana->hw, command) : EIO;
}

static inline uint64_t mana_now_ns(const struct mana *mana)
{
	const struct fault_hooks *hooks = &mana->backend->faults->hooks;

	return hooks->now_ns(hooks->context);
}
