/* fire_rules INDEX...: records a firing of each of those rules. `kill` ends it by SIGKILL. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "wiring/rules.h"

int main(int argc, char **argv)
{
	const struct fault_rule *rules;
	unsigned count;

	if (process_rules(&rules, &count))
		return 1;
	for (int i = 1; i < argc; i++) {
		unsigned index = (unsigned)strtoul(argv[i], NULL, 10);

		if (strcmp(argv[i], "kill") == 0)
			(void)raise(SIGKILL);
		if (index >= count)
			return 2;
		process_rule_fired(index, "shadow0");
	}
	return 0;
}
