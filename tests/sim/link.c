#include "sim/link.h"

#include <errno.h>
#include <stdlib.h>

#include "ib/lid.h"

enum {
	BLOCKS_PER_NODE = 1024,
	MAX_LISTENERS = 16,
};

struct sim_packet {
	struct list link;
	uint64_t arrives_ns;
	struct sim_path *path;
	struct packet packet;
	uint8_t payload[];
};

struct sim_path {
	struct link_path path;
	struct sim_node *from;
	struct sim_node *to;
	uint32_t in_flight;
	bool is_watched;
	bool is_stalled;       /* packets were retracted, and none has arrived since */
	struct grants *grants; /* that `from` has made to `to` */
};

struct sim_node {
	struct link link;
	struct sim_net *net;
	unsigned index;
	struct gid gid;
	uint64_t multicast_classes;
	bool unplugged;
	bool has_left;
	struct blocked_peers blocked_peers;
	uint64_t listeners[MAX_LISTENERS];
	unsigned listener_count;
	atomic_uint address_version;
	uint32_t blocks;
	uint64_t deadline_ns;
	struct list inbox; /* in order of arrival */
	struct sim_path paths[SIM_MAX_NODES];
	uint8_t payload[]; /* of the packet that is reserved */
};

static struct sim_node *node_of(struct link *link)
{
	return container_of(link, struct sim_node, link);
}

static struct sim_path *path_of(struct link_path *path)
{
	return container_of(path, struct sim_path, path);
}

static uint64_t now_ns(struct link *link)
{
	return node_of(link)->net->now_ns;
}

uint32_t sim_first_qpn(unsigned node)
{
	return (node * BLOCKS_PER_NODE + 1) * LINK_QPN_BLOCK * 4;
}

static int lease_qpns(struct link *link, uint32_t *first_qpn)
{
	struct sim_node *node = node_of(link);

	if (node->blocks + 1 == BLOCKS_PER_NODE)
		return ENOMEM;
	*first_qpn = sim_first_qpn(node->index) + node->blocks++ * LINK_QPN_BLOCK * 4;
	return 0;
}

static struct sim_path *path_to_owner(struct link *link, uint32_t qpn)
{
	struct sim_node *node = node_of(link);
	unsigned index = qpn / (BLOCKS_PER_NODE * LINK_QPN_BLOCK * 4);

	if (index >= node->net->node_count)
		return NULL;
	node->paths[index].to = node->net->nodes[index];
	node->paths[index].path.address_version = &node->net->nodes[index]->address_version;
	return &node->paths[index];
}

static struct link_path *resolve(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct sim_path *path = path_to_owner(link, qpn);

	return path && !path->to->unplugged && port_answers_to(&path->to->gid, gid) ? &path->path
	                                                                            : NULL;
}

static void subscribe(struct link *link, uint64_t classes)
{
	node_of(link)->multicast_classes = classes;
}

static struct link_path *next_subscriber(struct link *link, uint64_t classes, uint32_t *cursor)
{
	struct sim_node *node = node_of(link);

	while (*cursor < node->net->node_count) {
		struct sim_path *path = &node->paths[*cursor];

		path->to = node->net->nodes[(*cursor)++];
		if (path->to->multicast_classes & classes)
			return &path->path;
	}
	return NULL;
}

static bool is_alive(struct link *link, struct link_path *path)
{
	struct sim_node *to = path_of(path)->to;

	return !to->unplugged || to->paths[node_of(link)->index].in_flight;
}

static bool has_room(const struct sim_path *path)
{
	return path->to->unplugged || path->in_flight < path->from->net->capacity;
}

static enum link_room reserve(struct link *link, struct link_path *path,
                              const struct packet *packet, struct link_buffer *payload)
{
	if (path_of(path)->to->unplugged)
		return LINK_LOST;
	if (!has_room(path_of(path)) && packet->transport != PACKET_UD &&
	    !packet_is_control(packet))
		return LINK_FULL;
	*payload = (struct link_buffer){ .data = node_of(link)->payload, .copy = dma_memcpy };
	return LINK_READY;
}

