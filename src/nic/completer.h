/* The completer finishes send WQEs: by the peer's responses, by its silence, or by an error. */
#pragma once

#include "nic/qp.h"

/* RC: a response or an echo has arrived. */
void nic_completer_receive(struct nic_qp *qp, const struct packet *packet, const void *payload);

/* RC: a packet has gone out. Makes sure that the retry timer runs. */
void nic_completer_start_timer(struct nic_qp *qp);
void nic_completer_on_timer(struct timer *timer);

/* How long silence must last to cost a retry. The wait for a peer that is gone can be scaled. */
uint64_t nic_completer_timeout_ns(const struct nic_qp *qp, bool peer_is_gone);

/* RC: writes one CQE for all that is done, if a signaled WQE is among it. */
void nic_completer_report(struct nic_qp *qp);

/* RC: the oldest WQE, which was the next too, has been placed directly. */
void nic_completer_finish_placed(struct nic_qp *qp, const struct hw_send_wqe *wqe);

/* Where the answer to the oldest READ or atomic goes. */
struct nic_sgl nic_completer_response_buffer(const struct nic_qp *qp);

/* UC and UD: the oldest WQE is done, since its last packet has gone. */
void nic_completer_finish_unreliable(struct nic_qp *qp, const struct hw_send_wqe *wqe);

/* Fails the oldest WQE, in the name of the QP's queue with that subtype and is-SQ bit. */
void nic_completer_fail(struct nic_qp *qp, uint32_t queue, enum hw_error error);
