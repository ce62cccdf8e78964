/* Programs with much to show on explore's page. The argument picks one. */
#include <string.h>
#include <unistd.h>

#include "../../examples/common.h"

static struct pair pair;
static int *volatile nowhere;

/* After the error it takes far more steps than a timeline's ring holds, and then crashes. */
static int go_on_for_long(void)
{
	struct ibv_wc wc;

	for (int round = 0; round < 200; round++) {
		if (!pair_exchange(&pair))
			continue;
		for (uint64_t id = 1; id <= 5000; id++) {
			if (post_send(&pair.host, pair.sender, id) ||
			    next_completion(&pair.host, &wc))
				return 1;
		}
		return *nowhere;
	}
	return 0;
}

/* It waits for a receive of an SRQ, although the send that would fill it has failed. */
static int wait_on_srq(void)
{
	struct host *host = &pair.host;
	struct ibv_srq *srq =
		ibv_create_srq(host->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	struct ibv_qp_init_attr attr = { .send_cq = host->cq,
		                         .recv_cq = host->cq,
		                         .srq = srq,
		                         .cap = { 4, 0, 1 },
		                         .qp_type = IBV_QPT_RC,
		                         .sq_sig_all = 1 };
	struct ibv_qp *qp = srq ? ibv_create_qp(host->pd, &attr) : NULL;
	struct ibv_sge sge = { (uintptr_t)host->messages[1], MESSAGE_SIZE, host->mr->lkey };
	struct ibv_recv_wr *bad;
	struct ibv_wc wc;

	if (!qp || connect_qp(qp, qp->qp_num, host->gid))
		return 1;
	for (uint64_t id = 1; id <= 2; id++) {
		if (ibv_post_srq_recv(
			    srq,
			    &(struct ibv_recv_wr){ .wr_id = id, .sg_list = &sge, .num_sge = 1 },
			    &bad) ||
		    post_send(host, qp, 10 + id) || next_completion(host, &wc) ||
		    next_completion(host, &wc))
			return 1;
	}
	return 0;
}

#define TEN(each, tens)                                                                     \
	each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) each(tens##5) \
		each(tens##6) each(tens##7) each(tens##8) each(tens##9)
#define FIFTY(each, prefix)  \
	TEN(each, prefix##0) \
	TEN(each, prefix##1) TEN(each, prefix##2) TEN(each, prefix##3) TEN(each, prefix##4)

#define DEFINE_CRASH(name)                               \
	__attribute__((noinline)) static void name(void) \
	{                                                \
		if (pair_exchange(&pair))                \
			*nowhere = 1;                    \
	}
#define CALL(name) name();
#define CREATE_AND_DESTROY(unused) use_pd(ibv_alloc_pd(pair.host.context));

FIFTY(DEFINE_CRASH, crash_)

__attribute__((noinline)) static void use_pd(struct ibv_pd *pd)
{
	if (!pd || ibv_dealloc_pd(pd))
		_exit(1);
}

/* Fifty functions that crash after an error, and a few hundred other call sites. */
static int crash_in_many_places(void)
{
	for (int round = 0; round < 3; round++) {
		FIFTY(CALL, crash_)
		FIFTY(CREATE_AND_DESTROY, a)
		FIFTY(CREATE_AND_DESTROY, b)
		FIFTY(CREATE_AND_DESTROY, c)
		FIFTY(CREATE_AND_DESTROY, d)
	}
	return 0;
}

int main(int argc, char **argv)
{
	if (argc < 2 || pair_open(&pair))
		return 1;
	if (strcmp(argv[1], "long") == 0)
		return go_on_for_long();
	return strcmp(argv[1], "srq") == 0 ? wait_on_srq() : crash_in_many_places();
}
