/* Creates the tests' CQs and QPs, and counts their events. See endpoint.h. */
#include "endpoint.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
	MAX_OBJECTS = 4096,
	NOBODYS_QPN = 0xfffffc,
};

static struct cq *cqs[MAX_OBJECTS];
static unsigned cq_count;

/* Each QP has pages of its own, which stay mapped until the test ends. */
static struct {
	struct qp *qp;
	bool is_live;
} qps[MAX_OBJECTS];
static unsigned qp_count;

static void on_completion(struct drv_cq *drv)
{
	struct cq *cq = container_of(drv, struct cq, drv);

	cq->wakeups++;
	if (cq->on_wakeup)
		cq->on_wakeup(cq);
}

static void on_cq_event(struct drv_cq *drv, enum ibv_event_type event)
{
	assert_int_equal(event, IBV_EVENT_CQ_ERR);
	container_of(drv, struct cq, drv)->errors++;
}

struct cq *cq_create_on_engine(struct host *host, uint32_t entries, unsigned engine)
{
	struct cq *cq = calloc(1, sizeof(*cq));

	assert_in_range(cq_count, 0, MAX_OBJECTS - 1);
	cq->drv.on_completion = on_completion;
	cq->drv.on_event = on_cq_event;
	cq->drv.engine = engine;
	assert_int_equal(drv_cq_create(host->device, &cq->drv, entries), 0);
	return cqs[cq_count++] = cq;
}

static void on_qp_event(struct drv_qp *drv, enum ibv_event_type event)
{
	struct qp *qp = container_of(drv, struct qp, drv);

	qp->events++;
	qp->last_event = event;
	if (qp->on_event)
		qp->on_event(qp);
}

static const struct ibv_qp_attr usual_attr = {
	.port_num = HW_PORT,
	.qkey = QKEY,
	.qp_access_flags =
		IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	.path_mtu = IBV_MTU_1024,
	.ah_attr = { .is_global = 1, .port_num = HW_PORT },
	.timeout = 14,
	.retry_cnt = 7,
	.rnr_retry = 7,
	.min_rnr_timer = 12,
	.max_rd_atomic = HW_MAX_RD_ATOMIC,
	.max_dest_rd_atomic = HW_MAX_RD_ATOMIC,
};

