/* Address handles. */
#include <netinet/ip.h>

#include "util/checksum.h"
#include "verbs/objects.h"

struct shadow_ah {
	struct shadow_object object;
	struct drv_ah drv;
};

static int destroy_ah(void *ah)
{
	drv_ah_destroy(&((struct shadow_ah *)ah)->drv);
	return 0;
}

static const struct object_kind ah_kind = {
	.destroy_verb = "ibv_destroy_ah",
	.size = sizeof(struct shadow_ah),
	.destroy = destroy_ah,
};

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct shadow_ah *ah = object_new(pd->context, &ah_kind);

	if (!ah)
		return NULL;
	ah->drv.ibv = (struct ibv_ah){ .context = pd->context, .pd = pd };
	return object_created(&ah->object, drv_ah_create(&pd_of(pd)->drv, &ah->drv, attr),
	                      &ah->drv.ibv);
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return object_destroy(&container_of(ah, struct shadow_ah, drv.ibv)->object);
}

static struct gid gid_of_ipv4(uint32_t address)
{
	struct gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(gid.raw + 12, &address, sizeof(address));
	return gid;
}

/* The 40 bytes hold an IPv6 header, or end in an IPv4 one. Fills in the way back to its sender. */
static bool read_header(const struct ibv_grh *grh, struct ibv_global_route *route, struct gid *ours)
{
	uint32_t first_word;
	struct iphdr ip;

	memcpy(&first_word, grh, sizeof(first_word));
	first_word = ntohl(first_word);
	memcpy(&ip, (const char *)grh + sizeof(*grh) - sizeof(ip), sizeof(ip));
	if (first_word >> 28 == 6) {
		memcpy(&route->dgid, (const char *)grh + offsetof(struct ibv_grh, sgid),
		       sizeof(route->dgid));
		memcpy(ours, (const char *)grh + offsetof(struct ibv_grh, dgid), sizeof(*ours));
		route->traffic_class = (uint8_t)(first_word >> 20);
		route->flow_label = first_word & 0xfffff;
		return true;
	}

	struct gid theirs = gid_of_ipv4(ip.saddr);

	memcpy(&route->dgid, &theirs, sizeof(route->dgid));
	*ours = gid_of_ipv4(ip.daddr);
	route->traffic_class = ip.tos;
	return ip.version == 4 && internet_checksum(&ip, sizeof(ip)) == 0;
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                               struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	const struct device_spec *spec = spec_of(context);
	struct gid ours;

	*attr = (struct ibv_ah_attr){ .grh.hop_limit = UINT8_MAX,
		                      .is_global = 1,
		                      .port_num = port };
	if (port == HW_PORT && (wc->wc_flags & IBV_WC_GRH) && grh &&
	    read_header(grh, &attr->grh, &ours)) {
		for (; attr->grh.sgid_index < spec->gid_count; attr->grh.sgid_index++)
			if (gid_equal(&spec->gids[attr->grh.sgid_index], &ours))
				return 0;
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
