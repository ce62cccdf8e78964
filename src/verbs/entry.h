/*
 * The checks that a verb makes before it starts. It fails if its object belongs to the parent of a
 * fork or was destroyed by the child, if it is called from a signal handler that interrupted a post
 * or poll, if a fault rule says so, or under --strict if the device has died.
 */
#pragma once

#include "verbs/deferred.h"
#include "verbs/inherited.h"
#include "verbs/objects.h"

const char *verb_name(enum fault_verb verb);

/*
 * Matches the call against the fault rules, and applies those that fire. The caller fills in all of
 * `fault_context` but its point. Returns 0, or the errno that the verb must fail with.
 */
int match_verb_rules(struct faults *faults, struct fault_context *fault_context);

/* The same for a post. If it must fail, `*accepted` is set to how many WRs to post first. */
int match_verb_rules_on_chain(struct faults *faults, struct fault_context *fault_context,
                              uint32_t *accepted);

/* For a verb that comes before there is a context. `device` may be NULL. */
int verb_precheck_no_context(enum fault_verb verb, const struct device_spec *device);

/* For a control verb. Returns 0 or an errno, which it also sets. */
int verb_precheck(struct ibv_context *context, enum fault_verb verb);

/* Like verb_precheck(), for a verb that acts on an object. */
int verb_precheck_object(struct sn_object *object, enum fault_verb verb);

/* Like verb_precheck(), for a verb that acts on a QP. `attr` has the QP's new state, or is NULL. */
int verb_precheck_qp(struct ibv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr);

int match_verb_rules_on_qp(struct drv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr);

/* Applies the fault rules alone. A data path verb needs no more: it bypasses the kernel. */
static inline int apply_verb_faults(struct drv_device *device, enum fault_verb verb,
                                    struct drv_qp *qp)
{
	if (!faults_have_rule_at(device->faults, POINT_VERB))
		return 0;
	if (qp)
		return match_verb_rules_on_qp(qp, verb, NULL);
	return match_verb_rules(device->faults,
	                        &(struct fault_context){ .verb = verb, .device = device->spec });
}
