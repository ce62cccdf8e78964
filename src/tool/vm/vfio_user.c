/*
 * The transport for QEMU 10.1 and later: a vfio-user server. QEMU keeps the MSI-X table, and hands
 * over an eventfd for each vector. A request that makes no sense gets an error in its reply.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/vfio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tool/vm/transport.h"

enum {
	COMMAND_VERSION = 1,
	COMMAND_DMA_MAP = 2,
	COMMAND_DMA_UNMAP = 3,
	COMMAND_DEVICE_INFO = 4,
	COMMAND_REGION_INFO = 5,
	COMMAND_IRQ_INFO = 7,
	COMMAND_SET_IRQS = 8,
	COMMAND_REGION_READ = 9,
	COMMAND_REGION_WRITE = 10,
	COMMAND_RESET = 13,
};

enum {
	FLAGS_TYPE = 0xf, /* 0 in a request */
	FLAG_REPLY = 1,
	FLAG_NO_REPLY = 0x10,
	FLAG_ERROR = 0x20,
	UNMAP_ALL = 2,
	MAX_DATA_BYTES = 4096,
};

#define CAPABILITIES "{\"capabilities\":{\"max_msg_fds\":16,\"max_data_xfer_size\":4096}}"

struct header {
	uint16_t id;
	uint16_t command;
	uint32_t length; /* with the header */
	uint32_t flags;
	uint32_t error;
};

struct version {
	uint16_t major;
	uint16_t minor;
};

struct dma_map {
	uint32_t argsz;
	uint32_t flags;
	uint64_t offset;
	uint64_t address;
	uint64_t length;
};

struct dma_unmap {
	uint32_t argsz;
	uint32_t flags;
	uint64_t address;
	uint64_t length;
};

struct device_info {
	uint32_t argsz;
	uint32_t flags;
	uint32_t region_count;
	uint32_t irq_count;
};

struct set_irqs {
	uint32_t argsz;
	uint32_t flags;
	uint32_t index;
	uint32_t start;
	uint32_t count;
};

struct region_access {
	uint64_t offset;
	uint32_t index;
	uint32_t length;
};

/* A request is turned into its reply in place. */
struct message {
	struct header header;
	union {
		struct version version;
		struct dma_map map;
		struct dma_unmap unmap;
		struct device_info device;
		struct vfio_region_info region;
		struct vfio_irq_info irq;
		struct set_irqs set_irqs;
		struct region_access access;
		uint8_t bytes[sizeof(struct region_access) + MAX_DATA_BYTES];
	};
	size_t body_length;
	struct received_fds fds;
};

struct vfio_user {
	struct transport transport;
	bool is_connected; /* until then the transport's socket is the listener */
	struct mana_ram_range ranges[MANA_MAX_RAM_RANGES];
	unsigned range_count;
	int eventfds[MANA_VECTORS]; /* or -1. The transport's lock guards them. */
};

static struct vfio_user *server_of(struct transport *transport)
{
	return container_of(transport, struct vfio_user, transport);
}

static void vfio_user_interrupt(struct mana_bus *bus, unsigned vector, uint64_t address,
                                uint32_t data)
{
	struct vfio_user *server = container_of(bus, struct vfio_user, transport.bus);

	pthread_mutex_lock(&server->transport.lock);
	if (server->eventfds[vector] >= 0)
		eventfd_write(server->eventfds[vector], 1);
	pthread_mutex_unlock(&server->transport.lock);
}

static void set_eventfd(struct vfio_user *server, unsigned vector, int fd)
{
	pthread_mutex_lock(&server->transport.lock);
	if (server->eventfds[vector] >= 0)
		close(server->eventfds[vector]);
	server->eventfds[vector] = fd;
	pthread_mutex_unlock(&server->transport.lock);
}

static int agree_on_version(struct vfio_user *server, struct message *message)
{
	if (message->version.major != 0)
		return EOPNOTSUPP;
	message->version.minor = 0;
	memcpy(message->bytes + sizeof(struct version), CAPABILITIES, sizeof(CAPABILITIES));
	message->body_length = sizeof(struct version) + sizeof(CAPABILITIES);
	return 0;
}

static int map_dma(struct vfio_user *server, struct message *message)
{
	const struct dma_map *map = &message->map;

	message->body_length = 0;
	/* The function has no use for ROM. */
	if (message->fds.count == 0 || !(map->flags & VFIO_DMA_MAP_FLAG_WRITE))
		return 0;
	if (server->range_count == MANA_MAX_RAM_RANGES)
		return ENOSPC;
	server->ranges[server->range_count] =
		(struct mana_ram_range){ map->address, map->length, map->offset,
		                         message->fds.fds[0] };

	int error = mana_set_ram(server->transport.mana, server->ranges, server->range_count + 1);

	if (error) {
		mana_set_ram(server->transport.mana, server->ranges, server->range_count);
		return error;
	}
	server->range_count++;
	message->fds.fds[0] = -1;
	return 0;
}

