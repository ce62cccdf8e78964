/* `shadownic env` */
#include <stdio.h>
#include <stdlib.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "util/base.h"
#include "util/log.h"
#include "util/settings.h"

static const char *const variables[] = {
	"LD_PRELOAD", VARIABLE_FABRIC, VARIABLE_DEVICES, VARIABLE_DEVICE, VARIABLE_FAULT,
};

static void print_for_shell(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			printf("'\\''");
		else
			putchar(*value);
	}
	printf("'\n");
}

int command_env(const struct options *options)
{
	struct environment environment = { 0 };

	if (*options->operands) {
		log_line("env takes only options, not '%s'; 'shadownic run' runs a program",
		         *options->operands);
		return EXIT_OWN_FAILURE;
	}

	int error = environment_apply(&environment, options);

	environment_free(&environment);
	if (error)
		return EXIT_OWN_FAILURE;
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *value = getenv(variables[i]);

		if (value && options->format == FORMAT_SHELL)
			print_for_shell(variables[i], value);
		else if (value)
			printf("%s=%s\n", variables[i], value);
	}
	return 0;
}
