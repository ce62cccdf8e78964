/* Receiving. Anyone can send us anything, so a packet is checked before it has any effect. */
#include <netinet/udp.h>

#include "link/capture.h"
#include "link/udp/private.h"
#include "os/log.h"

/* A packet that reached the wrong process of this host, and is forwarded; see share.c. */
struct forwarded_packet {
	struct route route;
	uint8_t headroom[WIRE_HEADROOM];
	uint8_t datagram[WIRE_MAX_DATAGRAM];
};

struct arrival {
	struct udp_link *udp;
	struct link_sink *sink;
	struct route route;
	bool has_one_sided;
};

/* A packet that cannot be read is counted for port 1, which has the table's first record. */
static void count_for_port(struct port_counter_table *table, enum drop drop)
{
	if (!table)
		return;
	if (drop == DROP_LENGTH || drop == DROP_OPCODE)
		table->records[0].values[COUNT_RX_MALFORMED]++;
	else if (drop == DROP_ICRC)
		table->records[0].values[COUNT_RX_BAD_ICRC]++;
	else if (drop == DROP_PKEY)
		table->records[0].values[COUNT_RX_BAD_PKEY]++;
}

/* Logs each cause once, except DROP_NO_QP: healthy programs also send to QPs that have gone. */
static void count_drop(const struct arrival *arrival, enum drop drop)
{
	struct udp_link *udp = arrival->udp;
	char text[INET6_ADDRSTRLEN];

	udp->port->counters.drops[drop]++;
	count_for_port(udp->link->counter_table, drop);
	if (drop == DROP_NO_QP || (udp->logged_causes & 1U << drop))
		return;
	udp->logged_causes |= 1U << drop;
	log_line("dropped a packet from %s as %s; 'shadownic status' counts any more",
	         address_text(&arrival->route.source, text), drop_name(drop));
}

static bool is_mad(const uint8_t *datagram, uint32_t length)
{
	return wire_dest_qpn(datagram) == GSI_QPN && length == WIRE_MAD + MAD_BYTES + ICRC_BYTES;
}

static enum drop deliver(struct arrival *arrival, uint8_t *datagram, uint32_t length)
{
	struct link_sink *sink = arrival->sink;
	struct udp_link *udp = arrival->udp;
	bool has_mad = is_mad(datagram, length);
	struct packet packet;
	const uint8_t *payload;

	wire_decode(&arrival->route, datagram, length, &packet, &payload);

	enum drop drop = sink->admit(sink, &arrival->route.source, &packet);

	if (drop && has_mad && packet.transport == PACKET_UD && packet.key == GSI_QKEY)
		udp_answer_unclaimed_mad(udp, &arrival->route.source, datagram + WIRE_MAD);
	if (drop)
		return drop;
	arrival->has_one_sided |= packet_is_one_sided(&packet);
	sink->deliver(sink, &udp->inbound, &packet, payload);
	return DROP_NONE;
}

/* Returns false if no other member has that QP number. */
static bool forward_to_member(const struct arrival *arrival, uint32_t qpn, const uint8_t *datagram,
                              uint32_t length)
{
	struct udp_link *udp = arrival->udp;
	struct link_path *path = udp->local->resolve(udp->link, &udp->address, qpn);
	/*
	 * It is sent as UD so that it never waits for room, and as a WRITE so that it wakes a
	 * member that does not poll.
	 */
	struct packet packet = {
		.opcode = PACKET_WRITE,
		.transport = PACKET_UD,
		.mtu_log2 = __builtin_ctz(WIRE_MAX_PAYLOAD),
		.dest_qpn = LINK_FORWARDED_QPN,
		.length = (uint32_t)offsetof(struct forwarded_packet, datagram) + length,
	};
	struct link_buffer buffer;

	if (!path || udp->local->reserve(udp->link, path, &packet, &buffer) != LINK_READY)
		return false;
	dma_memcpy(buffer.data, &arrival->route, sizeof(arrival->route));
	dma_memcpy(buffer.data + offsetof(struct forwarded_packet, datagram), datagram, length);
	udp->local->commit(udp->link, path, &packet);
	udp->port->counters.handed_on++;
	return true;
}

