#include "objects.h"

#include <errno.h>
#include <stdlib.h>

#include "driver/multicast.h"
#include "ib/feth.h"
#include "ib/psn.h"
#include "oracle.h"

enum {
	PSNS_PER_LIFE = 1 << 16, /* so that packets from before a RESET are out of sequence */
};

struct objects objects;

static void *allocate(size_t size)
{
	void *object = calloc(1, size);

	require(object, "out of memory");
	return object;
}

struct end *next_end(const struct end *end)
{
	size_t at = end ? (size_t)(end->pair - objects.pairs) * 2 + end->side + 1 : 0;

	for (; at / 2 < MAX_PAIRS; at++)
		if (objects.pairs[at / 2].ends[at % 2])
			return objects.pairs[at / 2].ends[at % 2];
	return NULL;
}

struct cq *next_cq(const struct cq *cq)
{
	bool is_past = !cq;

	for (size_t at = 0; at / CQS_PER_HOST < MAX_HOSTS; at++) {
		struct cq *candidate = objects.cqs[at / CQS_PER_HOST][at % CQS_PER_HOST];

		if (candidate && is_past)
			return candidate;
		is_past |= candidate == cq;
	}
	return NULL;
}

static void cq_destroy(struct cq **slot)
{
	require(!*slot || !drv_cq_destroy(&(*slot)->drv), "a CQ is busy with no QP left");
	free(*slot);
	*slot = NULL;
}

/* Returns NULL if the device is dead. The engines take the host's CQs in turn. */
static struct cq *choose_cq(struct host *host, unsigned engine)
{
	unsigned choices = (CQS_PER_HOST + host->engine_count - 1 - engine) / host->engine_count;
	struct cq **slot = &objects.cqs[host->index][engine + host->engine_count * below(choices)];

	if (*slot && (*slot)->is_broken && !(*slot)->drv.users)
		cq_destroy(slot);
	if (*slot)
		return *slot;

	struct cq *cq = allocate(sizeof(*cq));

	cq->host = host;
	cq->is_small = !objects.is_kind && one_in(10);
	cq->drv.engine = engine;
	cq->drv.stamps_time = one_in(3);
	cq->drv.on_completion = oracle_on_wakeup;
	cq->drv.on_event = oracle_on_cq_event;
	if (host_accepts(
		    host,
		    drv_cq_create(host->device, &cq->drv, cq->is_small ? 1 + below(8) : LARGE_CQ),
		    "create a CQ"))
		return *slot = cq;
	free(cq);
	return NULL;
}

/* Returns NULL if the device is dead. */
static struct drv_srq *srq_of(struct host *host)
{
	struct ibv_srq_attr attr = { .max_wr = SRQ_DEPTH, .max_sge = 2 * MAX_SGES };
	struct srq **slot = &objects.srqs[host->index];

	if (*slot)
		return &(*slot)->drv;

	struct srq *srq = allocate(sizeof(*srq));

	srq->drv.counters = &srq->counters;
	if (host_accepts(host, drv_srq_create(&host->pd, &srq->drv, &attr), "create an SRQ"))
		return &(*slot = srq)->drv;
	free(srq);
	return NULL;
}

static void end_create(struct pair *pair, unsigned side)
{
	struct host *host = pair->hosts[side];
	unsigned engine = below(host->engine_count);
	struct cq *send_cq = choose_cq(host, engine);
	struct cq *recv_cq = choose_cq(host, world.shares_cqs ? below(host->engine_count) : engine);

	if (!send_cq || !recv_cq)
		return;

	struct end *end = allocate(sizeof(*end));
	struct drv_qp_init init = {
		.type = pair->type,
		.send_cq = &send_cq->drv,
		.recv_cq = &recv_cq->drv,
		.cap = { .max_send_sge = MAX_SGES,
		         .max_recv_sge = MAX_SGES,
		         .max_inline_data = MAX_INLINE },
	};

	init.srq = one_in(4) ? srq_of(host) : NULL;
	init.signal_all = one_in(5);
	init.cap.max_send_wr = 2 + below(15);
	init.cap.max_recv_wr = 2 + below(15);
	*end = (struct end){
		.drv = { .on_event = oracle_on_qp_event, .counters = &end->counters },
		.host = host,
		.pair = pair,
		.side = side,
		.sends = { .end = end, .cq = send_cq },
		.receives = { .end = end, .cq = recv_cq },
	};
	if (!host_accepts(host, drv_qp_create(&host->pd, &end->drv, &init), "create a QP")) {
		free(end);
		return;
	}
	pair->ends[side] = end;
	note("QP %u: made on host %u, of type %u, with CQs %u and %u, SRQ %u", end->drv.qpn,
	     host->index, pair->type, send_cq->drv.id, recv_cq->drv.id, !!init.srq);
}

