/*
 * Posts a chain of WRs while a rule counts calls. The rule may fail the post at its first WR or in
 * mid-chain. Each returns 0, or an errno with `*bad_wr` set.
 */
#pragma once

#include "driver/qp.h"
#include "driver/srq.h"

int chain_post_send(struct drv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int chain_post_recv(struct drv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int chain_post_srq_recv(struct drv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
