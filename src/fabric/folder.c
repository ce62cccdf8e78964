/*
 * Names, creates and checks the folder of a fabric, the set of processes on this host that can
 * reach each other.
 */
#include "fabric/folder.h"

#include <errno.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/namespace.h"
#include "os/log.h"
#include "os/streams.h"
#include "util/text.h"

/* Keeps the path of a socket in the folder within the 108 bytes of a socket address. */
enum {
	MAX_FABRIC_NAME = 48
};

int format_path(char path[PATH_MAX], const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(path, PATH_MAX, format, arguments);

	va_end(arguments);
	return length < 0 || length >= PATH_MAX ? ENAMETOOLONG : 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)remove(path);
	return 0;
}

void remove_folder_tree(const char *path)
{
	AVOIDING_STDIO(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
}

static int refuse(const char *path, int error, const char *reason)
{
	log_line("cannot use the fabric folder %.512s: %s", path,
	         reason ? reason : strerror(error));
	return error;
}

/* Creates the folder if it is missing, and checks that no other user can reach into it. */
static int create_private_folder(const char *path, bool any_owner)
{
	struct stat status;

	if ((mkdir(path, 0700) != 0 && errno != EEXIST) || lstat(path, &status) != 0)
		return refuse(path, errno, NULL);
	if (S_ISLNK(status.st_mode))
		return refuse(path, ELOOP, "it is a symbolic link");
	if (!S_ISDIR(status.st_mode))
		return refuse(path, ENOTDIR, NULL);
	if (status.st_uid != geteuid() && !any_owner)
		return refuse(path, EACCES, "it belongs to another user");
	if (status.st_mode & 0077)
		return refuse(path, EACCES, "other users have access to it; its mode must be 0700");
	return 0;
}

/*
 * Returns the uid outside our user namespace. Every user is 0 inside `unshare -Ur`, yet all of them
 * share /dev/shm.
 */
static unsigned long user_outside_namespace(void)
{
	unsigned long user = geteuid();
	FILE *map = AVOIDING_STDIO(fopen("/proc/thread-self/uid_map", "re"));
	char line[128];

	if (!map)
		return user;
	while (fgets(line, sizeof(line), map)) {
		char *rest = line;
		unsigned long inside = strtoul(rest, &rest, 10);
		unsigned long outside = strtoul(rest, &rest, 10);
		unsigned long count = strtoul(rest, &rest, 10);

		if (user >= inside && user - inside < count) {
			user = outside + (user - inside);
			break;
		}
	}
	(void)fclose(map);
	return user;
}

/*
 * TMPDIR is ignored: two terminals or CI steps often differ in it, and would then not find each
 * other.
 */
int fabric_user_folder(char path[PATH_MAX])
{
	const char *parent = eaccess("/dev/shm", W_OK | X_OK) == 0 ? "/dev/shm" : "/tmp";

	format_path(path, "%s/shadownic-%lu", parent, user_outside_namespace());
	return create_private_folder(path, false);
}

static int folder_by_path(const char *name, char path[PATH_MAX])
{
	char given[PATH_MAX];

	if (format_path(given, "%s", name))
		return refuse(name, ENAMETOOLONG, NULL);
	/* These separate the items of our lists and the lines of `shadownic env`. */
	if (strpbrk(given, ";\n"))
		return refuse(name, EINVAL, "its path has a semicolon or a newline");
	/* With a slash at the end, lstat() would follow a link. */
	for (size_t length = strlen(given); length > 1 && given[length - 1] == '/';)
		given[--length] = '\0';

	int error = create_private_folder(given, geteuid() == 0);

	if (!error && !realpath(given, path))
		return refuse(given, errno, NULL);
	return error;
}

int fabric_folder(const char *name, char path[PATH_MAX])
{
	char parent[PATH_MAX];

	if (name && strchr(name, '/'))
		return folder_by_path(name, path);
	if (name && !text_is_name(name, MAX_FABRIC_NAME)) {
		log_line("fabric name '%.80s' must be 1 to %d letters, digits or . _ -, "
		         "or a path with a slash",
		         name, MAX_FABRIC_NAME);
		return EINVAL;
	}

	int error = fabric_user_folder(parent);

	if (error)
		return error;
	format_path(path, "%s/net%lu%s%s", parent, namespace_inode(), name ? "-" : "",
	            name ? name : "");
	error = create_private_folder(path, false);
	if (error)
		return error;
	error = namespace_claim_folder(path);
	return error ? refuse(path, error, NULL) : 0;
}
