/* Binding an id, and resolving its peer's address and the route there. */
#include <arpa/inet.h>

#include "fault/points.h"
#include "hw/mtu.h"
#include "os/log.h"
#include "os/privilege.h"
#include "rdmacm/event.h"
#include "rdmacm/locate.h"
#include "rdmacm/resolution_faults.h"
#include "runtime/rules.h"
#include "util/random.h"
#include "verbs/context.h"

enum {
	PACKET_LIFETIME = 16, /* as Linux assumes for RoCE */
	HOP_LIMIT = 64,
	SELECT_EXACTLY = 2,
	FLOW_LABELS = 1 << 20,
};

static void fill_socket_address(const struct cm_endpoint *end, sa_family_t family,
                                struct sockaddr_storage *to)
{
	if (!family)
		family = gid_is_ipv4(&end->address) ? AF_INET : AF_INET6;
	ip_address_write(&(struct ip_address){ family, end->address, end->port }, to);
}

void rcm_id_fill_public_addresses(struct rcm_id *id)
{
	struct rdma_addr *public_address = &id->rdma.route.addr;

	fill_socket_address(&id->path.local, public_address->src_addr.sa_family,
	                    &public_address->src_storage);
	if (id->state >= ID_ADDRESS_RESOLVED)
		fill_socket_address(&id->path.remote, public_address->src_addr.sa_family,
		                    &public_address->dst_storage);
	memcpy(&public_address->addr.ibaddr.sgid, &id->path.local.gid, sizeof(struct gid));
	memcpy(&public_address->addr.ibaddr.dgid, &id->path.remote.gid, sizeof(struct gid));
	public_address->addr.ibaddr.pkey = UINT16_MAX;
}

void rcm_id_fill_public_route(struct rcm_id *id)
{
	id->path_record = (struct ibv_sa_path_rec){
		.dgid = id->rdma.route.addr.addr.ibaddr.dgid,
		.sgid = id->rdma.route.addr.addr.ibaddr.sgid,
		.flow_label = htonl(id->path.flow_label),
		.hop_limit = id->path.hop_limit,
		.traffic_class = id->path.traffic_class,
		.reversible = 1,
		.numb_path = 1,
		.pkey = UINT16_MAX,
		.mtu_selector = SELECT_EXACTLY,
		.mtu = id->path.mtu,
		.rate_selector = SELECT_EXACTLY,
		.rate = IBV_RATE_100_GBPS,
		.packet_life_time_selector = SELECT_EXACTLY,
		/* Both are exponents of 2, and the ACK timeout is twice the lifetime. */
		.packet_life_time = id->path.ack_timeout ? id->path.ack_timeout - 1 : 0,
	};
	id->rdma.route.path_rec = &id->path_record;
	id->rdma.route.num_paths = 1;
}

unsigned rcm_id_wildcard_families(const struct rcm_id *id, const struct gid *address)
{
	if (!ip_is_wildcard(address))
		return 0;
	return gid_is_ipv4(address) ? PORT_IPV4 : PORT_IPV6 | (id->is_ipv6_only ? 0 : PORT_IPV4);
}

static bool is_strict(void)
{
	return settings_of_process()->strict;
}

/*
 * Whether resolving an address or a route times out. Under --strict it does if the port is down
 * with no `for=`. Linux's lookups outlast a brief outage.
 */
static bool lookups_time_out(const struct device_spec *spec)
{
	return is_strict() && faults_conditions(process_faults(), spec).port_down_for_good;
}

static int bind_port(struct rcm_id *id, const struct ip_address *ip)
{
	if (is_strict() && ip->port && ip->port < IPPORT_RESERVED &&
	    !has_capability(CAP_NET_BIND_SERVICE))
		return REFUSAL(EACCES, "under --strict, a port below %d needs CAP_NET_BIND_SERVICE",
		               IPPORT_RESERVED);
	id->binding = (struct port_binding){
		.space = (uint16_t)id->rdma.ps,
		.port = ip->port,
		.wildcard = rcm_id_wildcard_families(id, &ip->address),
		.address = ip->address,
		.is_shared = id->reuses_address,
	};

	int error = ports_bind(&rcm.ports, settings_of_process()->fabric, &id->binding);

	if (error)
		return error;
	id->has_port = true;
	id->state = ID_BOUND;
	id->rdma.route.addr.src_addr.sa_family = ip->family;
	id->path.port_space = id->binding.space;
	id->path.local = (struct cm_endpoint){ .address = ip->address, .port = id->binding.port };
	return 0;
}

