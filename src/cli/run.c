/* `shadownic run` */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/child.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/joined.h"
#include "fabric/record.h"
#include "util/log.h"
#include "util/settings.h"

static_assert((int)RECORD_MAX_RULES >= (int)FAULT_MAX_RULES, "a record must hold every rule");

/* The rules that this run answers for: all but those inherited from a run around it. */
struct account {
	unsigned count;
	const struct fault_rule *rules[FAULT_MAX_RULES];
	struct record record;
};

static int choose_rules(struct account *account, const struct environment *environment)
{
	struct record_set outer;

	record_set_open(&outer);
	for (unsigned i = 0; i < environment->faults.count; i++) {
		const struct fault_rule *rule = &environment->faults.rules[i];

		if (i >= environment->inherited_faults || !record_set_has_rule(&outer, rule->text))
			account->rules[account->count++] = rule;
	}
	if (account->count == 0 || outer.count < RECORD_MAX_NESTING)
		return 0;
	log_line("more than %d runs with faults inside one another", RECORD_MAX_NESTING);
	return EOVERFLOW;
}

static int publish_record(struct account *account)
{
	const char *outer = settings_variable(VARIABLE_RECORDS);
	char *list = NULL;

	for (unsigned i = 0; i < account->count; i++)
		record_add_rule(&account->record, account->rules[i]->text);
	if (outer)
		joined_append(&list, ';', outer);
	joined_append(&list, ';', account->record.path);

	int error = environment_set(VARIABLE_RECORDS, list);

	free(list);
	return error;
}

/* Returns whether every rule that had to fire did. */
static bool print_totals(const struct account *account)
{
	bool complete = true;

	for (unsigned i = 0; i < account->count; i++) {
		const struct fault_rule *rule = account->rules[i];
		uint64_t firings = record_firings(&account->record, rule->text);

		if (firings > 0) {
			log_line("%s fired %" PRIu64 " time%s in all", rule->text, firings,
			         firings == 1 ? "" : "s");
		} else if (rule->optional) {
			log_line("%s never fired", rule->text);
		} else {
			log_line("%s never fired, so it tested nothing (optional=yes allows that)",
			         rule->text);
			complete = false;
		}
	}
	return complete;
}

static int run_and_account(struct account *account, const char *folder, char **arguments)
{
	int wait_status;

	if (record_create(&account->record, folder))
		return EXIT_OWN_FAILURE;
	if (publish_record(account) || child_supervise(arguments, &wait_status)) {
		record_remove(&account->record);
		return EXIT_OWN_FAILURE;
	}

	bool complete = print_totals(account);

	record_remove(&account->record);

	int status = child_end_alike(wait_status);

	return status == 0 && !complete ? EXIT_OWN_FAILURE : status;
}

int command_run(const struct options *options)
{
	struct environment environment = { 0 };
	struct account account = { 0 };
	int status;

	if (!*options->operands) {
		log_line("no program given: shadownic run [OPTIONS] -- CMD [ARG]...");
		return EXIT_OWN_FAILURE;
	}
	if (environment_apply(&environment, options) || choose_rules(&account, &environment))
		status = EXIT_OWN_FAILURE;
	else if (account.count == 0) /* nothing is left to do afterwards */
		status = child_exec(options->operands);
	else
		status = run_and_account(&account, environment.fabric_folder, options->operands);
	environment_free(&environment);
	return status;
}