void udp_take_forwarded(struct link *link, struct link_sink *sink, const struct packet *packet,
                        const void *payload)
{
	struct arrival arrival = { .udp = udp_link_of(link), .sink = sink };
	uint32_t length = packet->length - (uint32_t)offsetof(struct forwarded_packet, datagram);
	struct forwarded_packet forwarded_packet;

	if (length > sizeof(forwarded_packet.datagram))
		return;
	dma_memcpy(&forwarded_packet, payload, packet->length);
	arrival.route = forwarded_packet.route;

	enum drop drop = wire_check(&arrival.route, forwarded_packet.datagram, length);

	if (link->capture)
		capture_datagram(link->capture, &arrival.route, forwarded_packet.datagram, length);
	if (drop || (drop = deliver(&arrival, forwarded_packet.datagram, length)))
		count_drop(&arrival, drop);
}

static bool forward_if_for_other_member(const struct arrival *arrival, const uint8_t *datagram,
                                        uint32_t length)
{
	struct udp_link *udp = arrival->udp;
	bool has_mad = is_mad(datagram, length);
	uint32_t qpn = has_mad ? udp_mad_owner(udp, datagram + WIRE_MAD) : wire_dest_qpn(datagram);

	if (udp_owns(udp, qpn) || !forward_to_member(arrival, qpn, datagram, length))
		return false;
	if (!has_mad)
		udp_reprobe_indices(udp);
	return true;
}

static void take_datagram(struct arrival *arrival, uint8_t *datagram, uint32_t length)
{
	struct udp_link *udp = arrival->udp;

	if (length == UDP_INDEX_PROBE_BYTES && gid_equal(&arrival->route.source, &udp->address) &&
	    udp_answer_index_probe(udp, datagram))
		return;

	enum drop drop = wire_check(&arrival->route, datagram, length);

	if (!drop && forward_if_for_other_member(arrival, datagram, length))
		return;
	if (udp->link->capture)
		capture_datagram(udp->link->capture, &arrival->route, datagram, length);
	if (drop || (drop = deliver(arrival, datagram, length)))
		count_drop(arrival, drop);
}

/* Returns the size of the datagrams that the kernel has joined, or 0 if there is just one. */
static uint32_t read_controls(struct msghdr *message, struct route *route)
{
	uint32_t segment = 0;

	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control)) {
		int value = *CMSG_DATA(control);

		if (control->cmsg_len == CMSG_LEN(sizeof(value)))
			memcpy(&value, CMSG_DATA(control), sizeof(value));
		if (control->cmsg_level == SOL_UDP)
			segment = (uint32_t)value;
		else if (control->cmsg_type == IP_TOS || control->cmsg_type == IPV6_TCLASS)
			route->traffic_class = (uint8_t)value;
		else
			route->hop_limit = (uint8_t)value;
	}
	return segment;
}

static void take_read(struct arrival *arrival, struct mmsghdr *message, struct udp_read *read)
{
	arrival->route = (struct route){
		.source = socket_address_gid(&read->from),
		.destination = arrival->udp->address,
		.source_port = ntohs(read->from.ipv4.sin_port),
	};

	uint32_t segment = read_controls(&message->msg_hdr, &arrival->route);
	uint32_t offset = 0;

	do {
		uint32_t length =
			min_u32(message->msg_len - offset, segment ? segment : UINT32_MAX);

		take_datagram(arrival, read->bytes + WIRE_HEADROOM + offset, length);
		/*
		 * The sender's kernel counts the IPv4 id up through a batch, and the ICRC covers
		 * it.
		 */
		arrival->route.id++;
		offset += length;
	} while (offset < message->msg_len);
}

static void prepare(struct mmsghdr *message, struct udp_read *read)
{
	read->part = (struct iovec){ read->bytes + WIRE_HEADROOM, UDP_READ_BYTES };
	message->msg_hdr = (struct msghdr){
		.msg_name = &read->from,
		.msg_namelen = sizeof(read->from),
		.msg_iov = &read->part,
		.msg_iovlen = 1,
		.msg_control = read->control,
		.msg_controllen = sizeof(read->control),
	};
}

bool udp_read_socket(struct udp_link *udp, struct link_sink *sink)
{
	struct arrival arrival = { .udp = udp, .sink = sink };

	for (unsigned i = 0; i < UDP_READS; i++)
		prepare(&udp->messages[i], &udp->reads[i]);

	int count = udp_socket_receive(udp, udp->messages, UDP_READS);

	for (int i = 0; i < count; i++)
		take_read(&arrival, &udp->messages[i], &udp->reads[i]);
	udp_note_read(udp, count > 0, arrival.has_one_sided);
	return count > 0;
}
