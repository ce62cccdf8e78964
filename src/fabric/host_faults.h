/*
 * The faults that hold for a whole fabric: a file each, so that they outlive the process that they
 * struck first and are found by newcomers. Nothing here blocks.
 */
#pragma once

#include "config/settings.h"
#include "fabric/host_effect.h"

struct host_fault {
	uint32_t magic;
	uint32_t effect;
	uint64_t id;                   /* of this firing */
	uint64_t author;               /* tells a process its own */
	uint64_t end_ns;               /* on the monotonic clock, or TIME_NEVER */
	uint64_t stage_ns;             /* a removed device then takes two of these to return */
	char device[DEVICE_NAME_SIZE]; /* empty for all */
	char name[256];
	char rule[2048];
};

struct host_firing {
	enum host_effect effect;
	uint64_t author;
	uint64_t for_ns; /* 0 until it is healed */
	uint64_t stage_ns;
	const char *device; /* NULL for all */
	const char *name;
	const char *rule;
};

/* Replaces an earlier firing of the rule on that device. Returns 0, or an errno after saying why.
 */
int host_fault_publish(const char *folder, const struct host_firing *firing);

/* Calls `visit` for each that still holds or has stages left, and removes those whose time is up.
 */
void host_faults_visit(const char *folder,
                       void (*visit)(const struct host_fault *fault, void *context), void *context);

/* Ends those with that name, or all for NULL. Returns how many. */
unsigned host_faults_heal(const char *folder, const char *name);
