/*
 * Sending. Packets are cut to their MTU and gather in the outbox until the device ends its round.
 * Frames of one size for one process then go to the kernel as a single buffer, with UDP_SEGMENT.
 */
#include <errno.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/capture.h"
#include "link/udp/private.h"
#include "os/log.h"

enum {
	LOGGED_SEND_FAILURE = 1 << 0, /* in `logged_causes` */
	MAX_SEGMENTS = 64,
	MAX_BATCH_BYTES = UINT16_MAX - IPV6_HEADER_BYTES - UDP_HEADER_BYTES,
	/* Frames in one run, so that a long READ does not keep the engine's lock. */
	MAX_BURST = 1024,
	DRAIN_MS = 2000,
};

static struct udp_path *udp_path_of(struct link_path *path)
{
	return container_of(path, struct udp_path, path);
}

static uint32_t frames_for(const struct packet *packet)
{
	if (packet->transport == PACKET_UD || packet->length == 0)
		return 1;
	return ((packet->length - 1) >> packet->mtu_log2) + 1;
}

static bool fits(const struct udp_outbox *outbox, const struct packet *packet)
{
	return outbox->end + frames_for(packet) <= UDP_FRAMES &&
	       outbox->staged + packet->length <= UDP_STAGE_BYTES;
}

enum link_room udp_reserve(struct udp_link *udp, struct link_path *path,
                           const struct packet *packet, struct link_buffer *payload)
{
	struct udp_outbox *outbox = &udp->outbox;

	/* Opcodes past PACKET_ACK are our own, and RoCE cannot carry them. */
	if (packet->opcode > PACKET_ACK || udp->lacks_address)
		return LINK_LOST;
	if (!fits(outbox, packet) && !outbox->socket_is_full)
		udp_push(udp->link);
	if (!fits(outbox, packet) || (outbox->burst >= MAX_BURST && !packet_is_control(packet))) {
		list_append(&outbox->blocked, &udp_path_of(path)->blocked);
		return LINK_FULL;
	}
	*payload =
		(struct link_buffer){ .data = outbox->stage + outbox->staged, .copy = dma_memcpy };
	return LINK_READY;
}

void udp_commit(struct udp_link *udp, struct link_path *path, const struct packet *packet)
{
	struct udp_outbox *outbox = &udp->outbox;
	uint32_t count = frames_for(packet);
	uint32_t step = count > 1 ? 1U << packet->mtu_log2 : packet->length;

	for (uint32_t i = 0; i < count; i++) {
		struct udp_frame *frame = &outbox->frames[outbox->end++];
		struct packet part = packet_slice(packet, i * step, step);

		if (i + 1 < count)
			part.flags |= PACKET_NO_ACK;
		wire_encode(&part, outbox->stage + outbox->staged + i * step, &frame->frame);
		frame->to = udp_path_of(path)->address;
		frame->ip_fields = udp_path_of(path)->ip_fields;
	}
	outbox->staged += packet->length;
	outbox->burst += count;
	udp->link->has_unsent = true;
}

/* The receiving host gives a batch to the process that owns its first QP number's block. */
static bool has_same_receiver(const struct udp_frame *a, const struct udp_frame *b)
{
	uint32_t qpn = wire_dest_qpn(a->frame.headers);

	return gid_equal(&a->to, &b->to) && qpn != GSI_QPN &&
	       qpn / FABRIC_QPNS_PER_BLOCK ==
	               wire_dest_qpn(b->frame.headers) / FABRIC_QPNS_PER_BLOCK;
}

/* All segments have the size of the first, but the last may be shorter. */
static uint32_t batch_length(const struct udp_link *udp, const struct udp_frame *frames,
                             uint32_t available)
{
	uint32_t size = frame_bytes(&frames->frame);
	uint32_t limit = min_u32(min_u32(available, MAX_SEGMENTS), MAX_BATCH_BYTES / size);
	uint32_t count = 1;

	while (udp->can_segment && count < limit && frame_bytes(&frames[count - 1].frame) == size &&
	       frame_bytes(&frames[count].frame) <= size &&
	       has_same_receiver(frames, &frames[count]) &&
	       ip_fields_equal(frames->ip_fields, frames[count].ip_fields))
		count++;
	return count;
}

static struct route route_of(const struct udp_link *udp, const struct udp_frame *frame)
{
	return (struct route){ .source = udp->address,
		               .destination = frame->to,
		               .source_port = ROCE_PORT,
		               .id = frame->id,
		               .traffic_class = frame->ip_fields.traffic_class,
		               .hop_limit = ip_fields_hop_limit(frame->ip_fields) };
}

/* Adds each frame's pad and ICRC, and lists the frames' bytes. Returns the end of the list. */
static struct iovec *gather(const struct udp_link *udp, struct udp_frame *frames, uint32_t count,
                            struct iovec *part)
{
	/* A frame's pad and ICRC go just before the next frame's headers, and share their iovec. */
	uint32_t trailer_bytes = 0;

