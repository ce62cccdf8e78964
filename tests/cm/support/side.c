#include "support/side.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <malloc.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

struct sockaddr *address_of(const char *text, uint16_t port)
{
	static _Thread_local struct sockaddr_in6 recent[4];
	static _Thread_local unsigned count;
	struct sockaddr_in6 *ipv6 = &recent[count++ % COUNT_OF(recent)];
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(port) };

	*ipv6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
	if (inet_pton(AF_INET, text, &ipv4.sin_addr))
		memcpy(ipv6, &ipv4, sizeof(ipv4));
	else
		require(inet_pton(AF_INET6, text, &ipv6->sin6_addr));
	return (struct sockaddr *)ipv6;
}

void expect_address(const struct sockaddr *address, const char *text, uint16_t port)
{
	assert_memory_equal(address, address_of(text, port),
	                    strchr(text, ':') ? sizeof(struct sockaddr_in6)
	                                      : sizeof(struct sockaddr_in));
}

uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

struct rdma_event_channel *channel_open(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	require(channel);
	return channel;
}

struct rdma_cm_id *id_open(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	require(rdma_create_id(channel, &id, NULL, space) == 0);
	return id;
}

void id_close(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	require(rdma_destroy_id(id) == 0);
}

void set_flag(struct rdma_cm_id *id, int option, int value)
{
	require(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value)) == 0);
}

struct rdma_cm_id *listen_at(struct rdma_event_channel *channel, const char *text, uint16_t port)
{
	struct rdma_cm_id *id = id_open(channel, RDMA_PS_TCP);

	require(rdma_bind_addr(id, address_of(text, port)) == 0);
	require(rdma_listen(id, 0) == 0);
	return id;
}

void resolve(struct rdma_cm_id *id, const char *text, uint16_t port)
{
	require(rdma_resolve_addr(id, NULL, address_of(text, port), 1000) == 0);
	expect_on(id, EVENT(ADDR_RESOLVED), 0);
	require(rdma_resolve_route(id, 1000) == 0);
	expect_on(id, EVENT(ROUTE_RESOLVED), 0);
}

struct rdma_cm_id *route_to(struct rdma_event_channel *channel, const char *text, uint16_t port)
{
	struct rdma_cm_id *id = id_open(channel, RDMA_PS_TCP);

	resolve(id, text, port);
	return id;
}

struct ibv_qp_init_attr qp_attributes(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){
		.qp_type = type,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0 },
		.sq_sig_all = 1,
	};
}

void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = qp_attributes(id->qp_type);

	require(id->qp || rdma_create_qp(id, NULL, &init) == 0);
}

struct rdma_cm_id *connect_to(struct rdma_event_channel *channel, const char *text, uint16_t port)
{
	struct rdma_cm_id *id = route_to(channel, text, port);

	give_qp(id);
	require(rdma_connect(id, NULL) == 0);
	return id;
}

static struct seen read_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;
	struct seen seen = { 0 };

	require(await_readable(channel->fd));
	require(rdma_get_cm_event(channel, &event) == 0);
	seen.event = *event;
	if (event->param.conn.private_data)
		memcpy(seen.private_data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	require(rdma_ack_cm_event(event) == 0);
	return seen;
}

struct seen next_event(struct rdma_event_channel *channel)
{
	struct seen seen;

	do
		seen = read_event(channel);
	while (seen.event.event == EVENT(TIMEWAIT_EXIT));
	return seen;
}

struct seen expect_cm_at(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
                         int status, const char *file, int line)
{
	if (!await_readable(channel->fd))
		fail_now("%s:%d: %s never came", file, line, rdma_event_str(type));

	struct seen seen = type == EVENT(TIMEWAIT_EXIT) ? read_event(channel) : next_event(channel);

	if (seen.event.event != type || seen.event.status != status)
		fail_now("%s:%d: %s with status %d, not %s with %d", file, line,
		         rdma_event_str(seen.event.event), seen.event.status, rdma_event_str(type),
		         status);
	return seen;
}

