/* Checks the options that only `shadownic vm` has. */
#include "tool/vm/config.h"

#include <errno.h>
#include <inttypes.h>

#include "os/log.h"
#include "util/clock.h"

#define DEFAULT_TIMEOUT_NS (600 * NS_PER_S)
/* The function reaches addresses below 128 GiB, and the guest's RAM has a hole below 4 GiB. */
#define MAX_MEMORY_MIB (120 << 10)

static int read_number(const char *option, const char *text, uint64_t min, uint64_t max,
                       uint64_t *number)
{
	if (!text || (text_to_number(text, max, number) && *number >= min))
		return 0;
	log_line("%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%.64s'", option, min, max,
	         text);
	return EINVAL;
}

int vm_config_read(struct vm_config *config, const struct options *options)
{
	const char *const *values = options->for_vm;

	*config = (struct vm_config){
		.options = options,
		.cpus = 1,
		.timeout_ns = DEFAULT_TIMEOUT_NS,
		.stuck_after_ns = VM_DEFAULT_STUCK_AFTER_NS,
	};
	if (!values[VM_KERNEL] || !*options->operands) {
		log_line("no %s given: shadownic vm --kernel DIR [OPTIONS] -- CMD [ARG]...",
		         values[VM_KERNEL] ? "program" : "kernel");
		return EINVAL;
	}
	if (read_number("--cpus", values[VM_CPUS], 1, 16, &config->cpus) ||
	    read_number("--memory", values[VM_MEMORY], 128, MAX_MEMORY_MIB, &config->memory_mib) ||
	    options_read_time("--timeout", values[VM_TIMEOUT], &config->timeout_ns) ||
	    options_read_time("--stuck-after", values[VM_STUCK_AFTER], &config->stuck_after_ns))
		return EINVAL;
	return 0;
}
