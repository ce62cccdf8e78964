/* Opens an engine's link as this process's settings ask: the fabric, the capture and the network.
 */
#pragma once

#include "config/settings.h"
#include "link/link.h"

/* Needs process_faults_start(). Returns 0 or an errno. */
int process_link_open(const struct device_spec *spec, struct link **link);

/* No thread may be serving it. */
void process_link_close(struct link *link);
