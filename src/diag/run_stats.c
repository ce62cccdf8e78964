/*
 * Creates, opens and removes run stats. That is the folder in which the processes of one `shadownic
 * run` count their fault rules' firings, in a shared file called the tally. It also holds a hard
 * link to each process's stats file.
 *
 * A job is everything between `shadownic env` and `shadownic verify`. A fabric has at most one,
 * with run stats of its own.
 */
#include "diag/run_stats.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/settings.h"
#include "diag/exit_status.h"
#include "fabric/folder.h"
#include "os/file_lock.h"
#include "os/log.h"
#include "os/streams.h"
#include "util/base.h"

#define RUN_PREFIX "run-"
#define JOB_NAME "job"
#define RUN_STATS_MAGIC UINT32_C(0x534e5202) /* "SNR", then the version of the layout */

enum {
	MAX_AWAITING_VERIFY = 32, /* of runs that have ended but left processes running */
	MAX_TEXT = 4096,
};

struct sweep {
	unsigned awaiting_verify;
	time_t oldest_time;
	char oldest[PATH_MAX];
};

/* errno after a call that failed, in a form that static analysis can see is not 0. */
static int last_error(void)
{
	int error = errno;

	return error ? error : EIO;
}

static int open_tally(const char *run_stats_path, int flags)
{
	char path[PATH_MAX];

	errno = format_path(path, "%s/tally", run_stats_path);
	return errno ? -1
	             : FD_AVOIDING_STDIO(
			       open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666));
}

static int map_tally(struct run_stats *run_stats, const char *path, int fd)
{
	run_stats->lock_fd = -1;
	run_stats->tally =
		mmap(NULL, sizeof(*run_stats->tally), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (run_stats->tally == MAP_FAILED)
		return ENOMEM;
	run_stats->path = strdup(path);
	if (!run_stats->path)
		munmap(run_stats->tally, sizeof(*run_stats->tally));
	return run_stats->path ? 0 : ENOMEM;
}

static int open_run_stats(struct run_stats *run_stats, const char *path)
{
	struct stat status;
	uint32_t magic = 0;
	int fd = open_tally(path, O_RDWR);
	int error = EPROTO;

	if (fd < 0)
		return last_error();
	if (fstat(fd, &status) == 0 && status.st_size >= (off_t)sizeof(*run_stats->tally) &&
	    read(fd, &magic, sizeof(magic)) > 0 && magic == RUN_STATS_MAGIC)
		error = map_tally(run_stats, path, fd);
	close(fd);
	return error;
}

bool run_stats_is_job(const struct run_stats *run_stats)
{
	return strcmp(basename(run_stats->path), JOB_NAME) == 0;
}

void run_stats_close(struct run_stats *run_stats)
{
	munmap(run_stats->tally, sizeof(*run_stats->tally));
	if (run_stats->lock_fd >= 0)
		close(run_stats->lock_fd);
	free(run_stats->path);
}

void run_stats_remove(struct run_stats *run_stats)
{
	remove_folder_tree(run_stats->path);
	run_stats_close(run_stats);
}

void run_stats_visit(const char *folder, void (*visit)(struct run_stats *run_stats, void *context),
                     void *context)
{
	DIR *entries = AVOIDING_STDIO(opendir(folder));
	char path[PATH_MAX];
	struct run_stats run_stats;

	if (!entries)
		return;
	for (const struct dirent *entry; (entry = readdir(entries));) {
		const char *name = entry->d_name;

		if ((strncmp(name, RUN_PREFIX, strlen(RUN_PREFIX)) == 0 ||
		     strcmp(name, JOB_NAME) == 0) &&
		    format_path(path, "%s/%s", folder, name) == 0 &&
		    open_run_stats(&run_stats, path) == 0) {
			visit(&run_stats, context);
			run_stats_close(&run_stats);
		}
	}
	closedir(entries);
}

/* Whether the run has ended, and so no longer holds the tally's lock. */
static bool run_has_ended(const struct run_stats *run_stats, struct stat *status)
{
	int fd = open_tally(run_stats->path, O_RDONLY);
	bool abandoned = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) == 0 && fstat(fd, status) == 0;

	if (fd >= 0)
		close(fd);
	return abandoned;
}

static void remove_if_stale(struct run_stats *run_stats, void *context)
{
	struct sweep *sweep = context;
	unsigned flags = run_stats->tally->flags;
	struct stat status;

	if (run_stats_is_job(run_stats)) {
		/*
		 * Keep a verified job while we are still inside one, since a step may follow
		 * `verify`.
		 */
		if ((flags & RUN_STATS_VERIFIED) && !getenv_nonempty(VARIABLE_RUN_STATS))
			remove_folder_tree(run_stats->path);
	} else if (!run_has_ended(run_stats, &status)) {
		return;
	} else if (!(flags & RUN_STATS_LEFT_PROCESSES) || (flags & RUN_STATS_VERIFIED)) {
		remove_folder_tree(run_stats->path);
	} else if (sweep->awaiting_verify++ == 0 || status.st_mtime < sweep->oldest_time) {
		sweep->oldest_time = status.st_mtime;
		format_path(sweep->oldest, "%s", run_stats->path);
	}
}

