/* Address handles. */
#include <netinet/ip.h>

#include "diag/misuse.h"
#include "ib/checksum.h"
#include "ib/grh.h"
#include "verbs/entry.h"
#include "verbs/route.h"
#include "verbs/strict.h"

struct sn_ah {
	struct sn_object object;
	struct drv_ah drv;
};

static int destroy_ah(void *ah)
{
	drv_ah_destroy(&((struct sn_ah *)ah)->drv);
	return 0;
}

static const struct object_kind ah_kind = {
	.create_verb = VERB_CREATE_AH,
	.destroy_verb = VERB_DESTROY_AH,
	.size = sizeof(struct sn_ah),
	.destroy = destroy_ah,
};

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	if (replace_inherited_pd(&pd))
		return NULL;

	struct sn_ah *ah = object_new(pd->context, &ah_kind);

	if (!ah)
		return NULL;
	ah->drv.ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };

	struct ibv_ah_attr address = *attr;
	int error = route_translate(pd->context, &address);

	if (!error)
		error = strict_check_address(context_of(pd->context)->device, &address);
	if (!error)
		error = drv_ah_create(&pd_of(pd)->drv, &ah->drv, &address);
	return object_finish_create(&ah->object, error, &ah->drv.ibv);
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	misuse_crash_if_null(ah, __func__);
	return object_destroy(&container_of(ah, struct sn_ah, drv.ibv)->object);
}

/* Fills in the route back to the sender of a GRH. Returns false if the header is invalid. */
static bool read_grh(const void *grh, struct ibv_global_route *route)
{
	struct gid source = grh_source(grh);
	uint32_t first_word;
	struct iphdr ip;

	memcpy(&route->dgid, &source, sizeof(route->dgid));
	if (grh_is_ipv6(grh)) {
		memcpy(&first_word, grh, sizeof(first_word));
		/* The first word is the version (4 bits), traffic class (8) and flow label (20). */
		route->traffic_class = (uint8_t)(ntohl(first_word) >> 20);
		route->flow_label = ntohl(first_word) & 0xfffff;
		return true;
	}
	memcpy(&ip, (const char *)grh + HW_GRH_BYTES - sizeof(ip), sizeof(ip));
	route->traffic_class = ip.tos;
	return ip.version == 4 && internet_checksum(&ip, sizeof(ip)) == 0;
}

/*
 * Whether our GID `own` can be the source of a reply. A reply to a multicast packet can come from
 * any GID of the sender's address family.
 */
static bool can_answer_from(const struct gid *own, const struct gid *destination,
                            const struct gid *source)
{
	return gid_is_multicast(destination) ? gid_is_ipv4(own) == gid_is_ipv4(source)
	                                     : gid_equal(own, destination);
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                               struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	/* A forked child may call this on its parent's context, and no fault rule applies then. */
	if (!context_is_inherited(context_of(context)) &&
	    set_errno(apply_verb_faults(context_of(context)->device, VERB_INIT_AH_FROM_WC, NULL)))
		return -1;

	const struct device_spec *spec = spec_of(context);
	bool has_port = port >= 1 && port <= spec->adapter.port_count;

	*attr = (struct ibv_ah_attr){ .dlid = wc->slid, .port_num = port };
	if (has_port && !(wc->wc_flags & IBV_WC_GRH) && spec->is_infiniband)
		return 0;
	attr->is_global = 1;
	attr->grh.hop_limit = UINT8_MAX;
	if (has_port && (wc->wc_flags & IBV_WC_GRH) && grh && read_grh(grh, &attr->grh)) {
		struct hw_port_status status = port_status_of(context);
		struct gid destination = grh_destination(grh);
		struct gid source = grh_source(grh);

		for (unsigned i = 0; i < spec->gid_count; i++) {
			const struct gid_entry *entry = gid_entry_of(spec, i);

			attr->grh.sgid_index =
				(uint8_t)gid_entry_index(spec, entry, status.first_gid_index);
			if (entry->port == port &&
			    can_answer_from(&status.gids[i], &destination, &source))
				return 0;
		}
	}
	errno = EINVAL;
	return -1;
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
                                            struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL
	                                                              : ibv_create_ah(pd, &attr);
}
