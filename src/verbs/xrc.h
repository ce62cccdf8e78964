/*
 * XRC domains and their receive QPs. The program holds handles to both. Each open of the same file
 * gives a handle to the same domain, in any context of the device, and ibv_open_qp() gives another
 * handle to a receive QP. A domain or QP is destroyed with its last handle.
 */
#pragma once

#include "driver/xrc.h"
#include "runtime/xrc_file.h"
#include "verbs/objects.h"

struct xrc_domain {
	struct drv_xrcd drv;
	/* The lock of the process's list of domains guards these. */
	struct list link;
	unsigned handle_count;
	bool has_file;
	struct xrc_file file;

	pthread_mutex_t lock; /* guards the list, and each QP's handles; never held in the driver */
	struct list qps;
};

struct sn_xrcd {
	struct sn_object object;
	struct ibv_xrcd ibv;
	struct xrc_domain *domain;
	atomic_uint users; /* the SRQs and QP handles that were made through this handle */
};

static inline struct sn_xrcd *xrcd_of(struct ibv_xrcd *ibv)
{
	return container_of(ibv, struct sn_xrcd, ibv);
}

/* Returns 0, or the errno for a verb that was given this domain, which may be NULL. */
int xrcd_check(struct ibv_xrcd *xrcd, const struct ibv_context *context);

struct ibv_qp *xrc_create_receive_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);

/* Whether the QP would outlive this handle. */
bool xrc_qp_has_other_handles(const struct sn_qp *handle);
