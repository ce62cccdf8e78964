/* Writes the JSON report of a run, a guest or a job. */
#include "tool/cli/report.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "os/log.h"
#include "os/self.h"
#include "tool/common/json.h"

static int log_write_error(const struct report *report, int error)
{
	log_line("cannot write the report %.512s: %s", report->path, strerror(error));
	return error;
}

int report_open(struct report *report, const char *pattern)
{
	report->file = NULL;
	if (!pattern)
		return 0;
	if (!self_expand_path(pattern, report->path))
		return log_write_error(report, ENAMETOOLONG);

	int fd = open(report->path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666);

	report->file = fd < 0 ? NULL : fdopen(fd, "w");
	return report->file ? 0 : log_write_error(report, errno);
}

static json_t *of_command(const struct report_facts *facts)
{
	json_t *arguments = json_array();
	json_t *command = json_pack("{so}", "arguments", arguments);

	for (char **argument = facts->command; *argument; argument++)
		json_array_append_new(arguments, json_of_text(*argument));
	json_set_exit_status(command, facts->outcome->wait_status);
	return command;
}

static json_t *of_facts(const struct report_facts *facts)
{
	const struct settings *settings = facts->settings;
	json_t *document = json_of_document("shadownic-report");

	json_object_set_new(document, "passed", json_boolean(facts->has_passed));
	json_object_set_new(document, "command", facts->command ? of_command(facts) : json_null());
	/* As text, since most readers of JSON round a number of 64 bits. */
	json_object_set_new(document, "seed",
	                    settings->has_seed ? json_sprintf("%" PRIu64, settings->seed)
	                                       : json_null());
	json_object_set_new(document, "strict", json_boolean(settings->strict));
	json_object_set_new(document, "time_scale", json_real(settings->time_scale));
	if (facts->verdict && facts->verdict->has_console)
		json_object_set_new(document, "guest", json_of_verdict(facts->verdict));
	json_add_snapshot(document, facts->snapshot, facts->outcome);
	return document;
}

int report_close(struct report *report, const struct report_facts *facts)
{
	int error = 0;

	if (!report->file)
		return 0;
	if (facts) {
		json_prepare();

		json_t *document = of_facts(facts);

		if (json_dumpf(document, report->file, JSON_INDENT(2) | JSON_REAL_PRECISION(10)) !=
		            0 ||
		    fputc('\n', report->file) == EOF)
			error = errno;
		json_decref(document);
	}
	if (fclose(report->file) != 0 && !error)
		error = errno;
	return error ? log_write_error(report, error) : 0;
}
