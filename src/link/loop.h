/*
 * A link on which every packet comes back to its sender. It has only what RC needs in order to send
 * and receive, and it keeps no deadline.
 */
#pragma once

#include "link/link.h"

/* It tells the time by `clock`, which must outlive it. Returns NULL if memory ran out. */
struct link *loop_link_create(struct link *clock);
void loop_link_destroy(struct link *link);

/* Lets the link carry about that many more bytes. After that it is full for everything but ACKs. */
void loop_link_allow(struct link *link, uint32_t bytes);