static void commit(struct link *link, struct link_path *link_path, const struct packet *packet)
{
	struct sim_node *node = node_of(link);
	struct sim_net *net = node->net;
	struct sim_path *path = path_of(link_path);
	struct packet sent = *packet;

	for (unsigned copies = net->filter ? net->filter(net, node->index, &sent) : 1; copies;
	     copies--) {
		struct sim_packet *copy =
			calloc(1, sizeof(*copy) + max_u32(sent.length, packet->length));

		if (!copy)
			return;
		copy->arrives_ns = net->now_ns + net->delay_ns;
		copy->path = path;
		copy->packet = sent;
		memcpy(copy->payload, node->payload, packet->length);
		list_init(&copy->link);
		list_append(&path->to->inbox, &copy->link);
		path->in_flight++;
	}
}

static bool send_small(struct link *link, struct link_path *path, const struct packet *packet,
                       const void *payload)
{
	struct link_buffer room;

	if (packet->length > link->max_payload || reserve(link, path, packet, &room) != LINK_READY)
		return false;
	memcpy(room.data, payload, packet->length);
	commit(link, path, packet);
	return true;
}

static uint64_t next_arrival_ns(const struct sim_node *node)
{
	if (list_is_empty(&node->inbox))
		return TIME_NEVER;
	return container_of(node->inbox.next, struct sim_packet, link)->arrives_ns;
}

static bool can_resume(const struct sim_path *path)
{
	return !list_is_empty(&path->path.waiters) && has_room(path);
}

static bool has_departed(const struct sim_path *path)
{
	return path->to->has_left && !path->to->paths[path->from->index].in_flight;
}

static bool has_news(const struct sim_path *path)
{
	return path->is_watched && has_departed(path);
}

static bool deliver_arrivals(struct sim_node *node, struct link_sink *sink)
{
	bool worked = false;

	while (next_arrival_ns(node) <= node->net->now_ns) {
		struct sim_packet *arrived =
			container_of(list_pop(&node->inbox), struct sim_packet, link);
		struct sim_path *back = &node->paths[arrived->path->from->index];

		back->to = arrived->path->from;
		arrived->path->in_flight--;
		arrived->path->is_stalled = false;
		if (packet_is_well_formed(&arrived->packet))
			sink->deliver(sink, &back->path, &arrived->packet, arrived->payload);
		free(arrived);
		worked = true;
	}
	return worked;
}

static bool receive(struct link *link, struct link_sink *sink)
{
	struct sim_node *node = node_of(link);
	bool worked = deliver_arrivals(node, sink);

	for (unsigned i = 0; i < SIM_MAX_NODES; i++) {
		if (can_resume(&node->paths[i])) {
			sink->writable(sink, &node->paths[i].path);
			worked = true;
		}
		if (has_news(&node->paths[i])) {
			node->paths[i].is_watched = false;
			sink->departed(sink);
			worked = true;
		}
	}
	return worked;
}

static enum link_poll_result poll_link(struct link *link, struct link_sink *sink)
{
	const struct sim_node *node = node_of(link);

	if (node->deadline_ns <= node->net->now_ns)
		return LINK_NEEDS_RUN;
	if (deliver_arrivals(node_of(link), sink))
		return LINK_DELIVERED;
	return sim_net_due_ns(node->net, node->index) <= node->net->now_ns ? LINK_NEEDS_RUN
	                                                                   : LINK_NO_INPUT;
}

static void flush(struct link *link, uint64_t deadline_ns)
{
	node_of(link)->deadline_ns = deadline_ns;
}

/* With one thread, nobody sleeps or waits for a CPU. */
static void hint_activity(struct link *link, enum link_activity activity)
{
	(void)link;
	(void)activity;
}

static void readdress(struct link *link, const struct gid *gids)
{
	node_of(link)->gid = gids[0];
	node_of(link)->address_version++;
}

static void unplug(struct link *link)
{
	node_of(link)->unplugged = true;
	node_of(link)->address_version++;
	node_of(link)->blocked_peers.is_total |= !node_of(link)->has_left;
}

