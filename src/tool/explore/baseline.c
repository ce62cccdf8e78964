/* The clean runs: whether CMD passes with no fault, and what is usual for it. */
#include <stdio.h>
#include <sys/wait.h>

#include "os/log.h"
#include "tool/explore/exploration.h"
#include "util/clock.h"

#define CLEAN_LIMIT_NS (600 * NS_PER_S)
#define LEAST_TIMEOUT_NS (2 * NS_PER_S)

enum {
	TIMEOUT_PER_CLEAN_RUN = 3,
	OUTPUT_LINES_SHOWN = 20,
};

static struct run_order clean_order(const struct exploration *exploration, bool is_strict)
{
	const struct config *config = &exploration->config;
	uint64_t limit_ns = CLEAN_LIMIT_NS;

	if (config->timeout_ns)
		limit_ns = config->timeout_ns * CONFIRMATION_FACTOR;
	else if (exploration->clean)
		limit_ns = 30 * number_of(exploration->clean, "duration_ns") + 30 * NS_PER_S;
	return (struct run_order){ .config = config,
		                   .history = &exploration->history,
		                   .purpose = RUN_CLEAN,
		                   .command = config->command,
		                   .is_strict = is_strict,
		                   .timeout_ns = limit_ns };
}

/* How a run failed, in `text`; or NULL if it passed. */
static const char *failure_of(const json_t *outcome, char *text, size_t size)
{
	int status = (int)number_of(outcome, "wait_status");

	if (flag_of(outcome, "timed_out"))
		(void)snprintf(text, size, "has not ended after %.1f s",
		               (double)number_of(outcome, "duration_ns") / 1e9);
	else if (WIFSIGNALED(status))
		(void)snprintf(text, size, "dies of signal %d (%s)", WTERMSIG(status),
		               strsignal(WTERMSIG(status)));
	else if (status)
		(void)snprintf(text, size, "exits with status %d", WEXITSTATUS(status));
	else
		return NULL;
	return text;
}

static void learn_role(json_t *roles, json_t *process)
{
	for_each_item(role, roles) {
		if (number_of(role, "role") != number_of(process, "role"))
			continue;
		if (flag_of(process, "is_daemon"))
			put(role, "is_daemon", json_true());
		for_each_item(count, json_object_get(process, "left")) {
			json_t *usual = json_array_get(json_object_get(role, "left"), count_index);

			if (!usual)
				json_array_append(json_object_get(role, "left"), count);
			else if (json_integer_value(count) > json_integer_value(usual))
				json_integer_set(usual, json_integer_value(count));
		}
		return;
	}
	json_array_append(roles, process);
}

/* Returns how long the run took. */
static uint64_t learn(struct history *history, json_t *outcome)
{
	for_each_item(process, json_object_get(outcome, "processes"))
		learn_role(history->roles, process);
	for_each_item(observation, json_object_get(outcome, "observations")) {
		if (!json_object_get(history->usual, text_of(observation, "id")))
			log_line("with no fault too, and so left out: %s",
			         text_of(observation, "cause"));
		put(history->usual, text_of(observation, "id"), json_true());
	}
	history->last_start_ns =
		max_u64(history->last_start_ns, number_of(outcome, "last_start_ns"));
	return number_of(outcome, "duration_ns");
}

static const char *last_lines(const char *text)
{
	const char *start = text + strlen(text);

	for (unsigned lines = 0; start > text; start--) {
		if (start[-1] == '\n' && lines++ == OUTPUT_LINES_SHOWN)
			break;
	}
	return start;
}

