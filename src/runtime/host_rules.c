/*
 * A fault with scope=host is a file in the fabric folder, whichever process fired it. This file
 * keeps a copy of each such fault as a rule of this process, and heals the copy when the file goes.
 */
#include "runtime/host_rules.h"

#include <errno.h>
#include <stdlib.h>

#include "fabric/host_faults.h"
#include "os/log.h"
#include "util/clock.h"

static struct loaded_rule *find_copy(const struct rule_set *rule_set, uint64_t id)
{
	struct loaded_rule *loaded = rule_set->newest;

	while (loaded && (loaded->origin != ORIGIN_HOST || loaded->host_fault_id != id))
		loaded = loaded->older;
	return loaded;
}

static bool make_copy(const struct host_fault *fault, struct fault_rule *rule)
{
	uint64_t now_ns = clock_now_ns();
	/*
	 * A fault that has ended is still listed while its removed device returns in stages. Its
	 * last moment in force is then in the past.
	 */
	uint64_t last_in_force_ns = min_u64(now_ns, fault->end_ns - 1);

	*rule = (struct fault_rule){
		.kind = fault_kind_of_host_effect((enum host_effect)fault->effect),
		.host_scope = true,
		.for_ns = fault->end_ns == TIME_NEVER ? 0 : fault->end_ns - last_in_force_ns,
		.stage_ns = fault->stage_ns,
		.returned_ns = now_ns - last_in_force_ns,
		.text = strdup(fault->rule),
		.name = strdup(fault->name),
		.device = fault->device[0] ? strdup(fault->device) : NULL,
	};
	return rule->text && rule->name && (rule->device || !fault->device[0]);
}

static void add_host_fault(const struct host_fault *fault, void *context)
{
	struct rule_set *rule_set = context;
	struct loaded_rule *loaded = find_copy(rule_set, fault->id);
	struct fault_rule rule;

	if (loaded)
		loaded->seen_in_this_sync = true;
	/* A fault that this process published is in force here already. */
	if (loaded || fault->publisher_id == rule_set->publisher_id)
		return;

	int error = make_copy(fault, &rule) ? 0 : ENOMEM;

	if (!error && rule_set_is_meant_for(rule_set, &rule))
		error = rule_set_add(rule_set, &rule, ORIGIN_HOST, &loaded);
	else
		fault_rule_free(&rule);
	if (loaded) {
		loaded->host_fault_id = fault->id;
		loaded->seen_in_this_sync = true;
		/*
		 * The count is not needed. Asking for it fires the rules that are due, so this
		 * rule's `for=` starts now even with no device open.
		 */
		faults_firing_count(&rule_set->faults, &loaded->rule);
	}
	if (error)
		log_line("cannot take on %s: %s", fault->rule, strerror(error));
}

void host_rules_sync(struct rule_set *rule_set)
{
	host_faults_visit(rule_set->folder, add_host_fault, rule_set);
	for (struct loaded_rule *loaded = rule_set->newest; loaded; loaded = loaded->older) {
		if (loaded->origin == ORIGIN_HOST && !loaded->seen_in_this_sync)
			rule_set_heal(rule_set, loaded);
		loaded->seen_in_this_sync = false;
	}
}
