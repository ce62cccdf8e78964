/* Watches a running guest until there is a verdict. */
#pragma once

#include "tool/vm/config.h"
#include "tool/vm/transport.h"
#include "tool/vm/verdict.h"

/* The guest's ttyS0 to ttyS3. QEMU's own messages go to the console too. */
enum port {
	PORT_CONSOLE,
	PORT_STDOUT,
	PORT_STDERR,
	PORT_CONTROL,
	PORT_COUNT,
};

struct guest {
	struct qemu qemu;
	struct transport *transport;
	int ports[PORT_COUNT]; /* sockets */
};

/* Returns the exit status. QEMU may still be running. */
int supervise_guest(struct guest *guest, const struct vm_config *config, struct verdict *verdict);
