/* The functions that our hooks pass their calls on to: libc's, or a later preloaded library's. */
#pragma once

/* clang-format off */
#define HOOKED_FUNCTIONS(X) \
	X(dlopen) X(getifaddrs) X(daemon) X(_exit) X(unshare) X(setns) \
	X(socket) X(send) X(sendto) X(sendmsg) \
	X(open) X(open64) X(openat) X(openat64) \
	X(__open_2) X(__open64_2) X(__openat_2) X(__openat64_2) \
	X(fopen) X(fopen64) X(freopen) X(freopen64) \
	X(opendir) X(scandir) X(scandir64) X(glob) X(glob64) X(chdir) \
	X(stat) X(stat64) X(lstat) X(lstat64) X(fstatat) X(fstatat64) X(statx) \
	X(access) X(eaccess) X(euidaccess) X(faccessat) \
	X(getxattr) X(lgetxattr) X(listxattr) X(llistxattr) \
	X(readlink) X(readlinkat) X(__readlink_chk) X(__readlinkat_chk) \
	X(realpath) X(__realpath_chk) \
	X(wait) X(waitpid) X(wait3) X(wait4) X(waitid) \
	X(mmap) X(mmap64) X(munmap) X(mremap) X(madvise) X(mprotect) X(pkey_mprotect) \
	X(remap_file_pages) X(shmat) X(shmdt) X(brk) X(sbrk) X(syscall) X(dlclose) \
	X(truncate) X(truncate64) X(ftruncate) X(ftruncate64) X(fallocate) X(fallocate64) \
	X(shm_open) X(free) X(realloc) X(malloc_trim)

enum hooked_function {
#define X(name) HOOKED_##name,
	HOOKED_FUNCTIONS(X)
#undef X
	HOOKED_COUNT
};
/* clang-format on */

void *next_function(enum hooked_function function);

#define NEXT(name) ((__typeof__(&name))next_function(HOOKED_##name))
