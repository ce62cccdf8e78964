/* `shadownic profiles`: lists the named profiles, or shows the keys of one profile. */
#include <stdio.h>
#include <stdlib.h>

#include "os/log.h"
#include "tool/common/command.h"
#include "tool/common/profile.h"

static void list_profiles(void)
{
	printf("Profiles:\n");
	for (size_t i = 0; i < PROFILE_COUNT; i++)
		printf("  %-9s %s\n", profiles[i].name, profiles[i].summary);
	printf("\nA file with the output of 'ibv_devinfo -v' is a profile too. A profile has an "
	       "adapter's limits,\nand not its timing or its bugs. 'shadownic profiles NAME|FILE' "
	       "shows what one changes.\n");
}

static int show_profile(const char *text)
{
	struct adapter adapter;
	struct parse_error why;
	char *resolved = profile_resolve(text);

	if (!resolved)
		return EXIT_OWN_FAILURE;

	int error = adapter_parse(&adapter, resolved, &why);

	free(resolved);
	if (error) {
		log_line("%s", why.text);
		return EXIT_OWN_FAILURE;
	}

	char *keys = profile_keys(&adapter, "\n");

	if (*keys)
		printf("%s\n", keys + 1);
	free(keys);
	return 0;
}

int command_profiles(const struct options *options)
{
	if (options->operands[0])
		return show_profile(options->operands[0]);
	list_profiles();
	return 0;
}
