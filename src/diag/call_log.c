/*
 * Writes this process's call log, a shared file from which `shadownic explore` learns where the
 * program calls verbs, when a fault fired, and where the program saw each error.
 *
 * A baseline run is one with no fault. Only there is every post's stack recorded.
 */
#include "diag/call_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diag/call_log_file.h"
#include "diag/call_site.h"
#include "diag/timeline.h"
#include "fabric/folder.h"
#include "os/log.h"
#include "os/self.h"
#include "os/streams.h"
#include "util/clock.h"
#include "util/lock.h"

enum {
	INDEX_SIZE = 2 * CALL_LOG_MAX_SITES,
	MAX_WAITS_RECORDED = 4,
	MAX_FAILED_QPS = 61,
};

/* How far the program has got since it polled an error completion. */
enum error_phase {
	PHASE_NO_ERROR,
	PHASE_POLLING,
	PHASE_POSTING,
};

struct writer {
	struct call_log_file *file;
	bool is_baseline;
	atomic_int error_phase;
	/* Indexed by the QP number modulo its size. A later QP takes an earlier one's slot. */
	atomic_uint failed_qpns[MAX_FAILED_QPS];

	pthread_mutex_t lock; /* guards the rest, and the file's stacks */
	unsigned module_count;
	uint64_t module_keys[CALL_LOG_MAX_MODULES]; /* hashes of the loader's names for them */
	uint64_t last_error_key;
	/* A table of the call sites by their bare addresses, which are quicker to hash. */
	struct {
		uint64_t key;
		struct call_log_site *site;
	} index[INDEX_SIZE];
};

static struct writer *_Atomic writer; /* NULL unless explore wants a call log */

/* Space is allocated before it is touched, since a store into a full file system raises SIGBUS. */
static void *create_file(const char *folder, size_t size)
{
	char path[PATH_MAX];
	void *file = MAP_FAILED;

	errno = format_path(path, "%s/" CALL_LOG_PREFIX "XXXXXX", folder);

	int fd = errno ? -1 : FD_AVOIDING_STDIO(mkostemp(path, O_CLOEXEC));

	if (fd >= 0 && (errno = posix_fallocate(fd, 0, (off_t)size)) == 0)
		file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (file == MAP_FAILED)
		log_line("cannot create a file in %s: %s", folder, strerror(errno));
	if (fd >= 0)
		close(fd);
	return file == MAP_FAILED ? NULL : file;
}

static struct writer *writer_new(struct call_log_file *file)
{
	struct writer *made = calloc(1, sizeof(*made));

	if (!made)
		return NULL;
	made->file = file;
	made->is_baseline = getenv_nonempty(VARIABLE_BASELINE);
	lock_init(&made->lock);
	return made;
}

bool call_log_start(void)
{
	const char *folder = getenv_nonempty(VARIABLE_CALL_LOGS);
	size_t timeline_size =
		getenv_nonempty(VARIABLE_TIMELINE) ? sizeof(struct timeline_file) : 0;
	struct call_log_file *file =
		folder ? create_file(folder, sizeof(*file) + timeline_size) : NULL;

	timeline_start(file && timeline_size ? (struct timeline_file *)(file + 1) : NULL);

	struct writer *made = file ? writer_new(file) : NULL;

	writer = made;
	if (!made)
		return false;

	struct call_log *header = &file->header;
	char *command_line = self_command_line();

	header->pid = getpid();
	header->process_group = getpgrp();
	header->start_ns = clock_now_ns();
	header->role = site_role(ROLE_EXACT);
	header->loose_role = site_role(ROLE_LOOSE);
	self_program_name(header->program);
	(void)snprintf(header->command_line, sizeof(header->command_line), "%s",
	               command_line ? command_line : "");
	free(command_line);
	header->magic = CALL_LOG_MAGIC;
	return true;
}

