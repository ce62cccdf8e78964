/* RC QPs on one CQ, each connected to itself. A verb that fails ends the program. */
#pragma once

#include <infiniband/verbs.h>

struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp **qps;
	int qp_count;
};

/* Each QP has room for `depth` receives and one send, and the CQ for all of them. */
void rig_open(struct rig *rig, int qp_count, int depth);
void rig_close(struct rig *rig);
/* Ends the program if a verb returned an error number. */
void rig_check(int error, const char *verb);
