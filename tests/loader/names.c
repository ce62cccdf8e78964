/* Prints what the stateless functions return, to compare ours with the real library's. */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

/* Values up to `last`, which every release knows, and two that none does. */
#define PRINT_NAMES(function, last)                           \
	for (int i = -1; i <= (int)(last); i++)               \
		printf(#function " %d %s\n", i, function(i)); \
	printf(#function " 1000 %s\n", function(1000))

int main(void)
{
	PRINT_NAMES(ibv_wc_status_str, IBV_WC_TM_RNDV_INCOMPLETE);
	PRINT_NAMES(ibv_event_type_str, IBV_EVENT_WQ_FATAL);
	PRINT_NAMES(ibv_port_state_str, IBV_PORT_ACTIVE_DEFER);
	PRINT_NAMES(ibv_node_type_str, IBV_NODE_UNSPECIFIED);
	PRINT_NAMES(rdma_event_str, RDMA_CM_EVENT_TIMEWAIT_EXIT);

	for (int rate = -1; rate <= IBV_RATE_1200_GBPS + 1; rate++) {
		int mult = ibv_rate_to_mult(rate);
		int mbps = ibv_rate_to_mbps(rate);

		printf("rate %d: %d %d, back: %d %d, inexact: %d\n", rate, mult, mbps,
		       mult_to_ibv_rate(mult), mbps_to_ibv_rate(mbps), mbps_to_ibv_rate(mbps + 1));
	}
	return 0;
}
