/*
 * The loopback link, which queues each packet for its own sender. Annexes use it (see nic/annex.h).
 */
#include "link/loop.h"

#include <stdlib.h>

#include "link/shm/ring.h"

enum {
	PACKET_COST = 1024 /* the bytes that could be copied in the time that any packet takes */
};

struct loop_link {
	struct link link;
	struct link *clock;
	struct link_path path;
	struct ring_writer out;
	struct ring_reader in;
	uint32_t allowance;
};

static struct loop_link *loop_of(struct link *link)
{
	return container_of(link, struct loop_link, link);
}

static uint64_t now_ns(struct link *link)
{
	struct link *clock = loop_of(link)->clock;

	return clock->ops->now_ns(clock);
}

static struct link_path *resolve(struct link *link, const struct gid *gid, uint32_t qpn)
{
	return &loop_of(link)->path;
}

static enum link_room reserve(struct link *link, struct link_path *path,
                              const struct packet *packet, struct link_buffer *payload)
{
	struct loop_link *loop = loop_of(link);

	if (!loop->allowance && !packet_is_control(packet))
		return LINK_FULL;
	payload->data = ring_reserve(&loop->out, packet);
	payload->copy = dma_memcpy;
	return payload->data ? LINK_READY : LINK_FULL;
}

static void commit(struct link *link, struct link_path *path, const struct packet *packet)
{
	struct loop_link *loop = loop_of(link);

	ring_commit(&loop->out, packet);
	loop->allowance -= min_u32(loop->allowance, PACKET_COST + packet->length);
	link->loopback_pending = true;
}

static bool receive(struct link *link, struct link_sink *sink)
{
	struct loop_link *loop = loop_of(link);
	bool any = link->loopback_pending;
	struct packet packet;
	const void *payload;

	while (ring_read(&loop->in, &packet, &payload) == RING_PACKET) {
		sink->deliver(sink, &loop->path, &packet, payload);
		ring_release(&loop->in);
	}
	link->loopback_pending = false;
	if (loop->allowance && !list_is_empty(&loop->path.waiters))
		sink->writable(sink, &loop->path);
	return any;
}

static const struct link_ops loop_ops = {
	.now_ns = now_ns,
	.resolve = resolve,
	.reserve = reserve,
	.commit = commit,
	.receive = receive,
};

struct link *loop_link_create(struct link *clock)
{
	struct loop_link *loop = calloc(1, sizeof(*loop));

	if (!loop || ring_create(&loop->out.memory)) {
		free(loop);
		return NULL;
	}
	loop->link = (struct link){ .ops = &loop_ops, .max_payload = RING_MAX_PAYLOAD };
	loop->clock = clock;
	loop->in.memory = loop->out.memory;
	list_init(&loop->path.waiters);
	return &loop->link;
}

void loop_link_destroy(struct link *link)
{
	ring_unmap(loop_of(link)->out.memory);
	free(loop_of(link));
}

void loop_link_allow(struct link *link, uint32_t bytes)
{
	loop_of(link)->allowance = bytes;
}
