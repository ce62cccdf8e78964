#include "xrc.h"

#include <endian.h>
#include <errno.h>

#include "driver/xrc.h"
#include "faults.h"
#include "ib/psn.h"
#include "model.h"

enum {
	CONNECTIONS = 2,
	TARGETS = 2,
	DEPTH = 8,
	MAX_MESSAGES = 160,
	MAX_RECEIVES = 160,
	MESSAGE_BYTES = 1500,
	CQ_SIZE = 256,
	SETTLE_S = 10,
};

/* An SRQ, and its own CQ. All messages to it have the same content. */
struct target {
	struct drv_cq cq;
	struct drv_srq srq;
	const uint8_t *content;
	unsigned outstanding;
};

struct connection {
	struct drv_qp sender;
	struct drv_qp receiver;
	unsigned outstanding;
};

struct message {
	struct connection *connection;
	struct target *target;
	struct buffer *buffer;
	bool is_completed;
	bool has_succeeded;
	bool has_arrived;
};

struct receive {
	struct target *target;
	struct buffer *buffer;
	bool has_ended;
};

static struct xrc_run {
	struct host *from;
	struct host *to;
	struct drv_cq send_cq;
	struct drv_xrcd xrcd;
	struct target targets[TARGETS];
	struct connection connections[CONNECTIONS];
	struct message messages[MAX_MESSAGES];
	struct receive receives[MAX_RECEIVES];
	unsigned message_count;
	unsigned receive_count;
	bool may_fail; /* a rule or an action has given cause for an error */
} run;

#define for_each_target(each) \
	for (struct target *each = run.targets; each < run.targets + TARGETS; each++)
#define for_each_connection(each)                                                             \
	for (struct connection *each = run.connections; each < run.connections + CONNECTIONS; \
	     each++)

static void create_srq(struct target *target)
{
	struct ibv_srq_attr attr = { .max_wr = DEPTH, .max_sge = 1 };

	target->srq = (struct drv_srq){ .xrcd = &run.xrcd, .cq = &target->cq };
	require(!drv_srq_create(&run.to->pd, &target->srq, &attr), "an XRC SRQ cannot be made");
}

static void create_cq(struct host *host, struct drv_cq *cq)
{
	cq->engine = below(host->engine_count);
	require(!drv_cq_create(host->device, cq, CQ_SIZE), "a CQ cannot be made");
}

/* A rule may fail any step. The QP's WRs then fail too. */
static void start_qp(struct host *host, struct drv_qp *qp, const struct drv_qp *peer, uint32_t psn)
{
	static const uint32_t masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		                IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = HW_PORT,
		.path_mtu = world.mtu,
		.ah_attr = { .is_global = 1, .port_num = HW_PORT },
		.dest_qp_num = peer->qpn,
		.sq_psn = psn,
		.rq_psn = psn,
		.timeout = 10,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.min_rnr_timer = 14,
	};
	struct hw_port_status port;

	drv_query_port(host->device, &port);
	attr.ah_attr.grh.sgid_index = port.first_gid_index;
	memcpy(&attr.ah_attr.grh.dgid, &peer->device->spec->gids[0], sizeof(struct gid));
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(!drv_qp_modify(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]) ||
		                run.may_fail,
		        "QP %u cannot be connected", qp->qpn);
}

static void start(struct connection *connection)
{
	uint32_t psn = below(PSN_MASK);

	start_qp(run.to, &connection->receiver, &connection->sender, psn);
	start_qp(run.from, &connection->sender, &connection->receiver, psn);
}

