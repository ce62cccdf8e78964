/* Shows the port counters under the names that Linux and its mlx5 driver give them. */
#include "fabric/sysfs_counters.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "fabric/counter_file.h"
#include "fabric/folder.h"
#include "os/file_lock.h"
#include "os/streams.h"
#include "util/base.h"

enum {
	/* Ethernet, IPv4, UDP, the BTH and the ICRC. */
	PACKET_OVERHEAD_BYTES = 14 + 20 + 8 + 12 + 4,
	WORD_BYTES = 4,

	/* These are computed from the device's counters. */
	TX_WORDS = PORT_COUNTER_COUNT,
	RX_WORDS,
	TX_UNICAST,
	RX_UNICAST,
	RX_ERRORS,
	ALWAYS_ZERO, /* it counts something that cannot happen to this device */
};

static const struct counter_name {
	const char *folder;
	const char *name;
	unsigned source; /* an enum port_counter, or one of the above */
} names[] = {
	{ "counters", "port_xmit_data", TX_WORDS },
	{ "counters", "port_rcv_data", RX_WORDS },
	{ "counters", "port_xmit_packets", COUNT_TX_PACKETS },
	{ "counters", "port_rcv_packets", COUNT_RX_PACKETS },
	{ "counters", "unicast_xmit_packets", TX_UNICAST },
	{ "counters", "unicast_rcv_packets", RX_UNICAST },
	{ "counters", "multicast_xmit_packets", COUNT_TX_MULTICAST },
	{ "counters", "multicast_rcv_packets", COUNT_RX_MULTICAST },
	{ "counters", "port_xmit_discards", COUNT_TX_DISCARDS },
	{ "counters", "port_rcv_errors", RX_ERRORS },
	{ "counters", "port_rcv_constraint_errors", COUNT_RX_BAD_PKEY },
	{ "counters", "link_downed", COUNT_LINK_DOWNED },
	{ "counters", "symbol_error", ALWAYS_ZERO },
	{ "counters", "link_error_recovery", ALWAYS_ZERO },
	{ "counters", "local_link_integrity_errors", ALWAYS_ZERO },
	{ "counters", "excessive_buffer_overrun_errors", ALWAYS_ZERO },
	{ "counters", "port_rcv_remote_physical_errors", ALWAYS_ZERO },
	{ "counters", "port_rcv_switch_relay_errors", ALWAYS_ZERO },
	{ "counters", "port_xmit_constraint_errors", ALWAYS_ZERO },
	{ "counters", "port_xmit_wait", ALWAYS_ZERO },
	{ "counters", "VL15_dropped", ALWAYS_ZERO },
	{ "hw_counters", "out_of_buffer", COUNT_NO_RECEIVE },
	{ "hw_counters", "out_of_sequence", COUNT_OUT_OF_SEQUENCE },
	{ "hw_counters", "duplicate_request", COUNT_DUPLICATE_REQUESTS },
	{ "hw_counters", "resp_cqe_error", COUNT_RECEIVE_ERRORS },
	{ "hw_counters", "resp_local_length_error", COUNT_RECEIVE_LENGTH_ERRORS },
	{ "hw_counters", "resp_remote_access_errors", COUNT_ACCESS_NAKS_SENT },
	{ "hw_counters", "rnr_nak_retry_err", COUNT_RNR_NAKS },
	{ "hw_counters", "packet_seq_err", COUNT_SEQUENCE_NAKS },
	{ "hw_counters", "implied_nak_seq_err", COUNT_IMPLIED_NAKS },
	{ "hw_counters", "local_ack_timeout_err", COUNT_ACK_TIMEOUTS },
	{ "hw_counters", "req_cqe_error", COUNT_SEND_ERRORS },
	{ "hw_counters", "req_remote_access_errors", COUNT_REMOTE_ACCESS_ERRORS },
	{ "hw_counters", "req_remote_invalid_request", COUNT_REMOTE_INVALID_REQUESTS },
	{ "hw_counters", "req_transport_retries_exceeded", COUNT_RETRIES_EXCEEDED },
	{ "hw_counters", "req_rnr_retries_exceeded", COUNT_RNR_RETRIES_EXCEEDED },
	{ "hw_counters", "rx_icrc_encapsulated", COUNT_RX_BAD_ICRC },
};

