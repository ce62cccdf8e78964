/* The kinds of fault, and the properties that fault/kind_table.h gives to each of them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "fabric/host_effect.h"

enum fault_kind {
#define FAULT_KIND(constant, ...) constant,
#include "fault/kind_table.h"
#undef FAULT_KIND
	FAULT_KIND_COUNT,
};

/* The points at which a layer asks whether a rule fires. */
enum fault_point {
	POINT_WR,         /* a send WR is posted */
	POINT_RECV,       /* a receive is consumed */
	POINT_INCOMING,   /* the responder is about to execute a request */
	POINT_PACKET,     /* a packet leaves or arrives at the port */
	POINT_CONNECTION, /* a connection request leaves or arrives */
	POINT_RESOLUTION, /* rdma_cm resolves an address or a route, or joins a group */
	POINT_EVENT,      /* an asynchronous or rdma_cm event is raised */
	POINT_VERB,       /* the program enters a verb, or a guest's driver sends a command */
};

/* What a fault is injected into. */
enum fault_target {
	TARGET_DEVICE,
	TARGET_PROCESS,
	TARGET_QP,
	/*
	 * One WR, packet, connection request, event or call. That is the rule's subject, and the
	 * rule waits until one comes.
	 */
	TARGET_SUBJECT,
};

enum fault_direction {
	FAULT_TX = 1,
	FAULT_RX = 2,
};

/* Whether a kind applies to the device of a guest. */
enum fault_guests {
	GUESTS_NEVER,
	GUESTS_TOO,
	GUESTS_ONLY,
};

struct fault_kind_spec {
	const char *name;
	enum fault_target target;
	/* Where its rules count. `op=` can turn POINT_WR into POINT_RECV or POINT_INCOMING. */
	enum fault_point point;
	bool lasts;         /* once fired, it is in force until `for=` ends or it is healed */
	bool counts_mads;   /* it counts the WRs of QP 1, and not the program's */
	bool is_random;     /* its effect depends on the seed */
	uint8_t directions; /* the default for `dir=` */
	enum fault_guests guests;
	bool can_be_host_wide;
	enum host_effect host_effect; /* with `scope=host` */
	uint64_t keys;                /* a KEY_BIT for each key that it takes beyond KEYS_COMMON */
	uint64_t required_keys;
	const char *example;
	const char *effect;
};

extern const struct fault_kind_spec fault_kinds[FAULT_KIND_COUNT];

static inline bool fault_kind_acts_on_packets(enum fault_kind kind)
{
	return fault_kinds[kind].point == POINT_PACKET;
}

/* Returns the kind that has this effect with `scope=host`, or FAULT_KIND_COUNT if none does. */
enum fault_kind fault_kind_of_host_effect(enum host_effect effect);
