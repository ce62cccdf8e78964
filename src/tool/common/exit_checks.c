/* Checks that rules fired, and applies --require-traffic and --expect-exit. */
#include "tool/common/exit_checks.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/wait.h>

#include "os/log.h"

int exit_checks_parse_status(const char *text, int *status, struct parse_error *why)
{
	uint64_t number;

	if (text_same_word(text, "nonzero") || text_same_word(text, "non-zero"))
		*status = EXPECT_NONZERO;
	else if (text_to_number(text, UINT8_MAX, &number))
		*status = (int)number;
	else
		return parse_error(why, "a status is 0 to 255, or nonzero, not '%.64s'", text);
	return 0;
}

int exit_checks_read(struct exit_checks *exit_checks, const struct options *options)
{
	const char *status = options_value(options, VERBATIM_EXPECT_EXIT);
	const char *traffic = options_value(options, VERBATIM_REQUIRE_TRAFFIC);
	struct parse_error why;

	*exit_checks = (struct exit_checks){ .exit_status = EXPECT_NOTHING };
	if (status && exit_checks_parse_status(status, &exit_checks->exit_status, &why))
		log_line(VARIABLE_EXPECT_EXIT ": %s", why.text);
	else if (traffic && settings_parse_switch(traffic, &exit_checks->needs_traffic, &why))
		log_line(VARIABLE_REQUIRE_TRAFFIC ": %s", why.text);
	else
		return 0;
	return EINVAL;
}

/* Whether this command reports on the rule. Only `verify` includes injected rules. */
static bool is_checked(const struct snapshot_rule *rule, bool with_injected)
{
	return (rule->flags & RULE_MUST_FIRE) && (with_injected || rule->origin == ORIGIN_SETTINGS);
}

/* Whether the rule has `rank=`, and no process here had that MPI rank. */
static bool lacks_rank(const struct snapshot_rule *rule)
{
	return (rule->flags & RULE_NAMES_RANK) && !(rule->flags & RULE_RANK_EXISTS);
}

bool rule_had_to_fire(const struct snapshot_rule *rule, bool with_injected)
{
	return is_checked(rule, with_injected) && !(rule->flags & RULE_IS_OPTIONAL) &&
	       !lacks_rank(rule);
}

bool passes_rule_check(const struct snapshot *snapshot, bool with_injected)
{
	bool is_complete = true;

	for (unsigned i = 0; i < snapshot->rule_count; i++) {
		const struct snapshot_rule *rule = &snapshot->rules[i];

		if (!is_checked(rule, with_injected))
			continue;
		if (rule->firings > 0) {
			log_line("%s fired %" PRIu64 " time%s in all", rule->text, rule->firings,
			         rule->firings == 1 ? "" : "s");
		} else if (!rule_had_to_fire(rule, with_injected)) {
			log_line("%s never fired%s", rule->text,
			         lacks_rank(rule) ? "; no process here had that rank" : "");
		} else {
			log_line("%s never fired, so it tested nothing (optional=yes allows that)",
			         rule->text);
			is_complete = false;
		}
	}
	return is_complete;
}

bool passes_traffic_check(const struct snapshot *snapshot, const struct exit_checks *exit_checks)
{
	struct wr_counts sends;
	struct wr_counts receives;

	if (!exit_checks->needs_traffic)
		return true;
	for (unsigned i = 0; i < snapshot->process_count; i++) {
		process_wr_counts(&snapshot->processes[i], &sends, &receives);
		if (sends.posted || receives.posted)
			return true;
	}
	log_line("--require-traffic: no work request was posted%s",
	         snapshot->process_count ? "" : "; no process even opened a device");
	return false;
}

bool passes_exit_check(const struct child_outcome *outcome, const struct exit_checks *exit_checks)
{
	int wait_status = outcome->wait_status;
	int status =
		WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
	int wanted = exit_checks->exit_status;

	if (wanted == EXPECT_NONZERO ? status != 0 : status == wanted)
		return true;
	if (wanted == EXPECT_NONZERO)
		log_line("--expect-exit: the program should have failed, but its status was 0");
	else
		log_line("--expect-exit: the program's status was %d, not %d", status, wanted);
	return false;
}
