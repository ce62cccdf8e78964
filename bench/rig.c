#include "rig.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

enum {
	PORT = 1,
	QKEY = 1,
	GRH_BYTES = 40,
};

void rig_check(int error, const char *verb)
{
	if (error)
		errx(1, "%s: %s", verb, strerror(error));
}

void *rig_created(void *object, const char *call)
{
	if (!object)
		err(1, "%s", call);
	return object;
}

static void move_to(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr *attr, int mask)
{
	attr->qp_state = state;
	rig_check(ibv_modify_qp(qp, attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

void rig_connect(const struct rig *rig, struct ibv_qp *qp, uint32_t peer_qpn)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer_qpn,
		.ah_attr.is_global = 1,
		.ah_attr.port_num = PORT,
		.ah_attr.grh = { .dgid = rig->gid, .hop_limit = 1 },
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	move_to(qp, IBV_QPS_INIT, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_to(qp, IBV_QPS_RTR, &attr,
	        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_to(qp, IBV_QPS_RTS, &attr,
	        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	                IBV_QP_MAX_QP_RD_ATOMIC);
}

static struct ibv_context *open_device(int index)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !devices[index])
		errx(1, "there is no RDMA device");
	struct ibv_context *context =
		rig_created(ibv_open_device(devices[index]), "ibv_open_device");

	ibv_free_device_list(devices);
	return context;
}

static struct ibv_qp *create_qp(const struct rig *rig, enum ibv_qp_type type, struct ibv_cq *cq,
                                int sends, int receives)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = sends,
		         .max_recv_wr = receives,
		         .max_send_sge = 1,
		         .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};

	return rig_created(ibv_create_qp(rig->pd, &attr), "ibv_create_qp");
}

struct ibv_qp *rig_create_qp(const struct rig *rig, struct ibv_cq *cq, int sends, int receives)
{
	return create_qp(rig, IBV_QPT_RC, cq, sends, receives);
}

void rig_await(struct ibv_cq *cq, int count)
{
	while (count) {
		struct ibv_wc wc;
		int polled = ibv_poll_cq(cq, 1, &wc);

		if (polled < 0 || (polled && wc.status != IBV_WC_SUCCESS))
			errx(1, "a message failed");
		count -= polled;
	}
}

void rig_post_receive(struct ibv_qp *qp)
{
	struct ibv_recv_wr wr = { 0 }, *bad_wr;

	rig_check(ibv_post_recv(qp, &wr, &bad_wr), "ibv_post_recv");
}

void rig_post_send(struct ibv_qp *qp)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND }, *bad_wr;

	rig_check(ibv_post_send(qp, &wr, &bad_wr), "ibv_post_send");
}

void rig_use_each_qp(const struct rig *rig)
{
	for (int i = 0; i < rig->qp_count; i++) {
		rig_post_receive(rig->qps[i]);
		rig_post_send(rig->qps[i]);
		rig_await(rig->cq, 2);
	}
}

void rig_open(struct rig *rig, int qp_count, int depth)
{
	int entries;

	if (__builtin_mul_overflow(qp_count, depth + 1L, &entries))
		errx(2, "no CQ can hold that many completions");
	if (entries < rig->least_cq_entries)
		entries = rig->least_cq_entries;
	rig->context = open_device(rig->device);
	rig->pd = rig_created(ibv_alloc_pd(rig->context), "ibv_alloc_pd");
	rig->cq = rig_created(ibv_create_cq(rig->context, entries, NULL, NULL, 0), "ibv_create_cq");
	rig->qps = rig_created(calloc(qp_count, sizeof(*rig->qps)), "calloc");
	rig->qp_count = qp_count;
	if (ibv_query_gid(rig->context, PORT, 0, &rig->gid))
		err(1, "ibv_query_gid");

	for (int i = 0; i < qp_count; i++) {
		rig->qps[i] = rig_create_qp(rig, rig->cq, 1, depth);
		rig_connect(rig, rig->qps[i], rig->qps[i]->qp_num);
	}
}

void rig_close(struct rig *rig)
{
	for (int i = 0; i < rig->qp_count; i++)
		rig_check(ibv_destroy_qp(rig->qps[i]), "ibv_destroy_qp");
	free(rig->qps);
	rig_check(ibv_destroy_cq(rig->cq), "ibv_destroy_cq");
	rig_check(ibv_dealloc_pd(rig->pd), "ibv_dealloc_pd");
	if (ibv_close_device(rig->context))
		err(1, "ibv_close_device");
}

static void open_end(struct rig_end *end, const struct rig *rig, enum ibv_qp_type type, int length)
{
	struct ibv_mr *mr = rig_created(
		ibv_reg_mr(rig->pd, end->buffer, sizeof(end->buffer), IBV_ACCESS_LOCAL_WRITE),
		"ibv_reg_mr");
	struct ibv_qp_attr attr = { .port_num = PORT, .qkey = QKEY };

	end->cq = rig_created(ibv_create_cq(rig->context, RIG_PAIR_DEPTH, NULL, NULL, 0),
	                      "ibv_create_cq");
	end->qp = create_qp(rig, type, end->cq, RIG_PAIR_DEPTH, RIG_PAIR_DEPTH);
	end->sge = (struct ibv_sge){ .addr = (uintptr_t)end->buffer,
		                     .length = length,
		                     .lkey = mr->lkey };
	if (type == IBV_QPT_RC)
		return;
	move_to(end->qp, IBV_QPS_INIT, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move_to(end->qp, IBV_QPS_RTR, &attr, 0);
	move_to(end->qp, IBV_QPS_RTS, &attr, IBV_QP_SQ_PSN);
}

void rig_pair_open(struct rig_pair *pair, const struct rig *from, const struct rig *to,
                   enum ibv_qp_type type)
{
	struct rig_end *sender = &pair->ends[0], *receiver = &pair->ends[1];
	struct ibv_ah_attr address = { .is_global = 1,
		                       .port_num = PORT,
		                       .grh = { .dgid = to->gid, .hop_limit = 1 } };

	open_end(sender, from, type, 8);
	open_end(receiver, to, type, 8 + GRH_BYTES);
	pair->send = (struct ibv_send_wr){ .sg_list = &sender->sge,
		                           .num_sge = 1,
		                           .opcode = IBV_WR_SEND };
	pair->receive = (struct ibv_recv_wr){ .sg_list = &receiver->sge, .num_sge = 1 };
	if (type == IBV_QPT_RC) {
		rig_connect(to, sender->qp, receiver->qp->qp_num);
		rig_connect(from, receiver->qp, sender->qp->qp_num);
		return;
	}
	pair->send.wr.ud.ah = rig_created(ibv_create_ah(from->pd, &address), "ibv_create_ah");
	pair->send.wr.ud.remote_qpn = receiver->qp->qp_num;
	pair->send.wr.ud.remote_qkey = QKEY;
}

void rig_pair_exchange(struct rig_pair *pair, int count)
{
	struct ibv_send_wr *bad_send;
	struct ibv_recv_wr *bad_receive;

	for (int i = 0; i < count; i++) {
		rig_check(ibv_post_recv(pair->ends[1].qp, &pair->receive, &bad_receive),
		          "ibv_post_recv");
		rig_check(ibv_post_send(pair->ends[0].qp, &pair->send, &bad_send), "ibv_post_send");
	}
	rig_await(pair->ends[1].cq, count);
	rig_await(pair->ends[0].cq, count);
}
