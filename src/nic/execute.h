/* What a request does to memory, once the responder has found it to be in sequence. */
#pragma once

#include "nic/qp.h"

/* One packet of a SEND or a WRITE. With no receive for it, returns HW_ERR_RX_NO_AVAIL_WQE. */
enum hw_error nic_execute_message(struct nic_qp *qp, const struct packet *packet,
                                  const void *payload);

/* Checks a READ, or carries out an atomic, and fills in what the response needs. */
enum hw_error nic_execute_read(struct nic_qp *qp, const struct packet *packet, const void *payload,
                               struct nic_read *read);

/* Finds the memory that a peer names. An empty range may name anything. */
enum hw_error nic_translate_remote(const struct nic_qp *qp, const struct hw_sge *range,
                                   uint32_t access, struct pinned *memory);

static inline bool nic_packet_needs_receive(const struct packet *packet)
{
	return packet->opcode == PACKET_SEND || (packet->flags & PACKET_IMMEDIATE);
}