static void remove_stale(const char *folder)
{
	struct sweep sweep = { 0 };

	run_stats_visit(folder, remove_if_stale, &sweep);
	if (sweep.awaiting_verify >= MAX_AWAITING_VERIFY)
		remove_folder_tree(sweep.oldest);
}

/* The tally gets its magic only once it is locked, so remove_stale() never removes a new one. */
static int create_tally(struct run_stats *run_stats, const char *path, uint32_t max_processes)
{
	int fd = open_tally(path, O_RDWR | O_CREAT | O_EXCL);

	if (fd < 0)
		return last_error();

	/*
	 * These modes are safe because the fabric's folder keeps other users out. They let root and
	 * its owner share the files.
	 */
	int error =
		chmod(path, 0777) || fchmod(fd, 0666) || file_lock(fd, LOCK_EX) ? last_error() : 0;

	/* Allocated now, or a full file system would raise SIGBUS in the program. */
	if (!error)
		error = posix_fallocate(fd, 0, sizeof(*run_stats->tally));
	if (!error)
		error = map_tally(run_stats, path, fd);
	if (error) {
		close(fd);
		return error;
	}
	run_stats->lock_fd = fd;
	run_stats->tally->max_processes = max_processes;
	run_stats->tally->magic = RUN_STATS_MAGIC;
	return 0;
}

static int create(struct run_stats *run_stats, const char *folder, uint32_t max_processes)
{
	char path[PATH_MAX];

	if (format_path(path, "%s/" RUN_PREFIX "XXXXXX", folder))
		return ENAMETOOLONG;
	if (!mkdtemp(path))
		return last_error();

	int error = create_tally(run_stats, path, max_processes);

	if (error)
		remove_folder_tree(path);
	return error;
}

static int log_error(const char *folder, int error)
{
	if (error)
		log_line("cannot create a file in the fabric folder %s: %s", folder,
		         error == EPROTO ? "another version has its '" JOB_NAME "'"
		                         : strerror(error));
	return error;
}

int run_stats_create_for_run(struct run_stats *run_stats, const char *folder,
                             uint32_t max_processes)
{
	remove_stale(folder);
	return log_error(folder, create(run_stats, folder, max_processes));
}

/*
 * The folder has a temporary name until it is complete. Of several processes that race, one wins
 * and all use it.
 */
int run_stats_join_job(struct run_stats *run_stats, const char *folder)
{
	char path[PATH_MAX];
	int error = format_path(path, "%s/" JOB_NAME, folder);

	if (!error)
		error = open_run_stats(run_stats, path);
	if (error != ENOENT)
		return log_error(folder, error);
	error = create(run_stats, folder, RUN_STATS_FEW_PROCESSES);
	if (error)
		return log_error(folder, error);
	if (rename(run_stats->path, path) == 0)
		run_stats_close(run_stats);
	else
		run_stats_remove(run_stats);
	return log_error(folder, open_run_stats(run_stats, path));
}

