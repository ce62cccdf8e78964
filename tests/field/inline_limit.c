/*
 * Asks for 220 bytes of inline data, and has no fallback. An adapter that allows about 100 refuses
 * the QP. After linux-rdma/perftest#139.
 */
#include "support/support.h"

int main(void)
{
	host_open();

	struct ibv_cq *cq = ibv_create_cq(host.context, 32, NULL, NULL, 0);
	struct ibv_qp *qp;

	require(cq);
	for (uint32_t wanted = 220;; wanted /= 2) {
		struct ibv_qp_init_attr attr = {
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { 16, 16, 1, 1, wanted },
			.qp_type = IBV_QPT_RC,
		};

		qp = ibv_create_qp(host.pd, &attr);
		if (qp || !IS_FIXED || errno != EINVAL || !wanted)
			break;
	}
	require(qp);
	require(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0);
	host_close();
	return 0;
}
