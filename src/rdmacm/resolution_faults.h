/*
 * The faults of what Linux does before and beside the connection manager: finding a neighbor, a
 * route or a group. Every function needs rcm.lock.
 */
#pragma once

#include "rdmacm/id.h"

/* Whether a cm-timeout rule makes this request for `address` end in that error event. */
bool rcm_resolution_times_out(const struct rcm_id *id, enum rdma_cm_event_type error_event,
                              const struct gid *address);

/*
 * From when an id resolves a route on RoCE until it is destroyed, Linux gives it UNREACHABLE for
 * each update of its peer's neighbor entry that leaves another MAC address there. The connection
 * manager has no part in that, so the connection keeps its state.
 */
void rcm_id_watch_neighbor(struct rcm_id *id);
void rcm_report_neighbor_updates(struct rcm_device *device);
