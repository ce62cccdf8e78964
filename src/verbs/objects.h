/* The objects that programs hold. Each contains libibverbs' public struct and the driver's. */
#pragma once

#include "driver/qp.h"
#include "driver/srq.h"
#include "verbs/context.h"
#include "verbs/cq_ex.h"
#include "verbs/qp_ex.h"

struct sn_pd {
	struct sn_object object;
	struct ibv_pd ibv;
	struct drv_pd drv;
	struct ibv_pd *child_replacement; /* replaces it in a forked child; see inherited.h */
	/* A parent domain may have these. */
	struct sn_td *td;
	struct drv_allocator allocator;
};

struct sn_dm {
	struct sn_object object;
	struct ibv_dm ibv;
	uint64_t room_for_handle; /* 0: ibv_dm grows in newer headers */
	struct drv_dm drv;
};

struct sn_cq {
	struct sn_object object;
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct poll_state poll_state;
	struct drv_cq drv;
	struct event_counter completions; /* on its channel */
};

struct sn_srq {
	struct sn_object object;
	struct ibv_srq ibv;
	struct drv_srq drv;
};

struct sn_qp {
	struct sn_object object;
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	void *room_for_newer_ops[8]; /* NULL: ibv_qp_ex grows in newer headers */
	struct batch batch;
	struct ibv_ah_attr address; /* as the program gave it; the context's lock guards it */
	_Atomic uint8_t port;
	atomic_bool has_ignored_inline;
	struct drv_qp drv;
};

static inline struct sn_pd *pd_of(struct ibv_pd *ibv)
{
	return container_of(ibv, struct sn_pd, ibv);
}

static inline struct sn_dm *dm_of(struct ibv_dm *ibv)
{
	return container_of(ibv, struct sn_dm, ibv);
}

static inline struct sn_cq *cq_of(struct ibv_cq *ibv)
{
	return container_of(ibv, struct sn_cq, ibv);
}

static inline struct sn_srq *srq_of(struct ibv_srq *ibv)
{
	return container_of(ibv, struct sn_srq, ibv);
}

static inline struct sn_qp *qp_of(struct ibv_qp *ibv)
{
	return container_of(ibv, struct sn_qp, ibv);
}
