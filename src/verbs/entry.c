/* The checks before a verb runs, each of which returns 0 or an errno. See entry.h. */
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

int match_verb_rules_on_chain(struct faults *faults, struct fault_context *fault_context,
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

	bool has_fired_other_rule = hits.count > (error ? 1U : 0U);

	/* The devices apply any other kind of rule, such as device-fatal. */
	if (has_fired_other_rule)
		process_sync_devices();
	for (unsigned i = 0; i < hits.count; i++)
		/* A rule that pauses after the call is skipped if the call fails here. */
		if (hits.rules[i]->kind == FAULT_PAUSE && !(error && hits.rules[i]->pauses_after))
			apply_pause_rule(faults, hits.rules[i]);
	if (!error)
		return 0;
	/*
	 * Create the stats file, if no device has been opened yet, so that it records the failure.
	 */
	(void)process_faults_start();
	explain_set_current_verb(verb_name(fault_context->verb));
	return REFUSAL(error, "a verb-fail rule made it fail");
}

int match_verb_rules(struct faults *faults, struct fault_context *fault_context)
{
	return match_verb_rules_on_chain(faults, fault_context, &(uint32_t){ 0 });
}

int match_verb_rules_on_qp(struct drv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr)
{
	struct gid peer;
	struct fault_context fault_context = drv_fault_context(qp, POINT_VERB, &peer);

	fault_context.verb = verb;
	fault_context.has_state = attr;
	fault_context.state = attr ? (uint8_t)attr->qp_state : 0;
	return match_verb_rules(qp->device->faults, &fault_context);
}

static int refuse_if_in_signal_handler(void)
{
	if (!in_signal_handler_over_data_path())
		return 0;
	return REFUSAL(EDEADLK, "a signal handler that has interrupted a post or poll can only "
	                        "disconnect, destroy and close");
}

int verb_precheck_no_context(enum fault_verb verb, const struct device_spec *device)
{
	struct faults *faults = process_faults();

	explain_set_current_verb(verb_name(verb));
	handover_mark_child_copy_stale();
	if (set_errno(refuse_if_in_signal_handler()))
		return EDEADLK;
	return set_errno(
		faults ? match_verb_rules(faults,
	                                  &(struct fault_context){ .verb = verb, .device = device })
		       : process_faults_error());
}

static bool is_destroy(enum fault_verb verb)
{
	return verb == VERB_DEALLOC_PD || verb == VERB_DEREG_MR || verb == VERB_DEALLOC_MW ||
	       verb == VERB_DESTROY_CQ || verb == VERB_DESTROY_SRQ || verb == VERB_DESTROY_QP ||
	       verb == VERB_DESTROY_AH || verb == VERB_DEALLOC_TD || verb == VERB_FREE_DM ||
	       verb == VERB_CLOSE_XRCD || verb == VERB_DETACH_MCAST;
}

/*
 * Linux disassociates the contexts of a dead device, and their control verbs then fail with EIO.
 * Two environment variables make libibverbs treat that error as a successful destroy.
 */
static int refuse_if_disassociated(const struct drv_device *device, enum fault_verb verb)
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
	handover_mark_child_copy_stale();
	return refuse_if_inherited(context) ? EIO : refuse_if_in_signal_handler();
}

int verb_precheck(struct ibv_context *ibv, enum fault_verb verb)
{
	struct sn_context *context = context_of(ibv);

	explain_set_current_verb(verb_name(verb));

	int error = check_context(context);

	if (!error)
		error = apply_verb_faults(context->device, verb, NULL);
	return set_errno(error ? error : refuse_if_disassociated(context->device, verb));
}

int verb_precheck_object(struct sn_object *object, enum fault_verb verb)
{
	int error = verb_precheck(&object->context->verbs.context, verb);

	return error ? error : set_errno(refuse_if_destroyed_by_child(object));
}

int verb_precheck_qp(struct ibv_qp *qp, enum fault_verb verb, const struct ibv_qp_attr *attr)
{
	struct sn_context *context = context_of(qp->context);

	explain_set_current_verb(verb_name(verb));

	int error = check_context(context);

	if (!error)
		error = refuse_if_destroyed_by_child(&qp_of(qp)->object);
	if (!error)
		error = match_verb_rules_on_qp(controlled_qp(qp_of(qp)), verb, attr);
	return set_errno(error ? error : refuse_if_disassociated(context->device, verb));
}
