/* Finds libshadownic.so relative to the command's own executable. */
#include "tool/common/library.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/log.h"
#include "tool/common/joined.h"
#include "tool/common/memory.h"
#include "util/text.h"

/*
 * The loader splits LD_PRELOAD at spaces and colons and expands $LIB, and has no way to escape
 * them. A path with such characters is therefore replaced by a symbolic link to it.
 */
static int link_from_safe_path(const char *library, char path[PATH_MAX])
{
	char folder[PATH_MAX];
	int error = fabric_user_folder(folder);

	if (error)
		return error;
	format_path(path, "%s/%016" PRIx64 "-" SHADOWNIC_LIBRARY, folder,
	            text_hash(library, strlen(library)));
	if (symlink(library, path) == 0 || errno == EEXIST)
		return 0;
	error = errno;
	log_line("cannot create the link %s: %s", path, strerror(error));
	return error;
}

int library_find(char path[PATH_MAX])
{
	char command[PATH_MAX];
	char library[PATH_MAX];

	if (!realpath("/proc/self/exe", command)) {
		log_line("cannot find my own path through /proc/self/exe: %s", strerror(errno));
		return ENOENT;
	}

	int error = format_path(library, "%s/lib/" SHADOWNIC_LIBRARY, dirname(dirname(command)));

	if (!error && access(library, R_OK) != 0)
		error = errno;
	if (error) {
		log_line("cannot read the library %s: %s", library, strerror(error));
		return error;
	}
	if (strpbrk(library, " :$\n"))
		return link_from_safe_path(library, path);
	return format_path(path, "%s", library);
}

bool library_is_ours(const char *path)
{
	size_t length = strlen(path);
	size_t name_length = strlen(SHADOWNIC_LIBRARY);

	return length >= name_length && strcmp(path + length - name_length, SHADOWNIC_LIBRARY) == 0;
}

bool library_remove_from_preload(void)
{
	const char *inherited = getenv("LD_PRELOAD");
	char *copy = memory_or_exit(strdup(inherited ? inherited : ""));
	char *others = NULL;
	bool was_there = false;

	for (char *rest = copy, *entry; (entry = strsep(&rest, ": "));) {
		if (library_is_ours(entry))
			was_there = true;
		else if (*entry)
			joined_append(&others, ':', entry);
	}
	if (others)
		memory_or_exit(setenv("LD_PRELOAD", others, 1) == 0 ? others : NULL);
	else
		unsetenv("LD_PRELOAD");
	free(others);
	free(copy);
	return was_there;
}
