/* Looks up and caches the next definition of each hooked function. */
#include "preload/next.h"

#include <dlfcn.h>
#include <stdatomic.h>

#define NAME(name) #name,

static const char *const names[HOOKED_COUNT] = { HOOKED_FUNCTIONS(NAME) };
static void *_Atomic addresses[HOOKED_COUNT];

/*
 * Looks up on demand, since another library or a sanitizer may call a hook before our constructor.
 */
__attribute__((no_sanitize("address", "thread", "undefined"))) void *
next_function(enum hooked_function function)
{
	void *address = atomic_load_explicit(&addresses[function], memory_order_relaxed);

	if (!address) {
		address = dlsym(RTLD_NEXT, names[function]);
		atomic_store_explicit(&addresses[function], address, memory_order_relaxed);
	}
	return address;
}

/* Look them all up now: dlsym() is unsafe in a signal handler, and clears a pending dlerror(). */
__attribute__((constructor)) static void look_up_all(void)
{
	for (int function = 0; function < HOOKED_COUNT; function++)
		next_function((enum hooked_function)function);
}
