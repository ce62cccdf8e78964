/* Addresses UD sends, builds their network headers, and receives datagrams. */
#include "nic/datagram.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "hw/mtu.h"
#include "ib/checksum.h"
#include "ib/grh.h"
#include "ib/lid.h"
#include "nic/counters.h"
#include "nic/explain.h"
#include "nic/fault/inject.h"

/* A Q_Key with this bit is privileged, and a WR that names one gets its QP's own instead. */
#define CONTROLLED_QKEY 0x80000000U

/* The sizes of what a RoCE v2 packet carries after the IP header, apart from its payload. */
enum {
	UDP_BYTES = 8,
	BTH_BYTES = 12,
	DETH_BYTES = 8,
	IMMEDIATE_BYTES = 4,
	ICRC_BYTES = 4,
};

enum hw_error nic_datagram_check(const struct nic_qp *qp, const struct hw_address_vector *av,
                                 uint32_t length)
{
	if (av->pd != qp->pd ||
	    gid_position_at_index(qp->engine->port.first_gid_index, av->sgid_index) >=
	            qp->engine->spec->gid_count)
		return HW_ERR_TX_INVALID_SGID;
	return length > port_mtu_bytes(qp->engine->spec) ? HW_ERR_TX_MTU : HW_OK;
}

/* Every process has a QP 1, so a MAD's contents decide which process gets it (see gsi.h). */
static struct link_path *steer(const struct nic_qp *qp, const struct hw_address_vector *av,
                               const struct nic_sgl *data, uint32_t length)
{
	uint8_t mad[MAD_BYTES] = { 0 };
	struct link_buffer buffer = { .data = mad, .copy = dma_memcpy };

	return nic_gather(qp->engine, data, 0, buffer, min_u32(length, MAD_BYTES))
	               ? NULL
	               : nic_gsi_steer(qp, av, mad);
}

struct link_path *nic_datagram_address(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                       const struct hw_address_vector *av,
                                       const struct nic_sgl *data, struct packet *packet)
{
	struct link *link = qp->engine->link;

	packet->dest_qpn = wqe->remote_qpn;
	packet->length += HW_GRH_BYTES;
	if (wqe->key & CONTROLLED_QKEY)
		packet->key = qp->attr.qkey;
	if (qp->is_gsi)
		packet->source_qpn = GSI_QPN;
	/* A multicast has no single path. The caller copies it to each subscriber. */
	if (unlikely(wqe->remote_qpn == MULTICAST_QPN))
		return NULL;

	struct link_path *path = unlikely(wqe->remote_qpn == GSI_QPN)
	                                 ? steer(qp, av, data, wqe->header.length)
	                                 : link->ops->resolve(link, &av->dgid, wqe->remote_qpn);

	return link_with_ip_fields(link, path,
	                           (struct ip_fields){ av->traffic_class, av->hop_limit });
}

/* An IPv4 header takes the last 20 of the 40 bytes that are reserved for the GRH. */
static void write_ipv4(const struct gid *sgid, const struct hw_address_vector *av, uint32_t length,
                       uint8_t *header)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tos = av->traffic_class,
		.tot_len = htons((uint16_t)(sizeof(ip) + length)),
		.frag_off = htons(IP_DF),
		.ttl = av->hop_limit,
		.protocol = IPPROTO_UDP,
	};

	memcpy(&ip.saddr, sgid->raw + 12, sizeof(ip.saddr));
	memcpy(&ip.daddr, av->dgid.raw + 12, sizeof(ip.daddr));
	ip.check = internet_checksum(&ip, sizeof(ip));
	memset(header, 0, HW_GRH_BYTES - sizeof(ip));
	memcpy(header + HW_GRH_BYTES - sizeof(ip), &ip, sizeof(ip));
}

static void write_ipv6(const struct gid *sgid, const struct hw_address_vector *av, uint32_t length,
                       uint8_t *header)
{
	struct ip6_hdr ip = {
		/* Version (4 bits), traffic class (8), flow label (20). */
		.ip6_flow = htonl(6U << 28 | (uint32_t)av->traffic_class << 20 |
		                  (av->flow_label & 0xfffff)),
		.ip6_plen = htons((uint16_t)length),
		.ip6_nxt = IPPROTO_UDP,
		.ip6_hlim = av->hop_limit,
	};

	memcpy(&ip.ip6_src, sgid, sizeof(ip.ip6_src));
	memcpy(&ip.ip6_dst, &av->dgid, sizeof(ip.ip6_dst));
	memcpy(header, &ip, sizeof(ip));
}