void expect_no_cm_event(struct rdma_event_channel *channel)
{
	while (is_readable(channel->fd))
		expect_cm(channel, EVENT(TIMEWAIT_EXIT), 0);
}

struct rdma_cm_id *take_request(struct rdma_event_channel *channel)
{
	return expect_cm(channel, EVENT(CONNECT_REQUEST), 0).event.id;
}

bool has_ended(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask;

	return rdma_init_qp_attr(id, &attr, &mask) && errno == EINVAL;
}

struct ends ends_prepare(const char *listens_at, const char *connects_to)
{
	struct ends ends = { .listener = listen_at(channel_open(), listens_at, 0) };

	ends.client = route_to(channel_open(), connects_to, port_of(ends.listener));
	return ends;
}

void ends_establish(struct ends *ends)
{
	if (!ends->server) {
		give_qp(ends->client);
		require(rdma_connect(ends->client, NULL) == 0);
		ends->server = take_request(ends->listener->channel);
	}
	give_qp(ends->server);
	require(rdma_accept(ends->server, NULL) == 0);
	expect_on(ends->client, EVENT(ESTABLISHED), 0);
	expect_on(ends->server, EVENT(ESTABLISHED), 0);
}

struct ends ends_open(void)
{
	struct ends ends = ends_prepare(HOME, HOME);

	ends_establish(&ends);
	return ends;
}

void ends_close(struct ends ends)
{
	struct rdma_event_channel *channels[] = { ends.listener->channel, ends.client->channel };

	id_close(ends.client);
	if (ends.server)
		id_close(ends.server);
	id_close(ends.listener);
	rdma_destroy_event_channel(channels[0]);
	rdma_destroy_event_channel(channels[1]);
}

void expect_message_passes(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	char sent[] = "a message";
	char received[sizeof(sent)] = "";
	struct ibv_mr *source = rdma_reg_msgs(from, sent, sizeof(sent));
	struct ibv_mr *sink = rdma_reg_msgs(to, received, sizeof(received));

	require(source && sink);
	require(rdma_post_recv(to, NULL, received, sizeof(received), sink) == 0);
	require(rdma_post_send(from, NULL, sent, sizeof(sent), source, 0) == 0);
	expect_success(from->qp->send_cq, 0);
	expect_success(to->qp->recv_cq, 0);
	assert_string_equal(received, sent);
	require(rdma_dereg_mr(source) == 0 && rdma_dereg_mr(sink) == 0);
}

void post_empty_receives(struct rdma_cm_id *id, unsigned count)
{
	for (uintptr_t i = 0; i < count; i++)
		require(rdma_post_recvv(id, (void *)i, NULL, 0) == 0);
}

void post_empty_send(struct rdma_cm_id *id)
{
	require(rdma_post_sendv(id, NULL, NULL, 0, 0) == 0);
}

unsigned count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	unsigned count = 0;

	require(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

size_t heap_in_use(void)
{
	return SANITIZED ? 0 : mallinfo2().uordblks + mallinfo2().hblkhd;
}

bool status_shows(const char *text)
{
	char *arguments[] = { "shadownic", "status", NULL };
	posix_spawn_file_actions_t actions;
	FILE *output = tmpfile();
	char line[1024];
	bool is_shown = false;
	int status;
	pid_t pid;

	require(output && posix_spawn_file_actions_init(&actions) == 0);
	require(posix_spawn_file_actions_adddup2(&actions, fileno(output), 1) == 0);
	require(posix_spawnp(&pid, arguments[0], &actions, NULL, arguments, environ) == 0);
	require(waitpid(pid, &status, 0) == pid && status == 0);
	posix_spawn_file_actions_destroy(&actions);
	rewind(output);
	while (fgets(line, sizeof(line), output))
		is_shown |= strstr(line, text) != NULL;
	fclose(output);
	return is_shown;
}
