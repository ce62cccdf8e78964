/* Walks a kernel's folder. An unpacked package has no modules.dep, so the walk is needed anyway. */
#include "tool/vm/kernel.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tool/common/memory.h"

static bool is_module(const char *file)
{
	static const char *const suffixes[] = { ".ko", ".ko.xz", ".ko.gz", ".ko.zst" };
	const char *suffix = strchr(file, '.');

	for (size_t i = 0; suffix && i < sizeof(suffixes) / sizeof(suffixes[0]); i++)
		if (strcmp(suffix, suffixes[i]) == 0)
			return true;
	return false;
}

/* A link such as /vmlinuz only repeats an image. */
static bool is_image(const FTSENT *entry)
{
	struct stat status;

	return strncmp(entry->fts_name, "vmlinuz", strlen("vmlinuz")) == 0 &&
	       lstat(entry->fts_path, &status) == 0 && S_ISREG(status.st_mode);
}

/* A build tree may hold copies further down, from packaging, and those may be stale. */
static bool is_better_path(const char *path, const char *best)
{
	return !best || strlen(path) < strlen(best);
}

static int take_file(struct kernel *kernel, const FTSENT *entry, bool is_build_tree)
{
	if (is_module(entry->fts_name)) {
		char *path = memory_or_exit(strdup(entry->fts_path));

		APPEND(kernel->module_paths, kernel->module_count, path);
	} else if (strcmp(entry->fts_name, "modules.builtin") == 0 &&
	           is_better_path(entry->fts_path, kernel->builtin_list)) {
		free(kernel->builtin_list);
		kernel->builtin_list = memory_or_exit(strdup(entry->fts_path));
	} else if (!is_build_tree && is_image(entry)) {
		if (kernel->image) {
			log_line("--kernel: there is more than one kernel: %s and %s",
			         kernel->image, entry->fts_path);
			return EINVAL;
		}
		kernel->image = memory_or_exit(strdup(entry->fts_path));
	}
	return 0;
}

static int walk(struct kernel *kernel)
{
	bool is_build_tree = kernel->image;
	FTS *tree = memory_or_exit(
		fts_open((char *[]){ (char *)kernel->folder, NULL },
	                 FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL));
	int error = 0;

	for (FTSENT *entry; !error && (entry = fts_read(tree));) {
		if (entry->fts_level > 0 && entry->fts_name[0] == '.')
			fts_set(tree, entry, FTS_SKIP);
		else if (entry->fts_info == FTS_F || entry->fts_info == FTS_NSOK ||
		         entry->fts_info == FTS_SL)
			error = take_file(kernel, entry, is_build_tree);
	}
	fts_close(tree);
	return error;
}

int kernel_find(struct kernel *kernel, const char *folder)
{
	char *built;
	struct stat status;
	int error = stat(folder, &status) != 0 ? errno : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;

	if (error) {
		log_line("--kernel: cannot read the folder %s: %s", folder, strerror(error));
		return error;
	}
	kernel->folder = folder;
	built = memory_or_exit(asprintf(&built, "%s/arch/x86/boot/bzImage", folder) < 0 ? NULL
	                                                                                : built);
	if (access(built, F_OK) == 0)
		kernel->image = built;
	else
		free(built);
	error = walk(kernel);
	if (!error && !kernel->image) {
		log_line("--kernel: %s has no vmlinuz and no arch/x86/boot/bzImage", folder);
		error = ENOENT;
	}
	return error;
}

void kernel_free(struct kernel *kernel)
{
	for (unsigned i = 0; i < kernel->module_count; i++)
		free(kernel->module_paths[i]);
	free(kernel->module_paths);
	free(kernel->builtin_list);
	free(kernel->image);
}

static bool is_path_of(const char *path, const char *name)
{
	const char *slash = strrchr(path, '/');
	const char *file = slash ? slash + 1 : path;
	const char *rest = text_after_prefix(file, name);

	return rest != file && *rest == '.';
}

const char *kernel_module_path(const struct kernel *kernel, const char *name)
{
	const char *best = NULL;

	for (unsigned i = 0; i < kernel->module_count; i++) {
		const char *path = kernel->module_paths[i];

		if (is_path_of(path, name) && is_better_path(path, best))
			best = path;
	}
	return best;
}

bool kernel_has_builtin(const struct kernel *kernel, const char *name)
{
	FILE *list = kernel->builtin_list ? fopen(kernel->builtin_list, "re") : NULL;
	bool is_found = false;
	char line[512];

	if (!list)
		return false;
	while (!is_found && fgets(line, sizeof(line), list))
		is_found = is_path_of(line, name);
	(void)fclose(list);
	return is_found;
}
