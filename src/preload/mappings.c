/*
 * The hooks on the calls that change the address space, which keep each registered region on its
 * original pages (see pin/change.h). The program's call goes on unchanged, since UCX and libfabric
 * watch the same functions inside libc.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS /* or the headers would rename mmap() */
#undef _TIME_BITS

#include "preload/mappings.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "os/mapping.h"
#include "preload/next.h"
#include "preload/truncate.h"

/* Advice that is newer than the oldest headers that we build with. */
enum {
	ADVICE_DONTNEED_LOCKED = 24,
	ADVICE_GUARD_INSTALL = 102,
};

extern void *__curbrk;

/*
 * The pages that a call names. The range is empty if the kernel will refuse the address or length.
 */
static struct range pages_at(long address, long length)
{
	struct range pages = { (uintptr_t)address,
		               page_ceiling((uintptr_t)address + (size_t)length) };

	return pages.start == page_floor(pages.start) && pages.start < pages.end
	               ? pages
	               : (struct range){ 0 };
}

/* The arguments are the old address, old size, new size, flags and new address. */
static void before_mremap(struct mapping_change *change, const long *arguments)
{
	struct range old = pages_at(arguments[0], arguments[1]);
	struct range kept = range_intersection(old, pages_at(arguments[0], arguments[2]));

	if (arguments[3] & MREMAP_FIXED)
		pins_before_unmap(change, pages_at(arguments[4], arguments[2]));
	if (kept.start < kept.end) {
		pins_before_unmap(change, (struct range){ kept.end, old.end });
		if (arguments[3] & MREMAP_MAYMOVE)
			pins_before_move(change, kept);
	}
}

/* MADV_FREE is not here: Linux never reclaims a pinned page, so the program keeps it too. */
static void before_madvise(struct mapping_change *change, struct range pages, int advice)
{
	if (advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED)
		pins_before_discard(change, pages);
	else if (advice == MADV_REMOVE)
		pins_before_destroy(change, pages);
	else if (advice == ADVICE_GUARD_INSTALL)
		pins_before_unmap(change, pages);
}

static void before_shmat(struct mapping_change *change, int id, long address, int flags)
{
	struct shmid_ds segment;
	int saved_errno = errno;

	if ((flags & SHM_REMAP) && shmctl(id, IPC_STAT, &segment) == 0)
		pins_before_unmap(change, pages_at(flags & SHM_RND ? address & -SHMLBA : address,
		                                   (long)segment.shm_segsz));
	errno = saved_errno;
}

/* brk(0) only queries the break. */
static void before_brk(struct mapping_change *change, uintptr_t address)
{
	uintptr_t end = (uintptr_t)NEXT(syscall)(SYS_brk, 0L);

	if (address && address < end)
		pins_before_unmap(change,
		                  (struct range){ page_ceiling(address), page_ceiling(end) });
}

void mappings_before_call(struct mapping_change *change, long number, const long arguments[6])
{
	struct range pages = pages_at(arguments[0], arguments[1]);

	switch (number) {
	case SYS_mmap:
		if ((arguments[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)
			pins_before_unmap(change, pages);
		break;
	case SYS_munmap:
	case SYS_remap_file_pages:
		pins_before_unmap(change, pages);
		break;
	case SYS_mremap:
		before_mremap(change, arguments);
		break;
	case SYS_madvise:
		before_madvise(change, pages, (int)arguments[2]);
		break;
	case SYS_mprotect:
		pins_before_protect(change, pages, (int)arguments[2]);
		break;
	case SYS_pkey_mprotect:
		/* Our threads may have no access under any protection key but the default. */
		pins_before_protect(change, pages,
		                    (int)arguments[3] > 0 ? PROT_NONE : (int)arguments[2]);
		break;
	case SYS_shmat:
		before_shmat(change, (int)arguments[0], arguments[1], (int)arguments[2]);
		break;
	case SYS_shmdt:
		pins_before_shmdt(change, (uintptr_t)arguments[0]);
		break;
	case SYS_brk:
		before_brk(change, (uintptr_t)arguments[0]);
		break;
	default:
		truncate_before_call(change, number, arguments);
	}
}

void mappings_after_call(struct mapping_change *change, long number, long result)
{
	/* madvise() fails with ENOMEM if the range has a hole, but has still changed the rest. */
	pins_after_change(change, result != -1 || (number == SYS_madvise && errno == ENOMEM),
	                  (uintptr_t)result);
}

/* clang-format off */
HOOK_CALL(void *, mmap, SYS_mmap, (void *at, size_t size, int protection, int flags, int fd, off_t from),
          at, size, protection, flags, fd, from)
HOOK_CALL(void *, mmap64, SYS_mmap,
          (void *at, size_t size, int protection, int flags, int fd, off64_t from),
          at, size, protection, flags, fd, from)
HOOK_CALL(int, munmap, SYS_munmap, (void *at, size_t size), at, size)
HOOK_CALL(int, madvise, SYS_madvise, (void *at, size_t size, int advice), at, size, advice)
HOOK_CALL(int, mprotect, SYS_mprotect, (void *at, size_t size, int protection), at, size, protection)
HOOK_CALL(int, pkey_mprotect, SYS_pkey_mprotect, (void *at, size_t size, int protection, int key),
          at, size, protection, key)
HOOK_CALL(int, remap_file_pages, SYS_remap_file_pages,
          (void *at, size_t size, int protection, size_t from, int flags), at, size, protection, from, flags)
HOOK_CALL(void *, shmat, SYS_shmat, (int id, const void *at, int flags), id, at, flags)
HOOK_CALL(int, shmdt, SYS_shmdt, (const void *at), at)
/* clang-format on */

EARLY_HOOK void *mremap(void *at, size_t size, size_t new_size, int flags, ...)
{
	void *to = NULL;
	va_list rest;

	va_start(rest, flags);
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))
		to = va_arg(rest, void *);
	va_end(rest);
	PASS_CALL(void *, mremap, SYS_mremap, at, size, new_size, flags, to);
}

