#include "world.h"

#include <errno.h>

#include "ib/psn.h"
#include "runtime/function.h"

enum {
	MAX_RUNS = 100000, /* in one stretch of time: more means that a device never rests */
};

struct world world;

static uint64_t virtual_now_ns(void *context)
{
	return world.net.now_ns;
}

static void on_firing(void *context, const struct fault_rule *rule,
                      const struct fault_context *site)
{
	const struct host *host = context;

	note("host %u: %s fires at QP %u", host->index, rule->text, site->qpn);
	totals.firings[rule->kind]++;
}

static void on_device_event(struct drv_client *client, enum ibv_event_type event, unsigned port)
{
	struct host *host = container_of(client, struct host, client);

	note("host %u: event %u", host->index, event);
	require(!host->is_dead, "host %u has an event after its death", host->index);
	host->is_dead = event == IBV_EVENT_DEVICE_FATAL;
	require(!host->is_dead || host->may_die, "host %u has died of nothing", host->index);
}

static unsigned on_packet(struct sim_net *net, unsigned from, struct packet *packet)
{
	static const char *const names[] = {
		[PACKET_SEND] = "SEND",
		[PACKET_WRITE] = "WRITE",
		[PACKET_READ] = "READ",
		[PACKET_COMPARE_SWAP] = "COMPARE_SWAP",
		[PACKET_FETCH_ADD] = "FETCH_ADD",
		[PACKET_ATOMIC_WRITE] = "ATOMIC_WRITE",
		[PACKET_FLUSH] = "FLUSH",
		[PACKET_READ_RESPONSE] = "READ_RESPONSE",
		[PACKET_ATOMIC_RESPONSE] = "ATOMIC_RESPONSE",
		[PACKET_ACK] = "ACK",
		[PACKET_UNSUPPORTED] = "UNSUPPORTED",
		[PACKET_PROBE] = "PROBE",
		[PACKET_ECHO] = "ECHO",
		[PACKET_FAULT] = "FAULT",
	};

	note("    QP %u > QP %u: %s, PSN %u, %u bytes, flags %u, total or syndrome %u",
	     packet->source_qpn, packet->dest_qpn,
	     packet->opcode < ARRAY_SIZE(names) ? names[packet->opcode] : "other", packet->psn,
	     packet->length, packet->flags, packet->total);
	totals.packets++;
	return 1;
}

static bool places_directly(struct sim_net *net, unsigned from)
{
	bool places = !one_in(4);

	note("    host %u would rather %s", from, places ? "place directly" : "send packets");
	return places;
}

static void host_create(struct host *host, double time_scale)
{
	host->index = (unsigned)(host - world.hosts);
	host->nodes[host->engine_count++] = host->index;
	host->spec = (struct device_spec){
		.name = "shadow0",
		.guid = host->index + 1,
		.mtu = HW_MTU,
		.adapter = default_adapter,
		.gid_count = 1,
		.gids[0].raw = { [10] = 0xff, 0xff, 127, 0, 0, (uint8_t)(host->index + 1) },
	};
	host->client.on_event = on_device_event;
	faults_init(&host->faults,
	            &(struct fault_options){ .seed = random_next(&world.random),
	                                     .strict = world.is_strict,
	                                     .time_scale = time_scale },
	            &(struct fault_hooks){
			    .context = host, .now_ns = virtual_now_ns, .fired = on_firing });
	faults_start_clock(&host->faults);

	struct link *link = sim_net_add(&world.net, &host->spec.gids[0]);

	require(link && !function_create(&host->spec, link, &host->faults, &host->device) &&
	                !drv_client_add(host->device, &host->client) &&
	                !drv_pd_create(host->device, &host->pd),
	        "host %u cannot be made", host->index);
}

static void add_engine(struct host *host)
{
	host->nodes[host->engine_count++] = world.net.node_count;
	note("host %u: has a second engine", host->index);
	require(!function_add_engine(host->device, sim_net_add(&world.net, &host->spec.gids[0])),
	        "host %u cannot have a second engine", host->index);
	totals.second_engines++;
}

