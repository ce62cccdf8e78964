/* Answers RDMA netlink's questions about devices and ports, from our sysfs tree. See nldev.h. */
#include "preload/nldev.h"

#include <dirent.h>
#include <errno.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "config/settings.h"
#include "fabric/folder.h"
#include "os/streams.h"
#include "util/base.h"

enum {
	VALUE_SIZE = 80,
	NETNS_SHARED = 1,
};

#define NO_VALUE UINT32_MAX

struct exchange {
	int fd;
	struct sockaddr_nl address; /* the socket's own */
	const struct nlmsghdr *request;
	bool is_dump;
	struct {
		struct nlmsghdr header;
		char attributes[4000];
	} reply;
};

/* A device, and with `port` above 0 one of its ports. */
struct subject {
	const struct device_spec *device;
	uint32_t port;
};

static void path_of(struct subject subject, const char *name, char path[PATH_MAX])
{
	if (subject.port)
		format_path(path, "/sys/class/infiniband/%s/ports/%u/%s", subject.device->name,
		            subject.port, name);
	else
		format_path(path, "/sys/class/infiniband/%s/%s", subject.device->name, name);
}

static bool exists(struct subject subject)
{
	char path[PATH_MAX];

	path_of(subject, ".", path);
	return access(path, F_OK) == 0;
}

/* Returns `text`, which holds the line of one of the subject's files, or is empty. */
static const char *read_text(struct subject subject, const char *name, char text[VALUE_SIZE])
{
	char path[PATH_MAX];

	path_of(subject, name, path);

	FILE *file = AVOIDING_STDIO(fopen(path, "re"));

	if (!file || !fgets(text, VALUE_SIZE, file))
		text[0] = '\0';
	text[strcspn(text, "\n")] = '\0';
	if (file)
		(void)fclose(file);
	return text;
}

/* Reads the number that a file starts with, as in "0x1f" or "4: ACTIVE". */
static uint64_t read_number(struct subject subject, const char *name)
{
	char text[VALUE_SIZE];

	return strtoull(read_text(subject, name, text), NULL, 0);
}

/* Reads the first 64 bits of a GUID or a GID, which are written as 0123:4567:89ab:cdef. */
static uint64_t read_guid(struct subject subject, const char *name)
{
	char text[VALUE_SIZE];
	char *rest = text;
	uint64_t guid = 0;

	read_text(subject, name, text);
	for (unsigned group = 0; group < 4; group++)
		guid = guid << 16 | strtoul(rest + (*rest == ':'), &rest, 16);
	return guid;
}

static bool is_infiniband(struct subject port)
{
	char text[VALUE_SIZE];

	return strcmp(read_text(port, "link_layer", text), "InfiniBand") == 0;
}

/* Returns the value of one of the request's 32-bit attributes, or NO_VALUE. */
static uint32_t requested(const struct exchange *exchange, uint16_t type)
{
	const char *bytes = (const char *)exchange->request;
	struct {
		struct nlattr header;
		uint32_t value;
	} attribute;

	for (size_t at = sizeof(struct nlmsghdr);
	     at + sizeof(attribute) <= exchange->request->nlmsg_len;
	     at += NLMSG_ALIGN(max_u32(attribute.header.nla_len, sizeof(attribute.header)))) {
		memcpy(&attribute, bytes + at, sizeof(attribute));
		if (attribute.header.nla_type == type)
			return attribute.value;
	}
	return NO_VALUE;
}

static void begin_reply(struct exchange *exchange, uint16_t type)
{
	memset(&exchange->reply, 0, sizeof(exchange->reply));
	exchange->reply.header = (struct nlmsghdr){
		.nlmsg_len = sizeof(struct nlmsghdr),
		.nlmsg_type = type,
		.nlmsg_flags = exchange->is_dump && type != NLMSG_ERROR ? NLM_F_MULTI : 0,
		.nlmsg_seq = exchange->request->nlmsg_seq,
		.nlmsg_pid = exchange->address.nl_pid,
	};
}

