/* Completion channels. */
#pragma once

#include "util/backoff.h"
#include "verbs/context.h"

/* A channel may outlive its context, as on Linux. */
struct sn_channel {
	struct ibv_comp_channel ibv; /* the queue's lock guards `refcnt` */
	struct event_queue queue;
	atomic_uint engines; /* a bit for the engine of each CQ that has used it */
	struct backoff spinning;
	unsigned generation; /* fork_generation() of its creator */
	struct counted_object counted;
	const struct device_spec *device;
};

static inline struct event_queue *channel_queue(struct ibv_comp_channel *channel)
{
	return &container_of(channel, struct sn_channel, ibv)->queue;
}

/* A CQ with no channel has no events, but libibverbs still counts its acknowledgements. */
static inline struct event_queue *acknowledgement_queue(struct ibv_cq *cq)
{
	return cq->channel ? channel_queue(cq->channel) : &context_of(cq->context)->async;
}

/* Adds `change` to the number of CQs that use the channel, and returns the new number. */
int channel_add_cq_users(struct ibv_comp_channel *channel, int change);
