/*
 * Lets a registration cache find libc's own munmap() and its relatives.
 *
 * UCX, libfabric and Open MPI overwrite the start of those functions, so as to see the calls that
 * free() makes inside libc. Where libc comes before them in the search order, they look the
 * functions up with RTLD_DEFAULT. That would give them our hooks, which libc never calls.
 *
 * The dlsym() hook itself is in loader_jumps.S. It jumps to the function that dlsym_prepare()
 * returns.
 */
#include <dlfcn.h>

#include "util/barrier.h"
#include "util/base.h"

/* A sanitizer calls dlsym() while it starts, before it can check anything or serve strcmp(). */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *dlsym_fn(void *handle, const char *name);

struct dlsym_arguments {
	void *handle;
	const char *name;
};

dlsym_fn *dlsym_prepare(const struct dlsym_arguments *arguments);

UNCHECKED static dlsym_fn *next_dlsym(void)
{
	static dlsym_fn *_Atomic found;

	if (!load_relaxed(&found))
		store_relaxed(&found, (dlsym_fn *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
	return load_relaxed(&found);
}

UNCHECKED static bool is_patched_by_caches(const char *name)
{
	static const char *const names[] = { "mmap",  "munmap", "mremap", "madvise",
		                             "shmat", "shmdt",  "brk",    "sbrk" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		size_t same = 0;

		while (name[same] && name[same] == names[i][same])
			same++;
		if (name[same] == names[i][same])
			return true;
	}
	return false;
}

UNCHECKED static void *look_past_hook(void *handle, const char *name)
{
	/*
	 * `volatile` prevents a tail call. RTLD_NEXT searches after its caller, which must be us.
	 */
	void *volatile address = next_dlsym()(handle, name);
	Dl_info found;
	Dl_info ours;

	if (dladdr(address, &found) && dladdr((void *)look_past_hook, &ours) &&
	    found.dli_fbase == ours.dli_fbase)
		address = next_dlsym()(RTLD_NEXT, name);
	return address;
}

UNCHECKED dlsym_fn *dlsym_prepare(const struct dlsym_arguments *arguments)
{
	return arguments->handle == RTLD_DEFAULT && is_patched_by_caches(arguments->name)
	               ? look_past_hook
	               : next_dlsym();
}
