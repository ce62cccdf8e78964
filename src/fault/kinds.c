/* Builds fault_kinds[] from kind_table.h. */
#include "fault/kinds.h"

/* Sets of keys that several rows of the table share. */
#define TRAFFIC (KEY_BIT(KEY_OP) | KEY_BIT(KEY_PEER))
#define LASTING (TRAFFIC | KEY_BIT(KEY_FOR))
#define LINK (LASTING | KEY_BIT(KEY_DIR))
#define ATTEMPTS (KEY_BIT(KEY_PEER) | KEY_BIT(KEY_FOR) | KEY_BIT(KEY_DIR))
#define EVENTS (KEY_BIT(KEY_EVENT) | KEY_BIT(KEY_FOR))
#define COMPLETION (KEY_BIT(KEY_STATUS) | KEY_BIT(KEY_VENDOR) | KEY_BIT(KEY_DELIVERED))

const struct fault_kind_spec fault_kinds[FAULT_KIND_COUNT] = {
#define FAULT_KIND(constant, ...) [constant] = { __VA_ARGS__ },
#include "fault/kind_table.h"
#undef FAULT_KIND
};

enum fault_kind fault_kind_of_host_effect(enum host_effect effect)
{
	for (enum fault_kind kind = 0; kind < FAULT_KIND_COUNT; kind++) {
		if (fault_kinds[kind].can_be_host_wide && fault_kinds[kind].host_effect == effect)
			return kind;
	}
	return FAULT_KIND_COUNT;
}
