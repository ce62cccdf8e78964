/* Builds the simulated hosts, and makes their devices misbehave. See rig.h. */
#include "rig.h"

#include <stdlib.h>

#include "nic/cq.h"
#include "nic/run.h"
#include "runtime/function.h"

enum {
	MAX_HOSTS = 3,
	MAX_STEPS = 1000000, /* in one run: more means that a device never comes to rest */
};

struct machine {
	struct host host;
	unsigned node;
	struct faults faults;
	struct drv_client client;
	unsigned second_node; /* 0 unless it has a second engine */
	bool (*true_ring_send)(struct hw_device *hw, struct hw_send_doorbell *doorbell);
	int (*true_command)(struct hw_device *hw, struct hw_command *command);
};

struct sim_net net;
struct host *local, *remote;
uint32_t rig_max_payload = 4096;
const struct rig_visitor *rig_visitor;

static struct machine machines[MAX_HOSTS];
static unsigned machine_count;
static struct link *bare_link;

static struct machine *machine_of(const struct hw_device *hw)
{
	struct machine *machine = machines;

	while (machine->host.device->hw != hw)
		machine++;
	return machine;
}

static struct nic_engine *engine_of(const struct host *host)
{
	return nic_of(host->device->hw)->engines[0];
}

static bool intercept_doorbell(struct hw_device *hw, struct hw_send_doorbell *doorbell)
{
	struct machine *machine = machine_of(hw);

	machine->host.send_doorbells++;
	return machine->host.ignores_sends || machine->true_ring_send(hw, doorbell);
}

int host_true_command(struct host *host, struct hw_command *command)
{
	return container_of(host, struct machine, host)->true_command(host->device->hw, command);
}

static int intercept_command(struct hw_device *hw, struct hw_command *command)
{
	struct host *host = &machine_of(hw)->host;

	return host->command ? host->command(host, command) : host_true_command(host, command);
}

static void on_device_event(struct drv_client *client, enum ibv_event_type event, unsigned port)
{
	struct host *host = &container_of(client, struct machine, client)->host;

	assert_int_equal(event, IBV_EVENT_DEVICE_FATAL);
	host->deaths++;
	if (host->on_death)
		host->on_death(host);
}

static uint64_t virtual_now_ns(void *context)
{
	return net.now_ns;
}

static void ignore_firing(void *context, const struct fault_rule *rule,
                          const struct fault_context *site)
{
}

void rig_init_faults(struct faults *faults)
{
	faults_init(faults, &(struct fault_options){ .time_scale = 1 },
	            &(struct fault_hooks){ .now_ns = virtual_now_ns, .fired = ignore_firing });
}

static void build_device(struct machine *machine)
{
	struct host *host = &machine->host;

	machine->node = net.node_count;
	host->spec = (struct device_spec){
		.name = "shadow0",
		.guid = machine->node + 1,
		.mtu = HW_MTU,
		.adapter = default_adapter,
		.gid_count = 1,
		.gids[0].raw = { [10] = 0xff, 0xff, 127, 0, 0, (uint8_t)(machine->node + 1) },
	};

	struct link *link = sim_net_add(&net, &host->spec.gids[0]);

	assert_non_null(link);
	rig_init_faults(&machine->faults);
	assert_int_equal(function_create(&host->spec, link, &machine->faults, &host->device), 0);

	struct hw_device *hw = host->device->hw;

	machine->true_ring_send = hw->ring_send;
	machine->true_command = hw->command;
	hw->ring_send = intercept_doorbell;
	hw->command = intercept_command;
}

struct host *rig_add_host(void)
{
	assert_in_range(machine_count, 0, MAX_HOSTS - 1);

	struct machine *machine = &machines[machine_count++];
	struct host *host = &machine->host;

	*machine = (struct machine){ .client.on_event = on_device_event };
	build_device(machine);
	host->memory = calloc(1, HOST_BYTES);
	assert_int_equal(drv_client_add(host->device, &machine->client), 0);
	assert_int_equal(drv_pd_create(host->device, &host->pd), 0);
	assert_int_equal(drv_mr_create(&host->pd, &host->mr, host->memory, HOST_BYTES,
	                               (uintptr_t)host->memory,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
	                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC),
	                 0);
	return host;
}

void rig_start(void)
{
	sim_net_init(&net);
	net.max_payload = rig_max_payload;
	local = rig_add_host();
	remote = rig_add_host();
	bare_link = sim_net_add(&net, &(struct gid){ 0 });
}

void rig_stop(void)
{
	while (machine_count) {
		struct machine *machine = &machines[--machine_count];
		struct host *host = &machine->host;

		drv_mr_destroy(&host->mr);
		assert_int_equal(drv_pd_destroy(&host->pd), 0);
		drv_client_remove(host->device, &machine->client);
		function_destroy(host->device);
		faults_destroy(&machine->faults);
		free(host->memory);
	}
	sim_net_destroy(&net);
}

