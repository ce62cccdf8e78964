/* Explains to the user, in the diagnostic log, the events that report a failure. */
#pragma once

#include <stdint.h>

#include "config/settings.h"

/*
 * Both explain only events that are failures. `type` is an enum ibv_event_type, and `number` is
 * that of the event's QP or CQ.
 */
void explain_async_event(const struct device_spec *device, int type, uint32_t number);
/* `type` is an enum rdma_cm_event_type. */
void explain_cm_event(int type, int status);

/* These record that the program has now learnt of a failure, however long ago it was raised. */
void note_async_event_read(int type);
void note_cm_event_read(int type);
