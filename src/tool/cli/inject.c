/*
 * `shadownic inject` and `shadownic heal`, which send a request to each running process's control
 * socket. A fault with scope=host is also a file in the fabric folder, which every process reads.
 */
#include <errno.h>
#include <inttypes.h>

#include "control/channel.h"
#include "fabric/folder.h"
#include "fault/guest.h"
#include "os/log.h"
#include "tool/common/command.h"
#include "tool/common/snapshot.h"

static int report_no_process(const struct options *options, const char *folder)
{
	if (options->pid)
		log_line("nothing matched: neither process %d nor a descendant has opened a device "
		         "on the fabric in %s",
		         options->pid, folder);
	else
		log_line("nothing matched: no process has opened a device on the fabric in %s",
		         folder);
	return EXIT_NOTHING_MATCHED;
}

/*
 * Checks that `dev=` names a device of some running process. If no process is running, checks it
 * against the devices that our own environment variables define.
 */
static int check_device_name(struct fault_rule *rule, const char *folder)
{
	struct snapshot snapshot = { 0 };
	struct settings settings;
	struct parse_error why;
	int error = settings_read(&settings);

	if (error)
		return error;
	snapshot_add_running_processes(&snapshot, folder);
	error = snapshot.process_count ? EINVAL : fault_rule_resolve_device(rule, &settings, &why);
	for (unsigned i = 0; error && i < snapshot.process_count; i++) {
		const struct stats_header *header = snapshot.processes[i].header;

		settings.device_count = header->device_count;
		for (unsigned j = 0; j < header->device_count; j++)
			memcpy(settings.devices[j].name, header->devices[j], DEVICE_NAME_SIZE);
		error = fault_rule_resolve_device(rule, &settings, &why);
	}
	if (error)
		log_line("%s", why.text);
	snapshot_free(&snapshot);
	return error;
}

/* Makes every process read the host's faults again. Returns an exit status. */
static int sync_host_faults(const char *folder)
{
	return control_ask_all(folder, 0, CONTROL_HOST_FAULTS_CHANGED, NULL).failed
	               ? EXIT_OWN_FAILURE
	               : 0;
}

static int inject_into_host(const struct fault_rule *rule, const char *folder)
{
	struct host_firing firing = {
		.effect = fault_kinds[rule->kind].host_effect,
		.for_ns = rule->for_ns,
		.stage_ns = rule->stage_ns,
		.device = rule->device,
		.name = fault_rule_name(rule),
		.rule = rule->text,
	};

	return host_fault_publish(folder, &firing) ? EXIT_OWN_FAILURE : sync_host_faults(folder);
}

static int report_no_target(const struct fault_rule *rule, const struct control_outcome *outcome)
{
	struct parse_error why;

	if (outcome->guests == outcome->asked && fault_rule_check_for_guest(rule, &why)) {
		log_line("%s: %s", rule->text, why.text);
		return EXIT_OWN_FAILURE;
	}
	if (!outcome->guests && fault_rule_needs_guest(rule))
		log_line("nothing matched: %s applies only to a guest, and none is running",
		         rule->text);
	else
		log_line("nothing matched: %s found no target in %u process%s", rule->text,
		         outcome->asked, outcome->asked == 1 ? "" : "es");
	return EXIT_NOTHING_MATCHED;
}

static int inject(const struct fault_rule *rule, const struct options *options, const char *folder)
{
	if (fault_rule_needs_no_process(rule) && !options->pid)
		return inject_into_host(rule, folder);

	struct control_outcome outcome =
		control_ask_all(folder, options->pid, CONTROL_INJECT, rule->text);

	if (outcome.failed)
		return EXIT_OWN_FAILURE;
	if (!outcome.asked)
		return report_no_process(options, folder);
	if (!outcome.matched)
		return report_no_target(rule, &outcome);
	if (fault_rule_is_random(rule))
		log_line("seed %" PRIu64 " (the seed that the process was started with)",
		         outcome.seed);
	return rule->host_scope ? sync_host_faults(folder) : 0;
}

int command_inject(const struct options *options)
{
	struct fault_rule rule;
	struct parse_error why;
	char folder[PATH_MAX];
	int status = EXIT_OWN_FAILURE;

	if (!*options->operands) {
		log_line("no rule given: shadownic inject RULE [--pid PID]");
		return status;
	}
	if (fault_rule_parse_one(&rule, *options->operands, &why)) {
		log_line("%s", why.text);
		return status;
	}
	/* VERBATIM_FABRIC is the id of the --fabric option. */
	if (fabric_folder(options_value(options, VERBATIM_FABRIC), folder) == 0 &&
	    (!rule.device || check_device_name(&rule, folder) == 0))
		status = inject(&rule, options, folder);
	fault_rule_free(&rule);
	return status;
}

int command_heal(const struct options *options)
{
	const char *name = *options->operands;
	char folder[PATH_MAX];

	if (name && !*name) {
		log_line("the name is empty; with none, heal ends every rule");
		return EXIT_OWN_FAILURE;
	}
	if (fabric_folder(options_value(options, VERBATIM_FABRIC), folder))
		return EXIT_OWN_FAILURE;

	unsigned host_faults_healed = options->pid ? 0 : host_faults_heal(folder, name);
	struct control_outcome outcome = control_ask_all(
		folder, options->pid, options->pid ? CONTROL_HEAL_PROCESS : CONTROL_HEAL, name);

	if (outcome.failed)
		return EXIT_OWN_FAILURE;
	/* A rule with scope=host may have fired again before its process heard from us. */
	if (!options->pid && host_faults_heal(folder, name))
		return sync_host_faults(folder);
	if (host_faults_healed || outcome.matched)
		return 0;
	/* With no --pid, the host's faults were searched too. */
	if (!outcome.asked && options->pid)
		return report_no_process(options, folder);
	log_line("nothing matched: no rule%s%.255s%s is in force or able to fire",
	         name ? " named '" : "", name ? name : "", name ? "'" : "");
	return EXIT_NOTHING_MATCHED;
}
