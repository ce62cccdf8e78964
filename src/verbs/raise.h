/* Raises asynchronous events, subject to the fault rules that drop or delay them. */
#pragma once

#include "verbs/context.h"

/* `fault_context` describes the event's source to the rules. `number` is that of its QP, CQ, SRQ or
 * port. */
void raise_event(struct sn_context *context, struct event_counter *counter,
                 struct fault_context fault_context, uint32_t number);

/* Drops the delayed and the unread events of a source that will raise no more. */
void discard_events(struct sn_context *context, struct event_counter *counter);