static const struct link_ops sim_ops = {
	.now_ns = now_ns,
	.lease_qpns = lease_qpns,
	.resolve = resolve,
	.subscribe = subscribe,
	.next_subscriber = next_subscriber,
	.is_alive = is_alive,
	.reserve = reserve,
	.commit = commit,
	.send = send_small,
	.poll = poll_link,
	.receive = receive,
	.flush = flush,
	.hint_activity = hint_activity,
	.readdress = readdress,
	.unplug = unplug,
};

static int allow_watching(struct link *link)
{
	return 0;
}

static uint64_t *find_key(struct sim_node *node, uint64_t key)
{
	for (unsigned i = 0; i < node->listener_count; i++)
		if (node->listeners[i] == key)
			return &node->listeners[i];
	return NULL;
}

static int set_listener(struct link *link, uint64_t key, uint32_t qpn, bool is_on)
{
	struct sim_node *node = node_of(link);
	uint64_t *found = find_key(node, key);

	if (found)
		*found = node->listeners[--node->listener_count];
	if (is_on && node->listener_count == MAX_LISTENERS)
		return ENOMEM;
	if (is_on)
		node->listeners[node->listener_count++] = key;
	return 0;
}

static uint32_t find_listener(struct link *link, uint64_t key)
{
	const struct sim_net *net = node_of(link)->net;

	for (unsigned i = 0; i < net->node_count; i++)
		if (net->nodes[i] != node_of(link) && !net->nodes[i]->has_left &&
		    find_key(net->nodes[i], key))
			return sim_first_qpn(i);
	return 0;
}

static bool reaches(struct link *link, const struct gid *gid)
{
	const struct sim_net *net = node_of(link)->net;

	for (unsigned i = 0; i < net->node_count; i++)
		if (!net->nodes[i]->unplugged && gid_equal(&net->nodes[i]->gid, gid))
			return true;
	return false;
}

static int watch(struct link *link, const struct gid *gid, uint32_t qpn)
{
	struct sim_path *path = path_to_owner(link, qpn);

	if (path)
		path->is_watched = true;
	return path ? 0 : ESRCH;
}

static enum peer_state peer_state_of(struct link *link, const struct gid *gid, uint32_t qpn)
{
	const struct sim_path *path = path_to_owner(link, qpn);

	if (!path || blocked_peers_covers(&path->to->blocked_peers, &path->from->gid))
		return PEER_STATE_UNREACHABLE;
	if (has_departed(path))
		return PEER_STATE_EXITED;
	return path->in_flight ? PEER_STATE_HAS_UNREAD : PEER_STATE_RESPONSIVE;
}

static void set_blocked_peers(struct link *link, const struct blocked_peers *blocked_peers)
{
	node_of(link)->blocked_peers = *blocked_peers;
}

static const struct link_cm_ops sim_cm_ops = {
	.allow_watching = allow_watching,
	.set_listener = set_listener,
	.find_listener = find_listener,
	.reaches = reaches,
	.watch = watch,
	.peer_state_of = peer_state_of,
	.set_blocked_peers = set_blocked_peers,
};

static struct grants *grants_to(struct link *link, struct link_path *link_path)
{
	struct sim_path *path = path_of(link_path);

	if (!path->grants)
		link_path->grants = path->grants = calloc(1, sizeof(*path->grants));
	return path->grants;
}

/* With one thread, no copy is ever under way. */
static void cancel_copy(struct link *link, struct link_path *path)
{
}

static bool may_prefer(struct link *link, struct link_path *path)
{
	return true;
}

static bool is_stalled(struct link *link, struct link_path *path)
{
	return path_of(path)->is_stalled;
}

static bool retract(struct link *link, struct link_path *link_path, const struct transfer *oldest)
{
	struct sim_path *path = path_of(link_path);
	const struct grants *grants = path->to->paths[path->from->index].grants;
	bool has_retracted = false;
	uint32_t version;

	if (!grants || !grants_look_up(grants, oldest, &version))
		return false;
	list_for_each(node, &path->to->inbox) {
		struct sim_packet *sent = container_of(node, struct sim_packet, link);
		struct packet *packet = &sent->packet;

		if (sent->path != path || packet->source_qpn != oldest->source_qpn ||
		    !packet_is_request(packet) || !packet->dest_qpn)
			continue;
		if (!has_retracted && packet->psn != oldest->first_psn)
			break;
		packet->dest_qpn = 0;
		has_retracted = true;
	}
	path->is_stalled |= has_retracted;
	path->from->net->retractions += has_retracted;
	return has_retracted;
}

