/*
 * The device's side of the event queues. An event is kept in its object until the EQ has room, so
 * no event is lost.
 */
#pragma once

#include "hw/command.h"
#include "util/list.h"

struct nic;
struct nic_engine;

struct nic_eq {
	struct hw_eqe *entries;
	uint32_t count;
	atomic_uint tail; /* doorbells read it */
	atomic_uint head; /* as of the driver's last doorbell */
};

/* Part of each object that raises events on one EQ. */
struct nic_notifier {
	struct list link; /* on an engine's list of events */
	uint32_t id;
	uint32_t epoch;
	uint8_t count;
	uint8_t types[4]; /* oldest first; no object has more kinds waiting at once */
};

int nic_eq_create(struct nic *nic, uint32_t id, const struct hw_create_eq *request);
void nic_ring_eq(struct nic *nic, uint64_t doorbell);

void nic_notifier_init(struct nic_notifier *notifier, uint32_t id, uint32_t epoch);
void nic_notifier_cancel(struct nic_notifier *notifier);

/* The event is published at the end of the round, after the round's completions. */
void nic_notify(struct nic_engine *engine, struct nic_notifier *notifier, enum hw_eqe_type type);
void nic_publish_events(struct nic_engine *engine);
bool nic_events_are_waiting(const struct nic_engine *engine);
