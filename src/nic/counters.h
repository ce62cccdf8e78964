/*
 * Counts a QP's traffic and errors for its port (see ib/port_counters.h). A packet counts as sent
 * if the port is up, whatever becomes of it, and as received once it reaches a QP.
 */
#pragma once

#include "nic/qp.h"

/* Returns the engine's record for the port with that key. */
struct port_counters *nic_port_counters(struct nic_engine *engine, uint32_t key);

static ALWAYS_INLINE void nic_count(const struct nic_qp *qp, enum port_counter counter)
{
	qp->counters->values[counter]++;
}

static ALWAYS_INLINE void nic_count_tx(struct port_counters *counters, uint32_t packets,
                                       uint32_t bytes)
{
	counters->values[COUNT_TX_PACKETS] += packets;
	counters->values[COUNT_TX_BYTES] += bytes;
}

static ALWAYS_INLINE void nic_count_rx(struct port_counters *counters, uint32_t packets,
                                       uint32_t bytes)
{
	counters->values[COUNT_RX_PACKETS] += packets;
	counters->values[COUNT_RX_BYTES] += bytes;
}

void nic_count_sent(const struct nic_qp *qp, const struct packet *packet);
void nic_count_received(const struct nic_qp *qp, const struct packet *packet, const void *payload);

/* Counts, at both ends, the packets that a direct placement has stood in for. */
void nic_count_placement(const struct nic_qp *qp, uint32_t peer_port_key, bool is_read,
                         uint32_t length);

/* A WR has failed with that error. */
void nic_count_send_error(const struct nic_qp *qp, enum hw_error error);
void nic_count_receive_error(const struct nic_qp *qp, enum hw_error error);
