/* Completion channels. */
#pragma once

#include "util/backoff.h"
#include "verbs/context.h"

/* Like the kernel's, it may outlive its context. */
struct shadow_channel {
	struct ibv_comp_channel ibv; /* the queue's lock guards `refcnt` */
	struct event_queue queue;
	struct backoff spinning;
	pid_t owner;
	struct census_entry census;
	const struct device_spec *device;
};

static inline struct event_queue *channel_queue(struct ibv_comp_channel *channel)
{
	return &container_of(channel, struct shadow_channel, ibv)->queue;
}

/* Returns how many CQs use it after the change. */
int channel_count_cqs(struct ibv_comp_channel *channel, int change);
