/* How another function on this host stands. Connection managers ask, since they have no probes. */
#pragma once

#include "ib/gid.h"

enum presence {
	PRESENCE_HERE,   /* so what it has not answered was lost */
	PRESENCE_BEHIND, /* alive, with packets of ours unread: slow, or stopped in a debugger */
	PRESENCE_SILENT, /* it will never answer, and nobody will say so */
	PRESENCE_LEFT,   /* its process has ended, so a kernel would close its connections */
};

/* Whom a port cannot reach, or cannot hear. All zeroes is nobody. */
struct silence {
	bool is_total;
	bool has_peer;
	struct gid peer;
};

/* `peer` is NULL for everyone. Two different peers count as everyone too. */
static inline void silence_add(struct silence *silence, const struct gid *peer)
{
	silence->is_total |= !peer || (silence->has_peer && !gid_equal(&silence->peer, peer));
	silence->has_peer |= peer != NULL;
	if (peer)
		silence->peer = *peer;
}

static inline bool silence_covers(const struct silence *silence, const struct gid *peer)
{
	return silence->is_total || (silence->has_peer && gid_equal(&silence->peer, peer));
}