static void append(struct exchange *exchange, const void *bytes, size_t size)
{
	uint32_t *length = &exchange->reply.header.nlmsg_len;

	if (size > sizeof(exchange->reply) - *length)
		return;
	memcpy((char *)&exchange->reply + *length, bytes, size);
	*length += NLMSG_ALIGN((uint32_t)size);
}

static void send_reply(struct exchange *exchange)
{
	(void)sendto(exchange->fd, &exchange->reply, exchange->reply.header.nlmsg_len, MSG_DONTWAIT,
	             (struct sockaddr *)&exchange->address, sizeof(exchange->address));
}

static void put(struct exchange *exchange, uint16_t type, const void *value, size_t size)
{
	struct nlattr header = { .nla_len = (uint16_t)(sizeof(header) + size), .nla_type = type };

	append(exchange, &header, sizeof(header));
	append(exchange, value, size);
}

#define PUT(exchange, type, width, value) \
	put(exchange, type, &(width){ (width)(value) }, sizeof(width))

static void put_text(struct exchange *exchange, uint16_t type, const char *text)
{
	put(exchange, type, text, strlen(text) + 1);
}

static void begin_reply_about(struct exchange *exchange, struct subject subject)
{
	begin_reply(exchange, exchange->request->nlmsg_type);
	PUT(exchange, RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t, subject.device->index);
	put_text(exchange, RDMA_NLDEV_ATTR_DEV_NAME, subject.device->name);
	if (subject.port)
		PUT(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, subject.port);
}

static void describe_device(struct exchange *exchange, struct subject device)
{
	char text[VALUE_SIZE];
	uint32_t ports = 0;

	while (exists((struct subject){ device.device, ports + 1 }))
		ports++;
	begin_reply_about(exchange, device);
	PUT(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, ports);
	put_text(exchange, RDMA_NLDEV_ATTR_FW_VERSION, read_text(device, "fw_ver", text));
	PUT(exchange, RDMA_NLDEV_ATTR_NODE_GUID, uint64_t, read_guid(device, "node_guid"));
	PUT(exchange, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, uint64_t,
	    read_guid(device, "sys_image_guid"));
	PUT(exchange, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, uint8_t, read_number(device, "node_type"));
	put_text(exchange, RDMA_NLDEV_ATTR_DEV_PROTOCOL,
	         is_infiniband((struct subject){ device.device, 1 }) ? "ib" : "roce");
	send_reply(exchange);
}

static void describe_port(struct exchange *exchange, struct subject port)
{
	begin_reply_about(exchange, port);
	PUT(exchange, RDMA_NLDEV_ATTR_PORT_STATE, uint8_t, read_number(port, "state"));
	PUT(exchange, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, uint8_t, read_number(port, "phys_state"));
	if (is_infiniband(port)) {
		PUT(exchange, RDMA_NLDEV_ATTR_CAP_FLAGS, uint64_t, read_number(port, "cap_mask"));
		PUT(exchange, RDMA_NLDEV_ATTR_SUBNET_PREFIX, uint64_t, read_guid(port, "gids/0"));
		PUT(exchange, RDMA_NLDEV_ATTR_LID, uint32_t, read_number(port, "lid"));
		PUT(exchange, RDMA_NLDEV_ATTR_SM_LID, uint32_t, read_number(port, "sm_lid"));
		PUT(exchange, RDMA_NLDEV_ATTR_LMC, uint8_t, read_number(port, "lid_mask_count"));
	} else {
		PUT(exchange, RDMA_NLDEV_ATTR_NDEV_INDEX, uint32_t,
		    AVOIDING_STDIO(if_nametoindex(port.device->netdev)));
		put_text(exchange, RDMA_NLDEV_ATTR_NDEV_NAME, port.device->netdev);
	}
	send_reply(exchange);
}

/* Starts an attribute that holds others. Returns what end_nest() needs. */
static uint32_t begin_nest(struct exchange *exchange, uint16_t type)
{
	uint32_t start = exchange->reply.header.nlmsg_len;

	append(exchange, &(struct nlattr){ .nla_type = type }, sizeof(struct nlattr));
	return start;
}

