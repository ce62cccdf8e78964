/* `shadownic vm` and `shadownic attach`, which give a QEMU guest the device as a PCI function. */
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "os/interface.h"
#include "tool/cli/run.h"
#include "tool/common/joined.h"
#include "tool/common/library.h"
#include "tool/common/memory.h"
#include "tool/vm/addresses.h"
#include "tool/vm/attach.h"
#include "tool/vm/boot.h"

/* From the range for documentation. The usual default, 127.0.0.1, never leaves a guest. */
#define DEFAULT_ADDRESS "192.0.2.2"

/*
 * Returns the value for --device, with an address if it had none, which the caller frees. Returns
 * NULL after logging the error if it has another key.
 */
static char *device_with_address(const struct options *options)
{
	const char *given = options->named_devices ? options->named_devices
	                                           : getenv_nonempty(VARIABLE_NAMED_DEVICES);
	char *copy = memory_or_exit(strdup(given ? given : ""));
	char *rest = copy;
	char *device = NULL;
	bool has_address = false;

	for (char *field, *value; (field = text_next_field(&rest, ",;"));) {
		const char *key = text_split_pair(field, &value);

		has_address |= text_same_word(key, "addr");
		if (value && !text_same_word(key, "addr")) {
			log_line("--device: '%.64s' cannot apply to a guest, whose device takes "
			         "only 'addr'",
			         key);
			free(copy);
			return NULL;
		}
	}
	free(copy);
	joined_append(&device, ',', given ? given : "shadow0");
	if (!has_address)
		joined_append(&device, ',', "addr=" DEFAULT_ADDRESS);
	return device;
}

/* The options have been limited already, but the variables may ask for anything. */
static int check_device(const struct settings *settings)
{
	const struct device_spec *device = settings->devices;
	const char *problem = NULL;

	for (unsigned i = 0; i < device->given_gid_count; i++)
		if (address_is_loopback(&device->gids[i]))
			problem = "cannot have a loopback address";
	if (settings->device_count > 1)
		problem = "must be the only one";
	else if (device->is_infiniband)
		problem = "cannot be InfiniBand";
	else if (settings->udp_device)
		problem = "cannot have " VARIABLE_LISTEN;
	if (problem)
		log_line("a guest's device %s", problem);
	return problem ? EINVAL : 0;
}

static int prepare_child(const struct environment *environment)
{
	/* The function is linked into this command, and QEMU has no use for the library. */
	library_remove_from_preload();
	/* While SIGCHLD is ignored, a child leaves no status behind. */
	(void)signal(SIGCHLD, SIG_DFL);

	int error = check_device(&environment->settings);

	return error ? error
	             : addresses_reserve(environment->settings.devices, environment->fabric_folder);
}

static int boot(void *context, const struct environment *environment, struct verdict *verdict)
{
	struct vm_config *config = context;

	config->device = environment->settings.devices;
	config->has_rules = environment->faults.count;
	return prepare_child(environment) ? EXIT_OWN_FAILURE : boot_run(config, verdict);
}

static int attach(void *command, const struct environment *environment, struct verdict *verdict)
{
	return prepare_child(environment) ? EXIT_OWN_FAILURE : attach_run(command, verdict);
}

static int run_with_address(const struct options *options, struct guest_runner runner)
{
	struct options completed = *options;

	completed.named_devices = device_with_address(options);

	int status = completed.named_devices ? run_guest(&completed, runner) : EXIT_OWN_FAILURE;

	free(completed.named_devices);
	return status;
}

int command_vm(const struct options *options)
{
	struct vm_config config;

	if (vm_config_read(&config, options))
		return EXIT_OWN_FAILURE;
	return run_with_address(options, (struct guest_runner){ boot, &config });
}

int command_attach(const struct options *options)
{
	if (!*options->operands) {
		log_line("no QEMU given: shadownic attach [OPTIONS] -- QEMU [ARG]...");
		return EXIT_OWN_FAILURE;
	}
	return run_with_address(options, (struct guest_runner){ attach, options->operands });
}
