/*
 * The ways in which a program can misuse the API. A type's name is in reports, so it never changes.
 * docs/diagnosis.md lists them.
 *
 * A type can fail if an adapter may answer it with an error, a crash or wrong data. If correct
 * programs trigger it too, because they know something that the device cannot see, it is only a
 * note.
 */
#pragma once

#include <stdbool.h>

/* X(constant, name, can_fail) */
#define MISUSE_TYPES(X)                                                   \
	X(MISUSE_CRASH, "crash", true)                                    \
	X(MISUSE_ENDLESS_WAIT, "endless-wait", true)                      \
	X(MISUSE_DESTROYED_CHANNEL, "destroyed-channel", true)            \
	X(MISUSE_SEND_BUFFER_CHANGED, "send-buffer-changed", true)        \
	X(MISUSE_READ_BUFFER_CHANGED, "read-buffer-changed", true)        \
	X(MISUSE_STALE_REGION, "stale-region", true)                      \
	X(MISUSE_CQ_OUTGROWN, "cq-outgrown", true)                        \
	X(MISUSE_MTU_MISMATCH, "mtu-mismatch", true)                      \
	X(MISUSE_READ_DEPTH_EXCEEDED, "read-depth-exceeded", true)        \
	X(MISUSE_LATE_RECEIVE, "late-receive", true)                      \
	X(MISUSE_LEAK_PER_CONNECTION, "leak-per-connection", true)        \
	X(MISUSE_SEND_BUFFER_REUSED, "send-buffer-reused", false)         \
	X(MISUSE_RECEIVE_BUFFER_CHANGED, "receive-buffer-changed", false) \
	X(MISUSE_BUFFER_UNMAPPED, "buffer-unmapped", false)               \
	X(MISUSE_BUFFER_DEREGISTERED, "buffer-deregistered", false)       \
	X(MISUSE_REGION_RELEASED, "region-released", false)               \
	X(MISUSE_CQ_SMALL, "cq-small", false)                             \
	X(MISUSE_READ_DEPTH_MISMATCH, "read-depth-mismatch", false)       \
	X(MISUSE_EARLY_REQUEST, "early-request", false)                   \
	X(MISUSE_COMPLETIONS_UNPOLLED, "completions-unpolled", false)     \
	X(MISUSE_DESTROY_BUSY, "destroy-busy", false)                     \
	X(MISUSE_DESTROYED_BY_CHILD, "destroyed-by-child", false)         \
	X(MISUSE_OBJECTS_LEFT, "objects-left", false)

enum misuse_type {
#define X(constant, name, can_fail) constant,
	MISUSE_TYPES(X)
#undef X
	MISUSE_TYPE_COUNT
};

struct misuse_type_info {
	const char *name;
	bool can_fail;
};

extern const struct misuse_type_info misuse_types[MISUSE_TYPE_COUNT];

/* Returns NULL for an unknown name. */
const struct misuse_type_info *misuse_type_named(const char *name);
