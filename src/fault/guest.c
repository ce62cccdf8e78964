/* Refuses the rules that cannot apply to a guest's device. See guest.h. */
#include "fault/guest.h"

#include "util/base.h"

int fault_rule_check_for_guest(const struct fault_rule *rule, struct parse_error *why)
{
	static const char unseen[] = "the device does not see a guest's programs";
	const struct {
		bool is_given;
		const char *key;
		const char *reason;
	} keys[] = {
		{ rule->verb && rule->has_state, "state", "add command=set-qp-state" },
		{ rule->verb, "verb", "use 'command'" },
		{ rule->site, "site", unseen },
		{ rule->exe, "exe", unseen },
		{ rule->argv, "argv", unseen },
		{ rule->has_rank, "rank", unseen },
		{ rule->reindexes, "reindex", "its kernel keeps the GID table" },
		{ rule->stage_ns && !rule->host_scope, "stage",
		  "its kernel brings the device back" },
		{ rule->op == FAULT_OP_ATOMIC, "op=atomic", "MANA has no atomics" },
	};

	if (fault_kinds[rule->kind].guests == GUESTS_NEVER)
		return parse_error(why, "%s cannot apply to a guest", fault_kinds[rule->kind].name);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (keys[i].is_given)
			return parse_error(why, "'%s' cannot apply to a guest: %s", keys[i].key,
			                   keys[i].reason);
	return 0;
}
