/* The `shadownic` command: chooses a subcommand and hands it its options. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "os/log.h"
#include "os/self.h"
#include "os/streams.h"
#include "tool/common/command.h"
#include "tool/common/library.h"
#include "util/base.h"

struct command {
	const char *name;
	const char *synopsis;
	unsigned option_groups;
	int max_operands; /* -1 if `function` checks the operands itself */
	int (*function)(const struct options *options);
	const char *summary;
	const char *details;
};

/* Each row: name, synopsis, option groups, most operands, function, summary, details. */
static const struct command commands[] = {
	{ "run", "[OPTIONS] -- CMD [ARG]...", OPTIONS_SETTINGS | OPTIONS_OUTCOME, -1, command_run,
	  "Run a program, and all that it starts, on the software RDMA device",
	  "The exit status is that of CMD, or else 125 if shadownic itself failed or a fault "
	  "never\n"
	  "fired, 126 if CMD cannot be executed, 127 if it is not found.\n"
	  "\n"
	  "Example, in two terminals:\n"
	  "  shadownic run -- ib_write_bw\n"
	  "  shadownic run --fault device-fatal,after=1000 -- ib_write_bw 127.0.0.1\n" },
	{ "explore", "[OPTIONS] -- CMD [ARG]...", OPTIONS_EXPLORE | OPTIONS_DEVICES, -1,
	  command_explore,
	  "Try every fault at every call site, and report hangs, crashes, leaks and races",
	  "The exit status is 0 with no finding, 1 with findings, and 2 if nothing was tried,\n"
	  "as when CMD fails with no fault or uses no device.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic explore --budget 5min --html explore.html --server ./server -- ./client\n" },
	{ "vm", "--kernel DIR [OPTIONS] -- CMD [ARG]...", OPTIONS_VM | OPTIONS_GUEST_DEVICE, -1,
	  command_vm,
	  "Boot Linux in QEMU, with its own mana drivers on the device, and run a program there",
	  "The exit status is as for run, or 123 after an oops, a warning or a stuck task, or\n"
	  "124 at the time limit. In the guest, shadownic has inject, heal and status.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic-fetch-guest guests\n"
	  "  shadownic vm --kernel guests/newest --root guests/rdma-core -- ibv_devinfo\n" },
	{ "attach", "[OPTIONS] -- QEMU [ARG]...", OPTIONS_GUEST_DEVICE, -1, command_attach,
	  "Add the device to your own QEMU command line, as a MANA PCI function",
	  "The exit status is that of QEMU, or else 125 as for run.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic attach -- qemu-system-x86_64 -machine q35 -m 2G -hda disk.qcow2\n" },
	{ "env", "[OPTIONS]", OPTIONS_SETTINGS | OPTIONS_OUTCOME | OPTIONS_FORMAT, -1, command_env,
	  "Print the variables that put a shell, a CI job or an IDE on the device",
	  "Example:\n"
	  "  eval \"$(shadownic env --devices 2)\"\n" },
	{ "faults", "[KIND]", 0, 1, command_faults,
	  "List the kinds of fault and their keys, with examples",
	  "Example:\n"
	  "  shadownic faults cqe-error\n" },
	{ "profiles", "[NAME|FILE]", 0, 1, command_profiles,
	  "List the adapters that the device can be like, or show what one profile changes",
	  "Each line that it shows of a profile is a key of --device.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic profiles e810\n" },
	{ "inject", "RULE [OPTIONS]", OPTIONS_PID, 1, command_inject,
	  "Inject a fault into running processes",
	  "It returns once the rule has taken effect. The exit status is 1 if nothing matched,\n"
	  "and 125 if the rule is bad or a process did not answer.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic inject port-down,name=outage --pid 1234\n" },
	{ "heal", "[NAME] [OPTIONS]", OPTIONS_PID, 1, command_heal,
	  "End the rules of that name in running processes, or all rules",
	  "A rule with no name= is named by its kind.\n"
	  "It returns once that has taken effect. The exit status is 1 if nothing matched.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic heal outage\n" },
	{ "status", "[OPTIONS]", OPTIONS_STATUS, 0, command_status,
	  "Show running processes, their QPs and work requests, and the faults",
	  "Example:\n"
	  "  shadownic status --watch\n" },
	{ "sysfs", "LINK [OPTIONS]", OPTIONS_SYSFS, 1, command_sysfs,
	  "Show the devices' files and counters at a real path, until it is ended",
	  "It is for programs that the library cannot redirect, such as those written in Go.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic sysfs /tmp/sys &\n"
	  "  cat /tmp/sys/class/infiniband/shadow0/ports/1/counters/port_xmit_data\n" },
	{ "verify", "[OPTIONS]", OPTIONS_OUTCOME, 0, command_verify,
	  "Check that every rule on the fabric has fired, at the end of a job",
	  "The exit status is 125 if one has not.\n"
	  "\n"
	  "Example:\n"
	  "  eval \"$(shadownic env --fault qp-fatal,after=100)\"\n"
	  "  ./run-tests\n"
	  "  shadownic verify --report report.json\n" },
	{ "demo", "", 0, 0, command_demo,
	  "Show traffic, a device failure, and a hang and a race being found",
	  "Example:\n"
	  "  shadownic demo\n" },
	{ "locate", "SITE [MODULE OFFSET]...", 0, -1, command_locate,
	  "Say whether any of these addresses matches site=SITE; for the library's use",
	  "The exit status is 0 if one is, and 1 if none is.\n"
	  "\n"
	  "Example:\n"
	  "  shadownic locate client.c:120 ./client 0x1a2b\n" },
};

