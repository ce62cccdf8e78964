/*
 * The hooks on libc's functions that take a path. Each hands the call on with the path redirected.
 *
 * libc's headers declare most paths as never NULL, yet the kernel answers EFAULT or, with
 * AT_EMPTY_PATH, accepts one. The build keeps the compiler from dropping our checks for it.
 */
#undef _FORTIFY_SOURCE /* or the headers would define some of these functions themselves */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "preload/mappings.h"
#include "preload/next.h"
#include "preload/redirect.h"
#include "preload/truncate.h"
#include "util/base.h"

/* One of the parameters is `path`. */
#define HOOK_AS(type, name, target, parameters, ...) \
	EXPORT type name parameters;                 \
	EXPORT type name parameters                  \
	{                                            \
		char buffer[PATH_MAX];               \
                                                     \
		path = redirect(path, buffer);       \
		return NEXT(target)(__VA_ARGS__);    \
	}

#define HOOK(type, name, parameters, ...) HOOK_AS(type, name, name, parameters, __VA_ARGS__)

/* The body of a hook that opens `path` in `folder`, and may truncate the file. */
#define PASS_OPEN(name, folder, flags, failure, ...)        \
	char buffer[PATH_MAX];                              \
	struct mapping_change change = CHANGE_BY(name);     \
                                                            \
	path = redirect_for_open(path, buffer);             \
	truncate_before_open(&change, folder, path, flags); \
                                                            \
	__auto_type result = NEXT(name)(__VA_ARGS__);       \
                                                            \
	pins_after_change(&change, result != (failure), 0); \
	return result

/* A mode follows `flags` only if a file may be created. */
#define HOOK_OPEN(name, folder, parameters, ...)                           \
	EXPORT int name parameters                                         \
	{                                                                  \
		mode_t mode = 0;                                           \
		va_list rest;                                              \
                                                                           \
		va_start(rest, flags);                                     \
		if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) \
			mode = va_arg(rest, mode_t);                       \
		va_end(rest);                                              \
		PASS_OPEN(name, folder, flags, -1, __VA_ARGS__, mode);     \
	}

#define HOOK_FORTIFIED_OPEN(name, folder, parameters, ...)       \
	EXPORT int name parameters;                              \
	EXPORT int name parameters                               \
	{                                                        \
		PASS_OPEN(name, folder, flags, -1, __VA_ARGS__); \
	}

#define HOOK_FOPEN(name, parameters, ...)                                                 \
	EXPORT FILE *name parameters                                                      \
	{                                                                                 \
		PASS_OPEN(name, AT_FDCWD, *mode == 'w' ? O_TRUNC : 0, NULL, __VA_ARGS__); \
	}

/* glob() calls libc's functions directly, unless it is given others to call. */
#define HOOK_GLOB(name, bits)                                                               \
	EXPORT int name(const char *pattern, int flags, int (*on_error)(const char *, int), \
	                name##_t *found)                                                    \
	{                                                                                   \
		if (redirect_applies(pattern) && !(flags & GLOB_ALTDIRFUNC)) {              \
			found->gl_opendir = (__typeof__(found->gl_opendir))opendir;         \
			found->gl_readdir = (__typeof__(found->gl_readdir))readdir##bits;   \
			found->gl_closedir = close_folder;                                  \
			found->gl_stat = stat##bits;                                        \
			found->gl_lstat = lstat##bits;                                      \
			flags |= GLOB_ALTDIRFUNC;                                           \
		}                                                                           \
		return NEXT(name)(pattern, flags, on_error, found);                         \
	}

static void close_folder(void *folder)
{
	closedir(folder);
}

/* clang-format off */
HOOK_OPEN(open, AT_FDCWD, (const char *path, int flags, ...), path, flags)
HOOK_OPEN(open64, AT_FDCWD, (const char *path, int flags, ...), path, flags)
HOOK_OPEN(openat, at, (int at, const char *path, int flags, ...), at, path, flags)
HOOK_OPEN(openat64, at, (int at, const char *path, int flags, ...), at, path, flags)
HOOK_FOPEN(fopen, (const char *path, const char *mode), path, mode)
HOOK_FOPEN(fopen64, (const char *path, const char *mode), path, mode)
HOOK_FOPEN(freopen, (const char *path, const char *mode, FILE *file), path, mode, file)
HOOK_FOPEN(freopen64, (const char *path, const char *mode, FILE *file), path, mode, file)

HOOK(int, chdir, (const char *path), path)
HOOK(DIR *, opendir, (const char *path), path)
HOOK(int, scandir, (const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
                    int (*order)(const struct dirent **, const struct dirent **)),
     path, list, keep, order)
HOOK(int, scandir64, (const char *path, struct dirent64 ***list,
                      int (*keep)(const struct dirent64 *),
                      int (*order)(const struct dirent64 **, const struct dirent64 **)),
     path, list, keep, order)
HOOK_GLOB(glob, )
HOOK_GLOB(glob64, 64)

HOOK(int, stat, (const char *path, struct stat *out), path, out)
HOOK(int, stat64, (const char *path, struct stat64 *out), path, out)
HOOK(int, lstat, (const char *path, struct stat *out), path, out)
HOOK(int, lstat64, (const char *path, struct stat64 *out), path, out)
HOOK(int, fstatat, (int at, const char *path, struct stat *out, int flags), at, path, out, flags)
HOOK(int, fstatat64, (int at, const char *path, struct stat64 *out, int flags),
     at, path, out, flags)
HOOK(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *out),
     at, path, flags, mask, out)