/* A fault may have moved the QP to ERR since the program last looked. */
static bool modify(struct end *end, struct ibv_qp_attr *attr, enum ibv_qp_state state,
                   uint32_t mask)
{
	attr->qp_state = state;
	note("QP %u: moves to state %u", end->drv.qpn, state);

	int error = drv_qp_modify(&end->drv, attr, IBV_QP_STATE | mask);

	if (error == EINVAL && end->pair->excuses)
		return false;
	return host_accepts(end->host, error, "modify a QP");
}

static void end_life(struct end *end)
{
	oracle_on_discard(end);
	window_destroy(&end->window);
	if (end->ah.pd)
		drv_ah_destroy(&end->ah);
	end->ah.pd = NULL;
}

void end_move(struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .en_sqd_async_notify = 1 };

	if (state == IBV_QPS_ERR || state == IBV_QPS_RESET)
		end->pair->excuses = ANY_EXCUSE;
	if (!modify(end, &attr, state, state == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0))
		return;
	if (state == IBV_QPS_RESET)
		end_life(end);
	end->is_in_error |= state == IBV_QPS_ERR;
}

enum ibv_qp_state end_state(struct end *end)
{
	struct ibv_qp_attr attr;
	bool was_in_error = end->is_in_error;

	drv_qp_query(&end->drv, &attr);
	require(!was_in_error || attr.qp_state == IBV_QPS_ERR, "QP %u has left ERR by itself",
	        end->drv.qpn);
	return attr.qp_state;
}

void end_destroy(struct end *end)
{
	note("QP %u: is destroyed", end->drv.qpn);
	end->pair->excuses = ANY_EXCUSE;
	drv_qp_destroy(&end->drv);
	end_life(end);
	end->pair->ends[end->side] = NULL;
	free(end);
}

static struct gid group_of(const struct end *end)
{
	struct gid group = { .raw = { 0xff, 0x0e } };

	memcpy(group.raw + 12, &end->drv.qpn, sizeof(end->drv.qpn));
	return group;
}

static bool end_start(struct end *end, struct ibv_qp_attr attr)
{
	uint32_t if_rc = end->pair->type == IBV_QPT_RC ? UINT32_MAX : 0;
	uint32_t if_ud = end->pair->type == IBV_QPT_UD ? UINT32_MAX : 0;
	struct host *host = end->host;
	struct gid group = group_of(end);
	struct gid destination = end->pair->uses_multicast ? group_of(peer_of(end))
	                                                   : peer_of(end)->host->spec.gids[0];
	struct hw_port_status port;

	drv_query_port(host->pd.device, &port);
	attr.ah_attr.grh.sgid_index = port.first_gid_index;
	attr.dest_qp_num = end->peer_qpn = peer_of(end)->drv.qpn;
	memcpy(&attr.ah_attr.grh.dgid, &destination, sizeof(destination));
	if (end->pair->uses_multicast &&
	    !host_accepts(host, drv_qp_attach(&end->drv, &group), "join a group"))
		return false;

	int error = drv_ah_create(&host->pd, &end->ah, &attr.ah_attr);

	/* A flap may have moved the GID since the query. */
	if (error == EINVAL && host->excuses == ANY_EXCUSE)
		return false;
	return host_accepts(host, error, "create an address handle") &&
	       modify(end, &attr, IBV_QPS_INIT,
	              IBV_QP_PKEY_INDEX | IBV_QP_PORT |
	                      (if_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)) &&
	       modify(end, &attr, IBV_QPS_RTR,
	              (~if_ud & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
	                      (if_rc & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER))) &&
	       modify(end, &attr, IBV_QPS_RTS,
	              IBV_QP_SQ_PSN | (if_rc & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
	                                        IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)));
}