void nic_datagram_write_header(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                               const struct hw_address_vector *av, uint8_t header[HW_GRH_BYTES])
{
	const struct gid *sgid = nic_port_gid(&qp->engine->port, av->sgid_index);
	uint32_t length = UDP_BYTES + BTH_BYTES + DETH_BYTES + align_up(wqe->header.length, 4) +
	                  (wqe->type == HW_WQE_UD_SEND_IMM ? IMMEDIATE_BYTES : 0) + ICRC_BYTES;

	if (gid_is_ipv4(sgid) && gid_is_ipv4(&av->dgid) && !qp->engine->spec->is_infiniband)
		write_ipv4(sgid, av, length, header);
	else
		write_ipv6(sgid, av, length, header);
}

static void describe_network(const struct nic_engine *engine, const uint8_t *header,
                             struct hw_cqe_body *cqe)
{
	if (!engine->spec->is_infiniband) {
		cqe->network = grh_is_ipv6(header) ? HW_NETWORK_IPV6 : HW_NETWORK_IPV4;
		return;
	}

	struct gid source = grh_source(header);
	struct gid destination = grh_destination(header);

	cqe->network = gid_encodes_lid(&destination) ? HW_NETWORK_NONE : HW_NETWORK_GRH;
	cqe->source_lid = lid_of_port(&source);
}

void nic_datagram_receive(struct nic_qp *qp, const struct packet *packet, const uint8_t *payload)
{
	uint8_t answer[HW_GRH_BYTES + MAD_BYTES];
	enum hw_error error = HW_OK;

	if (packet->opcode != PACKET_SEND || packet->length < HW_GRH_BYTES ||
	    packet->length > HW_GRH_BYTES + HW_MTU)
		return;
	if (unlikely(qp->is_gsi) && qp->engine->spec->serves_guest &&
	    !(payload = nic_gsi_answer_unclaimed(qp, packet, payload, answer)))
		return;
	if (packet->key != qp->attr.qkey) {
		nic_explain_wrong_qkey(qp, packet);
		return;
	}
	if (faults_are_on(qp->engine->faults)) {
		struct gid sender = grh_source(payload);

		if (!nic_request_survives_faults(qp, packet, &sender, &error))
			return;
	}
	if (!nic_receive_take(qp)) {
		nic_count(qp, COUNT_NO_RECEIVE);
		nic_explain_no_receive(qp);
		return;
	}
	/*
	 * The specification drops a datagram that does not fit, and keeps the receive. Some
	 * adapters fail the receive instead, and so does --strict.
	 */
	if (unlikely(packet->length > qp->receive.length) && !error && !qp->is_gsi &&
	    !qp->engine->faults->options.strict &&
	    !adapter_has(&qp->engine->spec->adapter, FEATURE_SHORT_RECEIVE_FAILS)) {
		nic_explain_short_receive(qp, packet);
		return;
	}
	if (!nic_cq_claim_room(qp->recv_cq.cq, 1))
		return;

	bool is_injected = error;

	/* Anyone can send to the GSI QP, so a MAD that is too long must not stop it. */
	if (!error)
		error = nic_receive_fill(qp, 0, payload,
		                         qp->is_gsi ? min_u32(packet->length, qp->receive.length)
		                                    : packet->length);

	struct hw_cqe_body cqe = {
		.type = packet->flags & PACKET_IMMEDIATE ? HW_CQE_DATAGRAM_IMM : HW_CQE_DATAGRAM,
		.length = packet->length,
		.immediate = packet->immediate,
		.source_qpn = packet->source_qpn & HW_ID_MASK,
	};

	describe_network(qp->engine, payload, &cqe);
	if (error) {
		nic_explain_rejected_request(qp, packet, error, is_injected);
		nic_receive_fail(qp, error);
	} else {
		nic_receive_complete(qp, &cqe, packet->flags & PACKET_SOLICITED);
	}
}