/* libc's brk() and sbrk() report success even if the kernel has refused to lower the break. */
EARLY_HOOK int brk(void *at)
{
	struct mapping_change change = CHANGE_BY(brk);

	if (!HAS_PINS)
		return NEXT(brk)(at);
	before_brk(&change, (uintptr_t)at);

	int result = NEXT(brk)(at);

	pins_after_change(&change, __curbrk == at, 0);
	return result;
}

EARLY_HOOK void *sbrk(intptr_t step)
{
	struct mapping_change change = CHANGE_BY(sbrk);

	if (step >= 0 || !HAS_PINS)
		return NEXT(sbrk)(step);

	uintptr_t wanted = (uintptr_t)NEXT(sbrk)(0) + (uintptr_t)step;

	before_brk(&change, wanted);

	void *result = NEXT(sbrk)(step);

	pins_after_change(&change, (uintptr_t)__curbrk == wanted, 0);
	return result;
}

static inline __attribute__((always_inline)) bool changes_mappings(long number)
{
	switch (number) {
	case SYS_mmap:
	case SYS_munmap:
	case SYS_remap_file_pages:
	case SYS_mremap:
	case SYS_madvise:
	case SYS_mprotect:
	case SYS_pkey_mprotect:
	case SYS_shmat:
	case SYS_shmdt:
	case SYS_brk:
	case SYS_truncate:
	case SYS_ftruncate:
	case SYS_fallocate:
		return true;
	default:
		return false;
	}
}

/* Like libc's own, it takes six arguments whether the caller gave them or not. */
EARLY_HOOK long hook_syscall(long number, long a, long b, long c, long d, long e,
                             long f) __asm__("syscall");

EARLY_HOOK long hook_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if (!changes_mappings(number) || !HAS_PINS)
		return NEXT(syscall)(number, a, b, c, d, e, f);

	struct mapping_change change = CHANGE_BY(syscall);

	mappings_before_call(&change, number, (const long[]){ a, b, c, d, e, f });

	long result = NEXT(syscall)(number, a, b, c, d, e, f);

	/* The system call brk answers a refusal with the old break. */
	mappings_after_call(&change, number, number == SYS_brk && result != a ? -1 : result);
	return result;
}

static int destabilize_module(struct dl_phdr_info *module, size_t size, void *context)
{
	for (unsigned i = 0; i < module->dlpi_phnum && *module->dlpi_name; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
		uintptr_t start = module->dlpi_addr + segment->p_vaddr;

		if (segment->p_type == PT_LOAD)
			pins_mark_unstable(&(struct mapping_change){ 0 },
			                   (struct range){ start, start + segment->p_memsz });
	}
	return 0;
}

/*
 * Only the loader knows which modules will go, and no hook sees it unmap them. So mark registered
 * pages in every module as unstable, and see afterwards which are gone.
 */
EXPORT int dlclose(void *handle)
{
	struct mapping_change change = CHANGE_BY(dlclose);

	if (!HAS_PINS)
		return NEXT(dlclose)(handle);
	dl_iterate_phdr(destabilize_module, NULL);

	int result = NEXT(dlclose)(handle);

	pins_after_dlclose(&change);
	pins_after_change(&change, true, 0);
	return result;
}