HOOK(int, access, (const char *path, int mode), path, mode)
HOOK(int, eaccess, (const char *path, int mode), path, mode)
HOOK(int, euidaccess, (const char *path, int mode), path, mode)
HOOK(int, faccessat, (int at, const char *path, int mode, int flags), at, path, mode, flags)

HOOK(ssize_t, readlink, (const char *path, char *out, size_t size), path, out, size)
HOOK(ssize_t, readlinkat, (int at, const char *path, char *out, size_t size), at, path, out, size)

/* `ls -l` asks for these, and complains of a file that is not there. */
HOOK(ssize_t, getxattr, (const char *path, const char *key, void *out, size_t size),
     path, key, out, size)
HOOK(ssize_t, lgetxattr, (const char *path, const char *key, void *out, size_t size),
     path, key, out, size)
HOOK(ssize_t, listxattr, (const char *path, char *out, size_t size), path, out, size)
HOOK(ssize_t, llistxattr, (const char *path, char *out, size_t size), path, out, size)

/* What a program built with _FORTIFY_SOURCE calls. */
HOOK_FORTIFIED_OPEN(__open_2, AT_FDCWD, (const char *path, int flags), path, flags)
HOOK_FORTIFIED_OPEN(__open64_2, AT_FDCWD, (const char *path, int flags), path, flags)
HOOK_FORTIFIED_OPEN(__openat_2, at, (int at, const char *path, int flags), at, path, flags)
HOOK_FORTIFIED_OPEN(__openat64_2, at, (int at, const char *path, int flags), at, path, flags)
HOOK(ssize_t, __readlink_chk, (const char *path, char *out, size_t size, size_t room),
     path, out, size, room)
HOOK(ssize_t, __readlinkat_chk, (int at, const char *path, char *out, size_t size, size_t room),
     at, path, out, size, room)

/*
 * Programs built against glibc 2.32 or older call these. x86-64 and aarch64 have only one layout of
 * struct stat, so `version` is ignored.
 */
HOOK_AS(int, __xstat, stat, (int version, const char *path, struct stat *out), path, out)
HOOK_AS(int, __xstat64, stat64, (int version, const char *path, struct stat64 *out), path, out)
HOOK_AS(int, __lxstat, lstat, (int version, const char *path, struct stat *out), path, out)
HOOK_AS(int, __lxstat64, lstat64, (int version, const char *path, struct stat64 *out), path, out)
HOOK_AS(int, __fxstatat, fstatat,
        (int version, int at, const char *path, struct stat *out, int flags), at, path, out, flags)
HOOK_AS(int, __fxstatat64, fstatat64,
        (int version, int at, const char *path, struct stat64 *out, int flags),
        at, path, out, flags)
/* clang-format on */
