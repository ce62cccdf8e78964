/*
 * The hooks on calls that truncate a file or punch holes in it, which destroy its mapped pages.
 *
 * Registered pages are copied first; see pin/change.h.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS /* or the headers would rename these functions */
#undef _TIME_BITS

#include "preload/truncate.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/mappings.h"
#include "preload/next.h"

enum {
	SHIFTS_BYTES = FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE,
	CLEARS_BYTES = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE,
};

/* `bytes` is the part of the file that is about to go. `fd` and `path` are as for fstatat(). */
static void before_cutting_file(struct mapping_change *change, int fd, const char *path,
                                struct range bytes)
{
	int saved_errno = errno;
	struct stat file;

	if (path && NEXT(fstatat)(fd, path, &file, AT_EMPTY_PATH) == 0 && S_ISREG(file.st_mode) &&
	    bytes.start < (uintptr_t)file.st_size)
		pins_before_truncate(change, &file, bytes);
	errno = saved_errno;
}

void truncate_before_call(struct mapping_change *change, long number, const long arguments[6])
{
	/* The file from its new length, or from fallocate()'s offset, to its end. */
	struct range tail = { (uintptr_t)arguments[number == SYS_fallocate ? 2 : 1], UINTPTR_MAX };

	if (number == SYS_truncate)
		before_cutting_file(change, AT_FDCWD, (const char *)arguments[0], tail);
	else if (number == SYS_ftruncate || (arguments[1] & SHIFTS_BYTES))
		before_cutting_file(change, (int)arguments[0], "", tail);
	else if (arguments[1] & CLEARS_BYTES)
		before_cutting_file(
			change, (int)arguments[0], "",
			(struct range){ tail.start, tail.start + (uintptr_t)arguments[3] });
}

void truncate_before_open(struct mapping_change *change, int folder, const char *path, int flags)
{
	if ((flags & O_TRUNC) && HAS_PINS)
		before_cutting_file(change, folder, path, (struct range){ 0, UINTPTR_MAX });
}

/* clang-format off */
HOOK_CALL(int, truncate, SYS_truncate, (const char *path, off_t size), path, size)
HOOK_CALL(int, truncate64, SYS_truncate, (const char *path, off64_t size), path, size)
HOOK_CALL(int, ftruncate, SYS_ftruncate, (int fd, off_t size), fd, size)
HOOK_CALL(int, ftruncate64, SYS_ftruncate, (int fd, off64_t size), fd, size)
HOOK_CALL(int, fallocate, SYS_fallocate, (int fd, int mode, off_t from, off_t size),
          fd, mode, from, size)
HOOK_CALL(int, fallocate64, SYS_fallocate, (int fd, int mode, off64_t from, off64_t size),
          fd, mode, from, size)
/* clang-format on */

EXPORT int creat(const char *path, mode_t mode)
{
	return open(path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

EXPORT int creat64(const char *path, mode_t mode)
{
	return open64(path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

EXPORT int shm_open(const char *name, int flags, mode_t mode)
{
	struct mapping_change change = CHANGE_BY(shm_open);
	char path[sizeof("/dev/shm/") + NAME_MAX + 1];

	(void)snprintf(path, sizeof(path), "/dev/shm/%s", name);
	truncate_before_open(&change, AT_FDCWD, path, flags);

	int fd = NEXT(shm_open)(name, flags, mode);

	pins_after_change(&change, fd >= 0, 0);
	return fd;
}
