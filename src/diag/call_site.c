/*
 * Decides whether a stack matches a rule's `site=`, and caches the answers.
 *
 * A site that is a hash names one stack in one role. A role is a hash that identifies a process
 * across runs of a test: its program, MPI rank, place in the tree of forks, and arguments. The
 * loose role leaves out the arguments' text, for programs whose arguments vary.
 */
#include "diag/call_site.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "fabric/folder.h"
#include "os/fork.h"
#include "os/log.h"
#include "os/self.h"
#include "os/subprocess.h"
#include "util/base.h"
#include "util/lock.h"

#define SITE_HASH_MASK ((UINT64_C(1) << 48) - 1)

enum {
	LOCATE_LIMIT_S = 20
};

struct answer {
	uint64_t key;
	enum site_answer answer;
};

static _Atomic uint64_t forks;
static uint64_t fork_lineage;                   /* a hash of which forks led to this process */
static _Atomic uint64_t roles[ROLE_KIND_COUNT]; /* 0 until they are needed */
static void *answers;
static pthread_mutex_t answers_lock = PTHREAD_MUTEX_INITIALIZER;
/* Held while the command runs, so that many threads at one call site start it once. */
static pthread_mutex_t lookup_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t mix(uint64_t a, uint64_t b)
{
	return text_hash((uint64_t[]){ a, b }, 2 * sizeof(uint64_t));
}

static void count_fork(void)
{
	forks++;
}

static void after_fork_in_child(void)
{
	fork_lineage = mix(fork_lineage, forks);
	forks = 0;
	roles[ROLE_EXACT] = roles[ROLE_LOOSE] = 0;
	answers = NULL;
	pthread_mutex_init(&answers_lock, NULL);
	pthread_mutex_init(&lookup_lock, NULL);
}

/* Registered at load time, since a test often forks its server before it calls any verb. */
__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_SITE, (struct fork_handlers){ .before = count_fork,
	                                                 .in_child = after_fork_in_child });
}

/*
 * Whether an argument looks like a temporary file, a port or a pid, which change from run to run.
 */
static bool may_vary(const char *word)
{
	unsigned digits = 0;

	for (const char *letter = word; *letter; letter++)
		digits += isdigit((unsigned char)*letter) != 0;
	return digits > 2 || strchr(word, '/');
}

uint64_t site_role(enum role_kind kind)
{
	char program[NAME_MAX + 1];
	uint32_t rank;

	if (roles[kind])
		return roles[kind];
	self_program_name(program);

	uint64_t hash = mix(text_hash(program, strlen(program)), fork_lineage);
	char *line = self_command_line();
	char *rest = line;

	strsep(&rest, " ");
	for (const char *word; (word = strsep(&rest, " "));)
		hash = mix(hash, kind == ROLE_LOOSE ? 1
		                 : may_vary(word)   ? 0
		                                    : text_hash(word, strlen(word)));
	free(line);
	roles[kind] = settings_mpi_rank(&rank) ? mix(hash, rank) : hash;
	return roles[kind];
}

uint64_t site_hash(const struct stack *stack, enum role_kind kind)
{
	return max_u64(mix(site_role(kind), stack_hash(stack)) & SITE_HASH_MASK, 1);
}

static bool find_command(char path[PATH_MAX])
{
	char library[PATH_MAX];
	Dl_info self;

	return dladdr(&fork_lineage, &self) && realpath(self.dli_fname, library) &&
	       format_path(path, "%s/bin/shadownic", dirname(dirname(library))) == 0;
}

/*
 * Returns whether the stack is at `site`. `shadownic locate` reads the debug information, so that
 * libdw stays out of the program.
 */
static bool run_locate_command(const char *site, const struct stack *stack)
{
	static bool has_logged_failure;
	static bool has_timed_out;
	char command[PATH_MAX] = "the shadownic command";
	char offsets[STACK_MAX_DEPTH][sizeof("0x0123456789abcdef")];
	const char *arguments[4 + 2 * STACK_MAX_DEPTH + 1] = { command, "locate", "--", site };
	unsigned count = 4;
	struct stack_frame frame;

	if (has_timed_out)
		return false;
	for (unsigned i = 0; i < stack->depth; i++) {
		if (!stack_locate(stack->addresses[i] - 1, &frame))
			continue;
		(void)snprintf(offsets[i], sizeof(offsets[i]), "0x%" PRIxPTR, frame.offset);
		arguments[count++] = frame.module;
		arguments[count++] = offsets[i];
	}

	int status = find_command(command) ? subprocess_run((char **)arguments, LOCATE_LIMIT_S)
	                                   : SUBPROCESS_FAILED;

	has_timed_out = status == SUBPROCESS_TIMED_OUT;
	if (has_timed_out)
		log_line("cannot look up site=%s: %s did not answer within %d s, and will not be "
		         "asked again",
		         site, command, LOCATE_LIMIT_S);
	else if (status > 1 && !has_logged_failure)
		log_line("cannot look up site=%s: %s did not answer", site, command);
	has_logged_failure |= status > 1;
	return status == 0;
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

/*
 * The cache's key. It hashes the bare addresses, since finding their modules takes the loader's
 * lock.
 */
static uint64_t key_of(const struct fault_rule *rule, const struct stack *stack)
{
	return mix(text_hash(rule->site, strlen(rule->site)),
	           text_hash(stack->addresses, stack->depth * sizeof(*stack->addresses)));
}

enum site_answer site_answer(const struct fault_rule *rule, const struct stack *stack)
{
	struct answer wanted = { .key = key_of(rule, stack) };

	pthread_mutex_lock(&answers_lock);

	struct answer **known = tfind(&wanted, &answers, compare_keys);
	enum site_answer answer = known ? (*known)->answer : SITE_UNKNOWN;

	pthread_mutex_unlock(&answers_lock);
	return answer;
}

static bool add_answer(const struct fault_rule *rule, const struct stack *stack)
{
	struct answer *kept = malloc(sizeof(*kept));

	if (!kept)
		return false;

	bool matches = rule->site_hash ? rule->site_hash == site_hash(stack, ROLE_EXACT) ||
	                                         rule->site_hash == site_hash(stack, ROLE_LOOSE)
	                               : run_locate_command(rule->site, stack);

	*kept = (struct answer){ .key = key_of(rule, stack),
		                 .answer = matches ? SITE_HERE : SITE_ELSEWHERE };
	pthread_mutex_lock(&answers_lock);

	bool is_kept = tsearch(kept, &answers, compare_keys);

	pthread_mutex_unlock(&answers_lock);
	if (!is_kept)
		free(kept);
	return is_kept;
}

bool site_look_up(const struct fault_rule *rule, const struct stack *stack)
{
	int saved_errno = errno;
	int cancel = lock_uncancellably(&lookup_lock);
	bool is_known = site_answer(rule, stack) != SITE_UNKNOWN || add_answer(rule, stack);

	unlock_and_restore(&lookup_lock, cancel);
	errno = saved_errno;
	return is_known;
}
