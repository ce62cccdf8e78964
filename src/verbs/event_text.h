/* What an event means to the program that it is raised for. */
#pragma once

#include <stdint.h>

#include "config/settings.h"

/* Each does nothing for good news. `type` is an enum ibv_event_type, `number` its QP's or CQ's. */
void explain_async_event(const struct device_spec *device, int type, uint32_t number);
/* `type` is an enum rdma_cm_event_type. */
void explain_cm_event(int type, int status);

/* What a program does next is its answer to the event, however long that has waited. */
void note_async_event_read(int type);
void note_cm_event_read(int type);
