/* Looks up network interfaces, and converts between GIDs and socket addresses. */
#include "os/interface.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/streams.h"

enum {
	ROCE_OVERHEAD = 96, /* as Linux counts it, so that both choose the same MTU */
	SMALLEST_MTU = 256,
	LARGEST_MTU = 4096,
};

static const struct gid ipv4_prefix = { .raw = { [10] = 0xff, 0xff } };

socklen_t socket_address_set(union socket_address *address, const struct gid *gid, uint16_t port)
{
	if (gid_is_ipv4(gid)) {
		address->ipv4 =
			(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&address->ipv4.sin_addr, gid->raw + 12, sizeof(address->ipv4.sin_addr));
		return sizeof(address->ipv4);
	}
	address->ipv6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
	memcpy(&address->ipv6.sin6_addr, gid, sizeof(*gid));
	return sizeof(address->ipv6);
}

struct gid socket_address_gid(const union socket_address *address)
{
	struct gid gid = ipv4_prefix;

	if (address->any.sa_family == AF_INET)
		memcpy(gid.raw + 12, &address->ipv4.sin_addr, sizeof(address->ipv4.sin_addr));
	else
		memcpy(&gid, &address->ipv6.sin6_addr, sizeof(gid));
	return gid;
}

const char *address_text(const struct gid *gid, char text[INET6_ADDRSTRLEN])
{
	return gid_is_ipv4(gid) ? inet_ntop(AF_INET, gid->raw + 12, text, INET6_ADDRSTRLEN)
	                        : inet_ntop(AF_INET6, gid->raw, text, INET6_ADDRSTRLEN);
}

bool address_is_loopback(const struct gid *gid)
{
	return gid_is_ipv4(gid) ? gid->raw[12] == IN_LOOPBACKNET
	                        : gid_equal(gid, &(struct gid){ .raw[15] = 1 });
}

bool address_is_unicast(const struct gid *gid)
{
	/* No packet may leave for it. */
	if (gid_is_unreachable(gid))
		return false;
	if (gid_is_ipv4(gid))
		/* Not 0.0.0.0, and below the multicast range. */
		return !gid_equal(gid, &ipv4_prefix) && gid->raw[12] < 224;
	return !gid_equal(gid, &(struct gid){ 0 }) && gid->raw[0] != 0xff;
}

/* fe80::/10 */
static bool is_link_local(const struct gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

static bool address_of(const struct ifaddrs *entry, struct gid *gid)
{
	const struct sockaddr *address = entry->ifa_addr;

	if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
		return false;
	*gid = socket_address_gid((const void *)address);
	return true;
}

/* All of 127.0.0.0/8 is local, though the interface lists one address. */
static const struct ifaddrs *find_by_address(const struct ifaddrs *entry, const struct gid *wanted)
{
	for (struct gid gid; entry; entry = entry->ifa_next)
		if (address_of(entry, &gid) &&
		    (gid_equal(&gid, wanted) ||
		     (gid_is_ipv4(&gid) && gid_is_ipv4(wanted) && address_is_loopback(&gid) &&
		      address_is_loopback(wanted))))
			break;
	return entry;
}

/* getifaddrs() lists IPv4 addresses first, so one of those is preferred. */
static const struct ifaddrs *find_by_name(const struct ifaddrs *entry, const char *name,
                                          struct gid *gid)
{
	for (; entry; entry = entry->ifa_next)
		if (strcmp(entry->ifa_name, name) == 0 && address_of(entry, gid) &&
		    !is_link_local(gid))
			break;
	return entry;
}

static int read_mtu(struct interface *interface, struct parse_error *why)
{
	struct ifreq request = { 0 };
	int fd = FD_AVOIDING_STDIO(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	memcpy(request.ifr_name, interface->name, sizeof(interface->name));

	int error = fd < 0 || ioctl(fd, SIOCGIFMTU, &request) ? errno : 0;

	if (fd >= 0)
		close(fd);
	if (error)
		return parse_error(why, "cannot read the MTU of %s: %s", interface->name,
		                   strerror(error));
	for (interface->mtu = LARGEST_MTU; interface->mtu >= SMALLEST_MTU; interface->mtu /= 2)
		if ((int)interface->mtu + ROCE_OVERHEAD <= request.ifr_mtu)
			return 0;
	return parse_error(why, "%s has an MTU of %d, and RoCE needs %d", interface->name,
	                   request.ifr_mtu, SMALLEST_MTU + ROCE_OVERHEAD);
}

int interface_find(const char *text, struct interface *found, struct parse_error *why)
{
	struct gid *gid = &found->address;
	struct ifaddrs *all;

	*found = (struct interface){ .address = ipv4_prefix };

	bool is_address = inet_pton(AF_INET, text, gid->raw + 12) == 1 ||
	                  inet_pton(AF_INET6, text, gid->raw) == 1;

	if (is_address && !address_is_unicast(gid))
		return parse_error(why, "%s is not a unicast address; name one of this host's",
		                   text);
	if (is_address && is_link_local(gid))
		return parse_error(why, "%s is link-local; name another address of this host",
		                   text);
	if (AVOIDING_STDIO(getifaddrs(&all)))
		return parse_error(why, "cannot list this host's addresses: %s", strerror(errno));

	const struct ifaddrs *entry =
		is_address ? find_by_address(all, gid) : find_by_name(all, text, gid);

	/* An IPv4 address may have a label, such as eth0:1. */
	if (entry)
		(void)snprintf(found->name, sizeof(found->name), "%.*s",
		               (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
	freeifaddrs(all);
	if (found->name[0])
		return read_mtu(found, why);
	if (is_address)
		return parse_error(why, "%s is not an address of this host", text);
	return parse_error(why, "'%.64s' is neither an IP address nor an interface that has one",
	                   text);
}
