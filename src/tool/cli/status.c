/* `shadownic status`. It reads the stats files, so it shows stopped and hung processes too. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "fault/words.h"
#include "tool/cli/network.h"
#include "tool/common/command.h"
#include "tool/common/explanation.h"
#include "tool/common/json.h"
#include "tool/common/listener.h"

enum {
	MAX_ROWS = 64 /* of QPs and SRQs in a process; --json has them all */
};

/* Replaces control characters, so that a process's text cannot control the terminal. */
static void print_text(const char *text)
{
	for (; *text; text++)
		putchar((uint8_t)*text < ' ' || *text == 0x7f ? '?' : *text);
}

static void print_counts(const char *label, const struct wr_counts *counts)
{
	printf("  %-9s %" PRIu64 " posted: %" PRIu64 " completed, %" PRIu64 " silent, %" PRIu64
	       " failed, %" PRIu64 " flushed, %" PRIu64 " discarded, %" PRIu64 " outstanding\n",
	       label, counts->posted, counts->outcomes[OUTCOME_COMPLETED],
	       counts->outcomes[OUTCOME_SILENT], counts->outcomes[OUTCOME_FAILED],
	       counts->outcomes[OUTCOME_FLUSHED], counts->outcomes[OUTCOME_DISCARDED],
	       wr_counts_outstanding(counts));
}

static void print_queue(const struct stats_header *header, const struct stats_entry *entry)
{
	const struct counters *counters = &entry->counters;
	struct wr_counts sends = wr_counts_of(&counters->sends);
	struct wr_counts receives = wr_counts_of(&counters->receives);
	char peer[16] = "-";

	if (counters->peer_qpn)
		(void)snprintf(peer, sizeof(peer), "0x%06x", counters->peer_qpn);
	printf("  %-10s %-4s 0x%06x %-6s %-8s %12" PRIu64 " %11" PRIu64 " %12" PRIu64 " %11" PRIu64
	       "\n",
	       header->devices[entry->device], stats_kind_names[entry->kind], counters->number,
	       entry->kind == STATS_SRQ ? "-" : fault_state_name(counters->state), peer,
	       sends.posted, wr_counts_outstanding(&sends), receives.posted,
	       wr_counts_outstanding(&receives));
}

static void print_queues(const struct stats_copy *process)
{
	size_t rows = 0;

	for (size_t i = 0; i < process->count; i++) {
		const struct stats_entry *entry = &process->entries[i];

		if (entry->use != ENTRY_OBJECT || !entry_has_counters(entry))
			continue;
		if (rows == 0)
			printf("  %-10s %-4s %-8s %-6s %-8s %12s %11s %12s %11s\n", "DEVICE",
			       "TYPE", "QP", "STATE", "PEER", "SENDS", "OUTSTANDING", "RECEIVES",
			       "OUTSTANDING");
		if (rows++ < MAX_ROWS)
			print_queue(process->header, entry);
	}
	if (rows > MAX_ROWS)
		printf("  and %zu more, which --json lists\n", rows - MAX_ROWS);
}

static void print_events(const struct stats_copy *process)
{
	uint64_t counts[UINT8_MAX + 1] = { 0 };

	for (size_t i = 0; i < process->count; i++) {
		const struct stats_entry *entry = &process->entries[i];

		if (entry->use == ENTRY_EVENT || entry->use == ENTRY_EVENT_SUM)
			counts[entry->kind] += entry->count;
	}
	for (unsigned type = 0; type < ARRAY_SIZE(counts); type++) {
		if (counts[type])
			printf("  event:    %s, %" PRIu64 " in all\n", fault_event_name(type),
			       counts[type]);
	}
}

static void print_listeners(const struct stats_copy *process)
{
	for (size_t i = 0; i < process->count; i++) {
		const struct stats_entry *entry = &process->entries[i];

		if (entry->use != ENTRY_LISTENER)
			continue;

		struct listener_text words = listener_text_of(&entry->listener);

		printf(gid_is_ipv4(&entry->listener.address) ? "  listens:  %s:%u, %s, on %s\n"
		                                             : "  listens:  [%s]:%u, %s, on %s\n",
		       words.address, entry->listener.port, words.port_space,
		       process->header->devices[entry->device]);
	}
}