/* Returns CALL_LOG_MAX_MODULES if there is no room for it. */
static unsigned module_number(const char *module)
{
	uint64_t key = text_hash(module, strlen(module));
	unsigned number = 0;

	while (number < writer->module_count && writer->module_keys[number] != key)
		number++;
	if (number < writer->module_count || number == CALL_LOG_MAX_MODULES)
		return number;
	/* The loader may know it by a relative path. */
	if (!realpath(module, writer->file->modules[number]))
		format_path(writer->file->modules[number], "%s", module);
	writer->module_keys[writer->module_count++] = key;
	return number;
}

static void describe_stack(struct call_log_stack *logged, const struct stack *stack)
{
	struct stack_frame frame;

	logged->depth = 0;
	for (unsigned i = 0; i < stack->depth; i++) {
		unsigned module = stack_locate(stack->addresses[i] - 1, &frame)
		                          ? module_number(frame.module)
		                          : CALL_LOG_MAX_MODULES;

		if (module == CALL_LOG_MAX_MODULES)
			continue;
		logged->modules[logged->depth] = (uint8_t)module;
		logged->offsets[logged->depth++] = frame.offset;
	}
}

static uint64_t key_of(const struct stack *stack, uint64_t variant)
{
	return text_hash(stack->addresses, stack->depth * sizeof(*stack->addresses)) + variant;
}

static void count_use(const struct stack *stack, const struct fault_context *context)
{
	struct call_log *header = &writer->file->header;
	uint64_t key = key_of(stack, context->verb);
	size_t slot = key % INDEX_SIZE;

	for (; writer->index[slot].site; slot = (slot + 1) % INDEX_SIZE) {
		if (writer->index[slot].key == key) {
			writer->index[slot].site->uses++;
			writer->index[slot].site->posts_chains |= context->chain_length > 1;
			return;
		}
	}
	if (header->site_count >= CALL_LOG_MAX_SITES) {
		header->has_more_sites = true;
		return;
	}

	struct call_log_site *site = &writer->file->sites[header->site_count];

	*site = (struct call_log_site){ .hash = site_hash(stack, ROLE_EXACT),
		                        .loose_hash = site_hash(stack, ROLE_LOOSE),
		                        .first_ns = clock_now_ns(),
		                        .uses = 1,
		                        .verb = (uint8_t)context->verb,
		                        .is_reliable = context->is_reliable,
		                        .posts_chains = context->chain_length > 1 };
	describe_stack(&site->stack, stack);
	writer->index[slot].key = key;
	writer->index[slot].site = site;
	header->site_count++;
}

static void add_error(const struct stack *stack)
{
	struct call_log_file *file = writer->file;
	uint64_t key = key_of(stack, (uint64_t)gettid());
	bool is_new = key != writer->last_error_key;
	struct call_log_error *error =
		&file->errors[(file->header.error_count - !is_new) % CALL_LOG_MAX_ERRORS];

	error->last_ns = file->header.last_error_ns;
	if (!is_new)
		return;
	error->thread = gettid();
	describe_stack(&error->stack, stack);
	writer->last_error_key = key;
	file->header.error_count++;
}

/* Records the caller's stack as a call site, or with no `context` as that of an error. */
static void record_stack(const struct fault_context *context)
{
	/* A signal handler may call a verb while its thread is in here. */
	static _Thread_local volatile bool is_recording;
	struct stack stack;

	if (is_recording)
		return;
	is_recording = true;

	int saved_errno = errno;
	int cancel = cancel_disable();

	stack_capture(&stack);
	pthread_mutex_lock(&writer->lock);
	if (context)
		count_use(&stack, context);
	else
		add_error(&stack);
	unlock_and_restore(&writer->lock, cancel);
	errno = saved_errno;
	is_recording = false;
}