static void end_nest(struct exchange *exchange, uint32_t start)
{
	uint16_t length = (uint16_t)(exchange->reply.header.nlmsg_len - start);

	if (length)
		memcpy((char *)&exchange->reply + start, &length, sizeof(length));
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void describe_counters(struct exchange *exchange, struct subject port)
{
	char path[PATH_MAX];
	struct dirent **entries = NULL;

	path_of(port, "hw_counters", path);
	begin_reply_about(exchange, port);

	int count = AVOIDING_STDIO(scandir(path, &entries, is_visible, alphasort));
	uint32_t list = begin_nest(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);

	for (int i = 0; i < count; i++) {
		uint32_t entry = begin_nest(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

		format_path(path, "hw_counters/%s", entries[i]->d_name);
		put_text(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, entries[i]->d_name);
		PUT(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, uint64_t,
		    read_number(port, path));
		end_nest(exchange, entry);
		free(entries[i]);
	}
	free(entries);
	end_nest(exchange, list);
	send_reply(exchange);
}

static void describe_system(struct exchange *exchange)
{
	begin_reply(exchange, exchange->request->nlmsg_type);
	PUT(exchange, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, uint8_t, NETNS_SHARED);
	PUT(exchange, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, uint8_t, true);
	send_reply(exchange);
}

typedef void describe_fn(struct exchange *exchange, struct subject subject);

/* Describes the device that the request names, or in a dump each device. */
static int describe_devices(struct exchange *exchange, const struct settings *settings)
{
	uint32_t index = requested(exchange, RDMA_NLDEV_ATTR_DEV_INDEX);
	int error = exchange->is_dump ? 0 : EINVAL;

	for (unsigned i = 0; i < settings->device_count; i++) {
		struct subject device = { &settings->devices[i], 0 };

		if ((exchange->is_dump || i == index) && exists(device)) {
			describe_device(exchange, device);
			error = 0;
		}
	}
	return error;
}

/* Describes the port that the request names, or in a dump each port of its device. */
static int describe_ports(struct exchange *exchange, const struct settings *settings,
                          describe_fn *describe)
{
	uint32_t index = requested(exchange, RDMA_NLDEV_ATTR_DEV_INDEX);
	uint32_t number = requested(exchange, RDMA_NLDEV_ATTR_PORT_INDEX);
	int error = EINVAL;

	if (index >= settings->device_count)
		return error;
	for (struct subject port = { &settings->devices[index], 1 }; exists(port); port.port++) {
		if (exchange->is_dump || port.port == number) {
			describe(exchange, port);
			error = 0;
		}
	}
	return error;
}

static int dispatch(struct exchange *exchange)
{
	const struct settings *settings = settings_of_process();

	if (!settings)
		return EINVAL;
	switch (exchange->request->nlmsg_type) {
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET):
		return describe_devices(exchange, settings);
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET):
		return describe_ports(exchange, settings, describe_port);
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_STAT_GET):
		/* There are no counters for single QPs or regions. */
		return requested(exchange, RDMA_NLDEV_ATTR_STAT_RES) == NO_VALUE
		               ? describe_ports(exchange, settings, describe_counters)
		               : EOPNOTSUPP;
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_SYS_GET):
		describe_system(exchange);
		return 0;
	default:
		return EOPNOTSUPP;
	}
}

void nldev_answer(int fd, const struct nlmsghdr *request)
{
	struct exchange exchange = { .fd = fd,
		                     .request = request,
		                     .is_dump = (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP };

	if (getsockname(fd, (struct sockaddr *)&exchange.address,
	                &(socklen_t){ sizeof(exchange.address) }) != 0)
		return;
	exchange.address.nl_groups = 0;

	struct nlmsgerr result = { .error = -dispatch(&exchange), .msg = *request };

	if (exchange.is_dump && !result.error) {
		begin_reply(&exchange, NLMSG_DONE);
		append(&exchange, &result.error, sizeof(result.error));
	} else if (result.error || (request->nlmsg_flags & NLM_F_ACK)) {
		begin_reply(&exchange, NLMSG_ERROR);
		exchange.reply.header.nlmsg_flags |= NLM_F_CAPPED;
		append(&exchange, &result, sizeof(result));
	} else {
		return;
	}
	send_reply(&exchange);
}
