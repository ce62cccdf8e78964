/* The effect of a pause rule: the calling thread sleeps, while the devices and the peers go on. */
#pragma once

#include "fault/faults.h"

/* A rule has fired on entry to its verb. Pauses now, or with `when=after` as the verb returns. */
void apply_pause_rule(struct faults *faults, const struct fault_rule *rule);

/* The thread is leaving a verb of this group. Pauses if a rule asked for that on entry. */
void apply_pause_rule_on_return(enum fault_verb_return_group group);