static void print_stack_line(const char *line)
{
	printf("  ");
	print_text(line);
	printf("\n");
}

static void print_diagnosis(const struct diagnosis *diagnosis, void *unused)
{
	printf("  %s: ", explanation_kind_names[diagnosis->kind]);
	print_text(diagnosis->message);
	if (diagnosis->count > 1)
		printf(" (%" PRIu64 " times)", diagnosis->count);
	printf("\n");
	explanation_print_stacks(diagnosis, print_stack_line);
}

static void print_process(const struct stats_copy *process)
{
	const struct stats_header *header = process->header;
	struct wr_counts sends;
	struct wr_counts receives;

	printf("\nProcess %d", process->pid);
	if (header->has_rank)
		printf(", rank %u", header->rank);
	printf(": ");
	print_text(header->command_line);
	printf("\n  devices: ");
	for (unsigned i = 0; i < header->device_count; i++)
		printf(" %s", header->devices[i]);
	printf("\n");
	print_listeners(process);
	printf("  path:     %s; %" PRIu64 " WRs placed\n", process_data_path(header),
	       header->direct.placed);
	process_wr_counts(process, &sends, &receives);
	print_counts("sends:", &sends);
	print_counts("receives:", &receives);
	print_events(process);
	print_queues(process);
	diagnose(process, print_diagnosis, NULL);
}

static void print_snapshot(const struct snapshot *snapshot, const char *folder)
{
	json_t *ports = network_ports(folder);
	struct data_path path = network_data_path(ports);

	printf("Fabric: %s\nData path: %s, since %s\n", folder, path.name, path.reason);
	network_print_ports(ports);
	json_decref(ports);
	for (unsigned i = 0; i < snapshot->host_fault_count; i++) {
		printf("Holds for the host: ");
		print_text(snapshot->host_faults[i].rule);
		printf("\n");
	}
	for (unsigned i = 0; i < snapshot->rule_count; i++) {
		uint64_t firings = snapshot->rules[i].firings;

		printf("Rule: ");
		print_text(snapshot->rules[i].text);
		printf(" has fired %" PRIu64 " time%s\n", firings, firings == 1 ? "" : "s");
	}
	for (unsigned i = 0; i < snapshot->process_count; i++)
		print_process(&snapshot->processes[i]);
	if (snapshot->process_count == 0)
		printf("No running process has opened a device.\n");
}

static void print_json(const struct snapshot *snapshot, const char *folder, bool on_one_line)
{
	json_t *document = json_of_document("shadownic-status");
	json_t *ports = network_ports(folder);
	struct data_path path = network_data_path(ports);

	json_object_set_new(document, "fabric", json_of_text(folder));
	json_object_set_new(document, "data_path", json_string(path.name));
	json_object_set_new(document, "data_path_reason", json_string(path.reason));
	json_object_set_new(document, "network", ports);
	json_add_snapshot(document, snapshot, NULL);
	json_dumpf(document, stdout, on_one_line ? JSON_COMPACT : JSON_INDENT(2));
	printf("\n");
	json_decref(document);
}

static void add_rules(struct run_stats *run_stats, void *snapshot)
{
	snapshot_add_rules(snapshot, run_stats);
}

static void show(const struct options *options, const char *folder)
{
	struct snapshot snapshot = { 0 };

	run_stats_visit(folder, add_rules, &snapshot);
	snapshot_add_running_processes(&snapshot, folder);
	snapshot_add_host_faults(&snapshot, folder);
	if (options->watch && !options->json)
		printf(isatty(STDOUT_FILENO) ? "\033[H\033[2J" : "\n");
	if (options->json)
		print_json(&snapshot, folder, options->watch);
	else
		print_snapshot(&snapshot, folder);
	snapshot_free(&snapshot);
}

int command_status(const struct options *options)
{
	char folder[PATH_MAX];

	if (fabric_folder(options_value(options, VERBATIM_FABRIC), folder))
		return EXIT_OWN_FAILURE;
	json_prepare();
	show(options, folder);
	while (options->watch && fflush(stdout) == 0) {
		sleep(1);
		show(options, folder);
	}
	return 0;
}