/* Counts the rounds of polling and posting to a failed QP, until a QP is made or modified. */
static void follow_error_phase(enum fault_verb verb, uint32_t qpn)
{
	struct call_log *header = &writer->file->header;

	if (verb == VERB_POLL_CQ) {
		writer->error_phase = PHASE_POLLING;
	} else if (verb == VERB_POST_SEND && qpn &&
	           writer->failed_qpns[qpn % MAX_FAILED_QPS] == qpn) {
		header->rounds_after_error +=
			atomic_exchange(&writer->error_phase, PHASE_POSTING) == PHASE_POLLING;
	} else if (verb == VERB_MODIFY_QP || verb == VERB_CREATE_QP ||
	           verb == VERB_RDMA_CREATE_QP) {
		writer->error_phase = PHASE_NO_ERROR;
		header->rounds_after_error = 0;
		for (unsigned i = 0; i < MAX_FAILED_QPS; i++)
			writer->failed_qpns[i] = 0;
	}
}

/* A poll returns many completions, and the handlers of those before an error may call these. */
static bool is_per_message(enum fault_verb verb)
{
	return verb == VERB_REG_MR || verb == VERB_DEREG_MR || verb == VERB_CREATE_AH ||
	       verb == VERB_DESTROY_AH;
}

/* A program may call these to word its last message, so they show no attempt to recover. */
static bool is_query(enum fault_verb verb)
{
	return verb == VERB_QUERY_DEVICE || verb == VERB_QUERY_PORT ||
	       verb == VERB_QUERY_PORT_SPEED || verb == VERB_QUERY_GID ||
	       verb == VERB_QUERY_GID_TYPE || verb == VERB_QUERY_PKEY ||
	       verb == VERB_GET_PKEY_INDEX || verb == VERB_QUERY_SRQ || verb == VERB_QUERY_QP;
}

/* A loop may wait millions of times, so only the first few waits after each other call count. */
static bool is_early_wait(enum fault_verb verb)
{
	static _Thread_local uint8_t waits[VERB_COUNT];

	if (!fault_verb_polls_or_waits(verb)) {
		memset(waits, 0, sizeof(waits));
		return false;
	}
	if (verb == VERB_GET_ASYNC_EVENT || waits[verb] == MAX_WAITS_RECORDED)
		return false;
	waits[verb]++;
	return true;
}

void call_log_note_visit(void *owner, const struct fault_context *context)
{
	struct call_log *header = &writer->file->header;
	enum fault_verb verb = context->verb;
	bool is_control = verb && !fault_verb_is_post(verb);

	if (writer->error_phase != PHASE_NO_ERROR)
		follow_error_phase(verb, context->qpn);
	if (writer->is_baseline && is_early_wait(verb))
		record_stack(context);
	if (fault_verb_polls_or_waits(verb))
		return;
	if (is_control)
		header->last_control_ns = header->last_call_ns[verb] = clock_now_ns();
	if (is_control)
		TIMELINE_NOTE(.type = STEP_CALL,
		              .object = context->qpn ? STEP_OF_QP : STEP_OF_PROCESS,
		              .number = context->qpn, .code = (uint8_t)verb);
	if (is_control && !is_per_message(verb) && !is_query(verb) &&
	    header->last_error_thread == gettid())
		header->last_error_thread = 0;
	if (verb == VERB_NONE)
		header->last_sender = gettid();
	if (is_control || writer->is_baseline || header->first_fired_ns || header->last_error_ns)
		record_stack(context);
}

void call_log_note_firing(void)
{
	if (!writer)
		return;

	struct call_log *header = &writer->file->header;
	uint64_t now_ns = clock_now_ns();

	header->last_fired_ns = now_ns;
	if (!header->first_fired_ns)
		header->first_fired_ns = now_ns;
}

void call_log_note_error(struct error_facts facts)
{
	if (!writer)
		return;
	if (facts.qpn) {
		writer->failed_qpns[facts.qpn % MAX_FAILED_QPS] = facts.qpn;
		writer->error_phase = PHASE_POLLING;
	}
	writer->file->header.is_last_error_self_inflicted = facts.is_self_inflicted;
	writer->file->header.last_error_thread = gettid();
	writer->file->header.last_error_ns = clock_now_ns();
	record_stack(NULL);
}

void call_log_note_error_event(void)
{
	call_log_note_error((struct error_facts){ 0 });
	if (writer && writer->file->header.first_fired_ns)
		writer->file->header.events_since_firing++;
}
