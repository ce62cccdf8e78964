/* One worker: an RC connection to each other, made anew whenever it breaks. */
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "storm.h"

enum {
	WORDS = 5000, /* more than one packet of a ring holds */
	SENDS_PER_ROUND = 3,
	EXPOSED_BYTES = WORDS * 8,
	POISON = 0xa5,
	LISTED_QPS = 1024, /* the stats file lists this many destroyed QPs, and sums the rest */
};

struct buffers {
	uint64_t out[WORDS], in[WORDS], read_back[WORDS];
};

struct connection {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct buffers *buffers;
	/* What the peer WRITEs and READs. Once it is poisoned, the device must not touch it. */
	uint8_t *exposed;
	struct ibv_mr *exposed_mr;
	bool is_poisoned;
	uint32_t epoch;
	bool is_connected, is_broken;
	uint64_t posted[2], completed[2]; /* sends, then receives */
	double due;                       /* for the sends that are outstanding */
};

static struct board *board;
static int me;
static struct ibv_pd *pd;
static bool is_dead;
static struct connection connections[WORKERS];

static _Atomic uint32_t *epoch_with(int peer)
{
	return me < peer ? &board->epochs[me][peer] : &board->epochs[peer][me];
}

static uint64_t stamp(const struct connection *c, int from, uint64_t round)
{
	return (uint64_t)c->epoch << 40 ^ (uint64_t)from << 35 ^ round << 13;
}

static uint32_t words_in(uint64_t round)
{
	return round % 4 ? 1 + round % 64 : 1 + round * 2654435761U % WORDS;
}

static void check(const uint64_t *words, uint64_t stamp, uint64_t round)
{
	for (uint32_t i = 0; i < words_in(round); i++)
		if (words[i] != stamp + i)
			errx(1, "worker %d sees wrong data", me);
	board->checked[me]++;
}

/* Only a device that has died may refuse anything. */
static bool goes_on(bool has_succeeded, const char *what)
{
	if (!has_succeeded && errno != EIO)
		err(1, "worker %d: %s", me, what);
	is_dead |= !has_succeeded;
	return !is_dead;
}

static void post_receive(struct connection *c)
{
	struct ibv_sge sge = { (uintptr_t)c->buffers->in, sizeof(c->buffers->in), c->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = c->posted[1] * 2 + 1, .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad;

	errno = ibv_post_recv(c->qp, &wr, &bad);
	c->posted[1] += errno == 0;
	goes_on(errno == 0, "posting a receive");
}

static void post_round(struct connection *c, const struct offer *theirs)
{
	static const enum ibv_wr_opcode opcodes[SENDS_PER_ROUND] = { IBV_WR_RDMA_WRITE,
		                                                     IBV_WR_RDMA_READ,
		                                                     IBV_WR_SEND };
	uint64_t round = c->posted[0] / SENDS_PER_ROUND;
	struct ibv_send_wr wr = { .num_sge = 1, .wr.rdma = { theirs->address, theirs->rkey } };
	struct ibv_send_wr *bad;

	for (uint32_t i = 0; i < words_in(round); i++)
		c->buffers->out[i] = stamp(c, me, round) + i;
	c->due = seconds() + TIMEOUT_S;
	for (int i = 0; i < SENDS_PER_ROUND && !is_dead; i++) {
		void *words =
			opcodes[i] == IBV_WR_RDMA_READ ? c->buffers->read_back : c->buffers->out;

		wr.sg_list =
			&(struct ibv_sge){ (uintptr_t)words, words_in(round) * 8, c->mr->lkey };
		wr.wr_id = c->posted[0] * 2;
		wr.opcode = opcodes[i];
		errno = ibv_post_send(c->qp, &wr, &bad);
		c->posted[0] += errno == 0;
		goes_on(errno == 0, "posting a send");
	}
}

static void poll_all(struct connection *c, int peer)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(c->cq, 1, &wc) == 1) {
		int queue = (int)(wc.wr_id % 2);
		uint64_t number = c->completed[queue]++;

		if (wc.wr_id / 2 != number || number >= c->posted[queue])
			errx(1, "worker %d gets a completion twice, or out of turn", me);
		if (wc.status != IBV_WC_SUCCESS) {
			c->is_broken = true;
			board->failed++;
		} else if (queue == 1) {
			check(c->buffers->in, stamp(c, peer, number), number);
		} else if (wc.opcode == IBV_WC_RDMA_READ) {
			number /= SENDS_PER_ROUND;
			check(c->buffers->read_back, stamp(c, me, number), number);
		}
	}
	if (c->completed[0] < c->posted[0] && seconds() > c->due)
		errx(1, "worker %d has waited too long for worker %d", me, peer);
}

