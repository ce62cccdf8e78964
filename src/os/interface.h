/* This host's network interfaces, for --listen. */
#pragma once

#include <arpa/inet.h>
#include <net/if.h>

#include "ib/gid.h"
#include "util/text.h"

struct interface {
	char name[IF_NAMESIZE];
	struct gid address;
	uint32_t mtu; /* the largest RoCE MTU whose packets fit, in bytes */
};

/*
 * Finds an interface by a local address, or by its name, which selects its first address. Returns
 * 0, or EINVAL with a parse error.
 */
int interface_find(const char *text, struct interface *found, struct parse_error *why);

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* Returns its length. */
socklen_t socket_address_set(union socket_address *address, const struct gid *gid, uint16_t port);
struct gid socket_address_gid(const union socket_address *address);

const char *address_text(const struct gid *gid, char text[INET6_ADDRSTRLEN]);
bool address_is_loopback(const struct gid *gid);
bool address_is_unicast(const struct gid *gid);
