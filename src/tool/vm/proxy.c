/*
 * The transport for QEMU before 10.1: x-pci-proxy-dev. That device knows nothing of MSI-X, so the
 * function keeps the table, and QEMU's qtest socket makes the write that is an interrupt.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "tool/vm/transport.h"

enum proxy_command {
	PROXY_MEMORY_MAP,
	PROXY_REPLY,
	PROXY_CONFIG_WRITE,
	PROXY_CONFIG_READ,
	PROXY_BAR_WRITE,
	PROXY_BAR_READ,
	PROXY_INTX_FDS,
	PROXY_RESET,
	PROXY_COMMAND_COUNT,
};

enum {
	PROXY_MAX_RANGES = 8
};

struct proxy_header {
	uint32_t command;
	uint32_t padding;
	uint64_t length; /* of the body */
};

struct proxy_memory_map {
	uint64_t addresses[PROXY_MAX_RANGES];
	uint64_t lengths[PROXY_MAX_RANGES];
	uint64_t offsets[PROXY_MAX_RANGES];
};

struct proxy_config_access {
	uint32_t offset;
	uint32_t value;
	uint32_t length;
};

struct proxy_bar_access {
	uint64_t address;
	uint64_t value;
	uint32_t length;
	uint8_t is_memory;
};

union proxy_body {
	struct proxy_memory_map map;
	struct proxy_config_access config;
	struct proxy_bar_access bar;
};

static const size_t body_lengths[PROXY_COMMAND_COUNT] = {
	[PROXY_MEMORY_MAP] = sizeof(struct proxy_memory_map),
	[PROXY_CONFIG_WRITE] = sizeof(struct proxy_config_access),
	[PROXY_CONFIG_READ] = sizeof(struct proxy_config_access),
	[PROXY_BAR_WRITE] = sizeof(struct proxy_bar_access),
	[PROXY_BAR_READ] = sizeof(struct proxy_bar_access),
};

struct pending_interrupt {
	bool is_pending;
	uint32_t data;
	uint64_t address;
};

struct proxy {
	struct transport transport;
	/* Those that the qtest socket had no room for. The transport's lock guards them. */
	struct pending_interrupt interrupts[MANA_VECTORS];
};

static struct proxy *proxy_of(struct transport *transport)
{
	return container_of(transport, struct proxy, transport);
}

/* A Unix socket takes a line this short whole, or not at all. */
static void send_pending_interrupts(struct proxy *proxy)
{
	for (unsigned vector = 0; vector < MANA_VECTORS; vector++) {
		struct pending_interrupt *interrupt = &proxy->interrupts[vector];
		char line[64];

		if (!interrupt->is_pending)
			continue;

		int length = snprintf(line, sizeof(line), "writel 0x%" PRIx64 " 0x%" PRIx32 "\n",
		                      interrupt->address, interrupt->data);

		interrupt->is_pending = send(proxy->transport.qtest, line, (size_t)length,
		                             MSG_DONTWAIT | MSG_NOSIGNAL) < 0;
	}
}

static void proxy_interrupt(struct mana_bus *bus, unsigned vector, uint64_t address, uint32_t data)
{
	struct proxy *proxy = container_of(bus, struct proxy, transport.bus);

	pthread_mutex_lock(&proxy->transport.lock);
	proxy->interrupts[vector] = (struct pending_interrupt){ true, data, address };
	send_pending_interrupts(proxy);
	pthread_mutex_unlock(&proxy->transport.lock);
}

/* qtest answers each line with "OK", which also shows that the socket has room again. */
static bool proxy_serve_qtest(struct transport *transport)
{
	char answers[4096];

	if (recv(transport->qtest, answers, sizeof(answers), 0) <= 0)
		return false;
	pthread_mutex_lock(&transport->lock);
	send_pending_interrupts(proxy_of(transport));
	pthread_mutex_unlock(&transport->lock);
	return true;
}

static bool reply(struct transport *transport, uint64_t value)
{
	struct {
		struct proxy_header header;
		uint64_t value;
	} message = { { .command = PROXY_REPLY, .length = sizeof(value) }, value };

	return transport_send(transport, &message, sizeof(message));
}

