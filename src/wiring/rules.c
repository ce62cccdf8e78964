#include "wiring/rules.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "fabric/record.h"
#include "util/log.h"
#include "util/settings.h"

static struct fault_rule_list list;
static int list_error;
static struct record_set records;
/* For a rule that no run keeps a record of, as under `shadownic env`. */
static atomic_bool fired_here[FAULT_MAX_RULES];

static void load_rules(void)
{
	const char *text = settings_variable(VARIABLE_FAULT);
	struct complaint why;

	if (!text)
		return;
	list_error = fault_rule_list_parse(&list, text, &why);
	if (list_error) {
		log_line(VARIABLE_FAULT ": %s", why.text);
		fault_rule_list_free(&list);
		return;
	}
	/* Now, since by the time of a firing the program may have no descriptor to spare. */
	record_set_open(&records);
}

int process_rules(const struct fault_rule **rules, unsigned *count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_rules);
	*rules = list.rules;
	*count = list.count;
	return list_error;
}

void process_rule_fired(unsigned index, const char *device)
{
	const char *rule = list.rules[index].text;
	bool before_in_run = record_set_count_firing(&records, rule);
	bool before_here = atomic_exchange(&fired_here[index], true);

	if (!before_in_run && !before_here)
		log_line("%s fired on %s in %s (pid %d)", rule, device,
		         program_invocation_short_name, getpid());
}
