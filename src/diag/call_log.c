#include "diag/call_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diag/call_log_file.h"
#include "diag/call_site.h"
#include "fabric/folder.h"
#include "os/log.h"
#include "os/self.h"
#include "os/streams.h"
#include "util/clock.h"
#include "util/lock.h"

enum {
	INDEX_SIZE = 2 * CALL_LOG_MAX_SITES
};

struct baseline_writer {
	pthread_mutex_t lock; /* guards the rest, and the file's call sites */
	struct call_log_baseline *file;
	unsigned module_count;
	uint16_t index[INDEX_SIZE]; /* by a hash: 0, or one more than a call site's position */
};

static struct call_log *call_log;
static struct baseline_writer *baseline_writer; /* NULL unless this is explore's baseline run */

/* Space is allocated before it is touched, since a store into a full file system raises SIGBUS. */
static void *create_file(const char *folder, size_t size)
{
	char path[PATH_MAX];
	void *file = MAP_FAILED;

	errno = fabric_path(path, "%s/" CALL_LOG_PREFIX "XXXXXX", folder);

	int fd = errno ? -1 : FD_ABOVE_STREAMS(mkostemp(path, O_CLOEXEC));

	if (fd >= 0 && (errno = posix_fallocate(fd, 0, (off_t)size)) == 0)
		file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (file == MAP_FAILED)
		log_line("cannot create a file in %s: %s", folder, strerror(errno));
	if (fd >= 0)
		close(fd);
	return file == MAP_FAILED ? NULL : file;
}

bool call_log_start(void)
{
	const char *folder = settings_variable(VARIABLE_CALL_LOGS);
	bool is_baseline = settings_variable(VARIABLE_BASELINE);

	baseline_writer = NULL;
	call_log = folder ? create_file(folder, is_baseline ? sizeof(struct call_log_baseline)
	                                                    : sizeof(struct call_log))
	                  : NULL;
	if (!call_log)
		return false;

	char *command_line = self_command_line();

	call_log->pid = getpid();
	call_log->start_ns = clock_now_ns();
	call_log->role = site_role();
	self_program(call_log->program);
	(void)snprintf(call_log->command_line, sizeof(call_log->command_line), "%s",
	               command_line ? command_line : "");
	free(command_line);
	if (is_baseline && (baseline_writer = calloc(1, sizeof(*baseline_writer)))) {
		lock_init(&baseline_writer->lock);
		baseline_writer->file = container_of(call_log, struct call_log_baseline, call_log);
	}
	call_log->magic = CALL_LOG_MAGIC;
	return true;
}

/* Returns CALL_LOG_MAX_MODULES if there is no room for it. */
static unsigned module_number(const char *module)
{
	char(*names)[PATH_MAX] = baseline_writer->file->modules;
	char path[PATH_MAX];
	unsigned number = 0;

	/* The loader may know it by a relative path. */
	if (!realpath(module, path))
		fabric_path(path, "%s", module);
	while (number < baseline_writer->module_count && strcmp(names[number], path) != 0)
		number++;
	if (number == baseline_writer->module_count && number < CALL_LOG_MAX_MODULES)
		fabric_path(names[baseline_writer->module_count++], "%s", path);
	return number;
}

static void describe_stack(struct call_log_site *site, const struct stack *stack)
{
	struct stack_frame frame;

	for (unsigned i = 0; i < stack->depth; i++) {
		unsigned module = stack_locate(stack->addresses[i] - 1, &frame)
		                          ? module_number(frame.module)
		                          : CALL_LOG_MAX_MODULES;

		if (module == CALL_LOG_MAX_MODULES)
			continue;
		site->modules[site->depth] = (uint8_t)module;
		site->offsets[site->depth++] = frame.offset;
	}
}

static void count_use(const struct fault_context *context, const struct stack *stack, uint64_t hash)
{
	struct call_log_site *sites = baseline_writer->file->places;
	size_t slot = (hash + context->verb) % INDEX_SIZE;

	for (; baseline_writer->index[slot]; slot = (slot + 1) % INDEX_SIZE) {
		struct call_log_site *site = &sites[baseline_writer->index[slot] - 1];

		if (site->site == hash && site->verb == context->verb) {
			site->uses++;
			return;
		}
	}
	if (call_log->place_count == CALL_LOG_MAX_SITES) {
		call_log->has_more_places = true;
		return;
	}

	struct call_log_site *site = &sites[call_log->place_count];

	*site = (struct call_log_site){ .site = hash,
		                        .uses = 1,
		                        .verb = (uint8_t)context->verb,
		                        .is_reliable = context->is_reliable,
		                        .names_qp = context->qpn };
	describe_stack(site, stack);
	baseline_writer->index[slot] = (uint16_t)++call_log->place_count;
}

void call_log_note_visit(void *owner, const struct fault_context *context)
{
	struct stack stack;

	if (fault_verb_only_listens(context->verb))
		return;
	if (context->verb && !fault_verb_posts(context->verb))
		call_log->last_control_ns = clock_now_ns();
	if (!baseline_writer)
		return;

	int saved_errno = errno;
	int cancel = cancel_disable();

	stack_capture(&stack);

	uint64_t hash = site_hash(&stack);

	pthread_mutex_lock(&baseline_writer->lock);
	count_use(context, &stack, hash);
	pthread_mutex_unlock(&baseline_writer->lock);
	cancel_restore(cancel);
	errno = saved_errno;
}

void call_log_note_firing(void)
{
	if (call_log && !call_log->struck_ns)
		call_log->struck_ns = clock_now_ns();
}
