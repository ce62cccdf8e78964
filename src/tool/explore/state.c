/*
 * Saves and loads the file of --state, with which an exploration carries on where an earlier one
 * stopped. It holds the verdict of each trial (one run with a fault), and the findings. It is
 * ignored if its fingerprint shows another command, build or set of options.
 */
#include "tool/explore/state.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/log.h"
#include "tool/common/json.h"
#include "tool/explore/exploration.h"
#include "tool/explore/guest/command.h"
#include "tool/explore/replay.h"
#include "tool/explore/report/finding_json.h"
#include "util/clock.h"

#define STATE_FORMAT "shadownic-explore-state"

static uint64_t hash_of_file(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status = { 0 };
	void *bytes = fd < 0 || fstat(fd, &status)
	                      ? MAP_FAILED
	                      : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	uint64_t hash = bytes == MAP_FAILED ? 0 : text_hash(bytes, (size_t)status.st_size);

	if (bytes != MAP_FAILED)
		munmap(bytes, (size_t)status.st_size);
	if (fd >= 0)
		close(fd);
	return hash;
}

/* A sum, since the order in which the processes start is a race. */
static uint64_t hash_of_build(const struct outcome *clean)
{
	struct hash_set seen = { 0 };
	uint64_t sum = hash_of_file("/proc/self/exe");

	for (unsigned i = 0; i < clean->process_count; i++) {
		const struct process_report *process = &clean->processes[i];

		for (unsigned j = 0; j < process->site_count; j++) {
			for (unsigned k = 0; k < process->sites[j].depth; k++) {
				const char *module = process->sites[j].stack[k].module;

				if (frames_owner_of(module) == CODE_PROGRAM &&
				    hash_set_add(&seen, hash_of_text(module)))
					sum += hash_of_file(module);
			}
		}
	}
	return sum;
}

static void add_file(const char *path, void *sum)
{
	*(uint64_t *)sum += hash_of_file(path);
}

/* A hash of everything that decides which trials there are, and how each is judged. */
static const char *take_fingerprint(const struct exploration *exploration)
{
	const struct options *options = exploration->config.options;
	const char *const *given = options->for_explore;
	const char *texts[] = { replay_line(&exploration->config, &(struct replay){ 0 }),
		                options->kinds,
		                options->judged,
		                given[EXPLORE_PEDANTIC],
		                given[EXPLORE_MUST_RECOVER],
		                given[EXPLORE_WRONG_EXIT],
		                given[EXPLORE_WRONG_OUTPUT],
		                given[EXPLORE_SHARD],
		                given[EXPLORE_SITE] };
	uint64_t hash = hash_of_build(exploration->clean);

	if (exploration->config.guest)
		guest_visit_files(&exploration->config, add_file, &hash);
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		hash = hash_of_pair(hash, hash_of_text(texts[i] ? texts[i] : ""));
	/* A script is an argument, and not a module. */
	for (char **word = exploration->config.command; *word; word++) {
		if (strstr(*word, ".py") || strstr(*word, ".sh") ||
		    word == exploration->config.command)
			hash = hash_of_pair(hash, hash_of_file(*word));
	}
	return arena_format("%016" PRIx64, hash);
}

static int compare_keys(const void *a, const void *b)
{
	uint64_t first = ((const struct stored_trial *)a)->key;
	uint64_t second = ((const struct stored_trial *)b)->key;

	return (first > second) - (first < second);
}

static bool read_trial(json_t *row, struct stored_trial *trial)
{
	const char *key, *verdict;
	json_t *finding, *status;

	if (json_unpack(row, "[ssoo]", &key, &verdict, &finding, &status) ||
	    !text_to_hexadecimal(key, &trial->key))
		return false;
	for (unsigned i = 0; i < VERDICT_COUNT; i++) {
		if (strcmp(verdict, verdict_names[i]) == 0)
			trial->verdict = i;
	}
	trial->finding = arena_text(json_string_value(finding));
	trial->has_status = json_is_integer(status);
	trial->wait_status = (int)json_integer_value(status);
	return trial->verdict != VERDICT_UNTRIED;
}

static bool read_contents(json_t *document, struct state *state, struct finding_list *lists)
{
	json_t *trials = json_object_get(document, "trials");

	state->trial_count = (unsigned)json_array_size(trials);
	state->trials = arena_allocate(state->trial_count * sizeof(*state->trials));
	for (unsigned i = 0; i < LIST_COUNT; i++) {
		if (!finding_list_from_json(json_object_get(document, finding_list_names[i]),
		                            &lists[i]))
			return false;
	}
	for (unsigned i = 0; i < state->trial_count; i++) {
		struct stored_trial *trial = &state->trials[i];

		if (!read_trial(json_array_get(trials, i), trial) ||
		    (trial->finding && !finding_list_find(&lists[LIST_FINDINGS], trial->finding)))
			return false;
	}
	qsort(state->trials, state->trial_count, sizeof(*state->trials), compare_keys);
	return json_is_array(trials);
}

/* Returns what is wrong with the file, or NULL. */
static const char *read_document(json_t *document, struct state *state, struct finding_list *lists)
{
	const char *format, *fingerprint;
	int is_finished;

	if (json_unpack(document, "{ss ss sb}", "format", &format, "fingerprint", &fingerprint,
	                "finished", &is_finished) ||
	    strcmp(format, STATE_FORMAT) != 0)
		return "is damaged";
	if (strcmp(fingerprint, state->fingerprint) != 0)
		return "is stale, since the command, its build, an option or shadownic has changed";
	if (is_finished)
		return "is of an exploration that has finished";
	return read_contents(document, state, lists) ? NULL : "is damaged";
}

