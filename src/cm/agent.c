/*
 * The MAD agent: sends and receives the connection manager's messages, which are management
 * datagrams (MADs), on the GSI QP (QP 1).
 */
#include "cm/agent.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "ib/grh.h"

#define SEND_ID UINT64_MAX /* sends complete in order; a receive's id is its buffer's index */

enum {
	MAX_RUNS_BEFORE_MESSAGE = 16, /* enough for a full ring */
	POLL_BATCH = 16
};

struct outgoing {
	struct list link;
	/* What to pass to the on_sent() hook, or NULL if nobody needs to know. */
	void *sender;
	struct gid from;
	struct gid to;
	uint8_t traffic_class;
	uint8_t mad[MAD_BYTES];
};

static struct outgoing *pop(struct list *messages)
{
	return container_of(list_pop(messages), struct outgoing, link);
}

static void on_completion(struct drv_cq *cq)
{
	struct cm_agent *agent = container_of(cq, struct cm_agent, cq);

	agent->is_armed = false;
	agent->hooks->on_wakeup(agent);
}

static void on_notice(struct drv_gsi *gsi, enum drv_gsi_notice notice)
{
	struct cm_agent *agent = container_of(gsi, struct cm_agent, gsi);

	agent->hooks->on_notice(agent, notice);
}

/* Ignores the result: the post fails only on a dead device, which needs no receives. */
static void post_receive(struct cm_agent *agent, uint64_t index)
{
	struct ibv_sge sge = {
		.addr = (uintptr_t)agent->buffers[index],
		.length = sizeof(agent->buffers[index]),
		.lkey = agent->mr.key,
	};
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad_wr;

	(void)drv_qp_post_recv(&agent->gsi.qp, &wr, &bad_wr);
}

static int create_queues(struct cm_agent *agent)
{
	struct drv_qp_init init = {
		.type = IBV_QPT_UD,
		.send_cq = &agent->cq,
		.recv_cq = &agent->cq,
		.cap = { .max_send_wr = AGENT_SENDS,
		         .max_recv_wr = AGENT_RECEIVES,
		         .max_recv_sge = 1,
		         .max_send_sge = 1,
		         .max_inline_data = MAD_BYTES },
		.signal_all = true,
	};

	agent->cq.on_completion = on_completion;
	agent->cq.is_gsi = true;
	agent->gsi.on_notice = on_notice;

	int error = drv_cq_create(agent->pd.device, &agent->cq, AGENT_SENDS + AGENT_RECEIVES);

	if (error)
		return error;
	error = drv_gsi_create(&agent->pd, &agent->gsi, &init);
	if (error)
		drv_cq_destroy(&agent->cq);
	return error;
}

int cm_agent_open(struct cm_agent *agent, struct drv_device *device,
                  const struct cm_agent_hooks *hooks)
{
	size_t bytes = AGENT_RECEIVES * sizeof(*agent->buffers);

	agent->hooks = hooks;
	list_init(&agent->posted);
	list_init(&agent->flushed);
	list_init(&agent->waiting);
	agent->buffers = malloc(bytes);

	int error = agent->buffers ? drv_pd_create(device, &agent->pd) : ENOMEM;

	if (error)
		goto free_buffers;
	error = drv_mr_create(&agent->pd, &agent->mr, agent->buffers, bytes,
	                      (uintptr_t)agent->buffers, IBV_ACCESS_LOCAL_WRITE);
	if (error)
		goto destroy_pd;
	error = create_queues(agent);
	if (error)
		goto destroy_mr;
	for (unsigned i = 0; i < AGENT_RECEIVES; i++)
		post_receive(agent, i);
	cm_agent_read_port(agent);
	return 0;

destroy_mr:
	drv_mr_destroy(&agent->mr);
destroy_pd:
	drv_pd_destroy(&agent->pd);
free_buffers:
	free(agent->buffers);
	return error;
}

void cm_agent_close(struct cm_agent *agent)
{
	struct drv_device *device = agent->pd.device;

	/* Run the device, so that any sends that were waiting for another thread go out now. */
	while (!cm_agent_is_idle(agent)) {
		drv_progress(device, 1U << agent->cq.engine, HW_IN_BACKGROUND);
		if (!drv_cq_may_have_completions(&agent->cq))
			break;
		cm_agent_run(agent);
	}
	agent->is_closing = true;
	drv_gsi_drain(device);
	cm_agent_run(agent);
	drv_gsi_destroy(&agent->gsi);
	drv_cq_destroy(&agent->cq);
	drv_mr_destroy(&agent->mr);
	drv_pd_destroy(&agent->pd);
	free(agent->buffers);
}

void cm_agent_read_port(struct cm_agent *agent)
{
	drv_query_port(agent->pd.device, &agent->port);
}

int cm_agent_find_gid(const struct cm_agent *agent, const struct gid *gid)
{
	for (unsigned i = 0; i < agent->pd.device->spec->gid_count; i++)
		if (gid_equal(&agent->port.gids[i], gid))
			return (int)gid_index_of_position(agent->port.first_gid_index, i);
	return -1;
}

bool cm_agent_send(struct cm_agent *agent, const struct cm_message *message, void *sender)
{
	struct outgoing *outgoing = malloc(sizeof(*outgoing));

	if (!outgoing)
		return false;
	outgoing->sender = sender;
	outgoing->from = message->path.local.gid;
	outgoing->to = message->path.remote.gid;
	outgoing->traffic_class = message->path.traffic_class;
	cm_message_encode(message, outgoing->mad);
	list_init(&outgoing->link);
	list_append(&agent->waiting, &outgoing->link);
	return true;
}

