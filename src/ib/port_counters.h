/*
 * What a device counts for a port. Each of its engines has a table of its own, with a record for
 * each port, and adds to it under its lock. A reader sums the records of all tables.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum port_counter {
	/* Packets are MTU-sized, as on a wire. Bytes are those of their payloads. */
	COUNT_TX_PACKETS,
	COUNT_TX_BYTES,
	COUNT_RX_PACKETS,
	COUNT_RX_BYTES,
	COUNT_TX_MULTICAST, /* packets, which are among the above too */
	COUNT_RX_MULTICAST,
	COUNT_TX_DISCARDS,
	COUNT_RX_MALFORMED,
	COUNT_RX_BAD_ICRC,
	COUNT_RX_BAD_PKEY,
	COUNT_LINK_DOWNED,
	/* The responder's. */
	COUNT_NO_RECEIVE,
	COUNT_OUT_OF_SEQUENCE,
	COUNT_DUPLICATE_REQUESTS,
	COUNT_RECEIVE_ERRORS,
	COUNT_RECEIVE_LENGTH_ERRORS,
	COUNT_ACCESS_NAKS_SENT,
	/* The requester's. */
	COUNT_RNR_NAKS,
	COUNT_SEQUENCE_NAKS,
	COUNT_IMPLIED_NAKS,
	COUNT_ACK_TIMEOUTS,
	COUNT_SEND_ERRORS,
	COUNT_REMOTE_ACCESS_ERRORS,
	COUNT_REMOTE_INVALID_REQUESTS,
	COUNT_RETRIES_EXCEEDED,
	COUNT_RNR_RETRIES_EXCEEDED,
	PORT_COUNTER_COUNT,
};

/* A table fills 4 KiB. */
enum {
	PORT_RECORD_VALUES = 31,
	PORT_RECORDS_PER_TABLE = 16,
};

struct port_counters {
	uint64_t key; /* see port_key(); 0 if the record is free */
	uint64_t values[PORT_RECORD_VALUES];
};

_Static_assert((int)PORT_COUNTER_COUNT <= PORT_RECORD_VALUES, "a record holds every counter");

/* It also has records for the ports of other devices, into which its engine places directly. */
struct port_counter_table {
	struct port_counters records[PORT_RECORDS_PER_TABLE];
};

/* Names a port in every process. An empty name stands for every device, and port 0 for every port.
 */
uint32_t port_key(const char *device, unsigned port);

/* Finds the key's record, or takes a free one. Returns NULL if the table is full, or for 0. */
struct port_counters *port_counters_find(struct port_counter_table *table, uint32_t key);