static void print_overview(void)
{
	printf("Usage: shadownic COMMAND [OPTIONS]\n\n"
	       "A software RDMA NIC for unmodified verbs programs, with faults on demand.\n\n"
	       "Commands:\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		printf("  %-8s %s\n", commands[i].name, commands[i].summary);
	printf("\n");
	options_print_help(0);
	printf("\n'shadownic COMMAND --help' lists the options of a command.\n");
}

/* --fabric is for the commands that use an existing fabric. explore makes one for each run. */
static unsigned groups_of(const struct command *command)
{
	bool has_fabric = command->function != command_explore &&
	                  command->function != command_demo && command->function != command_locate;

	return command->option_groups | (has_fabric ? OPTIONS_FABRIC : 0);
}

static void print_help(const struct command *command)
{
	printf("Usage: shadownic %s %s\n\n%s.\n\n", command->name, command->synopsis,
	       command->summary);
	options_print_help(groups_of(command));
	printf("\n%s", command->details);
}

static int run_subcommand(const struct command *command, const struct options *options)
{
	for (int i = 0; options->operands[i]; i++) {
		if (i == command->max_operands) {
			log_line("unexpected '%.200s': shadownic %s %s", options->operands[i],
			         command->name, command->synopsis);
			return EXIT_OWN_FAILURE;
		}
	}
	return command->function(options);
}

/* With no command, only the options that all commands have can be given. */
static int dispatch(const struct command *command, int argc, char **argv)
{
	struct options options = { 0 };
	int status = 0;

	if (options_parse(&options, command ? groups_of(command) : 0, argc, argv)) {
		status = EXIT_OWN_FAILURE;
	} else if (options.help && command) {
		print_help(command);
	} else if (options.help) {
		print_overview();
	} else if (options.version) {
		printf("shadownic " SHADOWNIC_VERSION "\n");
	} else if (command) {
		status = run_subcommand(command, &options);
	} else {
		log_line("no command given; 'shadownic --help' lists them");
		status = EXIT_OWN_FAILURE;
	}
	options_free(&options);
	return status;
}

/* A process that runs a guest has the device linked in, and the library would be a second one. */
static void restart_without_library(char **argv)
{
	char path[PATH_MAX];

	if (library_remove_from_preload() && self_executable(path))
		execv(path, argv);
}

int main(int argc, char **argv)
{
	const struct command *command = NULL;
	struct parse_error why;

	/*
	 * Keep our files out of descriptors 0 to 2. A program still finds a closed stream closed.
	 */
	streams_fill();
	if (argc > 1 && argv[1][0] != '-') {
		command = text_look_up(WORD_TABLE(commands), argv[1], "command", &why);
		if (!command) {
			log_line("%s", why.text);
			return EXIT_OWN_FAILURE;
		}
		if (command->option_groups & OPTIONS_GUEST_DEVICE)
			restart_without_library(argv);
	}

	int status = command ? dispatch(command, argc - 1, argv + 1) : dispatch(NULL, argc, argv);

	if (fflush(stdout) != 0 || ferror(stdout)) {
		log_line("cannot write the output: %s", strerror(errno));
		return EXIT_OWN_FAILURE;
	}
	return status;
}
