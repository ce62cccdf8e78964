/* The link between the processes of one host. Each pair has a ring in shared memory each way. */
#pragma once

#include "config/settings.h"
#include "diag/counters.h"
#include "link/link.h"

/* Joins the fabric with these addresses. Returns 0, or an errno after saying why. */
int shm_link_open(const char *fabric, const struct gid *gids, unsigned gid_count,
                  struct link **link);
void shm_link_close(struct link *link);

/*
 * Whether a new link can serve a further engine of the device that has `first`. It cannot if the
 * process has since moved to another fabric, as by chroot(), or if the fabric's slots are running
 * out.
 */
bool shm_link_can_join(struct link *link, struct link *first);

/* Call this before the first packet. The counters must outlive the link. */
void shm_link_allow_placement(struct link *link, enum direct_mode mode,
                              struct direct_counters *counters);

/* In a forked child, in place of closing: the link stays the parent's. */
void shm_link_disown(struct link *link);

/* For the parent before a fork, with the device paused; see os/handover.h. */
void shm_link_prepare_offer(struct link *link);
/* For the child that takes over the link. Returns 0 or an errno. */
int shm_link_take_over(struct link *link);

/*
 * The progress thread's loop. It calls `run` whenever the device has work and no thread of the
 * program is polling. `run` returns whether it found work. Returns after shm_link_stop_serving().
 */
void shm_link_serve(struct link *link, bool (*run)(void *context), void *context);
void shm_link_stop_serving(struct link *link);
