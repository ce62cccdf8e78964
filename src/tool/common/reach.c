/* Inspects a program's file to see whether LD_PRELOAD will apply to it. */
#include "tool/common/reach.h"

#include <elf.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/log.h"

static bool find_program(const char *command, char path[PATH_MAX])
{
	const char *search = getenv("PATH");
	const char *folders = search ? search : "/bin:/usr/bin";
	struct stat status;

	if (strchr(command, '/'))
		return format_path(path, "%s", command) == 0;
	for (int length;; folders += length + 1) {
		length = (int)strcspn(folders, ":");
		if (!format_path(path, "%.*s%s%s", length, folders, length ? "/" : "", command) &&
		    stat(path, &status) == 0 && S_ISREG(status.st_mode) && eaccess(path, X_OK) == 0)
			return true;
		if (!folders[length])
			return false;
	}
}

/* A static program has no PT_INTERP. Nor has ld-linux itself, but that honours LD_PRELOAD. */
static bool is_static(const char *path)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	Elf64_Ehdr header;
	Elf64_Phdr segment;

	if (fd < 0)
		return false;

	bool lacks_loader = read(fd, &header, sizeof(header)) == sizeof(header) &&
	                    memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
	                    header.e_ident[EI_CLASS] == ELFCLASS64 &&
	                    strncmp(basename(path), "ld-linux", strlen("ld-linux")) != 0;

	for (unsigned i = 0; lacks_loader && i < header.e_phnum; i++)
		lacks_loader =
			pread(fd, &segment, sizeof(segment),
		              (off_t)(header.e_phoff + i * sizeof(segment))) == sizeof(segment) &&
			segment.p_type != PT_INTERP;
	close(fd);
	return lacks_loader;
}

static bool gains_privilege(const char *path)
{
	struct statvfs mount;
	struct stat status;

	if (stat(path, &status) || statvfs(path, &mount) || (mount.f_flag & ST_NOSUID) ||
	    prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		return false;
	return ((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
	       ((status.st_mode & S_ISGID) && status.st_gid != getgid()) ||
	       (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0);
}

void warn_if_not_preloadable(const char *command)
{
	char path[PATH_MAX];

	if (!find_program(command, path))
		return;
	if (gains_privilege(path))
		log_line("%.512s gains privileges, so neither it nor what it starts will see the "
		         "device; put 'shadownic run' after it",
		         path);
	else if (is_static(path))
		log_line("%.512s is linked statically, so it will not see the device, although "
		         "dynamic programs that it starts will",
		         path);
}
