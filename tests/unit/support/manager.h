/* A connection manager on a host of the rig, run as the library runs it: from its own handler. */
#pragma once

#include "cm/cm.h"
#include "rig.h"

enum {
	PORT_SPACE = 0x106,
	SERVICE_PORT = 7471,
};

struct manager {
	struct cm cm;
	struct host *host;
	struct cm_listener *listener;
	struct cm_connection *request; /* the last that came */
	unsigned malformed;
	bool is_asleep; /* it is woken, but does not run */

	bool is_open, is_running, is_due;
	uint32_t serial;
	char heard[4096];
};

/* On `local` and `remote`. */
extern struct manager client, server;

/* The server listens. */
void managers_open(void);
void manager_close(struct manager *manager);
void managers_close(void);

/* Runs the managers too while that much virtual time passes. */
void managers_run_for(uint64_t ns);

static inline void managers_settle(void)
{
	managers_run_for(NS_PER_MS);
}

/* Its message is only queued, until the managers run. Each offers a QP of its own. */
struct cm_connection *client_connect(void);
void server_accept(void);
/* Leaves server.request as the other end, and nothing heard. */
struct cm_connection *connect_fully(void);

/* The names of all events since the last call, such as "request established". */
#define expect_heard(manager, text) \
	(assert_string_equal((manager).heard, text), (manager).heard[0] = '\0')

/* As `shadownic inject` would. It lasts as long as the process. */
const struct fault_rule *host_inject(struct host *host, const char *text);
