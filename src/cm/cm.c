/* Opens and closes the connection manager, and runs its messages, notices and timers. */
#include <errno.h>

#include "cm/private.h"

static struct cm *cm_of(struct cm_agent *agent)
{
	return container_of(agent, struct cm, agent);
}

static void on_wakeup(struct cm_agent *agent)
{
	cm_of(agent)->hooks->on_wakeup(cm_of(agent));
}

/* The driver may call this on any thread, so it only records the notice for cm_run(). */
static void on_notice(struct cm_agent *agent, enum drv_gsi_notice notice)
{
	cm_of(agent)->notices |= 1U << notice;
	on_wakeup(agent);
}

static void on_message(struct cm_agent *agent, const struct cm_message *message)
{
	if (message)
		cm_receive(cm_of(agent), message);
	else
		cm_of(agent)->hooks->on_malformed(cm_of(agent));
}

/* A failed send is treated as a lost message: the response timer handles both. */
static void on_sent(struct cm_agent *agent, void *sender)
{
	struct cm_connection *connection = sender;

	connection->in_flight--;
	cm_connection_put(connection);
}

int cm_open(struct cm *cm, struct drv_device *device, const struct cm_hooks *hooks,
            uint32_t *serial)
{
	static const struct cm_agent_hooks agent_hooks = {
		.on_wakeup = on_wakeup,
		.on_notice = on_notice,
		.on_message = on_message,
		.on_sent = on_sent,
	};

	cm->hooks = hooks;
	cm->serial = serial;
	list_init(&cm->listeners);
	list_init(&cm->connections);
	list_init(&cm->ended);
	return cm_agent_open(&cm->agent, device, &agent_hooks);
}

void cm_close(struct cm *cm)
{
	cm_agent_close(&cm->agent);
	while (!list_is_empty(&cm->connections))
		cm_set_state(cm_connection_of(cm->connections.next), CM_CLOSED);
	while (!list_is_empty(&cm->ended))
		cm_connection_forget(cm_connection_of(cm->ended.next));
	timer_heap_destroy(&cm->timers);
}

bool cm_reaches(struct cm *cm, const struct gid *gid)
{
	return drv_command(cm_device(cm), &(struct hw_command){ .opcode = HW_FIND_ADDRESS,
	                                                        .peer.gid = *gid }) == 0;
}

void cm_write_delayed_cqes(const struct cm_connection *connection)
{
	struct drv_device *device = cm_device(connection->cm);

	if (faults_are_on(device->faults))
		(void)drv_command(device, &(struct hw_command){ .opcode = HW_WRITE_DELAYED_CQES,
		                                                .id = connection->ours.qpn });
}

static void for_each_connection(struct cm *cm, void (*visit)(struct cm_connection *connection))
{
	list_for_each_safe(node, &cm->connections)
		visit(cm_connection_of(node));
}

static void close_silently(struct cm_connection *connection)
{
	cm_set_state(connection, CM_CLOSED);
}

/* No response can reach a dead device, so expire the timer now. */
static void stop_waiting(struct cm_connection *connection)
{
	if (timer_is_running(&connection->timer))
		timer_start(&connection->cm->timers, &connection->timer, 0);
}

/*
 * The driver delays the removal of a device until its last MAD has completed. This lets the removal
 * go on.
 */
static void release_device_if_idle(struct cm *cm)
{
	if (!cm->device_is_being_removed || !cm_device(cm)->removal_awaits_gsi ||
	    !cm_agent_is_idle(&cm->agent))
		return;
	cm->hooks->on_device_release(cm);
	drv_gsi_release(&cm->agent.gsi);
}

/* Reports an address change, unless the same addresses have only moved to other GID indexes. */
static void follow_gid_change(struct cm *cm)
{
	struct hw_port_status before = cm->agent.port;

	cm_agent_read_port(&cm->agent);
	if (before.first_gid_index == cm->agent.port.first_gid_index ||
	    memcmp(before.gids, cm->agent.port.gids, sizeof(before.gids)) != 0)
		cm->hooks->on_address_change(cm);
}

uint64_t cm_run(struct cm *cm, uint64_t now_ns)
{
	unsigned notices = atomic_exchange(&cm->notices, 0);

	cm->now_ns = now_ns;
	if (notices & 1U << DRV_GSI_GID_CHANGE)
		follow_gid_change(cm);
	if (notices & 1U << DRV_GSI_RELEASE) {
		cm->device_is_being_removed = true;
		for_each_connection(cm, close_silently);
	}
	/* Handle a peer's last messages before the notice that it has exited. */
	cm_agent_run(&cm->agent);
	if (notices & 1U << DRV_GSI_PEER_LEFT)
		for_each_connection(cm, cm_check_peer);
	if (notices & 1U << DRV_GSI_DEVICE_GONE) {
		cm->device_is_gone = true;
		for_each_connection(cm, stop_waiting);
		cm->hooks->on_device_gone(cm);
	}
	do
		cm_agent_run(&cm->agent);
	while (timer_heap_expire(&cm->timers, now_ns));
	release_device_if_idle(cm);
	return timer_heap_next_ns(&cm->timers);
}