static bool set_memory_map(struct transport *transport, const struct proxy_memory_map *map,
                           const struct received_fds *fds)
{
	struct mana_ram_range ranges[PROXY_MAX_RANGES];

	if (fds->count > PROXY_MAX_RANGES)
		return transport_fail(transport, "a memory map has %u ranges", fds->count);
	for (unsigned i = 0; i < fds->count; i++)
		ranges[i] = (struct mana_ram_range){ map->addresses[i], map->lengths[i],
			                             map->offsets[i], fds->fds[i] };

	int error = mana_set_ram(transport->mana, ranges, fds->count);

	return !error ||
	       transport_fail(transport, "cannot map the guest's RAM: %s", strerror(error));
}

static bool access_config(struct transport *transport, const struct proxy_config_access *access,
                          bool is_write)
{
	uint64_t value = 0;

	if (access->length == 0 || access->length > sizeof(access->value))
		return transport_fail(transport, "a configuration access has %" PRIu32 " bytes",
		                      access->length);
	if (is_write)
		mana_write_config(transport->mana, access->offset, &access->value, access->length);
	else
		mana_read_config(transport->mana, access->offset, &value, access->length);
	return reply(transport, value);
}

static bool access_bar(struct transport *transport, const struct proxy_bar_access *access,
                       bool is_write)
{
	/* The address is the guest's, and a BAR is aligned to its size. */
	uint64_t offset = access->address % MANA_BAR_BYTES;
	uint64_t value = 0;

	if (access->length == 0 || access->length > sizeof(access->value))
		return transport_fail(transport, "a BAR access has %" PRIu32 " bytes",
		                      access->length);
	if (is_write)
		mana_write_bar(transport->mana, offset, &access->value, access->length);
	else
		mana_read_bar(transport->mana, offset, &value, access->length);
	return reply(transport, value);
}

static bool serve_message(struct transport *transport, struct received_fds *fds)
{
	struct proxy_header header;
	union proxy_body body = { 0 };

	if (!transport_receive(transport, &header, sizeof(header), fds))
		return false;
	if (header.command >= PROXY_COMMAND_COUNT || header.command == PROXY_REPLY)
		return transport_fail(transport, "unknown command %" PRIu32, header.command);
	if (header.length != body_lengths[header.command])
		return transport_fail(transport,
		                      "command %" PRIu32 " has %" PRIu64 " bytes, not %zu",
		                      header.command, header.length, body_lengths[header.command]);
	if (!transport_receive(transport, &body, header.length, fds))
		return false;
	switch (header.command) {
	case PROXY_MEMORY_MAP:
		return set_memory_map(transport, &body.map, fds);
	case PROXY_CONFIG_WRITE:
	case PROXY_CONFIG_READ:
		return access_config(transport, &body.config, header.command == PROXY_CONFIG_WRITE);
	case PROXY_BAR_WRITE:
	case PROXY_BAR_READ:
		return access_bar(transport, &body.bar, header.command == PROXY_BAR_WRITE);
	case PROXY_RESET:
		mana_reset(transport->mana);
		return reply(transport, 0);
	default: /* the function has no INTx */
		return true;
	}
}

static bool proxy_serve(struct transport *transport)
{
	struct received_fds fds = { 0 };
	bool goes_on = serve_message(transport, &fds);

	received_fds_close(&fds);
	return goes_on;
}

static int proxy_open(struct transport *transport, struct qemu *qemu)
{
	int for_qemu;

	transport->bus.interrupt = proxy_interrupt;
	transport->socket = qemu_open_socket(qemu, &for_qemu);
	if (transport->socket < 0)
		return errno;
	qemu_add(qemu, "-device", "x-pci-proxy-dev,id=shadownic,bus=" TRANSPORT_ROOT_PORT ",fd=%d",
	         for_qemu);
	transport->qtest = qemu_open_socket(qemu, &for_qemu);
	if (transport->qtest < 0)
		return errno;
	qemu_add(qemu, "-chardev", "socket,id=shadownic-msi,fd=%d", for_qemu);
	qemu_add(qemu, "-object", "qtest,id=shadownic-qtest,chardev=shadownic-msi,log=none");
	return 0;
}

const struct transport_ops proxy_ops = {
	.qemu_device = "x-pci-proxy-dev",
	.size = sizeof(struct proxy),
	.open = proxy_open,
	.serve = proxy_serve,
	.serve_qtest = proxy_serve_qtest,
};
