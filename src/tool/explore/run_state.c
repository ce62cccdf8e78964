#include "tool/explore/run_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "tool/common/memory.h"
#include "tool/explore/proc.h"
#include "util/clock.h"

#define STOP_SIGNALS \
	(SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT))

static bool read_trail(const struct scene *scene, const char *file, void *trail, size_t size)
{
	char path[PATH_MAX];
	int fd = fabric_path(path, "%s/%s", scene->folder, file)
	                 ? -1
	                 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	bool is_whole = fd >= 0 && read(fd, trail, size) == (ssize_t)size;

	if (fd >= 0)
		close(fd);
	return is_whole && ((struct trail *)trail)->magic == TRAIL_MAGIC;
}

static int compare_starts(const void *a, const void *b)
{
	uint64_t first = ((const struct witness *)a)->trail.start_ns;
	uint64_t second = ((const struct witness *)b)->trail.start_ns;

	return (first > second) - (first < second);
}

static void find_witnesses(struct scene *scene)
{
	DIR *folder = opendir(scene->folder);

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		struct witness witness = { 0 };
		struct trail *trail = &witness.trail;

		if (strlen(entry->d_name) != sizeof(witness.file) - 1 ||
		    strncmp(entry->d_name, TRAIL_PREFIX, strlen(TRAIL_PREFIX)) != 0 ||
		    !read_trail(scene, entry->d_name, trail, sizeof(*trail)))
			continue;
		memcpy(witness.file, entry->d_name, sizeof(witness.file));
		trail->program[sizeof(trail->program) - 1] = '\0';
		trail->command_line[sizeof(trail->command_line) - 1] = '\0';
		if (trail->struck_ns && (!scene->struck_ns || trail->struck_ns < scene->struck_ns))
			scene->struck_ns = trail->struck_ns;
		APPEND(scene->witnesses, scene->witness_count, witness);
	}
	if (folder)
		closedir(folder);
	if (scene->witnesses)
		qsort(scene->witnesses, scene->witness_count, sizeof(struct witness),
		      compare_starts);
}

static void read_ending(struct scene *scene, struct witness *witness)
{
	const struct traced_process *process = tracer_process(&scene->tracer, witness->trail.pid);
	const struct account_header *header = witness->account ? witness->account->header : NULL;

	witness->is_asked_to_stop = process->foreign_signals & STOP_SIGNALS;
	witness->has_status = process->has_ended;
	witness->wait_status = process->wait_status;
	if (scene->tracer.is_tracing) {
		witness->is_alive = tracer_thread(&scene->tracer, witness->trail.pid);
		return;
	}

	char state = proc_state(witness->trail.pid);

	/* The main thread is a zombie too when it has called pthread_exit() and others go on. */
	witness->is_alive = !process->has_ended && state &&
	                    (state != 'Z' || proc_status(witness->trail.pid, "Threads", 10) > 1);
	if (!witness->is_alive && !process->has_ended && header && header->ending) {
		witness->has_status = true;
		witness->wait_status = header->ending == ENDING_EXIT
		                               ? W_EXITCODE(header->ending_number, 0)
		                               : W_EXITCODE(0, header->ending_number);
	}
}

static bool is_retrying(const struct account_entry *entry)
{
	const struct ledger *ledger = &entry->ledger;

	return entry->use == ENTRY_OBJECT && ledger->state == IBV_QPS_RTS &&
	       ledger->holdup.reason == HOLDUP_NO_ANSWER;
}

static void read_account(struct scene *scene, struct witness *witness)
{
	const struct account_copy *account = witness->account;
	struct wr_counts sends, receives;

	for (unsigned kind = 0; kind < EXPLAIN_TELLING_KINDS; kind++) {
		uint64_t told_ns = account->header->told[kind].last_ns;

		if (scene->struck_ns && told_ns >= scene->struck_ns)
			witness->told_ns = max_u64(witness->told_ns, told_ns);
	}
	process_wr_counts(account, &sends, &receives);
	witness->successes = sends.fates[FATE_COMPLETED] + sends.fates[FATE_SILENT] +
	                     receives.fates[FATE_COMPLETED];
	for (size_t i = 0; witness->is_alive && i < account->count; i++)
		scene->has_retries |= is_retrying(&account->entries[i]);
}

