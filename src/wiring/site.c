#include "wiring/site.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "util/base.h"
#include "util/fork.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/self.h"

#define SITE_HASH_MASK ((UINT64_C(1) << 48) - 1)

enum {
	CANNOT_LOCATE = 127
};

struct answer {
	uint64_t question;
	bool matches;
};

static _Atomic uint64_t forks;
static uint64_t lineage;
static _Atomic uint64_t role; /* 0 until it is needed */
static void *answers;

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
	lineage = mix(lineage, forks);
	forks = 0;
	role = 0;
	answers = NULL;
}

/* From the start, since a test often forks its server before any call of ours. */
__attribute__((constructor)) static void watch_forks(void)
{
	fork_watch(FORK_SITE,
	           (struct fork_handlers){ .before = count_fork, .in_child = after_fork_in_child });
}

/* Temporary files, ports and pids change from run to run. */
static bool may_vary(const char *word)
{
	unsigned digits = 0;

	for (const char *letter = word; *letter; letter++)
		digits += isdigit((unsigned char)*letter) != 0;
	return digits > 2 || strchr(word, '/');
}

uint64_t site_role(void)
{
	char program[NAME_MAX + 1];
	uint32_t rank;

	if (role)
		return role;
	self_program(program);

	uint64_t hash = mix(text_hash(program, strlen(program)), lineage);
	char *line = self_command_line();
	char *rest = line;

	strsep(&rest, " ");
	for (const char *word; (word = strsep(&rest, " "));)
		hash = mix(hash, may_vary(word) ? 0 : text_hash(word, strlen(word)));
	free(line);
	role = self_rank(&rank) ? mix(hash, rank) : hash;
	return role;
}

uint64_t site_hash(const struct stack *stack)
{
	return max_u64(mix(site_role(), stack_hash(stack)) & SITE_HASH_MASK, 1);
}

static bool find_command(char path[PATH_MAX])
{
	char library[PATH_MAX];
	Dl_info self;

	return dladdr(&lineage, &self) && realpath(self.dli_fname, library) &&
	       fabric_path(path, "%s/bin/shadownic", dirname(dirname(library))) == 0;
}

/* It runs no handler of fork(), and wait() sees the child only if it has a signal to end with. */
static pid_t bare_fork(int ending_signal)
{
	return (pid_t)syscall(SYS_clone, ending_signal, 0, 0, 0, 0);
}

static int wait_for(pid_t child)
{
	int status = 0;

	if (child < 0 || syscall(SYS_wait4, child, &status, __WALL, NULL) < 0 || !WIFEXITED(status))
		return CANNOT_LOCATE;
	return WEXITSTATUS(status);
}

/* The program must get no SIGCHLD, but a child that executes sends one. So it is a grandchild. */
static int run_unnoticed(char **arguments)
{
	uint64_t all = UINT64_MAX;
	uint64_t blocked;

	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &blocked, sizeof(all));

	pid_t child = bare_fork(0);

	if (child == 0) {
		syscall(SYS_rt_sigaction, SIGCHLD, (uint64_t[4]){ 0 }, NULL, sizeof(all));
		syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);

		pid_t grandchild = bare_fork(SIGCHLD);

		if (grandchild == 0)
			syscall(SYS_execve, arguments[0], arguments, (char *[]){ NULL });
		syscall(SYS_exit_group, grandchild ? wait_for(grandchild) : CANNOT_LOCATE);
	}

	int status = wait_for(child);

	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof(blocked));
	return status;
}

/* Debug information is read by the command, so that libdw stays out of the program. */
static bool ask_command(const char *site, const struct stack *stack)
{
	static bool has_complained;
	char command[PATH_MAX] = "the shadownic command";
	char offsets[STACK_MAX_DEPTH][sizeof("0x0123456789abcdef")];
	const char *arguments[4 + 2 * STACK_MAX_DEPTH + 1] = { command, "locate", "--", site };
	unsigned count = 4;
	struct stack_frame frame;

	for (unsigned i = 0; i < stack->depth; i++) {
		if (!stack_locate(stack->addresses[i] - 1, &frame))
			continue;
		(void)snprintf(offsets[i], sizeof(offsets[i]), "0x%" PRIxPTR, frame.offset);
		arguments[count++] = frame.module;
		arguments[count++] = offsets[i];
	}

	int status = find_command(command) ? run_unnoticed((char **)arguments) : CANNOT_LOCATE;

	if (status > 1 && !has_complained)
		log_line("cannot look up site=%s: %s did not answer", site, command);
	has_complained |= status > 1;
	return status == 0;
}

static int compare_questions(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

bool site_matches(const struct fault_rule *rule, const struct stack *stack)
{
	int saved_errno = errno;
	int cancel = cancel_disable();
	struct answer answer = { mix(text_hash(rule->site, strlen(rule->site)), stack_hash(stack)),
		                 false };
	struct answer **known = tfind(&answer, &answers, compare_questions);

	if (known) {
		answer = **known;
	} else {
		struct answer *kept = malloc(sizeof(*kept));

		answer.matches = rule->site_hash ? rule->site_hash == site_hash(stack)
		                                 : ask_command(rule->site, stack);
		if (kept)
			*kept = answer;
		if (kept && !tsearch(kept, &answers, compare_questions))
			free(kept);
	}
	cancel_restore(cancel);
	errno = saved_errno;
	return answer.matches;
}
