/*
 * Only a connected QP has a destructor. When connecting fails, the CQ's destructor gets EBUSY and
 * panics. After jonhoo/rust-ibverbs#14.
 */
#include "support/support.h"

static void drop_cq(struct ibv_cq *cq)
{
	if (ibv_destroy_cq(cq) == EBUSY) {
		(void)fputs("panic: the CQ is busy\n", stderr);
		abort();
	}
}

static int run_session(void)
{
	struct ibv_cq *cq = ibv_create_cq(host.context, 16, NULL, NULL, 0);

	require(cq);

	struct ibv_qp *qp = create_qp(cq, cq, 8);
	int error = connect_qp(qp, (struct address){ .gid = host.gid, .qpn = qp->qp_num });

	if (!error || IS_FIXED)
		require(ibv_destroy_qp(qp) == 0);
	drop_cq(cq);
	return error;
}

int main(void)
{
	host_open();
	require(run_session() == 0);
	host_close();
	return 0;
}
