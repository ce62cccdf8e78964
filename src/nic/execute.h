/* Carries out an incoming request on local memory, once the responder has checked its sequence. */
#pragma once

#include "nic/qp.h"

/*
 * Executes one packet of a SEND or WRITE. Returns HW_ERR_RX_NO_AVAIL_WQE if it needs a receive and
 * none is posted.
 */
enum hw_error nic_execute_message(struct nic_qp *qp, const struct packet *packet,
                                  const void *payload);

/* Checks a READ, or executes an atomic, ATOMIC WRITE or FLUSH. `read` describes the response. */
enum hw_error nic_execute_read(struct nic_qp *qp, const struct packet *packet, const void *payload,
                               struct nic_read *read);

/*
 * Translates the rkey and range of a request. The rkey of an empty range is not validated (IBA
 * C9-88).
 */
enum hw_error nic_translate_remote(const struct nic_qp *qp, uint32_t pd, const struct hw_sge *range,
                                   uint32_t access, struct pinned *memory);

/* The range to check for a FLUSH. For a whole region, the packet's range is ignored. */
struct hw_sge nic_flush_range(const struct nic_qp *qp, const struct packet *packet);

static inline bool nic_packet_needs_receive(const struct packet *packet)
{
	return packet->opcode == PACKET_SEND || (packet->flags & PACKET_IMMEDIATE);
}
