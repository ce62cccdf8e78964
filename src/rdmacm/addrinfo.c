/* rdma_getaddrinfo() and its relatives, which use the C library's resolver. */
#include <netdb.h>
#include <stdlib.h>

#include "rdmacm/event.h"
#include "verbs/entry.h"

#define RAI_SUBNET_ADMINISTRATOR 0x10 /* newer than our headers */

/* One allocation holds a result and all that it points to. */
struct result {
	struct rdma_addrinfo info;
	struct sockaddr_storage source;
	struct sockaddr_storage destination;
	char name[];
};

/* Copies `from` into `room` and points `*address` at it, unless `*address` is set already. */
static void set_address(struct sockaddr_storage *room, struct sockaddr **address, socklen_t *length,
                        const struct sockaddr *from, socklen_t from_length)
{
	if (!from || !from_length || *address)
		return;
	*length = min_u32(from_length, sizeof(*room));
	*address = memcpy(room, from, *length);
}

static bool wants_datagrams(const struct rdma_addrinfo *hints)
{
	return hints->ai_qp_type ? hints->ai_qp_type == IBV_QPT_UD
	                         : port_space_is_datagram(hints->ai_port_space);
}

static void choose_transport(struct rdma_addrinfo *info, const struct rdma_addrinfo *hints)
{
	bool is_datagram = wants_datagrams(hints);

	info->ai_flags = hints->ai_flags;
	info->ai_qp_type = hints->ai_qp_type ? hints->ai_qp_type
	                   : is_datagram     ? IBV_QPT_UD
	                                     : IBV_QPT_RC;
	info->ai_port_space = hints->ai_port_space ? hints->ai_port_space
	                      : is_datagram        ? RDMA_PS_UDP
	                                           : RDMA_PS_TCP;
}

/*
 * `found` is NULL if there was nothing to resolve, and then the result comes from the hints alone.
 */
static struct rdma_addrinfo *make_result(const struct addrinfo *found,
                                         const struct rdma_addrinfo *hints)
{
	const char *name = found && found->ai_canonname ? found->ai_canonname : "";
	struct result *result = calloc(1, sizeof(*result) + strlen(name) + 1);

	if (!result)
		return NULL;

	struct rdma_addrinfo *info = &result->info;
	bool is_passive = hints->ai_flags & RAI_PASSIVE;

	choose_transport(info, hints);
	if (found && is_passive)
		set_address(&result->source, &info->ai_src_addr, &info->ai_src_len, found->ai_addr,
		            found->ai_addrlen);
	else if (found)
		set_address(&result->destination, &info->ai_dst_addr, &info->ai_dst_len,
		            found->ai_addr, found->ai_addrlen);
	set_address(&result->source, &info->ai_src_addr, &info->ai_src_len, hints->ai_src_addr,
	            hints->ai_src_len);
	set_address(&result->destination, &info->ai_dst_addr, &info->ai_dst_len, hints->ai_dst_addr,
	            hints->ai_dst_len);
	info->ai_family = found ? found->ai_family : hints->ai_family;
	if (!info->ai_family)
		info->ai_family = info->ai_src_addr ? result->source.ss_family
		                                    : result->destination.ss_family;
	if (*name)
		*(is_passive ? &info->ai_src_canonname : &info->ai_dst_canonname) =
			memcpy(result->name, name, strlen(name) + 1);
	return info;
}

static int protocol_of(int port_space)
{
	if (port_space == RDMA_PS_TCP)
		return IPPROTO_TCP;
	return port_space_is_datagram(port_space) ? IPPROTO_UDP : 0;
}

/*
 * Converts the errno of a verb-fail rule to getaddrinfo()'s code with the same meaning, or to -1.
 */
static int injected_result(int error)
{
	if (error == EAGAIN)
		return EAI_AGAIN;
	return error == ENOENT ? EAI_NONAME : -1;
}

/* As in librdmacm, this gives the first result only, and passes on getaddrinfo()'s error codes. */
EXPORT int rdma_getaddrinfo(const char *node, const char *service,
                            const struct rdma_addrinfo *hints, struct rdma_addrinfo **info)
{
	static const struct rdma_addrinfo no_hints;
	struct addrinfo *found = NULL;

	if (verb_precheck_no_context(VERB_RDMA_GETADDRINFO, NULL))
		return injected_result(errno);
	if (!node && !service && !hints)
		return rcm_set_errno(EINVAL);
	if (!hints)
		hints = &no_hints;
	if (hints->ai_flags & RAI_SUBNET_ADMINISTRATOR)
		return rcm_set_errno(EOPNOTSUPP);

	struct addrinfo wanted = {
		.ai_flags = (hints->ai_flags & RAI_PASSIVE ? AI_PASSIVE : 0) |
		            (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = hints->ai_family,
		.ai_socktype = wants_datagrams(hints) ? SOCK_DGRAM : SOCK_STREAM,
		.ai_protocol = protocol_of(hints->ai_port_space),
	};
	int code = node || service ? getaddrinfo(node, service, &wanted, &found) : 0;

	if (code)
		return code;
	*info = make_result(found, hints);
	if (found)
		freeaddrinfo(found);
	return rcm_set_errno(*info ? 0 : ENOMEM);
}

EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *info)
{
	free(info);
}

/* These two are newer than the oldest headers that we build with. */
int rdma_resolve_addrinfo(struct rdma_cm_id *rdma, const char *node, const char *service,
                          const struct rdma_addrinfo *hints);
int rdma_query_addrinfo(struct rdma_cm_id *rdma, struct rdma_addrinfo **info);

EXPORT int rdma_resolve_addrinfo(struct rdma_cm_id *rdma, const char *node, const char *service,
                                 const struct rdma_addrinfo *hints)
{
	struct rcm_id *id = id_of(rdma);
	struct rdma_addrinfo *info = NULL;
	int code = rdma_getaddrinfo(node, service, hints, &info);
	/* VERB_NONE skips the fault rules, which rdma_getaddrinfo() has just applied. */
	int error = code == -1 ? errno : rcm_id_precheck_and_lock(id, VERB_NONE);

	if (error) {
		rdma_freeaddrinfo(info);
		return rcm_set_errno(error);
	}
	rdma_freeaddrinfo(id->addrinfo);
	id->addrinfo = info;
	rcm_raise(id, code ? RCM_EVENT_ADDRINFO_ERROR : RCM_EVENT_ADDRINFO_RESOLVED,
	          code ? -ENOENT : 0);
	return rcm_unlock_and_wait_if_sync(id, 0);
}

EXPORT int rdma_query_addrinfo(struct rdma_cm_id *rdma, struct rdma_addrinfo **info)
{
	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_QUERY_ADDRINFO);

	if (error)
		return rcm_set_errno(error);
	*info = id->addrinfo ? make_result(NULL, id->addrinfo) : NULL;
	return rcm_unlock_and_set_errno(*info ? 0 : id->addrinfo ? ENOMEM : ENOENT);
}
