/*
 * Hosts on a simulated network, each with a true device and its driver, and ways to make the device
 * misbehave. Only rig.c knows how a host is put together or what is inside a device.
 */
#pragma once

#include "driver/cq.h"
#include "driver/memory.h"
#include "sim/link.h"
#include "test.h"

enum {
	HOST_BYTES = 1 << 20
};

struct host {
	struct device_spec spec;
	struct drv_device *device;
	struct drv_pd pd;
	uint8_t *memory;  /* HOST_BYTES, zeroed */
	struct drv_mr mr; /* all of it, with every right */

	unsigned deaths; /* DEVICE_FATAL events */
	unsigned send_doorbells;
	bool ignores_sends; /* their doorbells are lost */
	/* Optional. */
	void (*on_death)(struct host *host);
	int (*command)(struct host *host,
	               struct hw_command *command); /* stands before the device */
};

extern struct sim_net net;
extern struct host *local, *remote;
extern uint32_t rig_max_payload; /* of a packet, from the next start on */

/* A device on the network that is none of the rig's hosts. */
struct rig_visitor {
	uint64_t (*due_ns)(void);
	void (*run)(void);
};

extern const struct rig_visitor *rig_visitor; /* or NULL */

/* No rules yet, and the rig's clock. */
void rig_init_faults(struct faults *faults);

void rig_start(void);
void rig_stop(void);
struct host *rig_add_host(void);

/* Runs the devices and their drivers while that much virtual time passes. */
void rig_run_for(uint64_t ns);

/* Long enough for any exchange in which nothing is lost, and too short for a retry. */
static inline void rig_settle(void)
{
	rig_run_for(NS_PER_MS);
}

/* Sends a packet with no payload from a node that has no device. */
void rig_send_packet(struct host *to, const struct packet *packet);

/* From now on, the local host takes the remote one to be across a network. */
void rig_separate_hosts(void);

/* A packet reaches the local host as if from the remote one, by the network or by a ring. */
void rig_forge_packet(struct packet *packet, const void *payload, bool is_from_network);

/* The device's own answer, for a `command` hook. */
int host_true_command(struct host *host, struct hw_command *command);

/* While paused, the driver reads no EQ and runs no work item. */
void host_pause_service(struct host *host);
void host_resume_service(struct host *host);

/* Whether its progress thread would wake now. */
bool host_is_due(struct host *host);

/* The device stops dead, and the driver finds out. */
void host_kill(struct host *host);

/* As if another thread were running the first engine, and had been preempted. */
void host_lock_device(struct host *host);
void host_unlock_device(struct host *host);

/* As if its link had counted a large post as a poll. */
void host_owe_poll(struct host *host);

/* Gives the device its second engine, which cq_create_on_engine() can then name. */
void host_add_engine(struct host *host);

/* The device writes an entry that nothing called for. The driver is not run. */
void host_forge_cqe(struct host *host, struct drv_cq *cq, uint32_t queue, struct hw_cqe_body body);
void host_forge_eqe(struct host *host, enum hw_eqe_type type, uint32_t id, uint32_t epoch);