static int unmap_dma(struct vfio_user *server, struct message *message)
{
	const struct dma_unmap *unmap = &message->unmap;
	unsigned kept = 0;

	if (unmap->flags & ~(uint32_t)UNMAP_ALL)
		return EOPNOTSUPP;
	for (unsigned i = 0; i < server->range_count; i++) {
		if (unmap->flags || server->ranges[i].address - unmap->address < unmap->length)
			close(server->ranges[i].fd);
		else
			server->ranges[kept++] = server->ranges[i];
	}
	if (kept == server->range_count)
		return 0;
	server->range_count = kept;
	return mana_set_ram(server->transport.mana, server->ranges, kept);
}

static int describe_device(struct vfio_user *server, struct message *message)
{
	message->body_length = sizeof(message->device);
	message->device = (struct device_info){
		.argsz = sizeof(message->device),
		.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
		.region_count = VFIO_PCI_NUM_REGIONS,
		.irq_count = VFIO_PCI_NUM_IRQS,
	};
	return 0;
}

static uint64_t region_bytes(uint32_t index)
{
	if (index == VFIO_PCI_BAR0_REGION_INDEX)
		return MANA_BAR_BYTES;
	return index == VFIO_PCI_CONFIG_REGION_INDEX ? MANA_CONFIG_BYTES : 0;
}

static int describe_region(struct vfio_user *server, struct message *message)
{
	uint32_t index = message->region.index;
	uint64_t bytes = region_bytes(index);

	message->body_length = sizeof(message->region);
	message->region = (struct vfio_region_info){
		.argsz = sizeof(message->region),
		.flags = bytes ? VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE : 0,
		.index = index,
		.size = bytes,
	};
	return index < VFIO_PCI_NUM_REGIONS ? 0 : EINVAL;
}

static int describe_irqs(struct vfio_user *server, struct message *message)
{
	uint32_t index = message->irq.index;

	message->body_length = sizeof(message->irq);
	message->irq = (struct vfio_irq_info){
		.argsz = sizeof(message->irq),
		.flags = VFIO_IRQ_INFO_EVENTFD,
		.index = index,
		.count = index == VFIO_PCI_MSIX_IRQ_INDEX ? MANA_VECTORS : 0,
	};
	return index < VFIO_PCI_NUM_IRQS ? 0 : EINVAL;
}

/* A count of 0 means every vector. A vector that is given no eventfd loses the one it had. */
static int set_irqs(struct vfio_user *server, struct message *message)
{
	const struct set_irqs *set = &message->set_irqs;
	struct received_fds *fds = &message->fds;

	message->body_length = 0;
	if (set->index != VFIO_PCI_MSIX_IRQ_INDEX)
		return set->count ? EINVAL : 0;
	if (set->start >= MANA_VECTORS || set->count > MANA_VECTORS - set->start ||
	    (fds->count && fds->count != set->count))
		return EINVAL;
	if (!(set->flags & VFIO_IRQ_SET_ACTION_TRIGGER) ||
	    (set->count && !(set->flags & VFIO_IRQ_SET_DATA_EVENTFD)))
		return EOPNOTSUPP;
	for (unsigned vector = 0; !set->count && vector < MANA_VECTORS; vector++)
		set_eventfd(server, vector, -1);
	for (unsigned i = 0; i < set->count; i++)
		set_eventfd(server, set->start + i, fds->count ? fds->fds[i] : -1);
	fds->count = 0;
	return 0;
}

static int access_region(struct vfio_user *server, struct message *message)
{
	const struct region_access *access = &message->access;
	bool is_write = message->header.command == COMMAND_REGION_WRITE;
	bool is_config = access->index == VFIO_PCI_CONFIG_REGION_INDEX;
	uint64_t bytes = region_bytes(access->index);
	uint8_t *data = message->bytes + sizeof(*access);

	if (access->length > MAX_DATA_BYTES || access->offset >= bytes ||
	    access->length > bytes - access->offset ||
	    message->body_length != sizeof(*access) + (is_write ? access->length : 0))
		return EINVAL;
	if (is_write)
		(is_config ? mana_write_config : mana_write_bar)(
			server->transport.mana, access->offset, data, access->length);
	else
		(is_config ? mana_read_config : mana_read_bar)(
			server->transport.mana, access->offset, data, access->length);
	message->body_length = sizeof(*access) + (is_write ? 0 : access->length);
	return 0;
}

static int reset(struct vfio_user *server, struct message *message)
{
	mana_reset(server->transport.mana);
	message->body_length = 0;
	return 0;
}

