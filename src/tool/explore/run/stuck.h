/* Decides when a run that has not ended is stuck for good. */
#pragma once

#include "tool/explore/run/watch.h"

/* A phase of the run begins, with the whole timeout. */
void stuck_restart(struct watch *watch);

/* The processes have done something, and the watch has yet to record when. */
void stuck_note_activity(struct watch *watch);

/* Inspects the processes, if it is time to. If they are stuck, says so in the outcome. */
bool stuck_check(struct watch *watch);
