/*
 * The completer finishes send WQEs when the peer responds, when the transport timer expires, or
 * when an error occurs (IBA 9.7.6).
 */
#pragma once

#include "nic/qp.h"

#define REQUEST_QUEUE (HW_CQE_IS_SQ | HW_SQ_REQUESTS)

/*
 * RC: handles a response, or an echo. An echo answers a probe, which is our own packet and no part
 * of RoCE: after a timeout it asks a peer on this host whether packets were really lost.
 */
void nic_completer_receive(struct nic_qp *qp, const struct packet *packet, const void *payload);

/* RC: starts the transport timer after a packet is sent, unless the timer is running. */
void nic_completer_start_timer(struct nic_qp *qp);
void nic_completer_on_timer(struct timer *timer);

/*
 * The local ACK timeout, 4.096 us times 2 to the power of the QP's `timeout` (IBA 9.7.6.1.3). If
 * the peer is known to be gone, the run's time scale applies.
 */
uint64_t nic_completer_timeout_ns(const struct nic_qp *qp, bool peer_is_gone);

/* RC: writes one CQE for all the finished WQEs, if any of them is signaled. */
void nic_completer_report(struct nic_qp *qp);

/*
 * RC: that many more bytes of the oldest WQE were just copied straight to or from the peer's
 * memory, with no packet (see direct.h).
 */
void nic_completer_accept_placed(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t length);

/* The buffers for the response to the oldest READ or atomic. */
struct nic_sgl nic_completer_response_buffer(const struct nic_qp *qp);

/* UC and UD: finishes the oldest WQE, whose last packet has been sent. */
void nic_completer_finish_unreliable(struct nic_qp *qp, const struct hw_send_wqe *wqe);

/*
 * Fails the oldest WQE, or with HW_SQ_MEMORY the next bind or invalidate. `queue` says which of the
 * QP's hardware queues failed: an enum hw_subtype (see hw/wqe.h), with HW_CQE_IS_SQ for an SQ.
 */
void nic_completer_fail(struct nic_qp *qp, uint32_t queue, enum hw_error error);
