/*
 * The state of another process's device on this host. A connection manager asks for it to tell a
 * slow peer from a lost message.
 */
#pragma once

#include "ib/gid.h"

enum peer_state {
	PEER_STATE_RESPONSIVE, /* anything that it has not answered was lost */
	PEER_STATE_HAS_UNREAD, /* alive, with packets of ours unread: slow, or stopped in a debugger
	                        */
	PEER_STATE_UNREACHABLE, /* it will never answer, and nobody will say so */
	PEER_STATE_EXITED,      /* its process has ended, so a kernel would close its connections */
};

/* The peers that a fault has cut a port off from, in either direction. All zeroes is none. */
struct blocked_peers {
	bool is_total;
	bool has_peer;
	struct gid peer;
};

/* `peer` is NULL for everyone. Two different peers count as everyone too. */
static inline void blocked_peers_add(struct blocked_peers *blocked_peers, const struct gid *peer)
{
	blocked_peers->is_total |=
		!peer || (blocked_peers->has_peer && !gid_equal(&blocked_peers->peer, peer));
	blocked_peers->has_peer |= peer != NULL;
	if (peer)
		blocked_peers->peer = *peer;
}

static inline bool blocked_peers_covers(const struct blocked_peers *blocked_peers,
                                        const struct gid *peer)
{
	return blocked_peers->is_total ||
	       (blocked_peers->has_peer && gid_equal(&blocked_peers->peer, peer));
}
