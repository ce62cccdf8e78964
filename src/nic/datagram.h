/*
 * The parts of the transport that only UD has: an address in each WQE, a 40-byte network header in
 * each receive, and Q_Keys.
 */
#pragma once

#include "nic/qp.h"

enum hw_error nic_datagram_check(const struct nic_qp *qp, const struct hw_address_vector *av,
                                 uint32_t length);

/* Addresses the packet and makes room in it for the header. Returns its path, or NULL. */
struct link_path *nic_datagram_address(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                       const struct hw_address_vector *av,
                                       const struct nic_sgl *data, struct packet *packet);

void nic_datagram_write_header(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                               const struct hw_address_vector *av, uint8_t header[HW_GRH_BYTES]);

void nic_datagram_receive(struct nic_qp *qp, const struct packet *packet, const uint8_t *payload);