static void finish(struct cm_agent *agent, struct outgoing *outgoing)
{
	if (outgoing->sender)
		agent->hooks->on_sent(agent, outgoing->sender);
	free(outgoing);
}

static int post_send(struct cm_agent *agent, const struct outgoing *outgoing)
{
	int source = cm_agent_find_gid(agent, &outgoing->from);
	struct ibv_ah_attr address = {
		.grh = { .sgid_index = (uint8_t)source,
		         .hop_limit = UINT8_MAX,
		         .traffic_class = outgoing->traffic_class },
		.is_global = 1,
		.port_num = HW_PORT,
	};
	struct drv_ah ah;
	struct ibv_sge sge = { .addr = (uintptr_t)outgoing->mad, .length = MAD_BYTES };
	struct ibv_send_wr wr = {
		.wr_id = SEND_ID,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_INLINE,
		.wr.ud = { .ah = &ah.ibv, .remote_qpn = GSI_QPN, .remote_qkey = GSI_QKEY },
	};
	struct ibv_send_wr *bad_wr;

	memcpy(&address.grh.dgid, &outgoing->to, sizeof(outgoing->to));

	int error = source < 0 ? EADDRNOTAVAIL : drv_ah_create(&agent->pd, &ah, &address);

	if (error)
		return error;
	error = drv_qp_post_send(&agent->gsi.qp, &wr, &bad_wr);
	drv_ah_destroy(&ah);
	return error;
}

/* Whether the agent is closing, or its device is being removed or has failed. */
static bool is_draining(const struct cm_agent *agent)
{
	return agent->is_closing || agent->pd.device->is_leaving || agent->pd.device->failed;
}

static void post_what_fits(struct cm_agent *agent)
{
	/* A failed send stops the QP. Wait until the rest have flushed, then return it to RTS. */
	if (agent->send_has_failed && agent->posted_count)
		return;
	if (agent->send_has_failed && !is_draining(agent))
		(void)drv_gsi_recover(&agent->gsi);
	agent->send_has_failed = false;
	while (agent->posted_count < AGENT_SENDS) {
		struct list *queue =
			list_is_empty(&agent->flushed) ? &agent->waiting : &agent->flushed;

		if (list_is_empty(queue))
			return;

		struct outgoing *outgoing = pop(queue);

		if (post_send(agent, outgoing)) {
			finish(agent, outgoing);
			continue;
		}
		list_append(&agent->posted, &outgoing->link);
		agent->posted_count++;
	}
}

static void on_send_completion(struct cm_agent *agent, enum ibv_wc_status status)
{
	struct outgoing *outgoing = pop(&agent->posted);

	assert(agent->posted_count > 0);
	agent->posted_count--;
	/* A send that was flushed only because an earlier one failed is posted again. */
	if (agent->send_has_failed && status == IBV_WC_WR_FLUSH_ERR && !is_draining(agent))
		list_append(&agent->flushed, &outgoing->link);
	else
		finish(agent, outgoing);
	agent->send_has_failed |= status != IBV_WC_SUCCESS;
}

static void on_receive_completion(struct cm_agent *agent, const struct ibv_wc *wc)
{
	const uint8_t *grh = agent->buffers[wc->wr_id];
	struct cm_message message;

	if (wc->status != IBV_WC_SUCCESS || is_draining(agent))
		return;

	bool is_well_formed =
		cm_message_decode(&message, grh + HW_GRH_BYTES, wc->byte_len - HW_GRH_BYTES);

	/* A message's path is from its sender's point of view, so `local` is the source. */
	message.path.local.gid = grh_source(grh);
	message.path.remote.gid = grh_destination(grh);
	post_receive(agent, wc->wr_id);
	agent->hooks->on_message(agent, is_well_formed ? &message : NULL);
}

/*
 * On a wire a DREQ does not overtake the data and ACKs that were sent before it. Here they may be
 * in another engine's ring, so read those first.
 */
static void take_earlier_packets(struct cm_agent *agent)
{
	for (unsigned runs = 0; runs < MAX_RUNS_BEFORE_MESSAGE; runs++)
		if (!drv_progress(agent->pd.device, HW_ALL_ENGINES, HW_IN_BACKGROUND))
			return;
}

/*
 * Does not poll an empty CQ, because the link would then assume a polling program and stop waking
 * this process.
 */
static bool take_completions(struct cm_agent *agent)
{
	struct ibv_wc wcs[POLL_BATCH];

	if (!drv_cq_may_have_completions(&agent->cq))
		return false;

	int count = drv_cq_poll(&agent->cq, POLL_BATCH, wcs);
	bool has_message = false;

	for (int i = 0; i < count; i++)
		has_message |= wcs[i].wr_id != SEND_ID;
	if (has_message)
		take_earlier_packets(agent);
	for (int i = 0; i < count; i++) {
		if (wcs[i].wr_id == SEND_ID)
			on_send_completion(agent, wcs[i].status);
		else
			on_receive_completion(agent, &wcs[i]);
	}
	return count > 0;
}

void cm_agent_run(struct cm_agent *agent)
{
	do
		post_what_fits(agent);
	while (take_completions(agent));
	if (!agent->is_closing && !atomic_exchange(&agent->is_armed, true))
		drv_cq_arm(&agent->cq, false);
}
