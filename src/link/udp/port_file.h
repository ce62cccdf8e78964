/* What the members of a fabric that listen at one address share: a mapped file in its folder. */
#pragma once

#include <arpa/inet.h>

#include "fabric/table.h"
#include "ib/drops.h"

struct roce_port_counters {
	_Atomic uint64_t drops[DROP_COUNT];
	_Atomic uint64_t handed_on; /* packets that one member received and forwarded to another */
	_Atomic uint64_t unsent;    /* packets that the kernel refused */
};

struct roce_port {
	struct roce_port_counters counters;
	atomic_uint index_probes; /* the serial number of the last index probe; see share.c */
	/* Changes with the socket indices, and with the QP numbers that their members own. */
	atomic_uint revision;
	/*
	 * For each slot: the member's identity in the high half, and its socket's index on the port
	 * in the low half.
	 */
	_Atomic uint64_t socket_indices[FABRIC_SLOTS];
};

/*
 * Keeps the address for this fabric until `claim` is closed, since the kernel would let another
 * fabric of the same user share the port. Returns 0, or an errno after saying why.
 */
int roce_port_claim(const char *folder, const struct gid *address, int *claim);

/* Returns NULL after saying why. */
struct roce_port *roce_port_map(const char *folder, const struct gid *address);
void roce_port_unmap(struct roce_port *port);

/* Calls `visit` for each address at which a process of the fabric listens now. */
void roce_ports_visit(const char *folder,
                      void (*visit)(const char *address, const struct roce_port_counters *counters,
                                    void *context),
                      void *context);