void world_create(uint64_t seed)
{
	world = (struct world){ .random = seed };
	world.random = random_next(&world.random);
	sim_net_init(&world.net);
	world.start_ns = world.net.now_ns;
	world.is_strict = one_in(4);
	world.mtu = IBV_MTU_256 + below(3);
	world.host_count = 2 + one_in(3);
	world.net.filter = on_packet;
	world.net.places = one_in(3) ? NULL : places_directly;
	world.net.delay_ns = NS_PER_US << below(5);
	world.net.capacity = one_in(2) ? 1 + below(4) : 64;
	/* True packets, or the local link's messages, which only the longest outgrow. */
	world.net.max_payload = one_in(2) ? 1U << mtu_log2_of(world.mtu) : 2 * HW_MTU;
	note("%u hosts, strict %u, MTU %u, packets of up to %u bytes, %u in flight",
	     world.host_count, world.is_strict, 1U << mtu_log2_of(world.mtu), world.net.max_payload,
	     world.net.capacity);
	for_each_host(host)
		host_create(host, one_in(4) ? 0.1 : 1);
	/* A host's first node has the host's own index. */
	for_each_host(host)
		if (one_in(2))
			add_engine(host);
	world.shares_cqs = one_in(3);
}

void world_destroy(void)
{
	for_each_host(host) {
		require(!drv_pd_destroy(&host->pd), "host %u's PD is still in use", host->index);
		drv_client_remove(host->device, &host->client);
		function_destroy(host->device);
		faults_destroy(&host->faults);
	}
	totals.placements += world.net.placements;
	totals.retractions += world.net.retractions;
	sim_net_destroy(&world.net);
}

static void run_engine(struct host *host, unsigned engine)
{
	drv_progress(host->device, 1U << engine, HW_IN_BACKGROUND);
}

void host_run(struct host *host)
{
	run_engine(host, below(host->engine_count));
}

static uint64_t due_ns(const struct host *host, unsigned engine)
{
	return max_u64(sim_net_due_ns(&world.net, host->nodes[engine]), world.net.now_ns);
}

void world_run_for(uint64_t ns)
{
	uint64_t end_ns = world.net.now_ns + ns;

	for (unsigned run = 0; run < MAX_RUNS; run++) {
		struct host *next = any_host();
		unsigned next_engine = below(next->engine_count);

		for_each_host(host) {
			for (unsigned engine = 0; engine < host->engine_count; engine++) {
				if (due_ns(host, engine) >= due_ns(next, next_engine))
					continue;
				next = host;
				next_engine = engine;
			}
		}
		world.net.now_ns = min_u64(due_ns(next, next_engine), end_ns);
		if (due_ns(next, next_engine) > end_ns)
			return;
		run_engine(next, next_engine);
	}
	fail("a device never comes to rest");
}

void host_run_alone(struct host *host)
{
	uint64_t ns = NS_PER_MS << below(8);

	note("host %u: runs after the others have been stopped for %u ms", host->index,
	     (unsigned)(ns / NS_PER_MS));
	world.net.now_ns += ns;
	drv_progress(host->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
}

void host_pause(struct host *host)
{
	if (host->is_paused)
		return;
	note("host %u: its interrupts wait", host->index);
	require(mutex_try_lock(&host->device->service_lock.mutex), "a lock was left held");
	host->is_paused = true;
}

void host_resume(struct host *host)
{
	if (!host->is_paused)
		return;
	note("host %u: its interrupts are handled", host->index);
	host->is_paused = false;
	mutex_unlock(&host->device->service_lock.mutex);
	drv_service(host->device);
}

bool host_accepts(const struct host *host, int error, const char *call)
{
	require(!error || (error == EIO && host_has_stopped(host)), "host %u cannot %s: %s",
	        host->index, call, strerror(error));
	return !error;
}
