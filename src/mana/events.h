/* Follows the device's EQs and the rules, and raises the guest's service events. */
#pragma once

#include "hw/eqe.h"

struct mana;

enum {
	MANA_PRIVATE_EQ_ENTRIES = 256
};

struct mana_events {
	struct {
		struct hw_eqe entries[MANA_PRIVATE_EQ_ENTRIES];
		uint32_t head;
	} eqs[HW_EQ_COUNT];
	/* The driver ignores an event for a part that it has yet to set up, so the event waits. */
	bool driver_has_port;
	bool driver_has_rdma;
	bool link_is_down;
	/* What the driver has been told. The counts outlast a reset. */
	bool told_link_down;
	bool told_suspended;
	unsigned reset_requests;
	unsigned reconfig_requests;
};

/* For a device that has just been opened. Returns 0 or an errno. */
int mana_events_start(struct mana *mana);

void mana_events_serve(struct mana *mana);
/* The same, once the device has applied the rules as they now stand. */
void mana_events_sync(struct mana *mana);