int run_stats_begin_job(struct run_stats *run_stats, const char *folder)
{
	/* With this lock, one `env` does not remove what another has just begun. */
	int guard = FD_AVOIDING_STDIO(open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

	if (guard < 0)
		return log_error(folder, last_error());
	if (file_lock(guard, LOCK_EX) && errno == ETIMEDOUT) {
		close(guard);
		return log_error(folder, ETIMEDOUT);
	}
	remove_stale(folder);

	int error = run_stats_join_job(run_stats, folder);

	/* Start afresh, unless the job was begun by `env` and has not been verified yet. */
	if (!error && run_stats->tally->flags != RUN_STATS_BEGUN) {
		run_stats_remove(run_stats);
		error = run_stats_join_job(run_stats, folder);
	}
	if (!error)
		run_stats->tally->flags |= RUN_STATS_BEGUN;
	close(guard);
	return error;
}

static void add_to_set(struct run_stats_set *set, const char *path)
{
	int error = EOVERFLOW;

	if (set->count < RUN_STATS_MAX_NESTING)
		error = open_run_stats(&set->runs[set->count], path);
	if (!error)
		set->count++;
	else if (error != ENOENT)
		log_line("faults in process %d will not be counted in %s: %s", getpid(), path,
		         error == EPROTO ? "it is from another version" : strerror(error));
}

void run_stats_set_open(struct run_stats_set *set)
{
	const char *list = getenv_nonempty(VARIABLE_RUN_STATS);
	char path[PATH_MAX];

	set->count = 0;
	while (list && *list) {
		size_t length = strcspn(list, ";");

		if (format_path(path, "%.*s", (int)length, list) == 0)
			add_to_set(set, path);
		list += length + (list[length] == ';');
	}
}

void run_stats_set_close(struct run_stats_set *set)
{
	while (set->count > 0)
		run_stats_close(&set->runs[--set->count]);
}

uint64_t run_stats_key(const char *text, enum rule_origin origin)
{
	/* The low bits hold the origin plus 1, so no key is 0. */
	return text_hash(text, strlen(text)) << 2 | (origin + 1U);
}

/* Slots fill up in order. Returns the rule's slot, or else the first free one, or else NULL. */
static struct run_stats_rule *find_slot(struct run_stats_tally *tally, uint64_t key)
{
	struct run_stats_rule *rule = tally->rules;

	for (uint64_t found; rule < tally->rules + RUN_STATS_MAX_RULES; rule++) {
		found = rule->key;
		if (!found || found == key)
			return rule;
	}
	return NULL;
}

bool run_stats_set_checks_rule(const struct run_stats_set *set, const char *text)
{
	uint64_t key = run_stats_key(text, ORIGIN_SETTINGS);

	for (unsigned i = 0; i < set->count; i++) {
		const struct run_stats_rule *rule = find_slot(set->runs[i].tally, key);

		if (rule && rule->key == key && (rule->flags & RULE_MUST_FIRE))
			return true;
	}
	return false;
}

static bool write_text(const struct run_stats *run_stats, struct run_stats_rule *rule,
                       const char *text)
{
	uint32_t length = (uint32_t)strlen(text);
	uint32_t offset =
		sizeof(*run_stats->tally) + atomic_fetch_add(&run_stats->tally->text_size, length);
	int fd = open_tally(run_stats->path, O_WRONLY);
	bool written = fd >= 0 && pwrite(fd, text, length, offset) == (ssize_t)length;

	if (fd >= 0)
		close(fd);
	if (written) {
		rule->text_offset = offset;
		rule->text_length = length;
	}
	return written;
}

struct run_stats_rule *run_stats_add_rule(const struct run_stats *run_stats, const char *text,
                                          enum rule_origin origin)
{
	struct run_stats_tally *tally = run_stats->tally;
	uint64_t key = run_stats_key(text, origin);
	struct run_stats_rule *rule;

	while ((rule = find_slot(tally, key)) && rule->key != key) {
		uint64_t none = 0;

		if (origin != ORIGIN_SETTINGS && tally->injected >= RUN_STATS_MAX_INJECTED)
			return NULL;
		if (atomic_compare_exchange_strong(&rule->key, &none, key))
			tally->injected += origin != ORIGIN_SETTINGS;
	}
	if (!rule)
		return NULL;
	rule->origin = origin;
	/* Whoever claimed the slot may have been killed before it wrote this. */
	return rule->text_length || write_text(run_stats, rule, text) ? rule : NULL;
}

char *run_stats_rule_text(const struct run_stats *run_stats, const struct run_stats_rule *rule)
{
	uint32_t length = min_u32(rule->text_length, MAX_TEXT);
	int fd = length ? open_tally(run_stats->path, O_RDONLY) : -1;
	char *text = fd < 0 ? NULL : calloc(length + 1, 1);

	if (text && pread(fd, text, length, rule->text_offset) != (ssize_t)length) {
		free(text);
		text = NULL;
	}
	if (fd >= 0)
		close(fd);
	return text;
}

void run_stats_log_missed_firings(const struct run_stats *run_stats)
{
	struct run_stats_rule *rules = run_stats->tally->rules;

	for (unsigned i = 0; i < RUN_STATS_MAX_RULES && rules[i].key; i++) {
		char *text = rules[i].flags & RULE_FIRING_UNLOGGED
		                     ? run_stats_rule_text(run_stats, &rules[i])
		                     : NULL;

		if (text)
			log_line("%s fired in a process that ended before it could say so", text);
		free(text);
	}
}

void run_stats_link_stats_file(const struct run_stats *run_stats, const char *stats_path)
{
	char path[PATH_MAX];

	if (atomic_fetch_add(&run_stats->tally->processes, 1) >= run_stats->tally->max_processes ||
	    format_path(path, "%s%s", run_stats->path, strrchr(stats_path, '/')))
		return;
	exit_status_link_stats_file(run_stats->path, stats_path);
	/*
	 * ENOENT means that the run has just ended. Only a run with the larger limit writes a
	 * report.
	 */
	if (link(stats_path, path) != 0 && errno != ENOENT && errno != EEXIST &&
	    run_stats->tally->max_processes > RUN_STATS_FEW_PROCESSES)
		log_line("process %d will be missing from the report: cannot link %s: %s", getpid(),
		         path, strerror(errno));
}
