/* Turns packets and errors into the port's counts. See counters.h. */
#include "nic/counters.h"

#include "ib/grh.h"

struct port_counters *nic_port_counters(struct nic_engine *engine, uint32_t key)
{
	struct port_counter_table *table = engine->link->counter_table;
	struct port_counters *counters = table ? port_counters_find(table, key) : NULL;

	return counters ? counters : &engine->fallback_counters;
}

/* A datagram's payload begins with its network header, which is not data. */
static uint32_t data_bytes(const struct packet *packet)
{
	return packet->transport == PACKET_UD
	               ? packet->length - min_u32(packet->length, HW_GRH_BYTES)
	               : packet->length;
}

static uint32_t wire_packets(const struct packet *packet)
{
	return packet->transport == PACKET_UD ? 1 : psn_count(packet->length, packet->mtu_log2);
}

void nic_count_sent(const struct nic_qp *qp, const struct packet *packet)
{
	if (faults_are_on(qp->engine->faults) && nic_port_is_cut(qp)) {
		qp->counters->values[COUNT_TX_DISCARDS] += wire_packets(packet);
		return;
	}
	nic_count_tx(qp->counters, wire_packets(packet), data_bytes(packet));
	if (packet_is_multicast(packet))
		nic_count(qp, COUNT_TX_MULTICAST);
}

void nic_count_received(const struct nic_qp *qp, const struct packet *packet, const void *payload)
{
	if (packet->opcode == PACKET_ECHO)
		return;
	nic_count_rx(qp->counters, wire_packets(packet), data_bytes(packet));
	if (packet->transport != PACKET_UD || packet->length < HW_GRH_BYTES)
		return;

	struct gid destination = grh_destination(payload);

	if (gid_is_multicast(&destination))
		nic_count(qp, COUNT_RX_MULTICAST);
}

void nic_count_placement(const struct nic_qp *qp, uint32_t peer_port_key, bool is_read,
                         uint32_t length)
{
	struct port_counters *peer = nic_port_counters(qp->engine, peer_port_key);
	struct port_counters *source = is_read ? peer : qp->counters;
	struct port_counters *sink = is_read ? qp->counters : peer;
	uint32_t packets = psn_count(length, qp->mtu_log2);

	nic_count_tx(source, packets, length);
	nic_count_rx(sink, packets, length);
	/* The READ request, or the WRITE's ACK. */
	nic_count_tx(sink, 1, 0);
	nic_count_rx(source, 1, 0);
}

void nic_count_send_error(const struct nic_qp *qp, enum hw_error error)
{
	nic_count(qp, COUNT_SEND_ERRORS);
	if (error == HW_ERR_RX_REMOTE_ACCESS_NAK)
		nic_count(qp, COUNT_REMOTE_ACCESS_ERRORS);
	else if (error == HW_ERR_RX_INVALID_REQ_NAK)
		nic_count(qp, COUNT_REMOTE_INVALID_REQUESTS);
	else if (error == HW_ERR_TX_RETRY_LIMIT_EXCEEDED)
		nic_count(qp, COUNT_RETRIES_EXCEEDED);
	else if (error == HW_ERR_RX_RNR_NAK)
		nic_count(qp, COUNT_RNR_RETRIES_EXCEEDED);
}

void nic_count_receive_error(const struct nic_qp *qp, enum hw_error error)
{
	nic_count(qp, COUNT_RECEIVE_ERRORS);
	if (error == HW_ERR_RX_MSG_LEN_OVERFLOW)
		nic_count(qp, COUNT_RECEIVE_LENGTH_ERRORS);
}
