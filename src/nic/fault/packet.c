/* Applies fault rules to packets, and holds back those that are delayed or reordered. */
#include "nic/fault/packet.h"

#include <stdlib.h>

#include "ib/grh.h"
#include "nic/dispatch.h"
#include "nic/fault/inject.h"

enum {
	HELD_LIMIT = 64 << 20, /* bytes in one direction; past it, packets are dropped */
	OVERTAKE_NS = 1000000, /* how long a reordered packet waits for one to pass it */
	FULL_RETRY_NS = 100000,
};

struct held_packet {
	struct list link;
	uint64_t due_ns;
	struct link_path *path;
	struct packet packet;
	uint8_t payload[];
};

static struct held_packet *copy_packet(const struct port_packet *port_packet, uint64_t delay_ns)
{
	struct nic_delay_queue *delay_queue = port_packet->delay_queue;
	size_t size = sizeof(struct held_packet) + port_packet->packet->length;
	struct held_packet *held = delay_queue->bytes + size > HELD_LIMIT ? NULL : malloc(size);

	if (!held)
		return NULL;
	list_init(&held->link);
	held->due_ns = nic_now_ns(delay_queue->engine) + delay_ns;
	held->path = port_packet->path;
	held->packet = *port_packet->packet;
	dma_memcpy(held->payload, port_packet->payload, port_packet->packet->length);
	delay_queue->bytes += size;
	return held;
}

static void enqueue(struct nic_delay_queue *delay_queue, struct held_packet *held)
{
	if (!held)
		return;
	held->path->held[delay_queue->is_inbound]++;
	list_append(&delay_queue->delayed, &held->link);
}

static void enqueue_overtaken(struct nic_delay_queue *delay_queue)
{
	if (delay_queue->overtaken)
		delay_queue->overtaken->due_ns = 0;
	enqueue(delay_queue, delay_queue->overtaken);
	delay_queue->overtaken = NULL;
}

/* Passes a held packet on. Returns false if the packet must wait for room on its path. */
static bool forward(struct nic_delay_queue *delay_queue, const struct held_packet *held)
{
	struct link *link = delay_queue->engine->link;
	struct link_buffer buffer;

	if (delay_queue->engine->port.down || delay_queue->engine->halted)
		return true;
	if (delay_queue->is_inbound) {
		nic_accept(delay_queue->engine, &held->packet, held->payload);
		return true;
	}

	enum link_room room = link->ops->reserve(link, held->path, &held->packet, &buffer);

	if (room == LINK_READY) {
		buffer.copy(buffer.data, held->payload, held->packet.length);
		link->ops->commit(link, held->path, &held->packet);
	}
	return room != LINK_FULL;
}

static void release_what_is_due(struct nic_delay_queue *delay_queue)
{
	uint64_t now_ns = nic_now_ns(delay_queue->engine);
	uint64_t next_ns = TIME_NEVER;

	if (delay_queue->overtaken && delay_queue->overtaken->due_ns <= now_ns)
		enqueue_overtaken(delay_queue);
	while (!list_is_empty(&delay_queue->delayed)) {
		struct held_packet *held =
			container_of(delay_queue->delayed.next, struct held_packet, link);

		if (held->due_ns > now_ns || !forward(delay_queue, held)) {
			next_ns = held->due_ns > now_ns ? held->due_ns : now_ns + FULL_RETRY_NS;
			break;
		}
		list_pop(&delay_queue->delayed);
		held->path->held[delay_queue->is_inbound]--;
		delay_queue->bytes -= sizeof(*held) + held->packet.length;
		free(held);
	}
	if (delay_queue->overtaken)
		next_ns = min_u64(next_ns, delay_queue->overtaken->due_ns);
	if (next_ns != TIME_NEVER)
		timer_start(&delay_queue->engine->timers, &delay_queue->timer, next_ns);
}

static void on_timer(struct timer *timer)
{
	release_what_is_due(container_of(timer, struct nic_delay_queue, timer));
}

void nic_delay_queue_init(struct nic_delay_queue *delay_queue, struct nic_engine *engine,
                          bool is_inbound)
{
	*delay_queue = (struct nic_delay_queue){ .engine = engine,
		                                 .is_inbound = is_inbound,
		                                 .timer.expire = on_timer };
	list_init(&delay_queue->delayed);
}

