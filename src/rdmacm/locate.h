/* Converts socket addresses, and finds the device that an address belongs to. */
#pragma once

#include <netinet/in.h>

#include "config/settings.h"

struct ip_address {
	sa_family_t family;
	struct gid address; /* a wildcard is 0.0.0.0 or :: */
	uint16_t port;
};

struct location {
	const struct device_spec *spec;
	struct gid gid; /* the port's current GID for the address */
};

/* Returns 0, EAFNOSUPPORT for AF_IB, or EINVAL. */
int ip_address_read(struct ip_address *ip, const struct sockaddr *from);
void ip_address_write(const struct ip_address *ip, struct sockaddr_storage *to);
bool ip_is_wildcard(const struct gid *address);
struct gid ip_wildcard(sa_family_t family);
struct gid ip_loopback_like(const struct gid *address);

/*
 * A local address that no device has belongs to the first device. Returns 0, ENOENT if the address
 * is not local, ENODEV if its device is dead, or EADDRNOTAVAIL if the device has recovered but does
 * not have its addresses back yet.
 */
int locate_local_address(const struct gid *address, struct location *location);

/* Finds the first working port with an address of the same family. Returns 0 or ENODEV. */
int locate_source_for(const struct gid *address, struct location *location);