static bool is_fit(struct exploration *exploration)
{
	json_t *clean = exploration->clean;
	bool has_device = false;
	bool has_judged = false;
	char failure[128];

	for_each_item(process, json_object_get(clean, "processes")) {
		has_device |= flag_of(process, "has_device");
		has_judged |= config_judges(&exploration->config, text_of(process, "program"),
		                            text_of(process, "command_line"));
		if (flag_of(process, "has_more_places"))
			log_line("%s calls verbs from more stacks than are recorded; the first are "
			         "tried",
			         text_of(process, "program"));
	}

	bool has_failed = failure_of(clean, failure, sizeof(failure));

	if (!has_failed && has_device && has_judged)
		return true;
	exploration->reason = json_object();
	if (has_failed)
		put_text(exploration->reason, "cause", "with no fault, the command %s", failure);
	else if (!has_device)
		put_text(exploration->reason, "cause", "the command opens no RDMA device");
	else
		put_text(exploration->reason, "cause", "no process of --judge %s uses the device",
		         exploration->config.options->judged);
	put_text(exploration->reason, "output", "%s", last_lines(text_of(clean, "output")));
	return false;
}

/* A crash there is a finding like any other. Nothing else is, but it makes strict runs useless. */
static uint64_t try_strictly(struct exploration *exploration)
{
	struct run_order order = clean_order(exploration, true);
	json_t *outcome = pool_run_alone(&exploration->pool, &order);
	uint64_t duration_ns = 0;
	char failure[128];

	exploration->tries_strict = outcome && !failure_of(outcome, failure, sizeof(failure));
	if (exploration->tries_strict) {
		duration_ns = learn(&exploration->history, outcome);
	} else if (outcome) {
		json_t *note = json_pack("{ss ss}", "id", "strict", "type", "strict");

		put_text(note, "cause",
		         "under --strict the command %s with no fault, so no fault is tried with "
		         "--strict",
		         failure);
		json_array_append_new(exploration->notes, note);
		findings_weigh(exploration, &(struct trial){ .is_strict = true }, outcome);
	}
	json_decref(outcome);
	return duration_ns;
}

static uint64_t try_together(struct exploration *exploration)
{
	struct config *config = &exploration->config;
	struct run_order order = clean_order(exploration, false);
	uint64_t longest_ns = 0;
	char failure[128] = "";
	void *unused;

	for (unsigned i = 0; i < config->jobs && !pool_is_closed(&exploration->pool); i++)
		pool_start(&exploration->pool, &order, NULL);
	for (json_t *outcome; (outcome = pool_next(&exploration->pool, &unused));) {
		if (!failure_of(outcome, failure, sizeof(failure)))
			longest_ns = max_u64(longest_ns, learn(&exploration->history, outcome));
		json_decref(outcome);
	}
	if (!*failure)
		return longest_ns;
	log_line("with %u runs at once, each in a network of its own, the command %s; running one "
	         "at a time",
	         config->jobs, failure);
	config->jobs = 1;
	config->is_isolated = false;
	return 0;
}

static void decide_on_jobs(struct config *config)
{
	int error = config->jobs > 1 ? pool_probe_isolation() : 0;

	if (error) {
		log_line("this machine refuses user and network namespaces (%s); running one job",
		         strerror(error));
		config->jobs = 1;
	}
	config->is_isolated = config->jobs > 1;
}

bool baseline_take(struct exploration *exploration)
{
	struct config *config = &exploration->config;
	struct run_order order = clean_order(exploration, false);

	exploration->clean = pool_run_alone(&exploration->pool, &order);
	if (!exploration->clean || !is_fit(exploration))
		return false;
	if (!flag_of(exploration->clean, "traced"))
		log_line("ptrace is refused here, so hangs and crashes will have no stacks, and "
		         "several may count as one");

	uint64_t longest_ns = learn(&exploration->history, exploration->clean);

	longest_ns = max_u64(longest_ns, try_strictly(exploration));
	decide_on_jobs(config);
	if (config->jobs > 1)
		longest_ns = max_u64(longest_ns, try_together(exploration));
	if (!config->timeout_ns)
		config->timeout_ns = LEAST_TIMEOUT_NS + TIMEOUT_PER_CLEAN_RUN * longest_ns /
		                                                (100 * NS_PER_MS) *
		                                                (100 * NS_PER_MS);
	else if (longest_ns > config->timeout_ns)
		log_line("a clean run takes %.1f s, which is more than --timeout",
		         (double)longest_ns / 1e9);
	return true;
}
