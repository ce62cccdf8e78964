/* Runs a connection manager on a host of the rig. See manager.h. */
#include "manager.h"

#include <stdio.h>

struct manager client, server;

static struct fault_rule rules[8];
static unsigned rule_count;
static uint32_t last_qpn = 0x100;

static struct manager *manager_of(struct cm *cm)
{
	return container_of(cm, struct manager, cm);
}

static void hear(struct cm *cm, const char *name)
{
	char *heard = manager_of(cm)->heard;
	size_t used = strlen(heard);

	snprintf(heard + used, sizeof(client.heard) - used, "%s%s", used ? " " : "", name);
}

static uint64_t run(struct manager *manager)
{
	uint64_t due_ns = TIME_NEVER;

	manager->is_due = true;
	if (!manager->is_open || manager->is_asleep || manager->is_running)
		return TIME_NEVER;
	manager->is_running = true;
	while (manager->is_due) {
		manager->is_due = false;
		due_ns = cm_run(&manager->cm, net.now_ns);
	}
	manager->is_running = false;
	return due_ns;
}

static void on_wakeup(struct cm *cm)
{
	run(manager_of(cm));
}

static void *on_request(void *owner, struct cm_connection *connection,
                        const struct cm_message *message)
{
	hear(connection->cm, "request");
	manager_of(connection->cm)->request = connection;
	return owner;
}

static void on_event(struct cm_connection *connection, enum cm_event event,
                     const struct cm_message *message)
{
	static const char *const names[] = { "reply",       "established",  "rejected",
		                             "unreachable", "disconnected", "timewait-exit" };
	char name[32];

	snprintf(name, sizeof(name), "rejected:%u", message ? message->reason : 0);
	hear(connection->cm, event == CM_EVENT_REJECTED ? name : names[event]);
}

static void on_malformed(struct cm *cm)
{
	manager_of(cm)->malformed++;
}

static void on_address_change(struct cm *cm)
{
	hear(cm, "address-change");
}

static void on_device_release(struct cm *cm)
{
	hear(cm, "letting-go");
}

static void on_device_gone(struct cm *cm)
{
	hear(cm, "gone");
}

static void manager_open(struct manager *manager, struct host *host)
{
	static const struct cm_hooks hooks = {
		.on_wakeup = on_wakeup,
		.on_request = on_request,
		.on_event = on_event,
		.on_malformed = on_malformed,
		.on_address_change = on_address_change,
		.on_device_release = on_device_release,
		.on_device_gone = on_device_gone,
	};

	*manager = (struct manager){ .host = host };
	assert_int_equal(cm_open(&manager->cm, host->device, &hooks, &manager->serial), 0);
	manager->is_open = true;
	run(manager);
}

void managers_open(void)
{
	struct cm_service service = { .service = cm_service_of(PORT_SPACE, SERVICE_PORT),
		                      .any_ipv4 = true };

	manager_open(&client, local);
	manager_open(&server, remote);
	assert_int_equal(cm_listen(&server.cm, &service, &server, &server.listener), 0);
}

void manager_close(struct manager *manager)
{
	if (!manager->is_open)
		return;
	manager->is_open = false;
	list_for_each_safe(node, &manager->cm.connections) {
		struct cm_connection *connection = container_of(node, struct cm_connection, link);

		if (connection->owner)
			cm_abandon(connection);
	}
	if (manager->listener)
		cm_unlisten(manager->listener);
	cm_close(&manager->cm);
	assert_int_equal(manager->cm.connection_count, 0);
}

void managers_close(void)
{
	manager_close(&client);
	manager_close(&server);
}

/* A handler may set a timer in the middle of a step, so steps are short. */
void managers_run_for(uint64_t ns)
{
	for (uint64_t end_ns = net.now_ns + ns; net.now_ns < end_ns;) {
		uint64_t due_ns = min_u64(run(&client), min_u64(end_ns, net.now_ns + NS_PER_MS));

		rig_run_for(min_u64(due_ns, run(&server)) - net.now_ns);
	}
}

struct cm_connection *client_connect(void)
{
	struct cm_path path = {
		.local = { local->spec.gids[0], local->spec.gids[0], 40000 },
		.remote = { remote->spec.gids[0], remote->spec.gids[0], SERVICE_PORT },
		.port_space = PORT_SPACE,
		.mtu = IBV_MTU_1024,
	};
	struct cm_conn_param words = { .qp_param.qpn = ++last_qpn };
	struct cm_connection *connection;

	assert_int_equal(cm_connect(&client.cm, &path, false, &words, &client, &connection), 0);
	return connection;
}

void server_accept(void)
{
	assert_int_equal(
		cm_accept(server.request, &(struct cm_conn_param){ .qp_param.qpn = ++last_qpn }),
		0);
}

struct cm_connection *connect_fully(void)
{
	struct cm_connection *connection = client_connect();

	managers_settle();
	server_accept();
	managers_settle();
	assert_int_equal(cm_establish(connection), 0);
	managers_settle();
	expect_heard(client, "reply");
	expect_heard(server, "request established");
	return connection;
}

const struct fault_rule *host_inject(struct host *host, const char *text)
{
	struct fault_rule *rule = &rules[rule_count++];
	struct parse_error why;

	assert_in_range(rule_count, 1, ARRAY_SIZE(rules));
	assert_int_equal(fault_rule_parse_one(rule, text, &why), 0);
	assert_int_equal(faults_add(host->device->faults, rule, true), 0);
	drv_progress(host->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
	return rule;
}
