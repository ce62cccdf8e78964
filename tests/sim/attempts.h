/* Attempts to connect, the programs at their two ends, and what each end may hear. */
#pragma once

#include "cm/cm.h"
#include "world.h"

enum {
	MAX_ATTEMPTS = 48,
	SERVICE_PORT = 7471,
	PORT_SPACE = 0x106,
};

struct manager {
	struct cm cm;
	struct host *host;
	uint32_t serial;
	struct cm_listener *listener;
	uint64_t due_ns;
	bool is_killed;
};

/* As far as its program knows. */
enum stage {
	STAGE_NONE,
	STAGE_WAITING,
	STAGE_TO_ANSWER,
	STAGE_ESTABLISHED,
	STAGE_PARTING,
	STAGE_DISCONNECTED,
	STAGE_OVER,
};

struct end {
	struct attempt *attempt;
	struct manager *manager;
	struct cm_connection *connection; /* NULL once it is abandoned */
	enum stage stage;
	bool was_rejected; /* the active end */
	bool has_agreed;
};

struct attempt {
	uint8_t number;
	bool is_sidr;
	struct end active;
	struct end passive;
};

extern struct attempts {
	struct attempt all[MAX_ATTEMPTS];
	unsigned count;
	bool may_lose; /* a rule or a death explains why an end gets no event */
} attempts;

extern const struct cm_hooks manager_hooks;

/* Returns NULL on a device that has failed. */
struct attempt *attempt_start(struct manager *from, struct manager *to, bool is_sidr);

/* Each does nothing if the end's state does not allow the call. */
void end_agree(struct end *end);
void end_refuse(struct end *end);
void end_disconnect(struct end *end);
void end_abandon(struct end *end);

/* Once all has been answered and time has passed. */
void attempt_check_settled(const struct attempt *attempt);
