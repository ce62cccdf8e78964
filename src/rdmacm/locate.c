/* Maps IP addresses to devices and GIDs, taking the current faults into account. */
#include "rdmacm/locate.h"

#include <errno.h>
#include <ifaddrs.h>

#include "fault/points.h"
#include "os/streams.h"
#include "runtime/rules.h"

static const struct gid ipv4_wildcard = { .raw = { [10] = 0xff, 0xff } };

int ip_address_read(struct ip_address *ip, const struct sockaddr *from)
{
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;

	*ip = (struct ip_address){ .family = from->sa_family, .address = ipv4_wildcard };
	if (from->sa_family == AF_INET) {
		memcpy(&ipv4, from, sizeof(ipv4));
		/* As in older Linux, all of 0.0.0.0/8 is the wildcard. fio relies on it. */
		if (ntohl(ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT)
			memcpy(ip->address.raw + 12, &ipv4.sin_addr, sizeof(ipv4.sin_addr));
		ip->port = ntohs(ipv4.sin_port);
		return 0;
	}
	if (from->sa_family != AF_INET6)
		return from->sa_family == AF_IB ? EAFNOSUPPORT : EINVAL;
	memcpy(&ipv6, from, sizeof(ipv6));
	memcpy(&ip->address, &ipv6.sin6_addr, sizeof(ip->address));
	ip->port = ntohs(ipv6.sin6_port);
	return 0;
}

void ip_address_write(const struct ip_address *ip, struct sockaddr_storage *to)
{
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(ip->port) };
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons(ip->port) };

	memcpy(&ipv4.sin_addr, ip->address.raw + 12, sizeof(ipv4.sin_addr));
	memcpy(&ipv6.sin6_addr, &ip->address, sizeof(ipv6.sin6_addr));
	memset(to, 0, sizeof(*to));
	if (ip->family == AF_INET)
		memcpy(to, &ipv4, sizeof(ipv4));
	else
		memcpy(to, &ipv6, sizeof(ipv6));
}

struct gid ip_wildcard(sa_family_t family)
{
	return family == AF_INET ? ipv4_wildcard : (struct gid){ 0 };
}

bool ip_is_wildcard(const struct gid *address)
{
	return gid_equal(address, &ipv4_wildcard) || gid_equal(address, &(struct gid){ 0 });
}

struct gid ip_loopback_like(const struct gid *address)
{
	struct gid loopback = ip_wildcard(gid_is_ipv4(address) ? AF_INET : AF_INET6);

	loopback.raw[12] = gid_is_ipv4(address) ? IN_LOOPBACKNET : 0;
	loopback.raw[15] = 1;
	return loopback;
}

static bool is_local(const struct gid *address)
{
	struct gid loopback = ip_loopback_like(address);
	struct ifaddrs *interfaces;
	bool is_found = false;

	/* For IPv4, 13 bytes compare only the first octet, so all of 127.0.0.0/8 matches. */
	if (memcmp(address, &loopback, gid_is_ipv4(address) ? 13 : sizeof(loopback)) == 0)
		return true;
	if (AVOIDING_STDIO(getifaddrs(&interfaces)))
		return false;
	for (const struct ifaddrs *entry = interfaces; entry && !is_found;
	     entry = entry->ifa_next) {
		struct ip_address ip;

		is_found = entry->ifa_addr && ip_address_read(&ip, entry->ifa_addr) == 0 &&
		           gid_equal(&ip.address, address);
	}
	freeifaddrs(interfaces);
	return is_found;
}

static int use_device(const struct device_spec *spec, const struct gid *gid,
                      struct location *location)
{
	struct fault_conditions now = faults_conditions(process_faults(), spec);

	*location = (struct location){ .spec = spec,
		                       .gid = now.gid_changed ? gid_after_change(*gid) : *gid };
	if (now.dead)
		return ENODEV;
	return now.lacks_addresses ? EADDRNOTAVAIL : 0;
}

/* Returns NULL if the device was given no address of that family. */
static const struct gid *gid_of_same_family(const struct device_spec *spec,
                                            const struct gid *address)
{
	for (unsigned i = 0; i < spec->given_gid_count; i++)
		if (gid_is_ipv4(&spec->gids[i]) == gid_is_ipv4(address))
			return &spec->gids[i];
	return NULL;
}

int locate_local_address(const struct gid *address, struct location *location)
{
	const struct settings *settings = settings_of_process();
	const struct device_spec *first = settings->devices;
	/*
	 * The program may name the address that a gid-change fault has given the port. That fault
	 * flips one bit, so applying it again gives the configured address.
	 */
	struct gid unchanged = gid_after_change(*address);

	for (const struct device_spec *spec = first; spec < first + settings->device_count; spec++)
		for (const struct gid *gid = spec->gids; gid < spec->gids + spec->gid_count; gid++)
			if (gid_equal(gid, address) || gid_equal(gid, &unchanged))
				return use_device(spec, gid, location);
	/* Any other address of this host belongs to the first device. */
	if (!is_local(address))
		return ENOENT;
	return use_device(first,
	                  gid_of_same_family(first, address) ? gid_of_same_family(first, address)
	                                                     : first->gids,
	                  location);
}

int locate_source_for(const struct gid *address, struct location *location)
{
	const struct settings *settings = settings_of_process();

	for (unsigned i = 0; i < settings->device_count; i++) {
		const struct gid *gid = gid_of_same_family(&settings->devices[i], address);

		if (gid && use_device(&settings->devices[i], gid, location) == 0)
			return 0;
	}
	return ENODEV;
}
