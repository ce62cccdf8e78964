/* What may stop a verb before it starts: a fork, a fault rule, or a strict device that has died. */
#pragma once

#include "verbs/deferred.h"
#include "verbs/inherited.h"
#include "verbs/objects.h"

const char *verb_name(enum fault_verb verb);

/* Counts the call against the rules. `site` has all but its point. Returns the errno to fail with.
 */
int entry_ask_rules(struct faults *faults, struct fault_context *site);

/* For a verb that comes before there is a context. `device` may be NULL. */
int enter_without_context(enum fault_verb verb, const struct device_spec *device);

/* For a control verb. Returns 0 or an errno, which it also sets. */
int enter(struct ibv_context *context, enum fault_verb verb);

/* The same for one that names an object. */
int enter_on(struct sn_object *object, enum fault_verb verb);

/* The same for one that names a QP. `attr` is the new state's, or NULL. */
int enter_on_qp(struct ibv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr);

int entry_ask_rules_on_qp(struct drv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr);

/* For the data path, which never asks the kernel and so goes on when the device is dead. */
static inline int enter_data_path(struct drv_device *device, enum fault_verb verb,
                                  struct drv_qp *qp)
{
	if (!faults_wait_at(device->faults, POINT_VERB))
		return 0;
	if (qp)
		return entry_ask_rules_on_qp(qp, verb, NULL);
	return entry_ask_rules(device->faults,
	                       &(struct fault_context){ .verb = verb, .device = device->spec });
}