/* A process that executes another program has a trail and an account for each. */
static const struct account_copy *find_account(const struct scene *scene,
                                               const struct witness *witness)
{
	for (unsigned i = 0; i < scene->survey.process_count; i++) {
		const struct account_copy *account = &scene->survey.processes[i];

		if (account->header->pid == witness->trail.pid &&
		    account->header->start_ns >= witness->trail.start_ns)
			return account;
	}
	return NULL;
}

void scene_read(struct scene *scene)
{
	const char *rule = scene->order->rule;
	bool fails_verb = rule && strncmp(rule, "verb-fail,", strlen("verb-fail,")) == 0;

	scene_forget(scene);
	find_witnesses(scene);
	survey_add_kept_processes(&scene->survey, &scene->record);
	for (unsigned i = 0; i < scene->witness_count; i++) {
		struct witness *witness = &scene->witnesses[i];

		witness->account = find_account(scene, witness);
		/* It may have no account to say so. */
		if (fails_verb)
			witness->told_ns = witness->trail.struck_ns;
		if (scene_find(scene, witness->trail.pid) == witness)
			read_ending(scene, witness);
		if (witness->account)
			read_account(scene, witness);
	}
}

void scene_forget(struct scene *scene)
{
	survey_free(&scene->survey);
	free(scene->witnesses);
	scene->survey = (struct survey){ 0 };
	scene->witnesses = NULL;
	scene->witness_count = 0;
	scene->has_retries = false;
}

const struct witness *scene_find(const struct scene *scene, pid_t pid)
{
	for (unsigned i = scene->witness_count; i-- > 0;) {
		if (scene->witnesses[i].trail.pid == pid)
			return &scene->witnesses[i];
	}
	return NULL;
}

const json_t *witness_role(const struct scene *scene, const struct witness *witness)
{
	const json_t *same_program = NULL;

	for_each_item(role, scene->order->experience->roles) {
		if (number_of(role, "role") == witness->trail.role)
			return role;
		if (!same_program && text_is(role, "program", witness->trail.program))
			same_program = role;
	}
	return same_program;
}

bool witness_is_on_duty(const struct scene *scene, const struct witness *witness)
{
	return flag_of(witness_role(scene, witness), "is_daemon") && !witness->is_asked_to_stop;
}

static json_t *place_to_json(struct trail_survey *survey, const struct trail_place *place)
{
	json_t *stack = json_array();

	for (unsigned i = 0; i < min_u32(place->depth, STACK_MAX_DEPTH); i++) {
		char *module = survey->modules[place->modules[i] % TRAIL_MAX_MODULES];

		module[PATH_MAX - 1] = '\0';
		json_array_append_new(stack, json_pack("{so sI}", "module", json_of_text(module),
		                                       "offset", (json_int_t)place->offsets[i]));
	}
	return json_pack("{sI sI si sb sb so}", "site", (json_int_t)place->site, "uses",
	                 (json_int_t)place->uses, "verb", place->verb, "is_reliable",
	                 place->is_reliable, "names_qp", place->names_qp, "stack", stack);
}

static json_t *read_places(const struct scene *scene, const struct witness *witness)
{
	struct trail_survey *survey = memory_or_exit(malloc(sizeof(*survey)));
	json_t *places = json_array();

	if (read_trail(scene, witness->file, survey, sizeof(*survey))) {
		for (unsigned i = 0; i < min_u32(survey->trail.place_count, TRAIL_MAX_PLACES); i++)
			json_array_append_new(places, place_to_json(survey, &survey->places[i]));
	}
	free(survey);
	return places;
}

json_t *witness_to_json(const struct scene *scene, const struct witness *witness)
{
	json_t *process = json_object();
	json_t *left = json_array();
	int signal = WIFSIGNALED(witness->wait_status) ? WTERMSIG(witness->wait_status) : 0;

	for (unsigned type = 0; witness->account && type < OBJECT_TYPE_COUNT; type++)
		json_array_append_new(left, json_integer(object_count_leaked(
						    &witness->account->header->objects[type])));
	put_number(process, "role", witness->trail.role);
	put_text(process, "program", "%s", witness->trail.program);
	put_text(process, "command_line", "%s", witness->trail.command_line);
	put(process, "has_device", json_boolean(witness->account));
	put(process, "is_daemon",
	    json_boolean(witness->is_alive || witness->is_asked_to_stop || signal == SIGKILL ||
	                 signal == SIGTERM));
	put_number(process, "wait_status", (uint64_t)witness->wait_status);
	put(process, "left", left);
	put(process, "has_more_places", json_boolean(witness->trail.has_more_places));
	put(process, "places", read_places(scene, witness));
	return process;
}