static struct ibv_qp_attr choose_attributes(uint32_t psn)
{
	struct ibv_qp_attr attr = {
		.port_num = HW_PORT,
		.qkey = QKEY,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		                   IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_FLUSH_GLOBAL,
		.path_mtu = world.mtu,
		.ah_attr = { .is_global = 1, .port_num = HW_PORT },
		.sq_psn = psn,
		.rq_psn = psn,
		.retry_cnt = 7,
	};

	attr.timeout = 10 + below(2);
	attr.min_rnr_timer = 10 + below(5);
	attr.rnr_retry = !objects.is_kind && one_in(8) ? below(7) : 7;
	attr.max_rd_atomic = attr.max_dest_rd_atomic = 1 << below(5);
	return attr;
}

static void pair_connect(struct pair *pair)
{
	struct ibv_qp_attr attr = choose_attributes(pair->psn);

	pair->psn = psn_add(pair->psn, PSNS_PER_LIFE);
	pair->uses_fleeting_regions = one_in(3);
	pair->uses_multicast = pair->type == IBV_QPT_UD && one_in(3);
	pair->excuses = pair->hosts[0]->excuses | pair->hosts[1]->excuses;
	if (attr.rnr_retry != 7)
		pair->excuses |= EXCUSE(IBV_WC_RNR_RETRY_EXC_ERR) | 1U << IBV_WC_RETRY_EXC_ERR;
	for_each_end(end) {
		const struct cq *send_cq = end->sends.cq, *recv_cq = end->receives.cq;

		if (end->pair == pair &&
		    (send_cq->is_small || recv_cq->is_small || send_cq->is_broken ||
		     recv_cq->is_broken || (end->drv.srq && end->host->may_break_srq)))
			pair->excuses = ANY_EXCUSE;
	}
	for (unsigned side = 0; side < 2; side++) {
		struct end *end = pair->ends[side];

		end->first_work = work_count;
		if (pair->type == IBV_QPT_RC)
			end->next_message = work_count;
		end->is_started = end_start(end, attr);
		if (!end->is_started || host_has_stopped(end->host))
			pair->excuses = ANY_EXCUSE;
	}
}

void pair_reconnect(struct pair *pair)
{
	end_move(pair->ends[0], IBV_QPS_RESET);
	end_move(pair->ends[1], IBV_QPS_RESET);
	/* A fault's message to the peer has no PSN, so it would also hit the QP after its RESET. */
	world_run_for(world.net.delay_ns);
	pair_connect(pair);
}

static void pair_destroy(struct pair *pair)
{
	for (unsigned side = 0; side < 2; side++)
		if (pair->ends[side])
			end_destroy(pair->ends[side]);
}

void pair_rebuild(struct pair *pair, struct host *first, struct host *second)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC,
		                                  IBV_QPT_UD };

	pair_destroy(pair);
	*pair = (struct pair){ .type = ONE_OF(types), .hosts = { first, second } };
	pair->psn = one_in(2) ? PSN_MASK - below(40) : below(PSN_MASK);
	end_create(pair, 0);
	end_create(pair, 1);
	if (pair->ends[0] && pair->ends[1])
		pair_connect(pair);
}

void objects_destroy(void)
{
	for_each_pair(pair)
		pair_destroy(pair);
	for_each_host(host) {
		struct srq *srq = objects.srqs[host->index];

		for (size_t i = 0; i < CQS_PER_HOST; i++)
			cq_destroy(&objects.cqs[host->index][i]);
		if (!srq)
			continue;
		oracle_check_idle_srq(host, srq);
		require(!drv_srq_destroy(&srq->drv), "an SRQ is busy with no QP left");
		free(srq);
	}
	objects = (struct objects){ 0 };
}
