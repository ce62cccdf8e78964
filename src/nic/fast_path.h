/*
 * Lean handlers for the usual case: a small SEND or WRITE in one packet, on an RC QP whose peer is
 * on this host, with no fault rule, and its ACK.
 *
 * Each handler makes every check that the requester, responder or completer would. If one fails, or
 * anything else is unusual, the handler changes nothing and returns false. The general code then
 * does the work, so only that code reports errors.
 */
#pragma once

#include "nic/qp.h"

/* After a send doorbell. If WQEs are left, it schedules the QP and returns false. */
bool nic_fast_send(struct nic_qp *qp);

/* A request or an ACK has arrived for the QP, on the path `from`. */
bool nic_fast_receive(struct nic_qp *qp, const struct link_path *from, const struct packet *packet,
                      const void *payload);

/* The QP has a pending response. */
bool nic_fast_acknowledge(struct nic_qp *qp);

/* Sends the ACKs and publishes the CQEs of packets that have arrived. If false, a run must follow.
 */
bool nic_fast_finish(struct nic_engine *engine);
