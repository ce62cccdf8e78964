/* Puts a shared-memory link under --pcap. */
#pragma once

#include "link/link.h"

/* Returns 0, or an errno after saying why. */
int link_tap_open(struct link *link, const char *pattern);

/* Does nothing if the link has no tap. It may be called in a forked child. */
void link_tap_close(struct link *link);

/* In a forked child, in place of closing. */
void link_tap_disown(struct link *link);
