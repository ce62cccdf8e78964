/* CQs and QPs on the rig's hosts. They count what their handlers hear, and go with the test. */
#pragma once

#include "driver/qp.h"
#include "rig.h"

enum {
	QP_DEPTH = 128,
	CQ_ENTRIES = 64, /* the smallest that there is */
	QKEY = 0x1234,
};

struct cq {
	struct drv_cq drv;
	unsigned wakeups;
	unsigned errors;
	void (*on_wakeup)(struct cq *cq); /* optional */
};

struct qp {
	struct drv_qp drv;
	struct host *host;
	struct cq *send_cq;
	struct cq *recv_cq;
	struct qp *peer;
	struct drv_ah ah;        /* UD: to the peer */
	struct ibv_qp_attr attr; /* for qp_start(); a test may change it first */
	unsigned events;
	enum ibv_event_type last_event;
	void (*on_event)(struct qp *qp); /* optional */
};

struct cq *cq_create_on_engine(struct host *host, uint32_t entries, unsigned engine);

static inline struct cq *cq_create(struct host *host, uint32_t entries)
{
	return cq_create_on_engine(host, entries, 0);
}

/* Returns the driver's errno. Of the others, none may fail. */
int qp_try_create(struct host *host, struct drv_qp_init init, struct qp **qp);
struct qp *qp_create_on(struct host *host, enum ibv_qp_type type, struct cq *send_cq,
                        struct cq *recv_cq);
struct qp *qp_create(struct host *host, enum ibv_qp_type type); /* with two CQs of its own */

/* From then on, touching the QP is a segmentation fault. */
void qp_destroy(struct qp *qp);

/* While it is hidden, so is touching a live one. */
void qp_hide(struct qp *qp, bool hidden);

/* From RESET to RTS. With no peer it waits for ever, so its RC sends stay outstanding. */
struct qp *qp_start(struct qp *qp, struct qp *peer);

/* Starts it and its peer, which is a new QP on the remote host unless it has one. */
struct qp *qp_connect(struct qp *qp);

static inline struct qp *qp_connected(enum ibv_qp_type type)
{
	return qp_connect(qp_create(local, type));
}

static inline struct qp *qp_unanswered(void)
{
	return qp_start(qp_create(local, IBV_QPT_RC), NULL);
}

void qp_move(struct qp *qp, enum ibv_qp_state state);
enum ibv_qp_state qp_state(struct qp *qp);

/* What the device answers when asked for that QP: 0, or ENOENT. */
int qp_find_in_device(struct host *host, uint32_t qpn);

/* The device claims that the RC send at that PSN has failed, but tells the EQ nothing. */
void qp_forge_send_error(struct qp *qp, uint32_t psn, uint16_t vendor_error);
void qp_forge_send_cqe(struct qp *qp, struct hw_cqe_body body);
void qp_forge_fatal_event(struct qp *qp);

void endpoints_destroy(void);

/* For a test that needs a fresh rig more than once. */
void endpoints_start_over(void);