/* Loads the fault rules first, since a fault with scope=host may have removed the device. */
static int find_device(const struct gid *address, struct location *location)
{
	int error = process_faults_start();

	return error ? error : locate_local_address(address, location);
}

static int bind_to(struct rcm_id *id, const struct ip_address *ip)
{
	struct rcm_device *device = NULL;
	struct location location = { 0 };
	int error = ip_is_wildcard(&ip->address) ? 0 : find_device(&ip->address, &location);

	if (!error && location.spec)
		error = rcm_device_open(location.spec, &device);
	if (!error)
		error = bind_port(id, ip);
	if (error)
		return error == ENOENT ? EADDRNOTAVAIL : error;
	if (device)
		rcm_id_attach(id, device);
	id->path.local.gid = location.gid;
	rcm_id_fill_public_addresses(id);
	return 0;
}

int rcm_id_bind_anywhere(struct rcm_id *id)
{
	return bind_to(id,
	               &(struct ip_address){ .family = AF_INET, .address = ip_wildcard(AF_INET) });
}

static int bind_to_socket_address(struct rcm_id *id, const struct sockaddr *address)
{
	struct ip_address ip;
	int error = address && id->state == ID_IDLE
	                    ? ip_address_read(&ip, address)
	                    : REFUSAL(EINVAL, "%s",
	                              address ? "the id is bound already" : "the address is NULL");

	return error ? error : bind_to(id, &ip);
}

EXPORT int rdma_bind_addr(struct rdma_cm_id *rdma, struct sockaddr *address)
{
	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_BIND_ADDR);

	if (error)
		return rcm_set_errno(error);
	error = bind_to_socket_address(id, address);
	if (!error)
		rcm_id_fill_public_device(id);
	return rcm_unlock_and_set_errno(error);
}

static void suggest_listen_option(const struct gid *address)
{
	static atomic_flag hinted = ATOMIC_FLAG_INIT;
	bool is_ipv4 = gid_is_ipv4(address);
	char text[INET6_ADDRSTRLEN];

	if (!atomic_flag_test_and_set(&hinted))
		log_line("no device reaches %s: it is not on this host, and other hosts need "
		         "--listen",
		         inet_ntop(is_ipv4 ? AF_INET : AF_INET6, address->raw + (is_ipv4 ? 12 : 0),
		                   text, sizeof(text)));
}

/*
 * Chooses the local and the remote GID, and a device if the id has none. Returns 0, or the errno
 * for the ADDR_ERROR event.
 */
static int choose_path(struct rcm_id *id)
{
	struct cm_path *path = &id->path;
	struct rcm_device *device = id->device;
	struct location remote;
	int error = find_device(&path->remote.address, &remote);
	/* ENOENT means that the address is not one of this host's. */
	bool is_local = error != ENOENT;
	struct location local = remote;

	if (is_local && error)
		return error == ENODEV ? ENODEV : EHOSTUNREACH;
	if (!device) {
		error = is_local ? 0 : locate_source_for(&path->remote.address, &local);
		if (error || (error = rcm_device_open(local.spec, &device)))
			return error;
		path->local.gid = local.gid;
	}
	path->remote.gid = is_local ? remote.gid : path->remote.address;
	if (!device->cm || device->is_gone)
		return ENODEV;
	if (!is_local && !cm_reaches(device->cm, &path->remote.gid)) {
		suggest_listen_option(&path->remote.address);
		return is_strict() ? ENETUNREACH : EHOSTUNREACH;
	}
	if (lookups_time_out(device->spec))
		return ETIMEDOUT;
	if (!id->device) {
		path->local.address = is_local ? path->remote.address : local.gid;
		rcm_id_attach(id, device);
	}
	return 0;
}

/*
 * Any device can reach a multicast group. An id with no device takes the first that has an address
 * of the group's family, or else the device of the loopback address.
 */
