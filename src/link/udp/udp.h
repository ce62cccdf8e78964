/*
 * RoCEv2 over UDP. It extends a shared-memory link: peers on the fabric are reached through its
 * rings, and any other address through one socket, whose port the fabric's members share.
 */
#pragma once

#include "link/link.h"
#include "link/udp/exit_mads.h"

struct udp_options {
	struct gid address;
	bool is_seeded;        /* so keys and QP numbers are to be the same in every run */
	const char *exit_mads; /* the folder that `run` watches, or NULL */
};

/* Before the link has a device. Returns 0, or an errno after saying why. */
int udp_link_attach(struct link *link, const struct udp_options *options);

/* Starts a thread that calls `run` when packets arrive and no poller takes them. 0 or an errno. */
int udp_link_start(struct link *link, bool (*run)(void *context), void *context);

/* These do nothing to a link that is not extended. */
void udp_link_stop(struct link *link);
void udp_link_detach(struct link *link);
void udp_link_disown(struct link *link); /* in a forked child */

/* Whether the fabric in that folder can have the port. Returns 0, or an errno after saying why. */
int udp_check_port(const char *folder, const struct gid *address);

/*
 * Sends the exit MADs of a dead process. Nothing receives the answers, so each MAD is sent several
 * times.
 */
void udp_send_exit_mads(const struct gid *address, struct capture *capture,
                        const struct exit_mad *exit_mads, size_t count);

/* See os/handover.h. Returns 0 or an errno. */
int udp_link_take_over(struct link *link);
