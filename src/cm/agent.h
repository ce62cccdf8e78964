/*
 * The MAD agent, through which the connection manager uses the GSI QP. It keeps receives posted,
 * queues sends while the QP is full, and returns the QP to RTS after a send fails. The owner
 * serialises access.
 */
#pragma once

#include "cm/message.h"
#include "driver/gsi.h"

enum {
	AGENT_SENDS = 64,
	/* A MAD that finds no receive costs a timeout, so this holds a full backlog twice over. */
	AGENT_RECEIVES = 2048,
};

struct cm_agent;

struct cm_agent_hooks {
	/*
	 * The driver calls these two on any thread at any time. They may run the agent or schedule
	 * a run.
	 */
	void (*on_wakeup)(struct cm_agent *agent);
	void (*on_notice)(struct cm_agent *agent, enum drv_gsi_notice notice);
	/*
	 * cm_agent_run() calls these two. A message's path holds the GIDs of its packet, and
	 * `message` is NULL for a malformed MAD.
	 */
	void (*on_message)(struct cm_agent *agent, const struct cm_message *message);
	/* Called once for each message that has a sender, whether the send succeeded or failed. */
	void (*on_sent)(struct cm_agent *agent, void *sender);
};

struct cm_agent {
	const struct cm_agent_hooks *hooks;
	struct drv_pd pd;
	struct drv_cq cq;
	struct drv_mr mr;
	struct drv_gsi gsi;
	struct hw_port_status port; /* as of cm_agent_read_port() */
	uint8_t (*buffers)[HW_GRH_BYTES + MAD_BYTES];

	/* Messages, oldest first. */
	struct list posted;
	struct list flushed; /* flushed behind a failed send; posted again after recovery */
	struct list waiting;
	unsigned posted_count;
	bool send_has_failed;
	bool is_closing;
	atomic_bool is_armed;
};

/* `agent` is zeroed. Returns 0 or an errno. */
int cm_agent_open(struct cm_agent *agent, struct drv_device *device,
                  const struct cm_agent_hooks *hooks);
/*
 * Flushes the sends that the device has not finished, so that on_sent() is called for every sender.
 */
void cm_agent_close(struct cm_agent *agent);

/*
 * Queues the message for cm_agent_run(). Returns false if memory ran out, which the caller treats
 * as a lost message.
 */
bool cm_agent_send(struct cm_agent *agent, const struct cm_message *message, void *sender);

/* Posts and polls until there is nothing more to do, and arms the CQ. */
void cm_agent_run(struct cm_agent *agent);

void cm_agent_read_port(struct cm_agent *agent);
/* Returns the index of that GID on the port, or -1. */
int cm_agent_find_gid(const struct cm_agent *agent, const struct gid *gid);

static inline bool cm_agent_is_idle(const struct cm_agent *agent)
{
	return list_is_empty(&agent->posted) && list_is_empty(&agent->flushed) &&
	       list_is_empty(&agent->waiting);
}
