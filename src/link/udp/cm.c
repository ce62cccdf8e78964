/*
 * What connection managers need of the UDP link. It also answers MADs that no connection manager
 * takes.
 *
 * An exit MAD is the disconnect or reject that a remote peer gets if this process dies; see
 * exit_mads.h.
 */
#include <poll.h>
#include <unistd.h>

#include "link/capture.h"
#include "link/udp/private.h"
#include "util/lock.h"

enum {
	EXIT_MAD_COPIES = 3,
	EXIT_MAD_GAP_MS = 10,
	EXIT_MADS_PER_GAP = 64, /* as many as a default socket buffer holds */
};

/*
 * A member (an open device; see fabric/table.h) that has died still has its addresses in its slot.
 */
static bool is_remote(const struct udp_link *udp, const struct gid *gid, uint32_t qpn)
{
	uint32_t owner = fabric_owner_of(udp->member, qpn);
	const struct fabric_slot *slot = fabric_slot_of(udp->member, owner);

	for (uint32_t i = 0; owner && i < min_u32(slot->gid_count, MAX_GIDS); i++)
		if (gid_equal(&slot->gids[i], gid))
			return false;
	return udp_can_route(udp, gid);
}

static bool reaches(struct link *link, const struct gid *gid)
{
	struct udp_link *udp = udp_link_of(link);

	return udp_can_route(udp, gid) || udp->local_cm->reaches(link, gid);
}

/* A remote peer needs no watch, since its own host sends exit MADs when it dies. */
static int watch(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct udp_link *udp = udp_link_of(link);

	return is_remote(udp, gid, qpn) ? 0 : udp->local_cm->watch(link, gid, qpn);
}

static enum peer_state peer_state_of(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct udp_link *udp = udp_link_of(link);

	return is_remote(udp, gid, qpn) ? PEER_STATE_RESPONSIVE
	                                : udp->local_cm->peer_state_of(link, gid, qpn);
}

static void set_blocked_peers(struct link *link, const struct blocked_peers *blocked_peers)
{
	struct udp_link *udp = udp_link_of(link);
	int cancel = cancel_disable();

	exit_mad_file_set_blocked(&udp->exit_mad_file, blocked_peers);
	cancel_restore(cancel);
	udp->local_cm->set_blocked_peers(link, blocked_peers);
}

static int set_exit_mad(struct link *link, uint32_t *entry, const struct gid *peer,
                        const uint8_t *mad)
{
	struct udp_link *udp = udp_link_of(link);
	struct exit_mad exit_mad = { .peer = *peer };

	if (!*entry && (!mad || !udp->exit_mads || !udp_can_route(udp, peer) ||
	                udp->local_cm->reaches(link, peer)))
		return 0;
	if (mad)
		memcpy(exit_mad.mad, mad, MAD_BYTES);

	int cancel = cancel_disable();
	int error = exit_mad_file_set(&udp->exit_mad_file, udp->exit_mads, entry,
	                              mad ? &exit_mad : NULL);

	cancel_restore(cancel);
	return error;
}

void udp_extend_cm_ops(struct udp_link *udp)
{
	udp->local_cm = udp->link->cm_ops;
	udp->cm_ops = *udp->local_cm;
	udp->cm_ops.reaches = reaches;
	udp->cm_ops.watch = watch;
	udp->cm_ops.peer_state_of = peer_state_of;
	udp->cm_ops.set_blocked_peers = set_blocked_peers;
	udp->network.set_exit_mad = set_exit_mad;
	udp->link->cm_ops = &udp->cm_ops;
}

/*
 * Returns a QP number of the member that the MAD is for, or 0 if no other member listens for the
 * request.
 */
uint32_t udp_mad_owner(struct udp_link *udp, const uint8_t mad[MAD_BYTES])
{
	struct mad_target target = mad_target_of(mad, &udp->address);

	return link_find_mad_owner(udp->link, &target, &udp->address);
}

static struct packet mad_packet(void)
{
	return (struct packet){
		.opcode = PACKET_SEND,
		.flags = PACKET_FIRST | PACKET_LAST,
		.transport = PACKET_UD,
		.dest_qpn = GSI_QPN,
		.source_qpn = GSI_QPN,
		.key = GSI_QKEY,
		.length = WIRE_GRH_BYTES + MAD_BYTES,
	};
}

/* Rejects a MAD that no member takes, when this member has no connection manager to do so. */
void udp_answer_unclaimed_mad(struct udp_link *udp, const struct gid *to,
                              const uint8_t mad[MAD_BYTES])
{
	struct link_path *path = udp_path_to(udp, to);
	struct packet packet = mad_packet();
	struct link_buffer buffer;

	if (!path || udp_reserve(udp, path, &packet, &buffer) != LINK_READY)
		return;
	memset(buffer.data, 0, packet.length);
	if (mad_write_refusal(mad, buffer.data + WIRE_GRH_BYTES))
		udp_commit(udp, path, &packet);
}

static void send_exit_mad(int fd, struct route *route, struct capture *capture,
                          const struct exit_mad *exit_mad)
{
	struct packet packet = mad_packet();
	uint8_t payload[WIRE_GRH_BYTES + MAD_BYTES];
	uint8_t datagram[WIRE_MAX_DATAGRAM];
	union socket_address to;
	struct frame frame;

	route->destination = exit_mad->peer;
	memcpy(payload + WIRE_GRH_BYTES, exit_mad->mad, MAD_BYTES);
	wire_encode(&packet, payload, &frame);

	uint32_t length = wire_assemble(&frame, route, datagram);
	socklen_t name_length = socket_address_set(&to, &exit_mad->peer, ROCE_PORT);

	if (sendto(fd, datagram, length, 0, &to.any, name_length) > 0 && capture)
		capture_datagram(capture, route, datagram, length);
}

/*
 * Sends from an ephemeral port, since a socket on the RoCE port would take packets from live
 * members.
 */
void udp_send_exit_mads(const struct gid *address, struct capture *capture,
                        const struct exit_mad *exit_mads, size_t count)
{
	int fd = udp_socket_open(address, 0);
	union socket_address name = { 0 };

	if (fd < 0)
		return;
	(void)getsockname(fd, &name.any, &(socklen_t){ sizeof(name) });

	struct route route = { .source = *address, .source_port = ntohs(name.ipv4.sin_port) };

	for (size_t i = 0; i < EXIT_MAD_COPIES * count; i++) {
		if (i > 0 && i % count % EXIT_MADS_PER_GAP == 0)
			(void)poll(NULL, 0, EXIT_MAD_GAP_MS);
		send_exit_mad(fd, &route, capture, &exit_mads[i % count]);
	}
	close(fd);
}
