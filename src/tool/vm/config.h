/* What `shadownic vm` is to boot and run. */
#pragma once

#include "config/settings.h"
#include "tool/common/options.h"

struct vm_config {
	const struct options *options;
	uint64_t cpus;
	uint64_t memory_mib; /* 0 to follow the size of the guest's files */
	uint64_t timeout_ns;
	uint64_t stuck_after_ns;
	const struct device_spec *device;
	bool has_rules; /* so the drivers may fail to probe */
};

/* Fills in all but the last two. Returns 0, or logs the error and returns an errno. */
int vm_config_read(struct vm_config *config, const struct options *options);
