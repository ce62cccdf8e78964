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
	/* An XRC SRQ has these. */
	struct ibv_xrcd *xrcd;
	struct ibv_cq *cq;

	struct drv_srq drv;
};

/* A QP's address and port, as the program gave them. */
struct given_address {
	struct ibv_ah_attr address; /* the QP's modify lock guards it */
	_Atomic uint8_t port;
};

struct sn_qp {
	struct sn_object object;
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	void *room_for_newer_ops[8]; /* NULL: ibv_qp_ex grows in newer headers */
	struct batch batch;
	struct given_address given;
	atomic_bool has_ignored_inline;
	struct drv_qp drv;

	/* A handle to an XRC receive QP has these, and its `drv` only refuses posts; see xrc.h. */
	struct drv_qp *shared;
	struct given_address *shared_given;
	struct ibv_xrcd *xrcd;
	struct list handle_link;
};

/* The QP on which a control verb acts: its own, or the XRC receive QP that several handles share.
 */
static inline struct drv_qp *controlled_qp(struct sn_qp *qp)
{
	return qp->shared ? qp->shared : &qp->drv;
}

static inline struct given_address *given_address_of(struct sn_qp *qp)
{
	return qp->shared ? qp->shared_given : &qp->given;
}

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
