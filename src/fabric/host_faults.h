/*
 * Host faults, which apply to every process of a fabric. Each is a file, so that it outlives the
 * process that injected it and is found by processes that start later. Nothing here blocks.
 */
#pragma once

#include "config/settings.h"
#include "fabric/host_effect.h"

struct host_fault {
	uint32_t magic;
	uint32_t effect;
	uint64_t id; /* of this firing */
	/* Lets a process recognise a fault that it published itself. */
	uint64_t publisher_id;
	uint64_t end_ns; /* on the monotonic clock, or TIME_NEVER */
	/* After the end, a removed device returns in two stages of this length. */
	uint64_t stage_ns;
	char device[DEVICE_NAME_SIZE]; /* empty for all */
	char name[256];
	char rule[2048];
};

struct host_firing {
	enum host_effect effect;
	uint64_t publisher_id;
	uint64_t for_ns; /* the duration, or 0 for a fault that lasts until it is healed */
	uint64_t stage_ns;
	const char *device; /* NULL for all */
	const char *name;
	const char *rule;
};

/* Replaces an earlier firing of the rule on that device. Returns 0, or an errno after saying why.
 */
int host_fault_publish(const char *folder, const struct host_firing *firing);

/*
 * Calls `visit` for each fault that is active or has stages left, and removes those that have
 * expired.
 */
void host_faults_visit(const char *folder,
                       void (*visit)(const struct host_fault *fault, void *context), void *context);

/* Ends the faults with that name, or all of them for NULL. Returns how many it ended. */
unsigned host_faults_heal(const char *folder, const char *name);