void nic_delay_queue_destroy(struct nic_delay_queue *delay_queue)
{
	free(delay_queue->overtaken);
	list_for_each_safe(node, &delay_queue->delayed)
		free(container_of(node, struct held_packet, link));
}

void nic_delay_queue_release_all(struct nic_delay_queue *delay_queue)
{
	enqueue_overtaken(delay_queue);
	list_for_each(node, &delay_queue->delayed)
		container_of(node, struct held_packet, link)->due_ns = 0;
	release_what_is_due(delay_queue);
}

static enum fault_op op_of(const struct packet *packet)
{
	static const enum fault_op ops[] = {
		[PACKET_SEND] = FAULT_OP_SEND,        [PACKET_WRITE] = FAULT_OP_WRITE,
		[PACKET_READ] = FAULT_OP_READ,        [PACKET_COMPARE_SWAP] = FAULT_OP_ATOMIC,
		[PACKET_FETCH_ADD] = FAULT_OP_ATOMIC, [PACKET_ATOMIC_WRITE] = FAULT_OP_WRITE,
		[PACKET_FLUSH] = FAULT_OP_ANY,
	};

	return packet_is_request(packet) ? ops[packet->opcode] : FAULT_OP_ANY;
}

/* Returns whether the packet is lost to a fault that has no end. */
static bool ask_rules(struct nic_qp *qp, struct port_packet *port_packet)
{
	struct fault_context context = nic_fault_context(qp, POINT_PACKET);
	bool is_inbound = port_packet->delay_queue->is_inbound;
	bool is_permanent = false;
	struct fault_hits hits;
	struct gid peer;

	context.op = qp->is_gsi ? FAULT_OP_ANY : op_of(port_packet->packet);
	context.direction = is_inbound ? FAULT_RX : FAULT_TX;
	if (qp->transport == PACKET_UD && port_packet->packet->length >= HW_GRH_BYTES) {
		peer = is_inbound ? grh_source(port_packet->payload)
		                  : grh_destination(port_packet->payload);
		context.peer = &peer;
	}
	faults_ask_in_device(qp->engine->faults, &context, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		const struct fault_rule *rule = hits.rules[i];

		/* A corrupt packet fails its ICRC, and the receiver drops it silently. */
		if (rule->kind == FAULT_DROP || rule->kind == FAULT_CORRUPT ||
		    rule->kind == FAULT_PARTITION) {
			port_packet->lost = true;
			qp->lost_to = rule;
		}
		if (rule->kind == FAULT_CORRUPT)
			nic_count(qp, COUNT_RX_BAD_ICRC);
		port_packet->overtaken |= rule->kind == FAULT_REORDER;
		port_packet->duplicated |= rule->kind == FAULT_DUPLICATE;
		port_packet->delay_ns += rule->kind == FAULT_DELAY ? rule->by_ns : 0;
		is_permanent |= rule->kind == FAULT_PARTITION && !rule->for_ns;
	}
	return is_permanent;
}

bool nic_faults_let_pass(struct nic_qp *qp, struct port_packet *port_packet)
{
	struct nic_delay_queue *delay_queue = port_packet->delay_queue;

	qp->dropped_permanently[delay_queue->is_inbound] =
		faults_have_rule_at(qp->engine->faults, POINT_PACKET) && ask_rules(qp, port_packet);
	if (port_packet->lost)
		return false;
	if (!port_packet->overtaken && !port_packet->duplicated && !port_packet->delay_ns &&
	    !delay_queue->overtaken && !port_packet->path->held[delay_queue->is_inbound])
		return true;

	/* Copy first: an outbound payload lies in the ring, and releasing packets overwrites it. */
	struct held_packet *first = copy_packet(port_packet, port_packet->delay_ns);
	struct held_packet *second =
		port_packet->duplicated ? copy_packet(port_packet, port_packet->delay_ns) : NULL;

	enqueue(delay_queue, second);
	if (port_packet->overtaken && !delay_queue->overtaken && first) {
		first->due_ns += OVERTAKE_NS;
		delay_queue->overtaken = first;
	} else {
		enqueue(delay_queue, first);
		enqueue_overtaken(delay_queue);
	}
	release_what_is_due(delay_queue);
	return false;
}

bool nic_faults_obstruct(const struct nic_qp *qp)
{
	const struct nic_port *port = &qp->engine->port;

	return port->outbound.bytes || port->inbound.bytes ||
	       (qp->lost_to && faults_is_in_force(qp->engine->faults, qp->lost_to));
}
