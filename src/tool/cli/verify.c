/* `shadownic verify` */
#include "fabric/folder.h"
#include "os/log.h"
#include "tool/cli/report.h"
#include "tool/common/command.h"
#include "tool/common/exit_checks.h"

static void add_record(struct record *record, void *survey)
{
	survey_add_rules(survey, record);
	survey_add_kept_processes(survey, record);
	record->tally->marks |= RECORD_VERIFIED;
}

int command_verify(const struct options *options)
{
	struct survey survey = { 0 };
	struct settings settings;
	struct demands demands;
	struct report report;
	char folder[PATH_MAX];

	if (demands_read(&demands, options) || settings_read(&settings) ||
	    fabric_folder(options_value(options, PLAIN_FABRIC), folder) ||
	    report_open(&report, options_value(options, PLAIN_REPORT)))
		return EXIT_OWN_FAILURE;
	records_visit(folder, add_record, &survey);
	survey_add_running_processes(&survey, folder);
	survey_add_host_faults(&survey, folder);
	if (survey.rule_count == 0)
		log_line("the fabric in %s has no rule to verify", folder);

	bool has_fired = verdict_on_rules(&survey, true);
	struct report_facts facts = {
		.settings = &settings,
		.survey = &survey,
		.has_passed = verdict_on_traffic(&survey, &demands) && has_fired,
	};
	int error = report_close(&report, &facts);

	survey_free(&survey);
	return facts.has_passed && !error ? 0 : EXIT_OWN_FAILURE;
}
