/*
 * A fabric's folder is named after the inode of a network namespace, and the kernel reuses those
 * numbers. So the folder also records the namespace's cookie, which is never reused. This file
 * empties a folder that an earlier namespace left behind.
 */
#include "fabric/namespace.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/file_lock.h"
#include "os/streams.h"

/* A symbolic link whose target is the cookie, so that one system call makes or reads it. */
#define COOKIE_LINK "namespace"

enum {
	COOKIE_SIZE = sizeof("18446744073709551615")
};

unsigned long namespace_inode(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

/* Fails before Linux 5.14, which added the cookie. */
static bool read_cookie(char text[COOKIE_SIZE])
{
	int fd = FD_AVOIDING_STDIO(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	uint64_t cookie = 0;

	if (fd < 0)
		return false;
	(void)getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) });
	close(fd);
	(void)snprintf(text, COOKIE_SIZE, "%" PRIu64, cookie);
	return cookie;
}

static bool links_to_cookie(const char *cookie_link, const char *cookie)
{
	char found[COOKIE_SIZE] = "";

	return readlink(cookie_link, found, sizeof(found) - 1) > 0 && strcmp(found, cookie) == 0;
}

/* The link changes last, so that no process of this namespace uses the folder until it is empty. */
static int clear_and_relink(DIR *entries, const char *folder, const char *cookie_link,
                            const char *cookie)
{
	char path[PATH_MAX];

	for (const struct dirent *entry; (entry = readdir(entries));) {
		const char *name = entry->d_name;

		if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
		    strcmp(name, COOKIE_LINK) != 0 && format_path(path, "%s/%s", folder, name) == 0)
			remove_folder_tree(path);
	}
	if (format_path(path, "%s.new", cookie_link))
		return ENAMETOOLONG;
	return symlink(cookie, path) || rename(path, cookie_link) ? errno : 0;
}

int namespace_claim_folder(const char *folder)
{
	char cookie[COOKIE_SIZE];
	char cookie_link[PATH_MAX];

	/* There is nothing to clear if the link is new, or already has our cookie. */
	if (!read_cookie(cookie) || format_path(cookie_link, "%s/" COOKIE_LINK, folder) ||
	    symlink(cookie, cookie_link) == 0 || errno != EEXIST ||
	    links_to_cookie(cookie_link, cookie))
		return 0;

	DIR *entries = AVOIDING_STDIO(opendir(folder));

	if (!entries)
		return errno;

	int error = file_lock(dirfd(entries), LOCK_EX) ? errno : 0;

	if (!error && !links_to_cookie(cookie_link, cookie))
		error = clear_and_relink(entries, folder, cookie_link, cookie);
	/* Closing would not unlock it if another thread has forked meanwhile. */
	(void)flock(dirfd(entries), LOCK_UN);
	closedir(entries);
	return error;
}