static const struct {
	int (*answer)(struct vfio_user *server, struct message *message);
	size_t min_length;
} requests[] = {
	[COMMAND_VERSION] = { agree_on_version, sizeof(struct version) },
	[COMMAND_DMA_MAP] = { map_dma, sizeof(struct dma_map) },
	[COMMAND_DMA_UNMAP] = { unmap_dma, sizeof(struct dma_unmap) },
	[COMMAND_DEVICE_INFO] = { describe_device, sizeof(struct device_info) },
	[COMMAND_REGION_INFO] = { describe_region, sizeof(struct vfio_region_info) },
	[COMMAND_IRQ_INFO] = { describe_irqs, sizeof(struct vfio_irq_info) },
	[COMMAND_SET_IRQS] = { set_irqs, sizeof(struct set_irqs) },
	[COMMAND_REGION_READ] = { access_region, sizeof(struct region_access) },
	[COMMAND_REGION_WRITE] = { access_region, sizeof(struct region_access) },
	[COMMAND_RESET] = { reset, 0 },
};

static int answer(struct vfio_user *server, struct message *message)
{
	unsigned command = message->header.command;

	if (command >= ARRAY_SIZE(requests) || !requests[command].answer)
		return EOPNOTSUPP;
	if (message->body_length < requests[command].min_length)
		return EINVAL;
	return requests[command].answer(server, message);
}

static bool serve_message(struct transport *transport, struct message *message)
{
	struct header *header = &message->header;

	if (!transport_receive(transport, header, sizeof(*header), &message->fds))
		return false;
	if (header->length < sizeof(*header) ||
	    header->length > sizeof(*header) + sizeof(message->bytes))
		return transport_fail(transport, "a message has %" PRIu32 " bytes", header->length);
	if (header->flags & FLAGS_TYPE)
		return transport_fail(transport, "a reply came to no request");
	message->body_length = header->length - sizeof(*header);
	if (!transport_receive(transport, message->bytes, message->body_length, &message->fds))
		return false;

	int error = answer(server_of(transport), message);

	/* QEMU would never hear of this error. */
	if (header->flags & FLAG_NO_REPLY)
		return !error || transport_fail(transport, "command %u failed: %s", header->command,
		                                strerror(error));
	header->length = (uint32_t)(sizeof(*header) + (error ? 0 : message->body_length));
	header->flags = FLAG_REPLY | (error ? FLAG_ERROR : 0);
	header->error = (uint32_t)error;
	return transport_send(transport, message, header->length);
}

static bool accept_qemu(struct transport *transport)
{
	int connection = accept4(transport->socket, NULL, NULL, SOCK_CLOEXEC);

	if (connection < 0)
		return transport_fail(transport, "cannot accept it: %s", strerror(errno));
	close(transport->socket);
	transport->socket = connection;
	server_of(transport)->is_connected = true;
	return true;
}

static bool vfio_user_serve(struct transport *transport)
{
	struct message message = { 0 };
	bool goes_on = server_of(transport)->is_connected ? serve_message(transport, &message)
	                                                  : accept_qemu(transport);

	received_fds_close(&message.fds);
	return goes_on;
}

/*
 * This device can only connect to a path. So QEMU inherits a descriptor of the socket's file, which
 * is deleted at once: nobody else can connect, and nothing is left behind. Returns 0 or an errno.
 */
static int listen_privately(int listener, int *file)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char folder[] = P_tmpdir "/shadownic-XXXXXX";
	int error = 0;

	if (!mkdtemp(folder))
		return errno;
	(void)snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", folder);
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1) ||
	    (*file = open(address.sun_path, O_PATH | O_CLOEXEC)) < 0)
		error = errno;
	unlink(address.sun_path);
	rmdir(folder);
	return error;
}

static int vfio_user_open(struct transport *transport, struct qemu *qemu)
{
	int file = -1;

	transport->bus = (struct mana_bus){ true, vfio_user_interrupt };
	for (unsigned vector = 0; vector < MANA_VECTORS; vector++)
		server_of(transport)->eventfds[vector] = -1;
	transport->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	int error = transport->socket < 0 ? errno : listen_privately(transport->socket, &file);

	if (error)
		return error;
	qemu_inherit(qemu, file);
	qemu_add(qemu, "-device",
	         "{\"driver\":\"vfio-user-pci\",\"id\":\"shadownic\",\"bus\":\"" TRANSPORT_ROOT_PORT
	         "\",\"socket\":{\"type\":\"unix\",\"path\":\"/proc/self/fd/%d\"}}",
	         file);
	return 0;
}

static void vfio_user_close(struct transport *transport)
{
	struct vfio_user *server = server_of(transport);

	for (unsigned vector = 0; transport->bus.interrupt && vector < MANA_VECTORS; vector++)
		set_eventfd(server, vector, -1);
	for (unsigned i = 0; i < server->range_count; i++)
		close(server->ranges[i].fd);
}

const struct transport_ops vfio_user_ops = {
	.qemu_device = "vfio-user-pci",
	.size = sizeof(struct vfio_user),
	.open = vfio_user_open,
	.serve = vfio_user_serve,
	.close = vfio_user_close,
};
