/*
 * The rdma_cm ports that are bound on a fabric. A binding is a lock on a range of one empty file:
 * a byte for an address, and many for a wildcard. So a dead process's ports come free by
 * themselves.
 *
 * The owner serialises access. Functions return 0 or an errno.
 */
#pragma once

#include "ib/gid.h"
#include "util/list.h"

enum port_family {
	PORT_IPV4 = 1,
	PORT_IPV6 = 2,
};

struct port_binding {
	/* Set by the caller. */
	uint16_t space;
	uint16_t port; /* 0 asks for a free one, and is then replaced */
	/* The address families in which it binds every address; 0 binds only the address below. */
	unsigned wildcard;
	struct gid address;
	bool is_shared; /* it may overlap other bindings that are shared too */

	bool locks_whole_port; /* as an ephemeral one does until it listens */
	struct list same_port; /* a circular list of this process's bindings of the port */
};

/* All zeroes is a set that has yet to be used. */
struct ports {
	bool is_open;
	int fd;
	void *bound; /* a tree that holds one binding from each `same_port` list */
	uint16_t next_free;
};

/*
 * As in Linux, a clash is EADDRNOTAVAIL if either address is a wildcard, and otherwise EADDRINUSE.
 * EADDRNOTAVAIL also says that no ephemeral port is free.
 */
int ports_bind(struct ports *ports, const char *fabric, struct port_binding *binding);
/* For a binding that becomes shared after it was made. */
int ports_share(struct ports *ports, struct port_binding *binding);
/* For a binding that starts to listen, whose `wildcard` may have changed. It may clash too. */
int ports_make_exclusive(struct ports *ports, struct port_binding *binding);
void ports_release(struct ports *ports, struct port_binding *binding);

/* With nothing bound, or in a forked child. */
void ports_close(struct ports *ports);

static inline uint32_t port_service(const struct port_binding *binding)
{
	return (uint32_t)binding->space << 16 | binding->port;
}