static void move_qp(struct drv_qp *qp, enum ibv_qp_state state)
{
	note("QP %u: moves to state %u", qp->qpn, state);
	(void)drv_qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

static void create_objects(void)
{
	create_cq(run.from, &run.send_cq);
	require(!drv_xrcd_create(run.to->device, &run.xrcd, below(run.to->engine_count)),
	        "an XRC domain cannot be made");
	for_each_target(target) {
		target->content = new_content();
		create_cq(run.to, &target->cq);
		create_srq(target);
	}
	for_each_connection(connection) {
		struct drv_qp_init init = { .type = IBV_QPT_XRC_SEND,
			                    .send_cq = &run.send_cq,
			                    .recv_cq = &run.send_cq,
			                    .cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
			                    .signal_all = true };

		require(!drv_qp_create(&run.from->pd, &connection->sender, &init) &&
		                !drv_xrc_qp_create(&run.xrcd, &connection->receiver),
		        "an XRC QP cannot be made");
		start(connection);
	}
}

static struct ibv_sge sge_of(const struct buffer *buffer)
{
	return (struct ibv_sge){ buffer_iova(buffer), buffer->length, buffer->region->mr.key };
}

static void post_receive(struct target *target)
{
	if (target->outstanding == DEPTH || run.receive_count == MAX_RECEIVES)
		return;

	struct buffer *buffer =
		buffer_create(region_of(run.to, false), MESSAGE_BYTES, target->content, MAY_WRITE);
	struct ibv_sge sge = sge_of(buffer);
	struct ibv_recv_wr wr = { .wr_id = run.receive_count, .sg_list = &sge, .num_sge = 1 }, *bad;

	note("SRQ %u: has receive %u", target->srq.id, run.receive_count);
	if (!host_accepts(run.to, drv_srq_post(&target->srq, &wr, &bad), "post a receive"))
		return;
	run.receives[run.receive_count++] = (struct receive){ .target = target, .buffer = buffer };
	target->outstanding++;
}

static void post_send(struct connection *connection, struct target *target)
{
	if (connection->outstanding == DEPTH)
		return;

	struct buffer *buffer = buffer_create(region_of(run.from, false), 1 + below(MESSAGE_BYTES),
	                                      target->content, MAY_READ);
	struct ibv_sge sge = sge_of(buffer);
	struct ibv_send_wr wr = { .wr_id = run.message_count,
		                  .sg_list = &sge,
		                  .num_sge = 1,
		                  .opcode = IBV_WR_SEND_WITH_IMM,
		                  .imm_data = htobe32(run.message_count),
		                  .qp_type.xrc.remote_srqn = target->srq.id };
	struct ibv_send_wr *bad;

	require(run.message_count < MAX_MESSAGES, "there are too many messages");
	buffer_fill(buffer);
	note("QP %u: sends %u to SRQ %u", connection->sender.qpn, run.message_count,
	     target->srq.id);
	if (drv_qp_post_send(&connection->sender, &wr, &bad)) {
		require(run.may_fail, "QP %u refuses a send", connection->sender.qpn);
		return;
	}
	run.messages[run.message_count++] =
		(struct message){ .connection = connection, .target = target, .buffer = buffer };
	connection->outstanding++;
}

static void take_send(const struct ibv_wc *wc)
{
	struct message *message = &run.messages[wc->wr_id];

	note("send %u: completes with status %u", (unsigned)wc->wr_id, wc->status);
	require(!message->is_completed, "a send completes twice");
	require(!wc->status || run.may_fail, "a send fails with no cause");
	for (struct message *earlier = run.messages; earlier < message; earlier++)
		require(earlier->connection != message->connection || earlier->is_completed,
		        "a send completes before an earlier one");
	message->is_completed = true;
	message->has_succeeded = !wc->status;
	message->connection->outstanding--;
	buffer_forbid(message->buffer, MAY_READ);
}

static void end_receive(struct receive *receive)
{
	receive->has_ended = true;
	receive->target->outstanding--;
	buffer_forbid(receive->buffer, MAY_WRITE);
}

static void take_receive(struct target *target, const struct ibv_wc *wc)
{
	struct receive *receive = &run.receives[wc->wr_id];

	note("receive %u: completes with status %u", (unsigned)wc->wr_id, wc->status);
	require(receive->target == target, "a receive completes on another SRQ's CQ");
	require(!receive->has_ended, "a receive completes twice, or after its SRQ is gone");
	require(!wc->status || run.may_fail, "a receive fails with no cause");
	end_receive(receive);
	totals.xrc_flushes += wc->status == IBV_WC_WR_FLUSH_ERR;
	if (wc->status)
		return;

	struct message *message = &run.messages[be32toh(wc->imm_data)];

	require(message->target == target && !message->has_arrived &&
	                wc->qp_num == message->connection->receiver.qpn,
	        "a message arrives twice, or at the wrong place");
	require(wc->byte_len == message->buffer->length &&
	                !memcmp(receive->buffer->bytes, target->content, wc->byte_len),
	        "a message is not whole");
	message->has_arrived = true;
	totals.xrc_receives++;
}

static void poll_all(void)
{
	struct ibv_wc wc;

	while (drv_cq_poll(&run.send_cq, 1, &wc) > 0)
		take_send(&wc);
	for_each_target(target)
		while (drv_cq_poll(&target->cq, 1, &wc) > 0)
			take_receive(target, &wc);
}

/* The SRQ's receives are discarded, with any completions that they have had. */
static void replace_srq(struct target *target)
{
	note("SRQ %u: is destroyed", target->srq.id);
	require(!drv_srq_destroy(&target->srq), "an XRC SRQ is busy");
	for (unsigned i = 0; i < run.receive_count; i++)
		if (run.receives[i].target == target && !run.receives[i].has_ended)
			end_receive(&run.receives[i]);
	for (unsigned i = 0; i < run.message_count; i++)
		run.messages[i].has_arrived |= run.messages[i].target == target;
	create_srq(target);
}

static void act(void)
{
	struct connection *connection = &ONE_OF(run.connections);
	struct target *target = &ONE_OF(run.targets);

	if (one_in(30)) {
		run.may_fail = true;
		move_qp(&connection->receiver, one_in(2) ? IBV_QPS_ERR : IBV_QPS_RESET);
	} else if (one_in(60) && !run.to->may_die) {
		run.may_fail = true;
		replace_srq(target);
		/* A message that names the old number must not reach the new SRQ. */
		world_run_for(world.net.delay_ns);
	} else if (one_in(25)) {
		struct host *host = one_in(3) ? run.from : run.to;

		rules_add_one(host);
		run.may_fail |= host->excuses != 0;
	} else if (one_in(3)) {
		post_receive(target);
	} else if (one_in(2)) {
		post_send(connection, target);
	} else if (one_in(3)) {
		poll_all();
	} else {
		world_run_for(below(20) * NS_PER_US);
	}
}

static unsigned sends_outstanding(void)
{
	unsigned count = 0;

	for_each_connection(connection)
		count += connection->outstanding;
	return count;
}

static void await_sends(bool posts_receives)
{
	for (unsigned ms = 0; ms < SETTLE_S * 1000 && sends_outstanding(); ms++) {
		/* Each other connection may hold a receive, for a message that will never end. */
		for_each_target(target)
			if (posts_receives && target->outstanding < CONNECTIONS)
				post_receive(target);
		world_run_for(NS_PER_MS);
		poll_all();
	}
	require(!sends_outstanding(), "an XRC send never completes");
	world_run_for(2 * NS_PER_MS + rules_longest_cqe_delay_ns());
	poll_all();
}

/* Every receive that has not completed must still be on its SRQ, so a new connection can use it. */
static void check_no_receive_is_lost(void)
{
	struct connection *connection = run.connections;

	for_each_connection(each) {
		move_qp(&each->sender, IBV_QPS_RESET);
		move_qp(&each->receiver, IBV_QPS_RESET);
	}
	world_run_for(NS_PER_S);
	poll_all();
	for (unsigned i = 0; i < run.message_count; i++)
		require(!run.messages[i].has_succeeded || run.messages[i].has_arrived,
		        "message %u succeeded, and never arrived", i);
	run.may_fail = false;
	start(connection);
	for_each_target(target) {
		for (unsigned left = target->outstanding; left; left--)
			post_send(connection, target);
		await_sends(false);
		require(!target->outstanding, "a receive that was taken never completes");
	}
}

static void destroy_objects(void)
{
	for_each_connection(connection) {
		drv_qp_destroy(&connection->sender);
		drv_qp_destroy(&connection->receiver);
	}
	for_each_target(target)
		require(!drv_srq_destroy(&target->srq) && !drv_cq_destroy(&target->cq),
		        "an XRC SRQ or its CQ is busy");
	drv_xrcd_destroy(&run.xrcd);
	require(!drv_cq_destroy(&run.send_cq), "a CQ is busy with no QP left");
}

static bool is_whole(const struct host *host)
{
	return !host->may_die && !host->may_break_cqs && !host->may_break_srq;
}

void run_xrc(void)
{
	run = (struct xrc_run){ .from = any_host() };
	run.to = &world.hosts[1];
	model_create();
	rules_create();
	create_objects();
	for (unsigned actions = below(MAX_MESSAGES - TARGETS * DEPTH); actions; actions--)
		act();
	for_each_host(host)
		rules_heal(host);
	if (is_whole(run.from) && is_whole(run.to)) {
		await_sends(true);
		check_no_receive_is_lost();
	}
	destroy_objects();
	model_destroy();
	world_destroy();
	rules_destroy();
}
