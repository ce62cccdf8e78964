#include "common.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

enum {
	LONGEST_FLAP_MS = 60
};

int fail(const char *what)
{
	(void)fprintf(stderr, "%s failed\n", what);
	return -1;
}

int rounds_from(int argc, char **argv)
{
	return argc > 1 ? (int)strtol(argv[1], NULL, 10) : 4;
}

static int create_objects(struct host *host)
{
	if (fcntl(host->context->async_fd, F_SETFL, O_NONBLOCK) ||
	    ibv_query_gid(host->context, 1, 0, &host->gid))
		return -1;
	host->pd = ibv_alloc_pd(host->context);
	if (!host->pd)
		return -1;
	host->mr = ibv_reg_mr(host->pd, host->messages, sizeof(host->messages),
	                      IBV_ACCESS_LOCAL_WRITE);
	if (!host->mr)
		return -1;
	host->channel = ibv_create_comp_channel(host->context);
	if (!host->channel)
		return -1;
	host->cq = ibv_create_cq(host->context, 4 * QUEUE_DEPTH, NULL, host->channel, 0);
	return host->cq ? 0 : -1;
}

int host_open(struct host *host)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	*host = (struct host){ 0 };
	if (!devices)
		return fail("listing the devices");
	host->context = devices[0] ? ibv_open_device(devices[0]) : NULL;
	ibv_free_device_list(devices);
	if (!host->context)
		return fail("opening the device");
	if (create_objects(host) == 0)
		return 0;
	host_close(host);
	return fail("setting up");
}

void host_close(struct host *host)
{
	if (host->cq)
		ibv_destroy_cq(host->cq);
	if (host->channel)
		ibv_destroy_comp_channel(host->channel);
	if (host->mr)
		ibv_dereg_mr(host->mr);
	if (host->pd)
		ibv_dealloc_pd(host->pd);
	if (host->context)
		ibv_close_device(host->context);
	*host = (struct host){ 0 };
}

struct ibv_qp *create_qp(const struct host *host)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = host->cq,
		.recv_cq = host->cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};

	return ibv_create_qp(host->pd, &attr);
}

int connect_qp(struct ibv_qp *qp, uint32_t peer_qpn, union ibv_gid peer_gid)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		                       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer_qpn,
		.ah_attr = { .is_global = 1,
		             .grh = { .dgid = peer_gid, .hop_limit = 1 },
		             .port_num = 1 },
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++) {
		attr.qp_state = steps[i].state;
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask))
			return fail("connecting");
	}
	return 0;
}

int move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	return ibv_modify_qp(qp, &attr, IBV_QP_STATE) ? fail("changing the QP's state") : 0;
}

int pair_open(struct pair *pair)
{
	*pair = (struct pair){ 0 };
	if (host_open(&pair->host))
		return -1;
	pair->sender = create_qp(&pair->host);
	pair->receiver = create_qp(&pair->host);
	if (pair->sender && pair->receiver &&
	    connect_qp(pair->sender, pair->receiver->qp_num, pair->host.gid) == 0 &&
	    connect_qp(pair->receiver, pair->sender->qp_num, pair->host.gid) == 0)
		return 0;
	pair_close(pair);
	return fail("creating the QPs");
}

void pair_close(struct pair *pair)
{
	if (pair->sender)
		ibv_destroy_qp(pair->sender);
	if (pair->receiver)
		ibv_destroy_qp(pair->receiver);
	pair->sender = pair->receiver = NULL;
	host_close(&pair->host);
}

int post_send(struct host *host, struct ibv_qp *qp, uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)host->messages[0], MESSAGE_SIZE, host->mr->lkey };
	struct ibv_send_wr wr = {
		.wr_id = id, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND
	};
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &wr, &bad) ? fail("posting a send") : 0;
}

int post_receive(struct host *host, struct ibv_qp *qp, uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)host->messages[1], MESSAGE_SIZE, host->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad;

	return ibv_post_recv(qp, &wr, &bad) ? fail("posting a receive") : 0;
}

/* RC rides out a brief flap. The next event says that the port is back, or something worse. */
static bool port_stays_down(const struct host *host)
{
	struct pollfd events = { .fd = host->context->async_fd, .events = POLLIN };

	return poll(&events, 1, LONGEST_FLAP_MS) == 0;
}

bool host_is_dead(struct host *host)
{
	struct ibv_async_event event;

	while (!host->is_dead && ibv_get_async_event(host->context, &event) == 0) {
		host->is_dead = event.event_type == IBV_EVENT_DEVICE_FATAL ||
		                event.event_type == IBV_EVENT_CQ_ERR ||
		                (event.event_type == IBV_EVENT_PORT_ERR && port_stays_down(host));
		ibv_ack_async_event(&event);
	}
	return host->is_dead;
}

int next_completion(struct host *host, struct ibv_wc *wc)
{
	int count;

	while ((count = ibv_poll_cq(host->cq, 1, wc)) == 0) {
		if (host_is_dead(host))
			return fail("the device");
		usleep(20);
	}
	return count < 0 ? fail("polling") : 0;
}

int await_cq_event(struct host *host)
{
	struct pollfd both[] = { { .fd = host->channel->fd, .events = POLLIN },
		                 { .fd = host->context->async_fd, .events = POLLIN } };

	while (!both[0].revents) {
		if (host_is_dead(host) || poll(both, 2, -1) < 0)
			return fail("the device");
	}
	return 0;
}

int pair_exchange(struct pair *pair)
{
	struct ibv_wc wc;

	if (post_receive(&pair->host, pair->receiver, 0) || post_send(&pair->host, pair->sender, 0))
		return -1;
	for (int i = 0; i < 2; i++) {
		if (next_completion(&pair->host, &wc) || wc.status != IBV_WC_SUCCESS)
			return fail("a message");
	}
	return 0;
}