/* Under traffic, some connections map new pages over the region, and some deregister it. */
static void withdraw_exposed(struct connection *c, int peer)
{
	uint32_t choice = (c->epoch + (uint32_t)(me * 3 + peer)) % 8;

	if (c->is_poisoned || choice > 1 || c->completed[1] < 2)
		return;
	if (choice == 0 && mmap(c->exposed, EXPOSED_BYTES, PROT_READ | PROT_WRITE,
	                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != c->exposed)
		err(1, "worker %d: mapping over a region", me);
	if (choice == 1) {
		if (ibv_dereg_mr(c->exposed_mr))
			errx(1, "worker %d cannot deregister", me);
		c->exposed_mr = NULL;
	}
	memset(c->exposed, POISON, EXPOSED_BYTES);
	c->is_poisoned = true;
	++*(choice == 0 ? &board->released : &board->deregistered);
}

static void check_poison(const struct connection *c)
{
	if (c->is_poisoned &&
	    (c->exposed[0] != POISON || memcmp(c->exposed, c->exposed + 1, EXPOSED_BYTES - 1) != 0))
		errx(1, "worker %d: a WRITE has landed in memory that is not registered", me);
}

static void take_down(struct connection *c, int peer)
{
	if (c->qp && c->qp->state != IBV_QPS_RESET) {
		errno = ibv_modify_qp(c->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
		                      IBV_QP_STATE);
		goes_on(errno == 0, "stopping a QP");
	}
	for (double due = seconds() + TIMEOUT_S;
	     c->completed[0] < c->posted[0] || c->completed[1] < c->posted[1]; poll_all(c, peer))
		if (seconds() > due)
			errx(1, "worker %d has lost a WR", me);
	if ((c->qp && ibv_destroy_qp(c->qp)) || (c->cq && ibv_destroy_cq(c->cq)) ||
	    (c->mr && ibv_dereg_mr(c->mr)) || (c->exposed_mr && ibv_dereg_mr(c->exposed_mr)))
		errx(1, "worker %d cannot destroy something", me);
	check_poison(c);
	*c = (struct connection){ .buffers = c->buffers, .exposed = c->exposed };
}

static void set_up(struct connection *c, struct offer *ours, uint32_t epoch)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	struct ibv_qp_init_attr init = { .cap = { SENDS_PER_ROUND, 1, 1, 1 },
		                         .qp_type = IBV_QPT_RC,
		                         .sq_sig_all = 1 };

	c->epoch = epoch;
	c->mr = ibv_reg_mr(pd, c->buffers, sizeof(*c->buffers), IBV_ACCESS_LOCAL_WRITE);
	c->exposed_mr = c->mr ? ibv_reg_mr(pd, c->exposed, EXPOSED_BYTES, access) : NULL;
	if (!goes_on(c->exposed_mr, "registering"))
		return;
	init.send_cq = init.recv_cq = c->cq = ibv_create_cq(pd->context, 8, NULL, NULL, 0);
	if (!goes_on(c->cq, "creating a CQ"))
		return;
	c->qp = ibv_create_qp(pd, &init);
	if (!goes_on(c->qp, "creating a QP"))
		return;
	ours->qpn = c->qp->qp_num;
	ours->rkey = c->exposed_mr->rkey;
	ours->address = (uintptr_t)c->exposed;
	ours->epoch = epoch;
}

static void connect_to(struct connection *c, const struct offer *theirs)
{
	static const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};
	/* QP numbers are reused, so only the PSN tells a new QP from an old one. */
	uint32_t psn = c->epoch * 0x9e3779 % (1 << 24);
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.ah_attr = { .is_global = 1,
		             .port_num = 1,
		             .grh.dgid.raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } },
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = theirs->qpn,
		.rq_psn = psn,
		.sq_psn = psn,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 18,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (int step = 0; step < 3 && !is_dead; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		errno = ibv_modify_qp(c->qp, &attr, IBV_QP_STATE | masks[step]);
		/* A fault may move the QP to ERR between two steps. */
		c->is_broken |= errno == EINVAL;
		goes_on(errno == 0 || errno == EINVAL, "connecting");
	}
	c->is_connected = true;
}

static void serve(struct connection *c, int peer)
{
	const struct offer *theirs = &board->offers[peer][me];
	uint32_t epoch = c->epoch;

	if (c->is_broken)
		atomic_compare_exchange_strong(epoch_with(peer), &epoch, epoch + 1);
	epoch = *epoch_with(peer);
	if (epoch != c->epoch) {
		take_down(c, peer);
		set_up(c, &board->offers[me][peer], epoch);
	} else if (!c->is_connected && theirs->epoch == epoch) {
		connect_to(c, theirs);
	} else if (c->is_connected) {
		if (c->completed[1] == c->posted[1])
			post_receive(c);
		if (c->completed[0] == c->posted[0])
			post_round(c, theirs);
		poll_all(c, peer);
		check_poison(c);
		withdraw_exposed(c, peer);
	}
}

static void take_events(void)
{
	struct ibv_async_event event;

	while (ibv_get_async_event(pd->context, &event) == 0) {
		is_dead |= event.event_type == IBV_EVENT_DEVICE_FATAL;
		ibv_ack_async_event(&event);
	}
}

/* The storm would take a quarter of an hour to fill the list, which would look like a leak. */
static void fill_stats_file(int peer)
{
	for (int i = 0; i < LISTED_QPS && !is_dead; i++) {
		set_up(&connections[peer], &(struct offer){ 0 }, 0);
		take_down(&connections[peer], peer);
	}
}

int work(struct board *shared, int index)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;

	board = shared;
	me = index;
	pd = context ? ibv_alloc_pd(context) : NULL;
	if (!goes_on(pd, "starting") || fcntl(context->async_fd, F_SETFL, O_NONBLOCK))
		return 0;
	for (int peer = 0; peer < WORKERS; peer++) {
		connections[peer].buffers = calloc(1, sizeof(struct buffers));
		connections[peer].exposed = mmap(NULL, EXPOSED_BYTES, PROT_READ | PROT_WRITE,
		                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		++*epoch_with(peer);
	}
	if (me < LONG_LIVED)
		fill_stats_file(me);
	for (; !is_dead && !board->is_over; usleep(10000)) {
		for (int peer = 0; peer < WORKERS && !is_dead; peer++)
			if (peer != me)
				serve(&connections[peer], peer);
		take_events();
	}
	for (int peer = 0; peer < WORKERS; peer++)
		take_down(&connections[peer], peer);
	return ibv_dealloc_pd(pd) || ibv_close_device(context);
}
