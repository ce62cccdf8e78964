/* The kinds of fault: their names, and which keys go with each. */
#pragma once

#include "fault/keys.h"

/* The keys that mean something for every kind. */
#define KEYS_COMMON                                                                         \
	(KEY_BIT(KEY_VERB) | KEY_BIT(KEY_STATE) | KEY_BIT(KEY_SITE) | KEY_BIT(KEY_AT) |     \
	 KEY_BIT(KEY_AFTER) | KEY_BIT(KEY_EVERY) | KEY_BIT(KEY_RATE) | KEY_BIT(KEY_TIMES) | \
	 KEY_BIT(KEY_EXE) | KEY_BIT(KEY_ARGV) | KEY_BIT(KEY_RANK) | KEY_BIT(KEY_DEV) |      \
	 KEY_BIT(KEY_QP) | KEY_BIT(KEY_NTH_QP) | KEY_BIT(KEY_SCOPE) | KEY_BIT(KEY_NAME) |   \
	 KEY_BIT(KEY_OPTIONAL))

struct fault_kind_spec {
	const char *name;
	unsigned keys; /* besides the common ones */
	const char *example;
	const char *effect;
};

extern const struct fault_kind_spec fault_kinds[FAULT_KIND_COUNT];