	for (uint32_t i = 0; i < count; i++) {
		struct frame *frame = &frames[i].frame;

		/* The kernel gives a batch's segments IPv4 ids from 0, and the ICRC covers them. */
		frames[i].id = (uint8_t)i;

		struct route route = route_of(udp, &frames[i]);

		*part++ = (struct iovec){ frame_before_headers(frame, trailer_bytes),
			                  trailer_bytes + frame->header_bytes };
		if (frame->payload_bytes)
			*part++ = (struct iovec){ (void *)frame->payload, frame->payload_bytes };
		trailer_bytes = frame_trailer_bytes(frame);
		wire_seal(frame, &route,
		          i + 1 < count ? frame_before_headers(&frames[i + 1].frame, trailer_bytes)
		                        : frames[i].trailer);
	}
	*part++ = (struct iovec){ frames[count - 1].trailer, trailer_bytes };
	return part;
}

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *control = (void *)((char *)message->msg_control + message->msg_controllen);

	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
		                     .cmsg_level = level,
		                     .cmsg_type = type };
	memcpy(CMSG_DATA(control), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

/* Tells the kernel how to segment the batch, and what to put in its IP headers. */
static void add_controls(struct msghdr *message, const struct udp_frame *first, uint32_t count)
{
	uint16_t segment_bytes = (uint16_t)frame_bytes(&first->frame);
	int traffic_class = first->ip_fields.traffic_class;
	int hop_limit = first->ip_fields.hop_limit;
	bool is_ipv4 = gid_is_ipv4(&first->to);
	int level = is_ipv4 ? SOL_IP : SOL_IPV6;

	if (count > 1)
		add_control(message, SOL_UDP, UDP_SEGMENT, &segment_bytes, sizeof(segment_bytes));
	if (traffic_class)
		add_control(message, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class,
		            sizeof(traffic_class));
	if (hop_limit)
		add_control(message, level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit,
		            sizeof(hop_limit));
}

/* Returns how many batches there are. */
static unsigned make_batches(struct udp_link *udp)
{
	struct udp_outbox *outbox = &udp->outbox;
	struct iovec *parts = outbox->parts;
	unsigned count = 0;

	for (uint32_t next = outbox->first; next < outbox->end; count++) {
		struct udp_frame *frames = &outbox->frames[next];
		struct udp_batch *batch = &outbox->batches[count];
		struct msghdr *message = &outbox->messages[count].msg_hdr;

		batch->frames = batch_length(udp, frames, outbox->end - next);
		*message = (struct msghdr){
			.msg_name = &batch->to,
			.msg_namelen = socket_address_set(&batch->to, &frames->to, ROCE_PORT),
			.msg_iov = parts,
			.msg_control = batch->control,
		};
		parts = gather(udp, frames, batch->frames, parts);
		message->msg_iovlen = (size_t)(parts - message->msg_iov);
		add_controls(message, frames, batch->frames);
		next += batch->frames;
	}
	return count;
}

static void advance_past_sent(struct udp_link *udp, const struct udp_batch *batch)
{
	for (uint32_t i = 0; udp->link->capture && i < batch->frames; i++) {
		const struct udp_frame *frame = &udp->outbox.frames[udp->outbox.first + i];
		struct route route = route_of(udp, frame);

		capture_frame(udp->link->capture, &route, &frame->frame);
	}
	udp->outbox.first += batch->frames;
}

/*
 * Skips a batch that the kernel refused, which the transport treats as a loss. EMSGSIZE is logged
 * once, since no retry can cure it.
 */
static void advance_past_refused(struct udp_link *udp, const struct udp_batch *batch, int error)
{
	const struct udp_frame *frame = &udp->outbox.frames[udp->outbox.first];
	char text[INET6_ADDRSTRLEN];

	if (error == EMSGSIZE && !(udp->logged_causes & LOGGED_SEND_FAILURE)) {
		udp->logged_causes |= LOGGED_SEND_FAILURE;
		log_line("a packet of %u bytes does not fit the route to %s: lower the QP's path "
		         "MTU",
		         frame_bytes(&frame->frame), address_text(&frame->to, text));
	}
	udp->port->counters.unsent += batch->frames;
	udp->outbox.first += batch->frames;
}

/* Returns whether the batches must be made anew. */
static bool send_batches(struct udp_link *udp, unsigned count)
{
	struct udp_outbox *outbox = &udp->outbox;

	for (unsigned next = 0; next < count;) {
		int sent = udp_socket_send(udp, &outbox->messages[next], count - next);

		if (sent == -EAGAIN) {
			outbox->socket_is_full = true;
			return false;
		}
		/*
		 * Segmentation offload has failed, for example because the interface cannot compute
		 * checksums.
		 */
		if ((sent == -EIO || sent == -EINVAL) && outbox->batches[next].frames > 1) {
			udp->can_segment = false;
			return true;
		}
		if (sent < 0)
			advance_past_refused(udp, &outbox->batches[next++], -sent);
		for (; sent > 0; sent--)
			advance_past_sent(udp, &outbox->batches[next++]);
	}
	return false;
}

void udp_push(struct link *link)
{
	struct udp_link *udp = udp_link_of(link);
	struct udp_outbox *outbox = &udp->outbox;

	outbox->socket_is_full = false;
	while (send_batches(udp, make_batches(udp)))
		;
	udp_keep_polling_socket(udp);
	if (outbox->socket_is_full)
		return;
	outbox->first = outbox->end = outbox->staged = 0;
	link->has_unsent = false;
}

/*
 * Sends what is left, for up to DRAIN_MS. The outbox may hold UD sends that have already completed,
 * and ACKs for receives that have completed.
 */
void udp_drain(struct link *link)
{
	struct timespec pause = timespec_of(NS_PER_MS);
	uint64_t end_ns = clock_now_ns() + DRAIN_MS * NS_PER_MS;

	for (udp_push(link); link->has_unsent && clock_now_ns() < end_ns; udp_push(link))
		syscall(SYS_nanosleep, &pause, NULL);
}

bool udp_resume_blocked(struct udp_link *udp, struct link_sink *sink)
{
	struct udp_outbox *outbox = &udp->outbox;
	struct list *last = outbox->blocked.prev;
	struct list *node = NULL;

	/* A path that blocks again goes to the end of the list, and waits for the next run. */
	while (node != last && !outbox->socket_is_full && outbox->burst < MAX_BURST) {
		node = list_pop(&outbox->blocked);
		sink->writable(sink, &container_of(node, struct udp_path, blocked)->path);
	}
	return node != NULL;
}
