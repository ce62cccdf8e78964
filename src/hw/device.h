/*
 * One function of the device, as its driver sees it. This folder is all that the two share: beyond
 * these entry points they meet only in rings in memory, and the device never calls the driver.
 */
#pragma once

#include "hw/command.h"
#include "hw/doorbell.h"
#include "hw/limits.h"
#include "hw/vendor_error.h"
#include "ib/psn.h"

/* Why the device is being lent a thread, which tells it how soon the next one will come. */
enum hw_progress_reason {
	HW_AFTER_POST, /* through after_post() only */
	HW_WHILE_POLLING,
	HW_BEFORE_SLEEP, /* the program has armed a CQ or is about to block */
	HW_IN_BACKGROUND,
};

#define HW_INTERRUPT_EQ(eq) (1U << (eq))
/* The device has stopped for good: it touches no memory, and commands fail with EIO. */
#define HW_INTERRUPT_DEAD (1U << 31)
/* Set together with that, if the device is being removed in good order. */
#define HW_INTERRUPT_REMOVED (1U << 30)
#define HW_STICKY_INTERRUPTS (HW_INTERRUPT_DEAD | HW_INTERRUPT_REMOVED)

struct hw_device {
	/* Only stores. Safe under any lock. */
	void (*doorbell)(struct hw_device *hw, enum hw_doorbell offset, uint64_t value);
	/* Waits for the device to be between two steps. */
	int (*command)(struct hw_device *hw, struct hw_command *command);
	/*
	 * Runs the device for a bounded time on the calling thread, which holds no driver lock. If
	 * another thread is doing so, that one goes round once more. Returns whether there was
	 * work.
	 */
	bool (*progress)(struct hw_device *hw, enum hw_progress_reason reason);
	/* The same, and it must follow that QP's send doorbell. The QP may be gone by now. */
	void (*after_post)(struct hw_device *hw, uint32_t qpn);
	/* The device sets bits. The driver looks after each of the last three calls, and clears. */
	atomic_uint interrupts;
};
