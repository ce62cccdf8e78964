/* Raising an asynchronous event, past the fault rules that may lose it or make it late. */
#pragma once

#include "verbs/context.h"

/* `site` says where it is from; `number` is that of its QP, CQ, SRQ or port. */
void raise_event(struct sn_context *context, struct event_counter *counter,
                 struct fault_context site, uint32_t number);

/* For a source that raises no more: drops its events that are late or unread. */
void withdraw_events(struct sn_context *context, struct event_counter *counter);
