#include "wiring/rules.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "fabric/record.h"
#include "util/clock.h"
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

static uint64_t now_ns(void *context)
{
	return clock_now_ns();
}

static void on_fired(void *context, const struct fault_rule *rule, const struct fault_site *site)
{
	bool before_in_run = record_set_count_firing(&records, rule->text);
	bool before_here = atomic_exchange(&fired_here[rule - list.rules], true);

	if (!before_in_run && !before_here)
		log_line("%s fired on %s in %s (pid %d)", rule->text,
		         site->device ? site->device->name : "every device",
		         program_invocation_short_name, getpid());
}

static void on_kill(void *context)
{
	kill(getpid(), SIGKILL);
}

static struct faults faults;

static void load_faults(void)
{
	load_rules();
	faults_init(&faults, &(struct fault_options){ .time_scale = 1 },
	            &(struct fault_hooks){ .now_ns = now_ns,
	                                   .fired = on_fired,

	                                   .kill = on_kill });
	for (unsigned i = 0; i < list.count && !list_error; i++) {
		list.rules[i].has_at |= list.rules[i].at_ns != 0;
		list_error = faults_add(&faults, &list.rules[i], false);
	}
}

struct faults *process_faults(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_faults);
	return list_error ? NULL : &faults;
}

int process_faults_start(void)
{
	if (!process_faults())
		return EINVAL;
	faults_start_clock(&faults);
	return 0;
}
