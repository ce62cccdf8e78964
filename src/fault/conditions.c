/*
 * Sums up the faults that are in force on one device, such as a dead device or a port that is down.
 */
#include "fault/state.h"
#include "ib/mad.h"

enum {
	EVERY_PORT = UINT8_MAX
};

/* Records which peers a partition cuts off from QP 1, which carries rdma_cm's messages. */
static void add_blocked_peers(struct fault_conditions *conditions,
                              const struct fault_rule *partition)
{
	const struct gid *peer = partition->has_peer ? &partition->peer : NULL;

	/* A partition of one ordinary QP leaves QP 1 alone. */
	if (partition->nth_qp || partition->port || partition->qpn > GSI_QPN)
		return;
	if (partition->directions & FAULT_TX)
		blocked_peers_add(&conditions->tx_blocked, peer);
	if (partition->directions & FAULT_RX)
		blocked_peers_add(&conditions->rx_blocked, peer);
}

static void add_conditions(struct fault_conditions *conditions, const struct fault_rule *rule,
                           const struct device_spec *device)
{
	enum fault_kind kind = rule->kind;

	/* A guest's device only asks to be removed, and serves its driver meanwhile. */
	conditions->dead |= kind == FAULT_DEVICE_FATAL ||
	                    (kind == FAULT_DEVICE_REMOVE && !device->serves_guest);
	conditions->removed |= kind == FAULT_DEVICE_REMOVE;
	if (kind == FAULT_PORT_DOWN) {
		uint8_t ports = (uint8_t)(rule->port ? 1U << rule->port : EVERY_PORT);

		conditions->ports_down |= ports;
		conditions->ports_down_for_good |= rule->for_ns ? 0 : ports;
		conditions->ports_down_in_process |= rule->host_scope ? 0 : ports;
	}
	conditions->gid_changed |= kind == FAULT_GID_CHANGE;
	conditions->gid_will_return |= kind == FAULT_GID_CHANGE && rule->for_ns;
	if (kind == FAULT_GSI_LOST)
		conditions->gsi_lost_by = rule;
	if (kind == FAULT_PARTITION)
		add_blocked_peers(conditions, rule);
}

/* A port that has no cable is left out, since no fault can change its state. */
static void keep_cabled_ports(struct fault_conditions *conditions, const struct adapter *adapter)
{
	uint8_t cabled = (uint8_t)(((2 << adapter->port_count) - 2) & ~(1 << adapter->down_port));

	conditions->ports_down &= cabled;
	conditions->ports_down_for_good &= cabled;
	conditions->port_down = cabled && conditions->ports_down == cabled;
	conditions->port_down_for_good = cabled && conditions->ports_down_for_good == cabled;
}

struct fault_conditions faults_conditions_in_device(struct faults *faults,
                                                    const struct device_spec *device)
{
	struct fault_conditions conditions = { 0 };

	faults_lock(faults);
	list_for_each(node, &faults->live) {
		const struct fault_state *state = container_of(node, struct fault_state, link);

		if (!(state->devices & fault_device_bits(device)) ||
		    !fault_rule_matches_device(state->rule, device))
			continue;
		if (state->in_force)
			add_conditions(&conditions, state->rule, device);
		/*
		 * A removed device returns in two stages. With two left its port is still down, and
		 * with one left it still lacks its addresses.
		 */
		conditions.ports_down |= state->stages_left == 2 ? EVERY_PORT : 0;
		conditions.lacks_addresses |= state->stages_left > 0;
	}
	conditions.gids_reindexed =
		!device->is_infiniband && (faults->reindexed_devices & fault_device_bits(device));
	conditions.neighbor_updates = faults->neighbor_updates[device->index];
	faults_unlock(faults);
	keep_cabled_ports(&conditions, &device->adapter);
	conditions.tx_blocked.is_total |= conditions.port_down;
	conditions.rx_blocked.is_total |= conditions.port_down;
	return conditions;
}

struct fault_conditions faults_conditions(struct faults *faults, const struct device_spec *device)
{
	struct fault_conditions conditions = faults_conditions_in_device(faults, device);

	faults_report(faults);
	return conditions;
}
