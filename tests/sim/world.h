/* The hosts, each with the real device and driver; the network; the clock; random numbers. */
#pragma once

#include "driver/device.h"
#include "driver/memory.h"
#include "sim/link.h"
#include "trace.h"
#include "util/clock.h"
#include "util/random.h"

enum {
	MAX_HOSTS = 3
};

struct host {
	unsigned index;
	unsigned engine_count;
	unsigned nodes[2]; /* each engine's, in the network */
	struct device_spec spec;
	struct faults faults;
	struct drv_device *device;
	struct drv_client client;
	struct drv_pd pd;
	bool is_paused; /* its driver reads no EQ and runs no work item */
	bool is_dead;   /* and the program has been told */

	/* What its rules allow for. */
	uint32_t excuses; /* see struct pair; until they heal */
	bool may_die;
	bool may_break_cqs;
	bool may_break_srq;
	bool may_withhold_flush;
};

struct world {
	uint64_t random;
	struct sim_net net;
	uint64_t start_ns;
	bool is_strict;
	bool shares_cqs; /* a QP may have its two CQs on two engines */
	enum ibv_mtu mtu;
	unsigned disturbed_packets; /* at most, by all the rules so far */
	unsigned host_count;
	struct host hosts[MAX_HOSTS];
};

extern struct world world;

#define for_each_host(host) \
	for (struct host *host = world.hosts; host < world.hosts + world.host_count; host++)

void world_create(uint64_t seed);
void world_destroy(void);

/* Runs every device whenever it is due, while that much time passes. */
void world_run_for(uint64_t ns);

/* Runs one of its engines. */
void host_run(struct host *host);

/* Time passes, and then it runs before any other host does. */
void host_run_alone(struct host *host);

/* As if the thread that handles its interrupts had been preempted. */
void host_pause(struct host *host);
void host_resume(struct host *host);

/* Returns whether a call succeeded. Only a dead device may refuse it. */
bool host_accepts(const struct host *host, int error, const char *call);

/* Whether the device has stopped, though the program may not know yet. */
static inline bool host_has_stopped(const struct host *host)
{
	return host->device->hw->interrupts & HW_INTERRUPT_DEAD;
}

/* C leaves open the order of a call's arguments and of an initializer's: draw once in each. */
static inline uint32_t below(uint32_t limit)
{
	return random_below(&world.random, limit);
}

static inline bool one_in(uint32_t count)
{
	return below(count) == 0;
}

#define ONE_OF(array) ((array)[below(ARRAY_SIZE(array))])

static inline struct host *any_host(void)
{
	return &world.hosts[below(world.host_count)];
}
