/*
 * The fast path handles the usual case: a small SEND or WRITE in one packet, and its ACK. It needs
 * an RC QP whose peer is on this host, and no fault rule.
 *
 * Each handler makes every check that the requester, responder or completer would. If one fails, or
 * anything else is unusual, the handler returns false. The general code then does the work, so only
 * that code reports errors. It uses any receive that the handler has already taken.
 */
#pragma once

#include "nic/qp.h"

/* After a send doorbell. If WQEs are left, it schedules the QP and returns false. */
bool nic_fast_send(struct nic_qp *qp);

/* A request or an ACK has arrived for the QP, on the path `from`. */
bool nic_fast_receive(struct nic_qp *qp, const struct link_path *from, const struct packet *packet,
                      const void *payload);

/* Sends the QP's pending response, if that is only an ACK. Returns whether it did. */
bool nic_fast_acknowledge(struct nic_qp *qp);

/* Sends the pending ACKs, and publishes the CQEs. Returns false if a run must follow. */
bool nic_fast_finish(struct nic_engine *engine);