int qp_try_create(struct host *host, struct drv_qp_init init, struct qp **created)
{
	struct qp *qp =
		mmap(NULL, sizeof(*qp), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned index = qp_count++;

	assert_true(qp != MAP_FAILED && index < MAX_OBJECTS);
	*created = qps[index].qp = qp;
	qp->drv.on_event = on_qp_event;
	qp->host = host;
	qp->send_cq = container_of(init.send_cq, struct cq, drv);
	qp->recv_cq = container_of(init.recv_cq, struct cq, drv);
	qp->attr = usual_attr;
	if (init.cap.max_send_wr == 0)
		init.cap = (struct ibv_qp_cap){ QP_DEPTH, QP_DEPTH, 1, 1, 0 };

	int error = drv_qp_create(&host->pd, &qp->drv, &init);

	qps[index].is_live = !error;
	qp_hide(qp, error);
	return error;
}

struct qp *qp_create_on(struct host *host, enum ibv_qp_type type, struct cq *send_cq,
                        struct cq *recv_cq)
{
	struct drv_qp_init init = { .type = type,
		                    .send_cq = &send_cq->drv,
		                    .recv_cq = &recv_cq->drv };
	struct qp *qp;

	assert_int_equal(qp_try_create(host, init, &qp), 0);
	return qp;
}

struct qp *qp_create(struct host *host, enum ibv_qp_type type)
{
	struct cq *send_cq = cq_create(host, QP_DEPTH);

	return qp_create_on(host, type, send_cq, cq_create(host, QP_DEPTH));
}

void qp_hide(struct qp *qp, bool hidden)
{
	assert_int_equal(mprotect(qp, sizeof(*qp), hidden ? PROT_NONE : PROT_READ | PROT_WRITE), 0);
}

void qp_destroy(struct qp *qp)
{
	for (unsigned i = 0; i < qp_count; i++)
		qps[i].is_live &= qps[i].qp != qp;
	if (qp->ah.pd)
		drv_ah_destroy(&qp->ah);
	drv_qp_destroy(&qp->drv);
	qp_hide(qp, true);
}

static void step(struct qp *qp, enum ibv_qp_state to, uint32_t mask)
{
	qp->attr.qp_state = to;
	assert_int_equal(drv_qp_modify(&qp->drv, &qp->attr, IBV_QP_STATE | mask), 0);
}

struct qp *qp_start(struct qp *qp, struct qp *peer)
{
	uint32_t if_rc = qp->drv.type == IBV_QPT_RC ? UINT32_MAX : 0;
	uint32_t if_ud = qp->drv.type == IBV_QPT_UD ? UINT32_MAX : 0;

	qp->peer = peer;
	qp->attr.dest_qp_num = peer ? peer->drv.qpn : NOBODYS_QPN;
	qp->attr.rq_psn = peer ? peer->attr.sq_psn : 0;
	if (!peer)
		qp->attr.timeout = 0;
	memcpy(&qp->attr.ah_attr.grh.dgid, (peer ? peer->host : remote)->spec.gids,
	       sizeof(struct gid));
	if (if_ud && !qp->ah.pd)
		assert_int_equal(drv_ah_create(&qp->host->pd, &qp->ah, &qp->attr.ah_attr), 0);
	step(qp, IBV_QPS_INIT,
	     IBV_QP_PKEY_INDEX | IBV_QP_PORT | (if_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
	step(qp, IBV_QPS_RTR,
	     (~if_ud & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
	             (if_rc & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)));
	step(qp, IBV_QPS_RTS,
	     IBV_QP_SQ_PSN | (if_rc & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	                               IBV_QP_MAX_QP_RD_ATOMIC)));
	return qp;
}

struct qp *qp_connect(struct qp *qp)
{
	struct qp *peer = qp->peer ? qp->peer : qp_create(remote, qp->drv.type);

	qp_start(peer, qp);
	return qp_start(qp, peer);
}

void qp_move(struct qp *qp, enum ibv_qp_state state)
{
	step(qp, state, 0);
}

enum ibv_qp_state qp_state(struct qp *qp)
{
	struct ibv_qp_attr attr;

	drv_qp_query(&qp->drv, &attr);
	return attr.qp_state;
}

int qp_find_in_device(struct host *host, uint32_t qpn)
{
	struct hw_qp_status status;

	return host_true_command(
		host,
		&(struct hw_command){ .opcode = HW_QUERY_QP, .id = qpn, .qp_status = &status });
}

void qp_forge_send_cqe(struct qp *qp, struct hw_cqe_body body)
{
	host_forge_cqe(qp->host, &qp->send_cq->drv, qp->drv.qpn | HW_CQE_IS_SQ, body);
}

void qp_forge_send_error(struct qp *qp, uint32_t psn, uint16_t vendor_error)
{
	qp_forge_send_cqe(qp, (struct hw_cqe_body){ .type = HW_CQE_ERROR,
	                                            .psn = psn,
	                                            .vendor_error = vendor_error });
}

void qp_forge_fatal_event(struct qp *qp)
{
	host_forge_eqe(qp->host, HW_EQE_QP_FATAL, qp->drv.qpn, qp->drv.epoch);
}

void endpoints_destroy(void)
{
	while (qp_count) {
		struct qp *qp = qps[qp_count - 1].qp;

		if (qps[qp_count - 1].is_live)
			qp_destroy(qp);
		munmap(qp, sizeof(*qp));
		qp_count--;
	}
	while (cq_count) {
		assert_int_equal(drv_cq_destroy(&cqs[--cq_count]->drv), 0);
		free(cqs[cq_count]);
	}
}

void endpoints_start_over(void)
{
	endpoints_destroy();
	rig_stop();
	rig_start();
}
