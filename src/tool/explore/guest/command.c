/* Reads and extends the `shadownic vm` command line that explore was given. */
#include "tool/explore/guest/command.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>

#include "os/log.h"
#include "tool/explore/arena.h"
#include "util/base.h"

struct words {
	const char **at;
	unsigned count;
};

static void add(struct words *words, const char *word)
{
	ARENA_APPEND(words->at, words->count, word);
}

static unsigned count_words(char *const *words)
{
	unsigned count = 0;

	while (words[count])
		count++;
	return count;
}

static int check_options(const struct config *config)
{
	const struct options *ours = config->options;
	const struct options *of_vm = &config->guest->options;
	const char *refused = ours->server_count     ? "--server"
	                      : ours->judged         ? "--judge"
	                      : config->is_pedantic  ? "--pedantic"
	                      : config->must_recover ? "--must-recover"
	                                             : NULL;

	if (refused)
		log_line("%s does not apply to a guest", refused);
	else if (ours->device_argument_count)
		log_line("give %s to vm, and not to explore", ours->device_arguments[0]);
	else if (!of_vm->for_vm[VM_KERNEL] || !*of_vm->operands)
		log_line("vm needs a kernel and a program: shadownic vm --kernel DIR [OPTIONS] -- "
		         "CMD");
	else if (of_vm->for_vm[VM_TIMEOUT])
		log_line("give --timeout to explore, and not to vm");
	else if (of_vm->verbatim[VERBATIM_REPORT])
		log_line("explore reads vm's report itself; leave out --report, and use --json");
	else if (of_vm->verbatim[VERBATIM_EXPECT_EXIT])
		log_line("explore judges the guest itself; leave out --expect-exit");
	else
		return 0;
	return EINVAL;
}

int guest_read_command(struct config *config)
{
	char **command = config->command;
	unsigned count = count_words(command);

	if (count < 2 || strcmp(basename(command[0]), "shadownic") != 0 ||
	    strcmp(command[1], "vm") != 0)
		return 0;

	struct guest_config *guest = config->guest = arena_allocate(sizeof(*guest));
	/* The parser reorders the words. */
	char **copy = arena_copy(command + 1, count * sizeof(*command));

	guest->stuck_after_ns = VM_DEFAULT_STUCK_AFTER_NS;
	if (options_parse(&guest->options, OPTIONS_VM | OPTIONS_GUEST_DEVICE, (int)count - 1,
	                  copy) ||
	    options_read_time("--stuck-after", guest->options.for_vm[VM_STUCK_AFTER],
	                      &guest->stuck_after_ns))
		return EINVAL;
	guest->options_end = count - count_words(guest->options.operands);
	guest->options_end -= strcmp(command[guest->options_end - 1], "--") == 0;
	return check_options(config);
}

void guest_free_command(struct config *config)
{
	if (config->guest)
		options_free(&config->guest->options);
}

const char **guest_command(const struct config *config, const char *const *options,
                           const char *rules)
{
	char **word = config->command;
	struct words words = { 0 };

	while (word < config->command + config->guest->options_end)
		add(&words, *word++);
	while (options && *options)
		add(&words, *options++);
	for (char *rest = arena_text(rules); rest;) {
		add(&words, "--fault");
		add(&words, strsep(&rest, ";"));
	}
	while (*word)
		add(&words, *word++);
	add(&words, NULL);
	return words.at;
}

static bool matches_any(const char *const *patterns, const char *name)
{
	while (*patterns && fnmatch(*patterns, name, 0) != 0)
		patterns++;
	return *patterns;
}

static void visit_folder(const char *folder, const char *const *patterns,
                         void (*visit)(const char *path, void *context), void *context)
{
	char *roots[] = { arena_text(folder), NULL };
	FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);

	if (!walk)
		return;
	for (const FTSENT *entry; (entry = fts_read(walk));) {
		if (entry->fts_info == FTS_F && matches_any(patterns, entry->fts_name))
			visit(entry->fts_path, context);
	}
	fts_close(walk);
}

void guest_visit_files(const struct config *config, void (*visit)(const char *path, void *context),
                       void *context)
{
	static const char *const of_kernel[] = { "vmlinuz*", "bzImage",    "mana*.ko*",
		                                 "ib_*.ko*", "rdma_*.ko*", NULL };
	static const char *const any[] = { "*", NULL };
	const struct options *options = &config->guest->options;

	visit_folder(options->for_vm[VM_KERNEL], of_kernel, visit, context);
	for (unsigned i = 0; i < options->root_count; i++)
		visit_folder(options->roots[i], any, visit, context);
}
