/*
 * InfiniBand's local addresses. With no subnet manager to hand them out, a port's LID is the last
 * byte of its GID. Two ports may then share one, which does no harm: the QP number finds the peer.
 *
 * Below the driver every destination is a GID, so a bare LID travels as one of a reserved form.
 */
#pragma once

#include "ib/gid.h"

static inline uint16_t lid_of_port(const struct gid *gid)
{
	return gid->raw[15] ? gid->raw[15] : 256;
}

/* It lies in 100::/64, which is no host's address. */
static inline struct gid gid_encoding_lid(uint16_t lid)
{
	return (struct gid){ .raw = { 1, [14] = (uint8_t)(lid >> 8), (uint8_t)lid } };
}

static inline bool gid_encodes_lid(const struct gid *gid)
{
	struct gid form = gid_encoding_lid(0);

	return memcmp(gid, &form, sizeof(form) - sizeof(uint16_t)) == 0;
}

/* Whether a port that has the GID `own` takes a packet for `destination`. */
static inline bool port_answers_to(const struct gid *own, const struct gid *destination)
{
	if (gid_equal(own, destination))
		return true;

	struct gid by_lid = gid_encoding_lid(lid_of_port(own));

	return gid_equal(&by_lid, destination);
}
