/* RC QPs on one CQ, each connected to itself. A verb that fails ends the program. */
#pragma once

#include <infiniband/verbs.h>

struct rig {
	/* These two may be set before it is opened. */
	int device;
	int least_cq_entries;

	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp **qps;
	int qp_count;
	union ibv_gid gid;
};

/* Each QP has room for `depth` receives and one send, and the CQ for all of them. */
void rig_open(struct rig *rig, int qp_count, int depth);
void rig_close(struct rig *rig);
/* Ends the program if a verb returned an error number. */
void rig_check(int error, const char *verb);
void *rig_created(void *object, const char *call);

struct ibv_qp *rig_create_qp(const struct rig *rig, struct ibv_cq *cq, int sends, int receives);
void rig_connect(const struct rig *rig, struct ibv_qp *qp, uint32_t peer_qpn);

/* The messages are empty, and each completion must be a success. */
void rig_post_receive(struct ibv_qp *qp);
void rig_post_send(struct ibv_qp *qp);
void rig_await(struct ibv_cq *cq, int count);
/* A QP that has carried traffic could cost more than one that never has. */
void rig_use_each_qp(const struct rig *rig);

enum {
	RIG_PAIR_DEPTH = 16
};

/* A sender and a receiver of 8-byte messages, each with a CQ and a buffer of its own. */
struct rig_pair {
	struct rig_end {
		struct ibv_cq *cq;
		struct ibv_qp *qp;
		struct ibv_sge sge;
		_Alignas(128) char buffer[64];
	} ends[2];
	struct ibv_send_wr send;
	struct ibv_recv_wr receive;
};

/* The type is RC or UD. */
void rig_pair_open(struct rig_pair *pair, const struct rig *from, const struct rig *to,
                   enum ibv_qp_type type);
/* Posts up to RIG_PAIR_DEPTH receives and sends, and polls until all have completed. */
void rig_pair_exchange(struct rig_pair *pair, int count);