static int choose_path_to_group(struct rcm_id *id)
{
	struct cm_path *path = &id->path;
	struct gid loopback = ip_loopback_like(&path->remote.address);
	struct rcm_device *device;
	struct location local;

	path->remote.gid = path->remote.address;
	if (id->device)
		return id->device->is_gone ? ENODEV : 0;

	int error = process_faults_start();

	if (!error && locate_source_for(&path->remote.address, &local))
		error = locate_local_address(&loopback, &local);
	if (!error)
		error = rcm_device_open(local.spec, &device);
	if (error)
		return error;
	path->local.address = path->local.gid = local.gid;
	rcm_id_attach(id, device);
	return 0;
}

static int resolve_address(struct rcm_id *id, const struct sockaddr *source,
                           const struct sockaddr *destination)
{
	struct ip_address remote;
	int error = destination ? ip_address_read(&remote, destination) : EINVAL;

	if (!error && id->state == ID_IDLE && source)
		error = source->sa_family == remote.family ? bind_to_socket_address(id, source)
		                                           : EINVAL;
	else if (!error && id->state == ID_IDLE)
		error = bind_to(
			id, &(struct ip_address){ remote.family, ip_wildcard(remote.family), 0 });
	if (error || id->state != ID_BOUND ||
	    id->rdma.route.addr.src_addr.sa_family != remote.family)
		return error ? error
		             : REFUSAL(EINVAL, "the id must be new, or only bound, and then in the "
		                               "family of dst_addr");
	id->path.remote.port = remote.port;
	/* A wildcard destination means this host: the bound address, or else loopback. */
	id->path.remote.address = !ip_is_wildcard(&remote.address) ? remote.address
	                          : id->device                     ? id->path.local.address
	                                       : ip_loopback_like(&remote.address);
	if (rcm_resolution_times_out(id, RDMA_CM_EVENT_ADDR_ERROR, &id->path.remote.address))
		error = ETIMEDOUT;
	else if (gid_is_multicast(&id->path.remote.address))
		error = choose_path_to_group(id);
	else
		error = choose_path(id);
	/* Linux fails the call itself if it has no route. */
	if (error == ENETUNREACH)
		return error;
	if (!error) {
		id->state = ID_ADDRESS_RESOLVED;
		id->binding.address = id->path.local.address;
		id->binding.wildcard = 0;
		rcm_id_fill_public_addresses(id);
	} else {
		ip_address_write(&remote, &id->rdma.route.addr.dst_storage);
	}
	rcm_raise(id, error ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ADDR_RESOLVED, -error);
	return 0;
}

EXPORT int rdma_resolve_addr(struct rdma_cm_id *rdma, struct sockaddr *source,
                             struct sockaddr *destination, int timeout_ms)
{
	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_RESOLVE_ADDR);

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_wait_if_sync(id, resolve_address(id, source, destination));
}

static int resolve_route(struct rcm_id *id, int timeout_ms)
{
	if (!timeout_ms)
		return REFUSAL(EINVAL, "timeout_ms must not be 0");
	if (id->state != ID_ADDRESS_RESOLVED)
		return REFUSAL(EINVAL, "the id must have had RDMA_CM_EVENT_ADDR_RESOLVED, and gets "
		                       "only one route");
	if (lookups_time_out(id->device->spec)) {
		rcm_raise(id, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
		return 0;
	}
	if (rcm_resolution_times_out(id, RDMA_CM_EVENT_ROUTE_ERROR, &id->path.remote.address)) {
		rcm_raise(id, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
		return 0;
	}
	rcm_id_watch_neighbor(id);
	id->path.flow_label = random_below(&rcm.random, FLOW_LABELS);
	id->path.traffic_class = id->type_of_service;
	id->path.hop_limit = HOP_LIMIT;
	id->path.mtu = (uint8_t)port_mtu_of(id->device->spec);
	id->path.ack_timeout = id->has_ack_timeout ? id->ack_timeout : PACKET_LIFETIME + 1;
	id->state = ID_ROUTE_RESOLVED;
	rcm_id_fill_public_route(id);
	rcm_raise(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	return 0;
}

EXPORT int rdma_resolve_route(struct rdma_cm_id *rdma, int timeout_ms)
{
	rcm_id_crash_if_no_device(rdma, __func__);

	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_RESOLVE_ROUTE);

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_wait_if_sync(id, resolve_route(id, timeout_ms));
}

/* Both families have the port in the same place. */
EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return id->route.addr.src_sin.sin_port;
}

EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id->route.addr.dst_sin.sin_port;
}
