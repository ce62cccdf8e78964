/* Reads requests for a MAC, and writes their answers. See neighbor.h. */
#include "mana/neighbor.h"

#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <netinet/ip6.h>

#include "ib/checksum.h"

enum {
	NEIGHBOR_HOP_LIMIT = 255
};

struct advertisement {
	struct nd_neighbor_advert advert;
	struct nd_opt_hdr option;
	uint8_t mac[ETH_ALEN];
};

_Static_assert(ETH_HLEN + sizeof(struct ip6_hdr) + sizeof(struct advertisement) ==
                       MANA_NEIGHBOR_FRAME_BYTES,
               "the longest answer");

void mana_mac_of(const struct gid *address, uint8_t mac[ETH_ALEN])
{
	mac[0] = 0x02;
	mac[1] = 0x53;
	memcpy(mac + 2, address->raw + 12, 4);
}

static uint32_t answer_arp(const uint8_t *packet, uint32_t length, struct gid *target,
                           uint8_t *answer)
{
	struct ether_arp request;

	if (length < sizeof(request))
		return 0;
	memcpy(&request, packet, sizeof(request));
	if (request.arp_op != htons(ARPOP_REQUEST) || request.arp_pro != htons(ETHERTYPE_IP) ||
	    memcmp(request.arp_spa, request.arp_tpa, sizeof(request.arp_spa)) == 0)
		return 0;
	*target = (struct gid){ .raw = { [10] = 0xff, 0xff } };
	memcpy(target->raw + 12, request.arp_tpa, sizeof(request.arp_tpa));

	struct ether_arp reply = request;

	reply.arp_op = htons(ARPOP_REPLY);
	mana_mac_of(target, reply.arp_sha);
	memcpy(reply.arp_spa, request.arp_tpa, sizeof(reply.arp_spa));
	memcpy(reply.arp_tha, request.arp_sha, sizeof(reply.arp_tha));
	memcpy(reply.arp_tpa, request.arp_spa, sizeof(reply.arp_tpa));
	memcpy(answer, &reply, sizeof(reply));
	return sizeof(reply);
}

static uint16_t checksum_of(const struct ip6_hdr *ip, const struct advertisement *body)
{
	struct {
		struct in6_addr source, destination;
		uint32_t length, protocol;
		struct advertisement body;
	} summed = { ip->ip6_src, ip->ip6_dst, htonl(sizeof(*body)), htonl(IPPROTO_ICMPV6), *body };

	return internet_checksum(&summed, sizeof(summed));
}

/* A solicitation with no source looks for a duplicate of the guest's own address. */
static uint32_t answer_solicitation(const uint8_t *packet, uint32_t length, struct gid *target,
                                    uint8_t *answer)
{
	struct {
		struct ip6_hdr ip;
		struct nd_neighbor_solicit body;
	} request;

	if (length < sizeof(request))
		return 0;
	memcpy(&request, packet, sizeof(request));
	memcpy(target, &request.body.nd_ns_target, sizeof(*target));
	if (request.ip.ip6_nxt != IPPROTO_ICMPV6 ||
	    request.body.nd_ns_type != ND_NEIGHBOR_SOLICIT ||
	    IN6_IS_ADDR_UNSPECIFIED(&request.ip.ip6_src))
		return 0;

	struct {
		struct ip6_hdr ip;
		struct advertisement body;
	} reply = { request.ip, { .option = { ND_OPT_TARGET_LINKADDR, 1 } } };

	reply.ip.ip6_plen = htons(sizeof(reply.body));
	reply.ip.ip6_hlim = NEIGHBOR_HOP_LIMIT;
	reply.ip.ip6_src = reply.body.advert.nd_na_target = request.body.nd_ns_target;
	reply.ip.ip6_dst = request.ip.ip6_src;
	reply.body.advert.nd_na_type = ND_NEIGHBOR_ADVERT;
	reply.body.advert.nd_na_flags_reserved = ND_NA_FLAG_SOLICITED | ND_NA_FLAG_OVERRIDE;
	mana_mac_of(target, reply.body.mac);
	reply.body.advert.nd_na_cksum = checksum_of(&reply.ip, &reply.body);
	memcpy(answer, &reply, sizeof(reply));
	return sizeof(reply);
}

uint32_t mana_neighbor_answer(const uint8_t *frame, uint32_t length, struct gid *target,
                              uint8_t answer[MANA_NEIGHBOR_FRAME_BYTES])
{
	struct ether_header header;
	uint32_t written = 0;

	if (length < ETH_HLEN)
		return 0;
	memcpy(&header, frame, ETH_HLEN);
	if (header.ether_type == htons(ETHERTYPE_ARP))
		written =
			answer_arp(frame + ETH_HLEN, length - ETH_HLEN, target, answer + ETH_HLEN);
	else if (header.ether_type == htons(ETHERTYPE_IPV6))
		written = answer_solicitation(frame + ETH_HLEN, length - ETH_HLEN, target,
		                              answer + ETH_HLEN);
	if (!written)
		return 0;
	memcpy(header.ether_dhost, header.ether_shost, ETH_ALEN);
	mana_mac_of(target, header.ether_shost);
	memcpy(answer, &header, ETH_HLEN);
	return ETH_HLEN + written;
}
