/*
 * The interface between the driver and one function of the device. A function is one process's
 * share of a device, like an SR-IOV virtual function.
 *
 * This folder is all that the driver and the device share. Apart from these entry points they
 * communicate only through rings in memory, and the device never calls the driver.
 */
#pragma once

#include "hw/command.h"
#include "hw/doorbell.h"
#include "hw/limits.h"
#include "hw/vendor_error.h"
#include "ib/psn.h"

/* Why a thread is running the device. The device infers from this how soon it will run again. */
enum hw_progress_reason {
	HW_AFTER_POST,
	HW_BEFORE_SLEEP, /* the program has armed a CQ or is about to block */
	HW_IN_BACKGROUND,
};

/* For progress(). An engine runs some CQs and their QPs, in parallel with the other engines. */
#define HW_ALL_ENGINES UINT32_MAX

#define HW_INTERRUPT_EQ(eq) (1U << (eq))
/* The device has stopped for good: it touches no memory, and commands fail with EIO. */
#define HW_INTERRUPT_DEAD (1U << 31)
/* Set together with HW_INTERRUPT_DEAD when the device is removed in an orderly way. */
#define HW_INTERRUPT_REMOVED (1U << 30)
#define HW_STICKY_INTERRUPTS (HW_INTERRUPT_DEAD | HW_INTERRUPT_REMOVED)

struct hw_device {
	/* Rings a doorbell. This only stores to memory, so it is safe under any lock. */
	void (*doorbell)(struct hw_device *hw, enum hw_doorbell offset, uint64_t value);
	/*
	 * Rings a QP's send doorbell, under the lock of its send queue. The device sends what it
	 * can at once, and never waits. Returns whether the driver must call progress() for the
	 * QP's engine, once it has dropped that lock.
	 */
	bool (*ring_send)(struct hw_device *hw, struct hw_send_doorbell *doorbell);
	/* Executes a command, after waiting for each engine to finish its current run. */
	int (*command)(struct hw_device *hw, struct hw_command *command);
	/*
	 * Runs these engines, a bit for each, for a bounded time on the calling thread, which holds
	 * no driver lock. If another thread is already running an engine, that thread runs it once
	 * more instead. Returns whether there was work.
	 */
	bool (*progress)(struct hw_device *hw, uint32_t engines, enum hw_progress_reason reason);
	/* Like progress(), for a thread that has found a CQ of that engine empty. */
	void (*poll)(struct hw_device *hw, unsigned engine);
	/*
	 * The device sets these bits. The driver checks and clears them after command(), progress()
	 * and poll().
	 */
	atomic_uint interrupts;
};