static uint64_t due_ns(const struct machine *machine)
{
	return min_u64(sim_net_due_ns(&net, machine->node),
	               machine->second_node ? sim_net_due_ns(&net, machine->second_node)
	                                    : TIME_NEVER);
}

bool host_is_due(struct host *host)
{
	return due_ns(container_of(host, struct machine, host)) <= net.now_ns;
}

void rig_run_for(uint64_t ns)
{
	uint64_t end_ns = net.now_ns + ns;

	for (unsigned i = 0; i < machine_count; i++)
		drv_progress(machines[i].host.device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
	for (unsigned step = 0; step < MAX_STEPS; step++) {
		struct machine *next = machines;

		for (unsigned i = 1; i < machine_count; i++)
			if (due_ns(&machines[i]) < due_ns(next))
				next = &machines[i];

		uint64_t visitor_ns = rig_visitor ? rig_visitor->due_ns() : TIME_NEVER;
		uint64_t next_ns = min_u64(due_ns(next), visitor_ns);

		if (next_ns > end_ns) {
			net.now_ns = end_ns;
			return;
		}
		net.now_ns = max_u64(net.now_ns, next_ns);
		if (visitor_ns < due_ns(next))
			rig_visitor->run();
		else
			drv_progress(next->host.device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
	}
	fail_msg("a device never comes to rest");
}

void rig_send_packet(struct host *to, const struct packet *packet)
{
	const struct link_ops *ops = bare_link->ops;
	struct link_path *path = ops->resolve(bare_link, &to->spec.gids[0], packet->dest_qpn);
	struct link_buffer buffer;

	assert_int_equal(ops->reserve(bare_link, path, packet, &buffer), LINK_READY);
	ops->commit(bare_link, path, packet);
}

static struct link_path *path_to_remote(void)
{
	struct link *link = engine_of(local)->link;

	return link->ops->resolve(link, remote->spec.gids, sim_first_qpn(machines[1].node));
}

static int forget_exit_mad(struct link *link, uint32_t *entry, const struct gid *peer,
                           const uint8_t *mad)
{
	return 0;
}

void rig_separate_hosts(void)
{
	static struct link_network network = { .set_exit_mad = forget_exit_mad };

	engine_of(local)->link->network = &network;
	path_to_remote()->is_remote = true;
}

void rig_forge_packet(struct packet *packet, const void *payload, bool is_from_network)
{
	struct nic_engine *engine = engine_of(local);

	lock_acquire(&engine->lock);
	if (!is_from_network || !engine->sink.admit(&engine->sink, remote->spec.gids, packet))
		engine->sink.deliver(&engine->sink, path_to_remote(), packet, payload);
	lock_release(&engine->lock);
	drv_progress(local->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
}

void host_pause_service(struct host *host)
{
	assert_true(mutex_try_lock(&host->device->service_lock.mutex));
}

void host_resume_service(struct host *host)
{
	mutex_unlock(&host->device->service_lock.mutex);
	drv_service(host->device);
}

void host_kill(struct host *host)
{
	static const struct fault_rule death = { .kind = FAULT_DEVICE_FATAL };

	assert_int_equal(faults_add(host->device->faults, &death, true), 0);
	drv_progress(host->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
}

void host_lock_device(struct host *host)
{
	mutex_lock(&engine_of(host)->lock.mutex);
}

void host_unlock_device(struct host *host)
{
	mutex_unlock(&engine_of(host)->lock.mutex);
}

void host_owe_poll(struct host *host)
{
	engine_of(host)->link->needs_full_poll = true;
}

void host_add_engine(struct host *host)
{
	container_of(host, struct machine, host)->second_node = net.node_count;
	assert_int_equal(function_add_engine(host->device, sim_net_add(&net, &host->spec.gids[0])),
	                 0);
}

void host_forge_cqe(struct host *host, struct drv_cq *cq, uint32_t queue, struct hw_cqe_body body)
{
	struct nic_engine *engine = engine_of(host);

	lock_acquire(&engine->lock);
	assert_true(nic_cq_write(id_table_find(&engine->nic->cqs, cq->id),
	                         &(struct nic_completion){ .queue = queue,
	                                                   .solicited = body.type == HW_CQE_ERROR,
	                                                   .body = body }));
	nic_publish_completions(engine);
	nic_publish_events(engine);
	lock_release(&engine->lock);
}

void host_forge_eqe(struct host *host, enum hw_eqe_type type, uint32_t id, uint32_t epoch)
{
	struct nic_engine *engine = engine_of(host);
	struct nic_notifier notifier;

	lock_acquire(&engine->lock);
	nic_notifier_init(&notifier, id, epoch);
	nic_notify(engine, &notifier, type);
	nic_publish_events(engine);
	assert_false(nic_events_are_waiting(engine));
	lock_release(&engine->lock);
}
