/*
 * `shadownic verify`: checks that the fault rules of a job have fired, and writes its report. A job
 * is all that has run on the fabric since `shadownic env`.
 */
#include "fabric/folder.h"
#include "os/log.h"
#include "tool/cli/report.h"
#include "tool/common/command.h"
#include "tool/common/exit_checks.h"

/*
 * Adds what one run or job has recorded, and marks its folder so that a later command removes it.
 */
static void add_run_stats(struct run_stats *run_stats, void *snapshot)
{
	snapshot_add_rules(snapshot, run_stats);
	snapshot_add_kept_processes(snapshot, run_stats);
	run_stats->tally->flags |= RUN_STATS_VERIFIED;
}

int command_verify(const struct options *options)
{
	struct snapshot snapshot = { 0 };
	struct settings settings;
	struct exit_checks exit_checks;
	struct report report;
	char folder[PATH_MAX];

	if (exit_checks_read(&exit_checks, options) || settings_read(&settings) ||
	    fabric_folder(options_value(options, VERBATIM_FABRIC), folder) ||
	    report_open(&report, options_value(options, VERBATIM_REPORT)))
		return EXIT_OWN_FAILURE;
	run_stats_visit(folder, add_run_stats, &snapshot);
	snapshot_add_running_processes(&snapshot, folder);
	snapshot_add_host_faults(&snapshot, folder);
	if (snapshot.rule_count == 0)
		log_line("the fabric in %s has no rule to verify", folder);

	bool has_fired = passes_rule_check(&snapshot, true);
	struct report_facts facts = {
		.settings = &settings,
		.snapshot = &snapshot,
		.has_passed = passes_traffic_check(&snapshot, &exit_checks) && has_fired,
	};
	int error = report_close(&report, &facts);

	snapshot_free(&snapshot);
	return facts.has_passed && !error ? 0 : EXIT_OWN_FAILURE;
}