static bool prefers(struct link *link, struct link_path *path, bool is_in_series)
{
	return path_of(path)->is_stalled ||
	       node_of(link)->net->places(node_of(link)->net, node_of(link)->index);
}

static enum link_placement place(struct link *link, struct link_path *path,
                                 struct transfer *transfer)
{
	struct grants *grants = path_of(path)->to->paths[node_of(link)->index].grants;
	uint32_t version;
	uint8_t *memory = grants ? grants_look_up(grants, transfer, &version) : NULL;

	if (!memory)
		return PLACEMENT_DECLINED;
	for (const struct iovec *part = transfer->parts;
	     part < transfer->parts + transfer->part_count; memory += part++->iov_len) {
		if (transfer->right == GRANT_WRITE)
			dma_memcpy(memory, part->iov_base, part->iov_len);
		else
			dma_memcpy(part->iov_base, memory, part->iov_len);
	}
	grants_note_placement(grants, transfer);
	node_of(link)->net->placements++;
	return PLACEMENT_DONE;
}

static const struct link_direct_ops sim_direct_ops = {
	.grants_to = grants_to,
	.cancel_copy = cancel_copy,
	.may_prefer = may_prefer,
	.prefers = prefers,
	.retract = retract,
	.is_stalled = is_stalled,
	.place = place,
};

void sim_net_init(struct sim_net *net)
{
	*net = (struct sim_net){
		.now_ns = NS_PER_S,
		.delay_ns = NS_PER_US,
		.max_payload = 4096,
		.capacity = 64,
	};
}

void sim_net_destroy(struct sim_net *net)
{
	for (unsigned i = 0; i < net->node_count; i++) {
		while (!list_is_empty(&net->nodes[i]->inbox))
			free(container_of(list_pop(&net->nodes[i]->inbox), struct sim_packet,
			                  link));
		for (unsigned j = 0; j < SIM_MAX_NODES; j++)
			free(net->nodes[i]->paths[j].grants);
		free(net->nodes[i]);
	}
}

struct link *sim_net_add(struct sim_net *net, const struct gid *gid)
{
	enum {
		UD_HEADER_BYTES = 40
	};

	if (net->node_count == SIM_MAX_NODES)
		return NULL;

	struct sim_node *node = calloc(1, sizeof(*node) + net->max_payload + UD_HEADER_BYTES);

	if (!node)
		return NULL;
	node->link = (struct link){ .ops = &sim_ops,
		                    .cm_ops = &sim_cm_ops,
		                    .direct_ops = net->places ? &sim_direct_ops : NULL,
		                    .max_payload = net->max_payload };
	node->net = net;
	node->index = net->node_count;
	node->gid = *gid;
	node->deadline_ns = TIME_NEVER;
	list_init(&node->inbox);
	for (unsigned i = 0; i < SIM_MAX_NODES; i++) {
		node->paths[i].from = node;
		list_init(&node->paths[i].path.waiters);
	}
	net->nodes[net->node_count++] = node;
	return &node->link;
}

void sim_net_kill(struct sim_net *net, unsigned index)
{
	net->nodes[index]->has_left = net->nodes[index]->unplugged = true;
	net->nodes[index]->address_version++;
}

uint64_t sim_net_due_ns(const struct sim_net *net, unsigned index)
{
	const struct sim_node *node = net->nodes[index];

	if (node->unplugged)
		return TIME_NEVER;
	for (unsigned i = 0; i < SIM_MAX_NODES; i++)
		if (can_resume(&node->paths[i]) || has_news(&node->paths[i]))
			return net->now_ns;
	return min_u64(node->deadline_ns, next_arrival_ns(node));
}