static void adopt(struct exploration *exploration, enum finding_list_name name,
                  struct finding *finding)
{
	struct finding_list *list = &exploration->lists[name];
	const struct observation *observation = &finding->observation;

	finding->is_known = known_find(&exploration->known, observation);
	if (!finding_list_find(list, observation->id))
		ARENA_APPEND(list->at, list->count, finding);
	if (name != LIST_NOTES && observation_types[observation->type].is_stall)
		hash_set_add(&exploration->history.lasting_stalls, hash_of_text(observation->id));
}

void state_load(struct exploration *exploration)
{
	struct state *state = &exploration->state;
	struct finding_list lists[LIST_COUNT] = { 0 };

	if (!state->path)
		return;
	state->fingerprint = take_fingerprint(exploration);
	state->saved_ns = clock_now_ns();
	if (access(state->path, F_OK) != 0)
		return;

	json_t *document = json_load_file(state->path, 0, NULL);
	const char *flaw = read_document(document, state, lists);

	json_decref(document);
	if (flaw) {
		log_line("%s %s; starting afresh", state->path, flaw);
		state->trial_count = 0;
		return;
	}
	for (unsigned name = 0; name < LIST_COUNT; name++) {
		for (unsigned i = 0; i < lists[name].count; i++)
			adopt(exploration, name, lists[name].at[i]);
	}
	log_line("carrying on from %s, after %u runs", state->path, state->trial_count);
}

void state_apply(struct exploration *exploration, unsigned first)
{
	const struct state *state = &exploration->state;

	for (unsigned i = first; state->trial_count && i < exploration->plan.count; i++) {
		struct trial *trial = exploration->plan.trials[i];
		const struct stored_trial *stored =
			bsearch(&(struct stored_trial){ .key = trial->key }, state->trials,
		                state->trial_count, sizeof(*stored), compare_keys);

		if (!stored)
			continue;
		trial->is_started = trial->is_carried_over = true;
		trial->verdict = stored->verdict;
		trial->finding = stored->finding;
		trial->has_status = stored->has_status;
		trial->wait_status = stored->wait_status;
		if (stored->verdict == VERDICT_FINDING)
			trial->series->finding = stored->finding;
	}
}

static void add_row(json_t *rows, struct hash_set *written, const struct stored_trial *trial)
{
	if (trial->verdict != VERDICT_UNTRIED && hash_set_add(written, trial->key))
		json_array_append_new(rows,
		                      json_pack("[ss s? o]", arena_format("0x%" PRIx64, trial->key),
		                                verdict_names[trial->verdict], trial->finding,
		                                trial->has_status ? json_integer(trial->wait_status)
		                                                  : json_null()));
}

/* A trial whose second faults are not all tried is left out: running it again finds them again. */
static json_t *trials_to_json(const struct exploration *exploration, bool *is_finished)
{
	const struct plan *plan = &exploration->plan;
	struct hash_set written = { 0 };
	json_t *rows = json_array();

	for (unsigned i = 0; i < plan->count; i++) {
		*is_finished &= plan->trials[i]->verdict != VERDICT_UNTRIED;
		if (plan->trials[i]->first && plan->trials[i]->verdict == VERDICT_UNTRIED)
			hash_set_add(&written, plan->trials[i]->first->key);
	}
	for (unsigned i = 0; i < plan->count; i++) {
		const struct trial *trial = plan->trials[i];

		add_row(rows, &written,
		        &(struct stored_trial){ trial->key, trial->verdict, trial->finding,
		                                trial->has_status, trial->wait_status });
	}
	for (unsigned i = 0; i < exploration->state.trial_count; i++)
		add_row(rows, &written, &exploration->state.trials[i]);
	return rows;
}

static const char *temporary_path(const char *path)
{
	return arena_format("%s.%d", path, getpid());
}

static int cannot_write(const char *path)
{
	log_line("cannot write %.512s: %s", path, strerror(errno));
	return EIO;
}

/* The file is replaced as a whole, which must not happen to a device or a folder. */
int state_check_path(const char *path)
{
	struct stat status;

	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
		log_line("--state: %.512s is not a regular file", path);
		return EINVAL;
	}

	int fd = open(temporary_path(path), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);

	if (fd < 0)
		return cannot_write(path);
	close(fd);
	unlink(temporary_path(path));
	return 0;
}

int state_save(struct exploration *exploration)
{
	struct state *state = &exploration->state;
	bool is_finished = true;

	/* After an error, the last verdicts may be those of a broken command. */
	if (!state->fingerprint || exploration->error)
		return 0;

	json_t *document = json_of_document(STATE_FORMAT);
	const char *temporary = temporary_path(state->path);

	json_object_set_new(document, "fingerprint", json_string(state->fingerprint));
	json_object_set_new(document, "trials", trials_to_json(exploration, &is_finished));
	json_object_set_new(document, "finished", json_boolean(is_finished));
	for (unsigned i = 0; i < LIST_COUNT; i++)
		json_object_set_new(document, finding_list_names[i],
		                    finding_list_to_json(&exploration->lists[i]));

	int error =
		json_dump_file(document, temporary, JSON_COMPACT) || rename(temporary, state->path)
			? cannot_write(state->path)
			: 0;

	unlink(temporary);
	json_decref(document);
	state->saved_ns = clock_now_ns();
	return error;
}
