/*
 * Applies the fault rules for what Linux does outside the connection manager. cm-timeout with
 * `event=` makes an address, a route or a multicast join time out. neighbor-change gives
 * UNREACHABLE to each id that has resolved a route, as a change of the peer's MAC address does.
 */
#include "rdmacm/resolution_faults.h"

#include "fault/points.h"
#include "fault/words.h"
#include "rdmacm/event.h"
#include "runtime/rules.h"
#include "verbs/context.h"

_Static_assert(EVENT_ADDR_ERROR == FIRST_CM_EVENT + RDMA_CM_EVENT_ADDR_ERROR &&
                       EVENT_ROUTE_ERROR == FIRST_CM_EVENT + RDMA_CM_EVENT_ROUTE_ERROR &&
                       EVENT_MULTICAST_ERROR == FIRST_CM_EVENT + RDMA_CM_EVENT_MULTICAST_ERROR,
               "the rules number rdma_cm's events in librdmacm's order");

bool rcm_resolution_times_out(const struct rcm_id *id, enum rdma_cm_event_type error_event,
                              const struct gid *address)
{
	struct fault_context context = {
		.point = POINT_RESOLUTION,
		.device = id->device ? id->device->spec : NULL,
		.peer = address,
		.event = (uint8_t)(FIRST_CM_EVENT + error_event),
	};
	struct fault_hits hits;

	/*
	 * If no device is open yet, process_faults_start() creates the stats file that records the
	 * firing.
	 */
	if (process_faults_start() || !faults_have_rule_at(process_faults(), POINT_RESOLUTION))
		return false;
	faults_ask(process_faults(), &context, &hits);
	return hits.count > 0;
}

/* How many neighbor changes the fault rules have injected into the device so far. */
static unsigned neighbor_updates_of(const struct rcm_device *device)
{
	return context_of(device->verbs)->device->faults->neighbor_updates[device->spec->index];
}

void rcm_id_watch_neighbor(struct rcm_id *id)
{
	id->watches_neighbor = !id->device->spec->is_infiniband;
	id->neighbor_updates = neighbor_updates_of(id->device);
}

void rcm_report_neighbor_updates(struct rcm_device *device)
{
	unsigned updates = neighbor_updates_of(device);

	if (updates == device->neighbor_updates)
		return;
	device->neighbor_updates = updates;
	list_for_each(node, &device->ids) {
		struct rcm_id *id = id_in_list(node);

		if (!id->watches_neighbor || id->state == ID_STOPPED)
			continue;
		for (; id->neighbor_updates != updates; id->neighbor_updates++)
			rcm_raise(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	}
}
