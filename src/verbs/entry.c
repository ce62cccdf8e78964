/* Decides whether a verb may run, and applies the fault rules that target verbs. */
#include "verbs/entry.h"

#include <stdlib.h>

#include "driver/points.h"
#include "os/handover.h"
#include "runtime/process.h"
#include "runtime/rules.h"
#include "verbs/pause.h"

const char *verb_name(enum fault_verb verb)
{
#define NAME(constant, name) [VERB_##constant] = (name),
	static const char *const names[] = { FAULT_VERBS(NAME) };

	return names[verb];
}

int entry_ask_rules_on_chain(struct faults *faults, struct fault_context *fault_context,
                             uint32_t *accepted)
{
	struct fault_hits hits;
	int error = 0;

	if (!faults_have_rule_at(faults, POINT_VERB))
		return 0;
	fault_context->point = POINT_VERB;
	faults_ask(faults, fault_context, &hits);
	for (unsigned i = 0; i < hits.count && !error; i++)
		if (hits.rules[i]->kind == FAULT_VERB_FAIL) {
			error = hits.rules[i]->error;
			*accepted = hits.rules[i]->accepted;
		}
	if (hits.count > (error != 0))
		process_sync_devices();
	for (unsigned i = 0; i < hits.count; i++)
		if (hits.rules[i]->kind == FAULT_PAUSE && !(error && hits.rules[i]->pauses_after))
			pause_apply(faults, hits.rules[i]);
	if (!error)
		return 0;
	/*
	 * Create the stats file, if no device has been opened yet, so that it records the failure.
	 */
	(void)process_faults_start();
	explain_enter_verb(verb_name(fault_context->verb));
	return REFUSAL(error, "a verb-fail rule made it fail");
}

int entry_ask_rules(struct faults *faults, struct fault_context *fault_context)
{
	return entry_ask_rules_on_chain(faults, fault_context, &(uint32_t){ 0 });
}

int entry_ask_rules_on_qp(struct drv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr)
{
	struct gid peer;
	struct fault_context fault_context = drv_fault_context(qp, POINT_VERB, &peer);

	fault_context.verb = verb;
	fault_context.has_state = attr;
	fault_context.state = attr ? (uint8_t)attr->qp_state : 0;
	return entry_ask_rules(qp->device->faults, &fault_context);
}

static int check_not_interrupted(void)
{
	if (!data_path_is_interrupted())
		return 0;
	return REFUSAL(EDEADLK, "a signal handler that has interrupted a post or poll can only "
	                        "disconnect, destroy and close");
}

int enter_without_context(enum fault_verb verb, const struct device_spec *device)
{
	struct faults *faults = process_faults();

	explain_enter_verb(verb_name(verb));
	handover_note_use();
	if (status_of(check_not_interrupted()))
		return EDEADLK;
	return status_of(
		faults ? entry_ask_rules(faults,
	                                 &(struct fault_context){ .verb = verb, .device = device })
		       : process_faults_error());
}

static bool is_destroy(enum fault_verb verb)
{
	return verb == VERB_DEALLOC_PD || verb == VERB_DEREG_MR || verb == VERB_DEALLOC_MW ||
	       verb == VERB_DESTROY_CQ || verb == VERB_DESTROY_SRQ || verb == VERB_DESTROY_QP ||
	       verb == VERB_DESTROY_AH || verb == VERB_DEALLOC_TD || verb == VERB_DETACH_MCAST;
}

/*
 * Linux disassociates the contexts of a dead device, and their control verbs then fail with EIO.
 * Two environment variables make libibverbs treat that error as a successful destroy.
 */
static int check_associated(const struct drv_device *device, enum fault_verb verb)
{
	if (!device->strict || !device->failed)
		return 0;
	if (is_destroy(verb) &&
	    (getenv("RDMAV_ALLOW_DISASSOC_DESTROY") || getenv("MLX4_DEVICE_FATAL_CLEANUP")))
		return 0;
	return REFUSAL(
		EIO, "the device has failed, and under --strict so does every control verb%s",
		is_destroy(verb) ? "; RDMAV_ALLOW_DISASSOC_DESTROY=1 lets a destroy succeed" : "");
}

static int check_context(struct sn_context *context)
{
	handover_note_use();
	return check_owned(context) ? EIO : check_not_interrupted();
}

int enter(struct ibv_context *ibv, enum fault_verb verb)
{
	struct sn_context *context = context_of(ibv);

	explain_enter_verb(verb_name(verb));

	int error = check_context(context);

	if (!error)
		error = enter_data_path(context->device, verb, NULL);
	return status_of(error ? error : check_associated(context->device, verb));
}

int enter_on(struct sn_object *object, enum fault_verb verb)
{
	int error = enter(&object->context->verbs.context, verb);

	return error ? error : status_of(object_check_present(object));
}

int enter_on_qp(struct ibv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr)
{
	struct sn_context *context = context_of(qp->context);

	explain_enter_verb(verb_name(verb));

	int error = check_context(context);

	if (!error)
		error = object_check_present(&qp_of(qp)->object);
	if (!error)
		error = entry_ask_rules_on_qp(&qp_of(qp)->drv, verb, attr);
	return status_of(error ? error : check_associated(context->device, verb));
}