static uint64_t words_on_the_wire(uint64_t packets, uint64_t payload_bytes)
{
	return (packets * PACKET_OVERHEAD_BYTES + payload_bytes) / WORD_BYTES;
}

/* The two counts are read at different moments, so the part may seem to exceed the whole. */
static uint64_t rest_of(uint64_t whole, uint64_t part)
{
	return whole - min_u64(whole, part);
}

static uint64_t value_of(const uint64_t *values, unsigned source)
{
	switch (source) {
	case TX_WORDS:
		return words_on_the_wire(values[COUNT_TX_PACKETS], values[COUNT_TX_BYTES]);
	case RX_WORDS:
		return words_on_the_wire(values[COUNT_RX_PACKETS], values[COUNT_RX_BYTES]);
	case TX_UNICAST:
		return rest_of(values[COUNT_TX_PACKETS], values[COUNT_TX_MULTICAST]);
	case RX_UNICAST:
		return rest_of(values[COUNT_RX_PACKETS], values[COUNT_RX_MULTICAST]);
	case RX_ERRORS:
		return values[COUNT_RX_MALFORMED] + values[COUNT_RX_BAD_ICRC];
	case ALWAYS_ZERO:
		return 0;
	default:
		return values[source];
	}
}

void sysfs_add_counters(struct sysfs_builder *builder, const struct device_spec *device,
                        unsigned port)
{
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (i == 0 || strcmp(names[i].folder, names[i - 1].folder) != 0)
			sysfs_enter(builder, "sys/class/infiniband/%s/ports/%u/%s", device->name,
			            port, names[i].folder);
		sysfs_put_updatable(builder, names[i].name, "0\n");
	}
}

bool sysfs_is_counter(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strcmp(name, names[i].name) == 0)
			return true;
	return false;
}

/* It writes in place, so that a program that keeps the file open sees the new value too. */
static void write_value(const char *port_folder, const struct counter_name *name, uint64_t value)
{
	char path[PATH_MAX];
	char text[24];
	int length = snprintf(text, sizeof(text), "%" PRIu64 "\n", value);

	if (format_path(path, "%s/%s/%s", port_folder, name->folder, name->name))
		return;

	int fd = FD_AVOIDING_STDIO(open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC));

	if (fd < 0)
		return;
	if (pwrite(fd, text, (size_t)length, 0) == length)
		(void)!ftruncate(fd, length);
	close(fd);
}

/* Returns false if the tree has no such port. */
static bool update_port(int counter_file, const char *root, const struct device_spec *device,
                        unsigned port, const char *name)
{
	char folder[PATH_MAX];
	struct port_counters sum;

	if (format_path(folder, "%s/sys/class/infiniband/%s/ports/%u", root, device->name, port) ||
	    access(folder, F_OK) != 0)
		return false;
	counter_file_sum(counter_file, device->name, port, &sum);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!name || strcmp(name, names[i].name) == 0)
			write_value(folder, &names[i], value_of(sum.values, names[i].source));
	return true;
}

void sysfs_update_counters(const struct settings *settings, const char *root, const char *name)
{
	char folder[PATH_MAX];

	format_path(folder, "%.*s", (int)(strrchr(root, '/') - root), root);

	int fd = counter_file_open(folder);

	if (fd < 0)
		return;
	/* The lock keeps another reader from writing an older sum over ours. */
	if (file_lock(fd, LOCK_EX) == 0) {
		for (unsigned i = 0; i < settings->device_count; i++)
			for (unsigned port = 1;
			     update_port(fd, root, &settings->devices[i], port, name);)
				port++;
		flock(fd, LOCK_UN);
	}
	close(fd);
}
