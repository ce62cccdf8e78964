/* A fault rule: KIND[,key=value]... */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { FAULT_MAX_RULES = 1000 };

enum fault_kind {
	FAULT_DEVICE_FATAL,
};

enum fault_trigger {
	FAULT_AFTER, /* a count of send WRs */
	FAULT_AT,    /* a time since the process first opened a device */
};

struct fault_rule {
	enum fault_kind kind;
	enum fault_trigger trigger;
	uint64_t after;
	uint64_t at_ns;
	char *text; /* in canonical form, for messages; owned by the rule */
};
